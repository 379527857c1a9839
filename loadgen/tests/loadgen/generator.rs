//! Runs the binary in a scratch directory, and reads what it leaves there.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use ringlog_testkit::Finished;
use serde_json::Value;
use tempfile::TempDir;

/// A run that is over quickly. Flags given after these override them.
pub const BRIEF: &str = "--rate 500 --warmup 0s --duration 400ms --record-size 100";

pub struct Generator(TempDir);

impl Generator {
    pub fn new() -> Self {
        let generator = Self(TempDir::new().unwrap());
        fs::create_dir(generator.path("tmp")).unwrap();
        generator
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn result(&self, directory: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{directory}/result.json"))).unwrap()
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringlog-loadgen"));
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(&self.0)
            .env("TMPDIR", self.path("tmp"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        finish(self.start(arguments))
    }

    /// Runs a subcommand that must succeed, and returns the result that it wrote to `directory`.
    #[track_caller]
    pub fn measure(&self, directory: &str, arguments: &str) -> Value {
        self.run(&format!("{arguments} --output {directory}")).exits(0);
        self.result(directory)
    }
}

/// Waits for a progress line of the measured time.
pub fn await_measuring(child: &mut Child) {
    await_progress(child, "measuring");
}

pub fn await_progress(child: &mut Child, stage: &str) {
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(stage)), "the run ended first");
}

pub fn finish(child: Child) -> Finished {
    child.wait_with_output().unwrap().into()
}

/// Saves a copy of `result` with other values at some paths.
pub fn save_changed(
    generator: &Generator,
    directory: &str,
    result: &Value,
    changes: &[(&str, Value)],
) {
    let mut result = result.clone();
    for (path, value) in changes {
        *result.pointer_mut(path).unwrap() = value.clone();
    }
    generator.write(&format!("{directory}/result.json"), result.to_string());
}

/// The number at a path such as `latency/ack/count`.
#[track_caller]
pub fn number(value: &Value, path: &str) -> f64 {
    value
        .pointer(&format!("/{path}"))
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no number at {path}"))
}

#[track_caller]
pub fn list<'a>(value: &'a Value, name: &str) -> &'a [Value] {
    value[name].as_array().unwrap()
}
