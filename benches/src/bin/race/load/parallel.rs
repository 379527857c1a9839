//! Producing from several cores at once, each with a thread and a topic of its own.

use std::time::Duration;

use anyhow::Result;
use nix::unistd::gettid;

use super::Workload;
use super::produce::{Produce, Shape};
use crate::machine::{pin, proc_bytes};
use crate::server::Server;

pub struct Parallel<'a>(Vec<(usize, Produce<'a>)>);

impl<'a> Parallel<'a> {
    pub fn new(server: &'a dyn Server, shape: Shape, cpus: &[usize]) -> Result<Self> {
        // Linux starts to write back when a tenth of memory is dirty.
        let bytes = proc_bytes("/proc/meminfo", "MemTotal")? / 20 / cpus.len() as u64;
        let driver = |&cpu| (cpu, Produce::new(server, shape).with_rounds_of_at_most(bytes));
        Ok(Self(cpus.iter().map(driver).collect()))
    }
}

impl Workload for Parallel<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.0.iter_mut().map(|(_, produce)| produce.prepare()).sum()
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        std::thread::scope(|scope| {
            let threads = self.0.iter_mut().map(|(cpu, produce)| {
                scope.spawn(move || pin(gettid(), *cpu).and_then(|()| produce.run(time)))
            });
            let threads: Vec<_> = threads.collect();
            threads.into_iter().map(|thread| thread.join().expect("drivers do not panic")).sum()
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|(_, produce)| produce.finish())
    }
}
