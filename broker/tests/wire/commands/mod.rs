//! The commands for daily work, run as a person or a script runs them: the real program, with pipes or a terminal.

mod access;
mod connecting;
mod groups;
mod records;
mod topics;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use serde_json::Value;

use crate::support::*;

/// It would clear the screen, forge a line, and turn what follows around.
const HOSTILE: &str = "a\x1b[2J\nb\u{202e}c";
const HOSTILE_SHOWN: &str = r"a\u{1b}[2J\nb\u{202e}c";

/// Runs command lines, whose arguments are separated by single spaces, with the flags that reach one cluster.
struct Shell(Vec<String>);

impl Shell {
    fn at(address: SocketAddr) -> Self {
        Self(vec![format!("--bootstrap-server={address}")])
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(line.split(' ')).args(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn spawn(&self, line: &str) -> Running {
        Running(self.command(line).spawn().unwrap())
    }

    fn output(&self, line: &str, input: &[u8]) -> Output {
        let mut running = self.spawn(line);
        let mut stdin = running.0.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            running.finish()
        })
    }

    /// Expects success, and returns the standard output.
    #[track_caller]
    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Vec<u8> {
        let output = self.output(line, input.as_ref());
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        String::from_utf8(self.feed(line, "")).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// Expects a failure, not a panic, that says each of `phrases`.
    #[track_caller]
    fn refuses(&self, line: &str, input: impl AsRef<[u8]>, phrases: &[&str]) {
        let output = self.output(line, input.as_ref());
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {}: {said}", output.status);
        assert!(phrases.iter().all(|phrase| said.contains(phrase)), "{line}: {said}");
    }

    /// Types each answer at a terminal once its prompt has appeared. Returns whether the command succeeded, and the
    /// screen.
    fn at_terminal(&self, line: &str, dialogue: &[(&str, &str)]) -> (bool, String) {
        let terminal = openpty(None, None).unwrap();
        for end in [&terminal.master, &terminal.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let end = || terminal.slave.try_clone().unwrap();
        let child = self.command(line).stdin(end()).stdout(end()).stderr(end()).spawn();
        let mut running = Running(child.unwrap());
        drop(terminal.slave);
        let (mut keyboard, mut screen) = (File::from(terminal.master), Vec::new());
        for (prompt, answer) in dialogue {
            while !screen.ends_with(prompt.as_bytes()) {
                let mut byte = [0];
                let read = keyboard.read_exact(&mut byte);
                read.unwrap_or_else(|_| panic!("no {prompt:?} in {}", screen.escape_ascii()));
                screen.extend(byte);
            }
            keyboard.write_all(answer.as_bytes()).unwrap();
        }
        // A terminal that has been closed gives an error, not an end.
        let _ = keyboard.read_to_end(&mut screen);
        (running.0.wait().unwrap().success(), String::from_utf8(screen).unwrap())
    }
}

/// A command that does not outlive its test.
struct Running(Child);

impl Running {
    /// Reads nothing beyond the line.
    fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }

    fn finish(mut self) -> Output {
        fn drain(pipe: Option<impl Read + Send + 'static>) -> thread::JoinHandle<Vec<u8>> {
            thread::spawn(move || {
                let mut bytes = Vec::new();
                pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
                bytes
            })
        }
        let (stdout, stderr) = (drain(self.0.stdout.take()), drain(self.0.stderr.take()));
        eventually("the command exits", || self.0.try_wait().unwrap().is_some());
        let status = self.0.wait().unwrap();
        Output { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(settings: &[(&str, &str)]) -> (Broker, Shell) {
    let quick = [("group.initial.rebalance.delay.ms", "0"), ("offsets.topic.num.partitions", "2")];
    let broker = Broker::with(&[&quick, settings].concat());
    let shell = Shell::at(broker.address());
    (broker, shell)
}

/// The cells of a table, with one space between them.
fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

#[test]
fn bash_completes_commands_and_flags_and_other_shells_get_a_script() {
    let shell = Shell(Vec::new());
    let complete = |words: &str| {
        let script = format!(
            r#"eval "$("$0" completions bash)"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _ringlog ringlog "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let output = Command::new("bash").args(["-c", &script, PROGRAM]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("ringlog prod"), "produce\n");
    assert_eq!(complete("ringlog group reset --to-e"), "--to-earliest\n");
    assert_eq!(complete("ringlog topic list --comm"), "--command-config\n");
    for name in ["zsh", "fish"] {
        assert!(shell.run(&format!("completions {name}")).contains("from-beginning"));
    }
}

#[test]
fn the_flags_of_kafkas_tools_get_the_words_to_use_instead() {
    let shell = Shell(Vec::new());
    for (line, tip) in [
        ("produce --topic orders", "'ringlog produce TOPIC'"),
        ("consume --from-beginning --topic=orders", "'ringlog consume TOPIC'"),
        ("topic create --topic orders", "'ringlog topic create TOPIC'"),
        ("group reset --group billing", "'ringlog group reset GROUP'"),
        ("topic --describe --topic list", "'ringlog topic describe'"),
        ("topic create orders --partition 3", "'--partitions'"),
    ] {
        shell.refuses(line, "", &[tip]);
    }
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", "one\n");
    for line in ["topic list", "topic describe --json", "cluster status", "consume t -e"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell.command(line).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");

        let full = File::options().write(true).open("/dev/full").unwrap();
        let output = shell.command(line).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}");
        assert!(String::from_utf8(output.stderr).unwrap().contains("cannot write the output"));
    }
}

#[test]
fn a_person_is_told_what_a_slow_command_waits_for() {
    let mut cluster = Cluster::with(&[("broker.session.timeout.ms", "600000")]);
    cluster.create_topic_on("t", &[1, 2], &[]);
    let shell = Shell::at(cluster.node(1).address());
    cluster.pause(2);
    let line = "produce t --set enable.idempotence=false --set linger.ms=0 \
                --set request.timeout.ms=4000 --set delivery.timeout.ms=4000";
    let (succeeded, screen) = shell.at_terminal(line, &[("Ctrl-D.", "one\n\x04")]);
    assert!(!succeeded && screen.contains("Still waiting for"), "{screen}");
}

#[test]
fn the_properties_file_can_name_the_servers_and_a_dead_server_gets_advice() {
    let (mut broker, shell) = start(&[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = format!("\u{feff}bootstrap.servers = {}\r\n\r\nacks=1\r\n", broker.address());
    std::fs::write(&file, settings).unwrap();
    let by_file = Shell(vec![format!("--command-config={}", file.path().display())]);
    let status = by_file.json("cluster status");
    assert_eq!((&status["healthy"], &status["nodes"][0]["state"]), (&true.into(), &"up".into()));

    Shell(vec![format!("-b=PLAINTEXT://{}", broker.address())]).feed("produce t", "pasted\n");

    shell.refuses("topic list --command-config /no/such/file", "", &["/no/such/file"]);
    broker.stop();
    shell.refuses("topic list", "", &["refused", "--bootstrap-server"]);
}
