//! How many shards a broker runs, and on which CPUs.

use std::fs;

use ringlog_runtime::allowed_cpus;

use crate::support::*;

/// The CPUs that each shard may run on, in the kernel's notation.
fn cpus_of_shards(broker: &Broker) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let mut shards: Vec<_> = statuses
        .filter(|status| status.starts_with("Name:\tshard-"))
        .map(|status| (status.lines().next().unwrap().to_owned(), cpus_in(&status)))
        .collect();
    shards.sort();
    // A thread that a shard starts has its name.
    shards.dedup();
    shards.into_iter().map(|(_, cpus)| cpus).collect()
}

fn cpus_in(status: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap().to_owned()
}

#[test]
fn a_broker_that_takes_only_part_of_its_cpus_pins_shards_only_when_told_to() {
    let (cpus, own) = (allowed_cpus().unwrap(), fs::read_to_string("/proc/self/status").unwrap());
    assert_eq!(cpus_of_shards(&Broker::with(&[("shards", "1")])), [cpus_in(&own)]);
    let pinned = Broker::with(&[("shards", "3"), ("shards.pin", "true")]);
    let in_turn: Vec<_> = cpus.iter().cycle().take(3).map(usize::to_string).collect();
    assert_eq!(cpus_of_shards(&pinned), in_turn);
}

#[test]
fn by_default_there_is_a_shard_for_each_cpu_that_the_broker_may_use() {
    let (mut broker, cpu) = (Broker::unstarted(&[]), allowed_cpus().unwrap().pop().unwrap());
    broker.unset("shards");
    broker.confine_to(cpu);
    broker.launch();
    assert_eq!(cpus_of_shards(&broker), [cpu.to_string()]);
}
