//! Running a program to its end, and checking what it said.

use std::process::{Command, Output};

/// A program that has ended.
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Standard output, then standard error.
    pub text: String,
}

pub trait Run {
    fn run(&mut self) -> Finished;
}

impl Run for Command {
    fn run(&mut self) -> Finished {
        self.output().unwrap().into()
    }
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self { code: status.code(), text: String::from_utf8([stdout, stderr].concat()).unwrap() }
    }
}

impl Finished {
    pub fn is_success(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, phrase: &str) -> Self {
        assert_says(&self.text, phrase);
        self
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
}
