//! An ext4 file system on a loop device, to fill or to freeze.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::skip::skip;

/// It must outlive the brokers that use it.
pub struct LoopDisk {
    home: TempDir,
}

/// Thaws the disk when it is dropped, or when the test's process dies.
pub struct Frozen(Child);

impl LoopDisk {
    /// Mounting takes root. Where it fails, this calls [`skip`].
    #[track_caller]
    pub fn mount(megabytes: u64, mkfs_options: &[&str]) -> Option<Self> {
        let home = TempDir::new().unwrap();
        let (image, mount_point) = (home.path().join("image"), home.path().join("mount"));
        File::create(&image).unwrap().set_len(megabytes << 20).unwrap();
        fs::create_dir(&mount_point).unwrap();
        let is_mounted =
            succeeds(Command::new("mkfs.ext4").args(["-q", "-m0"]).args(mkfs_options).arg(&image))
                && succeeds(
                    Command::new("mount").args(["-o", "loop"]).args([&image, &mount_point]),
                );
        if !is_mounted {
            skip("no loop device can be mounted here");
        }
        is_mounted.then(|| Self { home })
    }

    pub fn path(&self) -> PathBuf {
        self.home.path().join("mount")
    }

    pub fn freeze(&self) -> Frozen {
        assert!(succeeds(Command::new("fsfreeze").arg("--freeze").arg(self.path())));
        let mut thaw = Command::new("sh");
        thaw.args(["-c", r#"cat; fsfreeze --unfreeze "$0""#]).arg(self.path());
        Frozen(thaw.stdin(Stdio::piped()).spawn().unwrap())
    }

    /// Takes every block that is left, or has come free since the last call.
    pub fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.filler()).unwrap();
        for chunk in [1 << 20, 1 << 10] {
            while filler.write_all(&vec![0; chunk]).is_ok() {}
            let _ = filler.sync_all();
        }
    }

    pub fn empty(&self) {
        fs::remove_file(self.filler()).unwrap();
    }

    fn filler(&self) -> PathBuf {
        self.path().join("filler")
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        succeeds(Command::new("umount").arg("--lazy").arg(self.path()));
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}
