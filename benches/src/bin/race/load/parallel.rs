//! Producing from several cores at once, each with a thread and a topic of its own.

use std::time::Duration;

use anyhow::Result;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_probe::proc_bytes;

use super::Load;
use super::produce::Produce;
use crate::machine::on_cpus;
use crate::server::Server;

pub struct Parallel<'a>(Vec<(usize, Produce<'a>)>);

impl<'a> Parallel<'a> {
    pub fn new(server: &'a dyn Server, workload: &Workload, cpus: &[usize]) -> Result<Self> {
        // Linux starts to write back when a tenth of memory is dirty.
        let bytes = proc_bytes("/proc/meminfo", "MemTotal")? / 20 / cpus.len() as u64;
        let driver = |&cpu| (cpu, Produce::new(server, workload).with_rounds_of_at_most(bytes));
        Ok(Self(cpus.iter().map(driver).collect()))
    }
}

impl Load for Parallel<'_> {
    /// Each driver's thread stays on the CPU that it is started from.
    fn prepare(&mut self) -> Result<u64> {
        self.0.iter_mut().map(|(cpu, produce)| on_cpus(&[*cpu], || produce.prepare())).sum()
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        std::thread::scope(|scope| {
            let threads =
                self.0.iter_mut().map(|(_, produce)| scope.spawn(move || produce.run(time)));
            let threads: Vec<_> = threads.collect();
            threads.into_iter().map(|thread| thread.join().expect("drivers do not panic")).sum()
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|(_, produce)| produce.finish())
    }
}
