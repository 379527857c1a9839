//! Mounts in a namespace of their own, which need no privilege and cannot be left behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::skip::skip;

/// A shell that runs `script` in a new mount namespace. Where there are none, it calls [`skip`].
#[track_caller]
pub fn in_mount_namespace(script: &str) -> Option<Command> {
    let shell = |script| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command
    };
    if !shell("mount -t tmpfs probe /tmp").status().is_ok_and(|status| status.success()) {
        skip("nothing can be mounted in a mount namespace here");
        return None;
    }
    Some(shell(script))
}

/// A small file system, to fill.
pub struct Tmpfs {
    /// The process that keeps the namespace alive.
    holder: Child,
    mount_point: TempDir,
}

impl Tmpfs {
    /// `options` are those of `mount`, such as `size=4m`.
    #[track_caller]
    pub fn mount(options: &str) -> Option<Self> {
        let mount_point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o "$0" small "$1" && echo mounted && exec cat"#;
        let mut command = in_mount_namespace(script)?;
        command.arg(options).arg(mount_point.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut disk = Self { holder: command.spawn().unwrap(), mount_point };
        let mut lines = BufReader::new(disk.holder.stdout.take().unwrap()).lines();
        assert!(lines.next().is_some(), "a tmpfs with {options} was not mounted");
        Some(disk)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    /// Takes every block that is left, of up to 8 MiB, and returns the file that has them.
    pub fn fill(&self) -> PathBuf {
        let filler = self.path().join("filler");
        fs::write(&filler, vec![0; 8 << 20]).unwrap_err();
        filler
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.holder.wait();
    }
}
