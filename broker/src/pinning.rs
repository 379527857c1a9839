//! Whether shards are pinned to CPUs. The kernel cannot move a pinned shard away from another program's, so by default
//! they are pinned only to CPUs that were set aside for this broker.

use std::thread::available_parallelism;

use nix::unistd::{SysconfVar, sysconf};
use ringlog_config::BrokerConfig;
use ringlog_runtime::{StartError, allowed_cpus};

/// Numbers of CPUs.
#[derive(Clone, Copy)]
struct Cpus {
    online: usize,
    /// Those in the process's affinity mask.
    allowed: usize,
    /// As many of them as its CPU quota pays for.
    usable: usize,
}

impl Cpus {
    /// Brokers that may use the whole machine would each put their first shard on its first CPU. So would those that
    /// share a mask, and take only part of it because of a quota or their number of shards.
    fn are_dedicated(self, shards: usize) -> bool {
        self.allowed < self.online && self.usable == self.allowed && shards == self.allowed
    }
}

/// The CPU of each shard, by index.
pub(super) fn shard_cpus(config: &BrokerConfig) -> Result<Vec<Option<usize>>, StartError> {
    let allowed = allowed_cpus()?;
    let cpus = Cpus {
        online: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().map_or(0, |it| it as usize),
        allowed: allowed.len(),
        usable: available_parallelism().map_or(0, usize::from),
    };
    let pins = config.pin_shards.unwrap_or_else(|| cpus.are_dedicated(config.shards));
    Ok(allowed.into_iter().cycle().take(config.shards).map(|cpu| pins.then_some(cpu)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_part_of_the_machine_with_one_shard_for_each_cpu_counts_as_dedicated() {
        let part = Cpus { online: 16, allowed: 8, usable: 8 };
        assert!(part.are_dedicated(8));
        assert!(!part.are_dedicated(4) && !part.are_dedicated(9));
        assert!(!Cpus { online: 8, ..part }.are_dedicated(8));
        let with_quota = Cpus { usable: 4, ..part };
        assert!(!with_quota.are_dedicated(4) && !with_quota.are_dedicated(8));
    }
}
