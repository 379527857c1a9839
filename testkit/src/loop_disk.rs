//! An ext4 file system on a loop device, to fill, to freeze or to cut off from power.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::errno::Errno;
use nix::libc;
use tempfile::TempDir;

use crate::skip::skip;
use crate::wait::eventually;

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
        Self::mount_in(TempDir::new().unwrap(), megabytes, mkfs_options)
    }

    /// A disk that is stored on this one, and must be dropped first. While this one is frozen, the other takes writes
    /// into the page cache, and its syncs hang.
    #[track_caller]
    pub fn mount_on_top(&self, megabytes: u64, mkfs_options: &[&str]) -> Option<Self> {
        Self::mount_in(TempDir::new_in(self.path()).unwrap(), megabytes, mkfs_options)
    }

    #[track_caller]
    fn mount_in(home: TempDir, megabytes: u64, mkfs_options: &[&str]) -> Option<Self> {
        let disk = Self { home };
        File::create(disk.image()).unwrap().set_len(megabytes << 20).unwrap();
        fs::create_dir(disk.path()).unwrap();
        let mut mkfs = Command::new("mkfs.ext4");
        mkfs.args(["-q", "-m0"]).args(mkfs_options).arg(disk.image());
        let is_mounted = succeeds(&mut mkfs) && disk.attach();
        if !is_mounted {
            skip("no loop device can be mounted here");
        }
        is_mounted.then_some(disk)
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

    /// From now on nothing reaches the device: neither dirty pages nor the file system's journal.
    pub fn cut_power(&self) {
        const EXT4_IOC_SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
        const NO_LOG_FLUSH: u32 = 2;
        // Without the mount, this would shut down the file system that holds the mount point.
        let root = self.root().expect("the disk is mounted");
        // SAFETY: the descriptor is open, and the kernel only reads one `u32`.
        let outcome = unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN, &NO_LOG_FLUSH) };
        Errno::result(outcome).expect("the file system shuts down");
    }

    /// Mounts what the device had when the power was cut. Its users must have ended.
    pub fn restore_power(&self) {
        // A dead process's io_uring, or another test's mount namespace, can keep the old file system
        // for a while. It then cannot be unmounted, or is mounted again as it was.
        eventually("the disk works again", || {
            (self.root().is_none() || succeeds(Command::new("umount").arg(self.path())))
                && self.attach()
                && tempfile::tempfile_in(self.path()).is_ok()
        });
    }

    fn attach(&self) -> bool {
        succeeds(Command::new("mount").args(["-o", "loop"]).args([self.image(), self.path()]))
    }

    /// The open mount point, provided that it is on the loop device of this disk's image.
    fn root(&self) -> Option<File> {
        let root = File::open(self.path()).ok()?;
        let device = root.metadata().ok()?.dev();
        let (major, minor) = (libc::major(device), libc::minor(device));
        let backing =
            fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"));
        (Path::new(backing.ok()?.trim_end()) == self.image().canonicalize().ok()?).then_some(root)
    }

    fn image(&self) -> PathBuf {
        self.home.path().join("image")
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
