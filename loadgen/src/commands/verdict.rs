//! How a subcommand that did its work has ended.

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
}

impl Verdict {
    pub fn of(has_passed: bool) -> Self {
        if has_passed { Self::Passed } else { Self::Failed }
    }
}
