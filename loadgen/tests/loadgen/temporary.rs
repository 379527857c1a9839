//! The temporary broker, which is a process of its own and must end with the generator.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::generator::{BRIEF, Generator, await_measuring, finish, number};

fn directories(generator: &Generator) -> usize {
    fs::read_dir(generator.path("tmp")).unwrap().count()
}

#[test]
fn it_ends_and_removes_its_data_when_the_generator_is_killed() {
    let generator = Generator::new();
    let mut child = generator.start(&format!("run {BRIEF} --duration 60s"));
    await_measuring(&mut child);
    assert_eq!(directories(&generator), 1);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    // The broker shares the generator's standard error, so this waits for both.
    child.wait_with_output().unwrap();
    assert_eq!(directories(&generator), 0);
}

#[test]
fn it_serves_to_the_end_of_a_run_whose_process_group_gets_ctrl_c() {
    let generator = Generator::new();
    let mut command = generator.command(&format!("run {BRIEF} --duration 60s -o out"));
    let mut child = command.process_group(0).spawn().unwrap();
    await_measuring(&mut child);
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    finish(child).exits(130);
    assert_eq!(number(&generator.result("out"), "sends/failed"), 0.0);
    assert!(number(&generator.result("out"), "usage/records_per_cpu_second") > 0.0);
    assert_eq!(directories(&generator), 0);
}

#[test]
fn a_setting_that_would_not_take_effect_is_refused() {
    let generator = Generator::new();
    for (setting, message) in [
        ("num.partitons=3", "did you mean num.partitions?"),
        ("num.partitions=many", "must be a whole number"),
        ("listeners=PLAINTEXT://127.0.0.1:0", "listeners cannot be set"),
    ] {
        generator.run(&format!("run {BRIEF} --broker-setting {setting}")).exits(2).says(message);
    }
    assert_eq!(directories(&generator), 0);
}

#[test]
fn its_warnings_reach_the_generators_standard_error() {
    let generator = Generator::new();
    let mut child = generator.start(&format!("run {BRIEF} --duration 60s"));
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| {
        let rest = line.strip_prefix("Started a temporary Ringlog on ")?;
        Some(rest.split_once(',')?.0.to_owned())
    });
    let mut stranger = TcpStream::connect(address.unwrap()).unwrap();
    stranger.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let from = stranger.local_addr().unwrap().to_string();
    assert!(lines.any(|line| line.starts_with("Temporary broker: WARN") && line.contains(&from)));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    child.wait().unwrap();
    // They end when the broker has.
    lines.for_each(drop);
}
