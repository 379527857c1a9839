//! Shares a machine's CPUs between a broker and its load.

use std::fs;

/// Splits the CPUs so that the hardware threads of a core stay together. Each half lists one thread
/// of every core before any second one.
pub fn halves(cpus: Vec<usize>) -> [Vec<usize>; 2] {
    halves_by(cpus, first_sibling)
}

fn halves_by(mut cpus: Vec<usize>, core_of: impl Fn(usize) -> usize) -> [Vec<usize>; 2] {
    cpus.sort_by_key(|&cpu| core_of(cpu));
    let second = cpus.split_off(cpus.len() / 2);
    [cpus, second].map(|mut half| {
        half.sort_by_key(|&cpu| core_of(cpu) != cpu);
        half
    })
}

fn first_sibling(cpu: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let siblings = fs::read_to_string(path).unwrap_or_default();
    siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_get_whole_cores_before_they_share_one() {
        assert_eq!(halves_by((0..8).collect(), |cpu| cpu % 4), [[0, 1, 4, 5], [2, 3, 6, 7]]);
        assert_eq!(halves_by((0..8).collect(), |cpu| cpu / 2 * 2), [[0, 2, 1, 3], [4, 6, 5, 7]]);
    }
}
