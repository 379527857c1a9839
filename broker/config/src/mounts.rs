//! Refuses a data directory under a mount point that `/etc/fstab` lists and that is not mounted. A node that started
//! there would find no data, create a new cluster on the wrong disk, and assign offsets from 0 again.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use super::ConfigError;

/// As many symbolic links as the kernel follows in one path.
const MAX_SYMLINKS: u32 = 40;

/// A machine without these tables, such as a bare container, expects no mounts.
pub(super) fn check(directories: &[PathBuf]) -> Result<(), ConfigError> {
    let expected = mount_points_of_fstab(&fs::read("/etc/fstab").unwrap_or_default());
    if expected.is_empty() {
        return Ok(());
    }
    let Ok(table) = fs::read("/proc/self/mountinfo") else { return Ok(()) };
    let expected: Vec<_> = expected.iter().map(|path| resolve(path)).collect();
    let mounted = mount_points_of_kernel(&table);
    for directory in directories {
        if let Some(mount_point) = missing_mount(&resolve(directory), &expected, &mounted) {
            let (directory, mount_point) = (directory.clone(), mount_point.clone());
            return Err(ConfigError::NotMounted { directory, mount_point });
        }
    }
    Ok(())
}

/// The innermost of `expected` above `directory`, unless something is mounted there or further in.
fn missing_mount<'a>(
    directory: &Path,
    expected: &'a [PathBuf],
    mounted: &[PathBuf],
) -> Option<&'a PathBuf> {
    let innermost = expected.iter().filter(|point| directory.starts_with(point)).max()?;
    let holds_it = |point: &PathBuf| point.starts_with(innermost) && directory.starts_with(point);
    (!mounted.iter().any(holds_it)).then_some(innermost)
}

fn mount_points_of_fstab(table: &[u8]) -> Vec<PathBuf> {
    let points = rows(table).filter_map(|row| match row[..] {
        [source, point, ..] if !source.starts_with(b"#") => {
            let point = path(point);
            // Swap has no mount point, the root is always there, and a directory bound to itself is no other disk.
            let counts = point.is_absolute() && point.parent().is_some() && point != path(source);
            counts.then_some(point)
        }
        _ => None,
    });
    points.collect()
}

/// Leaves out directories that are bound to themselves, as systemd does with those that a service may write.
fn mount_points_of_kernel(table: &[u8]) -> Vec<PathBuf> {
    struct Mount<'a> {
        id: &'a [u8],
        parent: &'a [u8],
        device: &'a [u8],
        /// The directory of the device that is seen at `point`.
        root: PathBuf,
        point: PathBuf,
        /// A btrfs subvolume may be mounted at the very place where it lies in the file system below.
        is_subvolume: bool,
    }
    let mounts = rows(table).filter_map(|row| match row[..] {
        [id, parent, device, root, point, .., options] => {
            let mut options = options.split(|&byte| byte == b',');
            let is_subvolume = options.any(|it| it.strip_prefix(b"subvol=") == Some(root));
            Some(Mount { id, parent, device, root: path(root), point: path(point), is_subvolume })
        }
        _ => None,
    });
    let mounts: Vec<_> = mounts.collect();
    let changes_nothing = |mount: &Mount<'_>| {
        !mount.is_subvolume
            && mounts.iter().any(|below| {
                (below.id, below.device) == (mount.parent, mount.device)
                    && (mount.point.strip_prefix(&below.point))
                        .is_ok_and(|rest| below.root.join(rest) == mount.root)
            })
    };
    mounts.iter().filter(|mount| !changes_nothing(mount)).map(|mount| mount.point.clone()).collect()
}

fn rows(table: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    table
        .split(|&byte| byte == b'\n')
        .map(|line| line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()).collect())
}

/// Both tables write a space, a tab or a backslash as three octal digits after a backslash.
fn path(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let digits = rest.get(..3).filter(|_| first == b'\\');
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

/// Works like `canonicalize`, but the end of the path and the targets of its symbolic links need not exist.
fn resolve(path: &Path) -> PathBuf {
    fn follow(resolved: &mut PathBuf, path: &Path, links: &mut u32) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.pop()),
                other => resolved.push::<&OsStr>(other.as_ref()),
            }
            if let Some(target) = fs::read_link(&resolved).ok().filter(|_| *links < MAX_SYMLINKS) {
                *links += 1;
                resolved.pop();
                follow(resolved, &target, links);
            }
        }
    }
    let mut resolved = std::env::current_dir().unwrap_or_default();
    follow(&mut resolved, path, &mut 0);
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    const FSTAB: &str = "
        # /dev/old /mnt/old ext4 defaults 0 0
        UUID=1 / ext4 defaults 0 1
        /dev/sdb none swap sw 0 0\r
        /dev/sdc\t/mnt/first/ xfs nofail 0 2
        /dev/sdd /mnt/first/inner xfs noauto 0 2
        /dev/sde /mnt/two\\040words xfs defaults
        /srv /srv none bind";
    const ROOT: &str = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n";

    fn missing(directory: &str, mounts: &str) -> Option<String> {
        let expected = mount_points_of_fstab(FSTAB.as_bytes());
        let mounted = mount_points_of_kernel([ROOT, mounts].concat().as_bytes());
        let point = missing_mount(Path::new(directory), &expected, &mounted)?;
        Some(point.components().as_path().display().to_string())
    }

    #[test]
    fn only_a_directory_under_an_absent_mount_is_held_back() {
        let first = "2 1 8:32 / /mnt/first rw - xfs /dev/sdc rw\n";
        for (directory, mounts, expected) in [
            ("/mnt/first/data", "", Some("/mnt/first")),
            ("/mnt/first", "", Some("/mnt/first")),
            ("/mnt/two words/data", first, Some("/mnt/two words")),
            ("/mnt/first/inner/data", first, Some("/mnt/first/inner")),
            ("/mnt/first/data", first, None),
            ("/mnt/first/data", "2 1 8:99 / /mnt/first/data rw - xfs /dev/sdz rw", None),
            ("/mnt/firstborn", "", None),
            ("/mnt/old/data", "", None),
            ("/srv/data", "", None),
        ] {
            assert_eq!(missing(directory, mounts).as_deref(), expected, "{directory}");
        }
    }

    #[test]
    fn a_directory_that_systemd_has_bound_to_itself_is_not_the_missing_disk() {
        let bound = "2 1 8:1 /mnt/first /mnt/first rw - ext4 /dev/sda1 rw";
        assert_eq!(missing("/mnt/first/data", bound).as_deref(), Some("/mnt/first"));
        let over_the_disk =
            "2 1 8:32 / /mnt/first ro - xfs x rw\n3 2 8:32 / /mnt/first rw - xfs x rw";
        assert_eq!(missing("/mnt/first/data", over_the_disk), None);
        let subvolume = "2 1 8:1 /mnt/first /mnt/first rw - btrfs /dev/sda1 rw,subvol=/mnt/first";
        assert_eq!(missing("/mnt/first/data", subvolume), None);
    }

    #[test]
    fn links_are_followed_even_to_what_does_not_exist_and_a_loop_of_them_ends() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("disk/../other/data", home.join("link")).unwrap();
        std::os::unix::fs::symlink("loop", home.join("loop")).unwrap();
        assert_eq!(resolve(&home.join("link/./a")), home.join("other/data/a"));
        assert_eq!(resolve(&home.join("loop")), home.join("loop"));
    }
}
