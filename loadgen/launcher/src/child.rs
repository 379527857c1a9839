//! A child process that is confined to some CPUs, and is killed when dropped.

use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

pub struct Child(pub(crate) process::Child);

impl Child {
    /// With no `cpus`, it may run wherever the calling thread may.
    pub fn spawn(command: &mut Command, cpus: &[usize]) -> Result<Self> {
        let mut set = CpuSet::new();
        for &cpu in cpus {
            set.set(cpu).with_context(|| format!("there is no CPU {cpu}"))?;
        }
        let confinement = (!cpus.is_empty()).then_some(set);
        let prepare = move || {
            // The generator blocks the signals that it waits for, and a child would inherit that.
            SigSet::empty().thread_set_mask()?;
            Ok(confinement.map_or(Ok(()), |set| sched_setaffinity(Pid::from_raw(0), &set))?)
        };
        // SAFETY: between fork and exec, `prepare` makes two system calls and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        let child = command.spawn();
        Ok(Self(
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?,
        ))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    /// Sends `signal`, unless it has ended already, and waits for its end.
    pub fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        if !self.has_exited()? {
            kill(Pid::from_raw(self.pid() as i32), signal)?;
        }
        Ok(self.0.wait()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // This fails only if somebody else has reaped it.
        let _ = self.stop(Signal::SIGKILL);
    }
}
