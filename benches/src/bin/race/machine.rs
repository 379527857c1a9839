//! The machine that the race runs on: which core is whose, and the state of the page cache.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, gettid, syncfs, sysconf};
use ringlog_loadgen_model::result;
use ringlog_loadgen_probe::page_cache::{self, Evictor};
use ringlog_loadgen_probe::{Process, proc_bytes};

/// How long anything may take before the race gives up on it. A JVM starts slowly on one core.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The cores and a scratch directory, which is removed on drop.
pub struct Machine {
    pub broker_cpu: usize,
    pub driver_cpu: usize,
    /// Half of the CPUs each, for the scenario that uses them all.
    pub broker_cpus: Vec<usize>,
    pub driver_cpus: Vec<usize>,
    pub scratch: PathBuf,
    pub description: String,
}

impl Machine {
    /// Moves this thread, and so everything that it starts, to the driver's core.
    pub fn claim(output: &Path) -> Result<Self> {
        let allowed = sched_getaffinity(gettid())?;
        let cpus: Vec<_> =
            (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        let [broker_cpu, .., driver_cpu] = cpus[..] else {
            bail!("the race needs two CPUs, one for the broker and one for the driver");
        };
        let description = describe();
        pin(gettid(), &[driver_cpu])?;
        let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, open_files, open_files)?;

        let scratch = std::path::absolute(output.join("race-scratch"))?;
        if scratch.exists() {
            fs::remove_dir_all(&scratch).context("removing the data of an interrupted race")?;
        }
        fs::create_dir_all(&scratch).with_context(|| format!("creating {}", scratch.display()))?;
        let [broker_cpus, driver_cpus] = ringlog_loadgen_engine::cpus::halves(cpus);
        Ok(Self { broker_cpu, driver_cpu, broker_cpus, driver_cpus, scratch, description })
    }

    /// Fills and frees page cache, so that the next writer gets pages that were touched just now.
    /// A virtual machine hands idle pages back to its host, and their first touch is then slow.
    pub fn prime_page_cache(&self, bytes: u64) -> Result<()> {
        let block = vec![1; 1 << 20];
        let mut file = tempfile::tempfile_in(&self.scratch)?;
        for _ in 0..bytes.div_ceil(block.len() as u64) {
            file.write_all(&block)?;
        }
        Ok(())
    }

    /// Finishes all write-back now, so that none of it falls into a later round.
    pub fn sync(&self) -> Result<()> {
        Ok(syncfs(File::open(&self.scratch)?)?)
    }

    /// All that anyone has written to the scratch directory's block device, if it has one.
    pub fn device_written_bytes(&self) -> Result<Option<u64>> {
        Ok(ringlog_loadgen_probe::device_written_bytes(fs::metadata(&self.scratch)?.dev()))
    }
}

/// Runs `work` on these CPUs, and so every thread that it starts.
pub fn on_cpus<T>(cpus: &[usize], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = sched_getaffinity(gettid())?;
    pin(gettid(), cpus)?;
    let outcome = work();
    sched_setaffinity(gettid(), &before)?;
    outcome
}

/// How long all CPUs together have not been idle. The kernel times idleness, whereas it only
/// samples the rest of /proc/stat.
pub fn busy_time() -> Result<Duration> {
    /// The columns `idle` and `iowait`.
    const IDLE: std::ops::Range<usize> = 4..6;
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock has no ticks")? as u32;
    let uptime = Duration::from(ClockId::CLOCK_BOOTTIME.now()?);
    let (mut all, mut idle) = (Duration::ZERO, Duration::ZERO);
    let statistics = fs::read_to_string("/proc/stat")?;
    for line in statistics.lines().skip(1).take_while(|line| line.starts_with("cpu")) {
        all += uptime;
        for ticks in line.split(' ').take(IDLE.end).skip(IDLE.start) {
            idle += Duration::from_secs(ticks.parse()?) / ticks_per_second;
        }
    }
    Ok(all.saturating_sub(idle))
}

/// The size of the segments in a partition's directory.
pub fn log_bytes(directory: &Path) -> Result<u64> {
    let files = fs::read_dir(directory)?.flatten();
    let logs = files.filter(|file| file.path().extension().is_some_and(|it| it == "log"));
    Ok(logs.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum())
}

pub fn is_page_cache_clean() -> Result<bool> {
    /// What the rest of a quiet machine may have pending.
    const BACKGROUND_BYTES: u64 = 16 << 20;
    let pending = proc_bytes("/proc/meminfo", "Dirty")? + proc_bytes("/proc/meminfo", "Writeback")?;
    Ok(pending < BACKGROUND_BYTES)
}

pub fn load_into_page_cache(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        // A broker's temporary file may be gone by now.
        let path = entry?.path();
        page_cache::load(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
    }
    Ok(())
}

/// Drops the files of a directory from the page cache, as far as they are written back.
pub fn evict(directory: &Path) -> Result<()> {
    fs::read_dir(directory)?.try_for_each(|entry| Evictor::evict_unmapped(&entry?.path()))
}

impl Drop for Machine {
    fn drop(&mut self) {
        // What cannot be removed now is removed, or reported, by the next run.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

pub fn pin(thread: Pid, cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(thread, &set)?)
}

/// Moves the compiler threads of a JVM. Other programs have none.
pub fn pin_compilers(process: &Process, cpu: usize) -> Result<()> {
    process.compiler_threads()?.into_iter().try_for_each(|it| pin(Pid::from_raw(it as i32), &[cpu]))
}

/// Asks `probe` every `interval` until it has an answer.
pub fn wait_for<T>(
    what: &str,
    interval: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe().with_context(|| format!("waiting for {what}"))? {
            return Ok(answer);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what} after {PATIENCE:?}");
        std::thread::sleep(interval);
    }
}

fn describe() -> String {
    let result::Machine { cpus, cpu, memory_bytes, kernel, tcp_congestion_control, .. } =
        result::Machine::this();
    format!(
        "{cpus} CPUs ({cpu}), {:.0} GiB of memory, Linux {}, TCP congestion control `{tcp_congestion_control}`",
        memory_bytes as f64 / f64::from(1 << 30),
        kernel.split('-').next().unwrap_or_default(),
    )
}
