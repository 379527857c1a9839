//! A child process seen from outside: its CPU time, its memory, its sleeps. It dies on drop.

use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::machine::{pin, proc_bytes, proc_field};

pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Ok(Self(command.spawn().with_context(|| format!("starting {command:?}"))?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    /// User and system time of all its threads, those that have ended included.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.pid())?.now()?.into())
    }

    /// The CPU time that the JVM's compilers have used.
    pub fn compiler_time(&self) -> Result<Duration> {
        self.compiler_threads()?.into_iter().map(|thread| thread_cpu_time(self.pid(), thread)).sum()
    }

    pub fn pin_compilers(&self, cpu: usize) -> Result<()> {
        self.compiler_threads()?.into_iter().try_for_each(|thread| pin(thread, cpu))
    }

    /// None unless it is a JVM.
    fn compiler_threads(&self) -> Result<Vec<Pid>> {
        let threads = fs::read_dir(self.proc_file("task"))?.flatten().filter(|thread| {
            fs::read_to_string(thread.path().join("comm"))
                .is_ok_and(|name| name.contains("Compiler"))
        });
        threads
            .map(|thread| Ok(Pid::from_raw(thread.file_name().to_string_lossy().parse()?)))
            .collect()
    }

    /// How often its present threads have gone to sleep.
    pub fn sleeps(&self) -> Result<u64> {
        let threads = fs::read_dir(self.proc_file("task"))?.flatten().filter_map(|thread| {
            // It may have ended by now.
            proc_field(thread.path().join("status").to_str()?, "voluntary_ctxt_switches").ok()
        });
        threads.map(|count| Ok(count.parse::<u64>()?)).sum()
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        proc_bytes(&self.proc_file("status"), "VmHWM")
    }

    /// What it has read from the disk itself, as against the page cache.
    pub fn disk_read_bytes(&self) -> Result<u64> {
        Ok(proc_field(&self.proc_file("io"), "read_bytes")?.parse()?)
    }

    /// Waits for a moment in which it uses next to no CPU, but not for long: a cold JVM has none.
    pub fn let_settle(&self) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(30);
        const MAX_WINDOWS: usize = 30;
        for _ in 0..MAX_WINDOWS {
            let before = self.cpu_time()?;
            std::thread::sleep(WINDOW);
            if self.cpu_time()? - before < WINDOW / 10 {
                break;
            }
        }
        Ok(())
    }

    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        kill(self.pid(), signal)?;
        self.0.wait()?;
        Ok(())
    }

    fn proc_file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn thread_cpu_time(process: Pid, thread: Pid) -> Result<Duration> {
    let statistics = fs::read_to_string(format!("/proc/{process}/task/{thread}/schedstat"))?;
    Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?))
}
