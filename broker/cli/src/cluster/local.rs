//! `ringlog cluster local`: three nodes on loopback. Each is a `ringlog serve` process with a settings file of its own,
//! so that one can be killed to watch a failover, and the files show how a real cluster is set up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::{Failure, print_line};

const NODES: [u16; 3] = [1, 2, 3];

/// How far above a node's port for clients its port for the other controllers lies.
const CONTROLLER_PORT_OFFSET: u16 = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the nodes keep their settings, logs and data, from one run to the next
    #[arg(long, value_name = "DIRECTORY", default_value = "cluster-data")]
    dir: PathBuf,
    /// The first of three ports for clients. The controllers use three more, 100 higher
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65433))]
    port: u16,
    /// The loopback address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
    host: Ipv4Addr,
}

fn loopback(text: &str) -> Result<Ipv4Addr, &'static str> {
    text.parse()
        .ok()
        .filter(Ipv4Addr::is_loopback)
        .ok_or("it must be a loopback address, such as 127.0.0.1")
}

enum Event {
    Serving,
    Ended(u16),
    Interrupted,
}

/// Stops the nodes, however the command ends.
struct Nodes(Vec<Child>);

impl Drop for Nodes {
    fn drop(&mut self) {
        // None has been waited for, so each id is still that of the child.
        for child in &self.0 {
            let _ = kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM);
        }
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;
    let (sender, events) = mpsc::channel();
    let mut nodes = Nodes(Vec::new());
    for id in NODES {
        let child = arguments.spawn(id, sender.clone());
        nodes.0.push(
            child.map_err(|error| {
                format!("cannot start node {id} in {:?}: {error}", arguments.dir)
            })?,
        );
    }
    thread::spawn(move || stop_signals.wait().map(|_| sender.send(Event::Interrupted)));

    let (mut serving, mut ended) = (0, 0);
    for event in events {
        match event {
            Event::Serving => serving += 1,
            Event::Ended(id) if serving < NODES.len() => {
                return Err(arguments.why_ended(id).into());
            }
            Event::Ended(id) => {
                ended += 1;
                print_line(format!("Node {id} has stopped."));
            }
            Event::Interrupted => break,
        }
        match ended {
            0 if serving == NODES.len() => arguments.announce(&nodes),
            _ if ended == NODES.len() => break,
            _ => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    fn address(&self, id: u16, offset: u16) -> String {
        format!("{}:{}", self.host, self.port + (id - 1) + offset)
    }

    fn log_path(&self, id: u16) -> PathBuf {
        self.dir.join(format!("node-{id}.log"))
    }

    fn settings(&self, id: u16) -> String {
        let (clients, controllers) =
            (self.address(id, 0), self.address(id, CONTROLLER_PORT_OFFSET));
        let voters =
            NODES.map(|id| format!("{id}@{}", self.address(id, CONTROLLER_PORT_OFFSET))).join(",");
        format!(
            "# Written anew by each run of `ringlog cluster local`.\n\
             node.id={id}\n\
             process.roles=broker,controller\n\
             listeners=PLAINTEXT://{clients},CONTROLLER://{controllers}\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters={voters}\n\
             log.dirs=node-{id}\n\
             default.replication.factor=3\n\
             min.insync.replicas=2\n"
        )
    }

    fn spawn(&self, id: u16, events: Sender<Event>) -> io::Result<Child> {
        let file = format!("node-{id}.properties");
        fs::create_dir_all(&self.dir)?;
        fs::write(self.dir.join(&file), self.settings(id))?;
        let mut child = Command::new(std::env::current_exe()?)
            .args(["serve", &file])
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(self.log_path(id))?)
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if line.starts_with("Listening on PLAINTEXT") {
                    events.send(Event::Serving)?;
                }
            }
            events.send(Event::Ended(id))
        });
        Ok(child)
    }

    fn why_ended(&self, id: u16) -> String {
        let log = fs::read_to_string(self.log_path(id)).unwrap_or_default();
        let last_line = log.lines().last().unwrap_or_default().trim_start_matches("error: ");
        // The node's own hint is a flag that this command does not have.
        match last_line.split_once(". ").filter(|(cause, _)| cause.starts_with("cannot listen")) {
            Some((cause, _)) => {
                format!("node {id} did not start: {cause}. Choose other ports with --port")
            }
            None => format!("node {id} did not start: {last_line}"),
        }
    }

    fn announce(&self, nodes: &Nodes) {
        for (id, child) in NODES.into_iter().zip(&nodes.0) {
            let (address, log) = (self.address(id, 0), self.log_path(id));
            print_line(format!(
                "Node {id} is process {}, on {address}, and logs to {}",
                child.id(),
                log.display()
            ));
        }
        print_line(format!(
            "To bring back a node that you kill, run in {}: ringlog serve node-N.properties",
            self.dir.display()
        ));
        print_line(format!(
            "Ready, until Ctrl-C. Bootstrap servers: {}",
            NODES.map(|id| self.address(id, 0)).join(",")
        ));
    }
}
