//! The machine that a generator ran on, as far as it bears on the figures.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub host: String,
    pub cpu: String,
    /// The CPUs that the generator was allowed to use.
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
    pub tcp_congestion_control: String,
}

impl Machine {
    /// Whatever cannot be read stays empty.
    pub fn this() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let field = |path, name| {
            let text = read(path);
            let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
            Some(value.trim().to_owned())
        };
        let memory = field("/proc/meminfo", "MemTotal");
        Self {
            host: read("/proc/sys/kernel/hostname"),
            cpu: field("/proc/cpuinfo", "model name")
                .unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory
                .and_then(|size| ringlog_format::units::parse_size(&size).ok())
                .unwrap_or(0),
            kernel: read("/proc/sys/kernel/osrelease"),
            tcp_congestion_control: read("/proc/sys/net/ipv4/tcp_congestion_control"),
        }
    }
}
