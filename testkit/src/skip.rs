//! Tests that need something which not every machine has.

use std::env;

/// Says why the test ends early. If the variable `CI` is set it fails the test instead, since a
/// test that never runs there guards nothing.
#[track_caller]
pub fn skip(reason: &str) {
    let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "this test must run when CI is set, but {reason}");
    eprintln!("skipped: {reason}");
}
