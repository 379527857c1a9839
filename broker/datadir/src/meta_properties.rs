//! The properties file of a data directory, like Kafka's `meta.properties`. It gives the cluster, the node, the format
//! version, and the node's other directories.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use ringlog_protocol::NodeId;
use tracing::warn;
use uuid::Uuid;

use super::durable::replace_file;
use super::error::{DataDirError, at};
use super::format::{FIRST_WITH_CHECKS, FORMAT_VERSION, META_PROPERTIES_FILE};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct MetaProperties {
    pub format_version: u32,
    pub cluster_id: Uuid,
    pub node_id: NodeId,
    pub directory_id: Uuid,
    /// Every directory that the node last started with, and where it was, as quoted text for messages.
    pub directories: BTreeMap<Uuid, String>,
}

impl MetaProperties {
    /// Returns `None` if the file is missing or damaged. The node can rebuild it from the metadata.
    pub fn read(directory: &Path) -> Result<Option<Self>, DataDirError> {
        let path = directory.join(META_PROPERTIES_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.raw_os_error() == Some(Errno::EIO as i32) => Vec::new(),
            read => read.map_err(at(&path))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let fields: BTreeMap<_, _> =
            pairs.map(|(name, value)| (name.trim(), value.trim())).collect();
        let version = fields.get("format.version").and_then(|version| version.parse().ok());
        let properties = version.and_then(|version| Self::from_fields(version, &fields));
        let checksum = fields.get("checksum");
        let fits = |format_version| {
            let properties =
                properties.clone().map(|properties| Self { format_version, ..properties });
            properties.zip(checksum).is_some_and(|(properties, sum)| properties.checksum() == *sum)
        };
        // Any other higher version is trusted, since a newer Ringlog may compute the checksum differently.
        let is_flipped = |version: u32| {
            (FIRST_WITH_CHECKS..=FORMAT_VERSION)
                .any(|known| (version ^ known).is_power_of_two() && fits(known))
        };
        match version {
            Some(version) if version > FORMAT_VERSION && !is_flipped(version) => {
                Err(DataDirError::NewerFormat { path: directory.to_owned(), version })
            }
            Some(version @ FIRST_WITH_CHECKS..=FORMAT_VERSION) if fits(version) => Ok(properties),
            Some(2) if checksum.is_none() && properties.is_some() => Ok(properties),
            Some(1) if checksum.is_none() => {
                Err(DataDirError::UnreleasedFormat(directory.to_owned()))
            }
            _ => {
                warn!("{path:?} is damaged, and will be written again");
                Ok(None)
            }
        }
    }

    fn from_fields(format_version: u32, fields: &BTreeMap<&str, &str>) -> Option<Self> {
        let directories = fields.iter().filter_map(|(name, path)| {
            Some((
                name.strip_prefix("directory.")?.parse().ok()?,
                path.replace(char::is_control, "?"),
            ))
        });
        Some(Self {
            format_version,
            cluster_id: fields.get("cluster.id")?.parse().ok()?,
            node_id: fields.get("node.id")?.parse().ok()?,
            directory_id: fields.get("directory.id")?.parse().ok()?,
            directories: directories.collect(),
        })
    }

    /// On a full disk the file is overwritten in place. If a power failure tears it, it is rebuilt like any damaged
    /// one.
    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let (path, text) = (directory.join(META_PROPERTIES_FILE), self.text());
        replace_file(&path, text.as_bytes()).or_else(|error| {
            let file = File::options().write(true).open(&path).map_err(|_| error)?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)?;
            file.sync_all()
        })
    }

    pub fn is_in(&self, directory: &Path) -> bool {
        fs::read(directory.join(META_PROPERTIES_FILE))
            .is_ok_and(|found| found == self.text().as_bytes())
    }

    fn text(&self) -> String {
        format!("# Written by Ringlog.\n{}checksum={}\n", self.fields(), self.checksum())
    }

    fn checksum(&self) -> String {
        format!("{:08x}", crc32c::crc32c(self.fields().as_bytes()))
    }

    fn fields(&self) -> String {
        let Self { format_version, cluster_id, node_id, directory_id, directories } = self;
        let mut text = format!(
            "format.version={format_version}\ncluster.id={cluster_id}\nnode.id={node_id}\ndirectory.id={directory_id}\n"
        );
        for (id, path) in directories {
            writeln!(text, "directory.{id}={path}").expect("a string takes any text");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_and_no_truncation_changes_the_properties_or_stops_the_node() {
        (FIRST_WITH_CHECKS..=FORMAT_VERSION).for_each(check_damaged_files_of);
    }

    fn check_damaged_files_of(format_version: u32) {
        let home = tempfile::tempdir().unwrap();
        let (cluster_id, directory_id) = (Uuid::from_u128(7), Uuid::from_u128(9));
        let directories = [(directory_id, "\"/data\"".to_owned())].into();
        let properties = MetaProperties {
            format_version,
            cluster_id,
            node_id: NodeId(1),
            directory_id,
            directories,
        };
        let read = |bytes: &[u8]| {
            fs::write(home.path().join(META_PROPERTIES_FILE), bytes).unwrap();
            MetaProperties::read(home.path()).unwrap()
        };
        let bytes = properties.text().into_bytes();
        assert_eq!(read(&bytes), Some(properties.clone()));
        assert_eq!(
            read(properties.text().replace('\n', " \r\n").as_bytes()),
            Some(properties.clone())
        );
        for bit in 0..8 * bytes.len() {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&damaged).is_none_or(|found| found == properties), "bit {bit}");
            assert!(read(&bytes[..bit / 8]).is_none_or(|found| found == properties), "bit {bit}");
        }
    }
}
