//! Hands libFuzzer the target that `RINGLOG_FUZZ_TARGET` names, after writing its seeds to the
//! folder `RINGLOG_FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use ringlog_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("RINGLOG_FUZZ_TARGET").expect("fuzz/run names the target");
    TARGETS.into_iter().find(|target| target.name == name).expect("fuzz/run knows the targets")
});

fn write_seeds() {
    let corpus = PathBuf::from(env::var_os("RINGLOG_FUZZ_CORPUS").expect("fuzz/run names it"));
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});
