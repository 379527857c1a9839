//! The machine's own limit: one thread that receives, checksums, writes each batch and replies,
//! or answers a fetch with `sendfile`. It has no index, looks at no record and handles no error.

mod answer;
mod peer;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, gettid};
use ringlog_loadgen_probe::Process;
use uuid::Uuid;

use super::broker::Broker;
use super::{Server, Topic, fresh_name};
use crate::machine::{Machine, pin};
use crate::options::Contender;
use answer::Log;
use peer::Peer;

#[derive(Default)]
struct Topics(Mutex<Vec<(Topic, Vec<Log>)>>);

impl Topics {
    fn lock(&self) -> MutexGuard<'_, Vec<(Topic, Vec<Log>)>> {
        self.0.lock().expect("the bare loop does not panic")
    }
}

pub struct Bare {
    address: SocketAddr,
    thread: Pid,
    directory: PathBuf,
    topics: Arc<Topics>,
}

impl Bare {
    pub fn start(machine: &Machine) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, topics) = (listener.local_addr()?, Arc::<Topics>::default());
        let (cpu, shared, (sender, started)) =
            (machine.broker_cpu, topics.clone(), mpsc::channel());
        // The thread sleeps whenever it has no connections, and ends with the process.
        std::thread::spawn(move || {
            let _ = sender.send(gettid());
            if let Err(error) = pin(gettid(), &[cpu]).and_then(|()| serve(&listener, &shared)) {
                eprintln!("the bare loop has stopped: {error:#}");
            }
        });
        Ok(Self { address, thread: started.recv()?, directory: machine.scratch.clone(), topics })
    }
}

impl Server for Bare {
    fn contender(&self) -> Contender {
        Contender::Bare
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn cpu_time(&self) -> Result<Duration> {
        Process::new(std::process::id())?.thread_cpu_time(self.thread.as_raw() as u32)
    }

    fn create_topic(&self, partitions: i32, _: &[(&str, &str)]) -> Result<Topic> {
        let topic = Topic { name: fresh_name(), id: Uuid::new_v4(), partitions };
        let logs = (0..partitions).map(|_| Log::create(&self.directory));
        self.topics.lock().push((topic.clone(), logs.collect::<Result<_>>()?));
        Ok(topic)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        let topics = self.topics.lock();
        let logs = topics.iter().filter(|(it, _)| it.id == topic.id).flat_map(|(_, logs)| logs);
        Ok(logs.map(|log| log.records).sum())
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.topics.lock().retain(|(it, _)| it.id != topic.id);
        Ok(())
    }

    fn broker(&self) -> Option<&Broker> {
        None
    }
}

fn serve(listener: &TcpListener, topics: &Topics) -> Result<()> {
    let mut peers: Vec<Peer> = Vec::new();
    loop {
        let mut sockets: Vec<_> = peers.iter().map(Peer::interest).collect();
        sockets.push(PollFd::new(listener.as_fd(), PollFlags::POLLIN));
        poll(&mut sockets, PollTimeout::NONE)?;
        let mut ready: Vec<_> = sockets.iter().map(|socket| socket.any() == Some(true)).collect();
        if ready.pop() == Some(true) {
            peers.push(Peer::new(listener.accept()?.0)?);
        }
        for index in (0..ready.len()).rev().filter(|&index| ready[index]) {
            if !peers[index].serve(&mut topics.lock())? {
                peers.remove(index);
            }
        }
    }
}
