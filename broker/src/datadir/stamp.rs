//! The file that says whose a data directory is, which format it has, and which other directories go with it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use uuid::Uuid;

use super::error::{DataDirError, at};
use super::replace_file;

pub(super) const STAMP_FILE: &str = "ringlog.properties";

/// Covers everything in a data directory. Raise it when an older Ringlog would misread what a newer one writes.
///
/// All that version 2 stores is also version 3, so such a directory only gets a new stamp.
pub(super) const FORMAT_VERSION: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Stamp {
    pub format_version: u32,
    pub cluster_id: Uuid,
    pub node_id: i32,
    pub directory_id: Uuid,
    /// Every directory that the node last started with, and where it was, as quoted text for messages.
    pub directories: BTreeMap<Uuid, String>,
}

impl Stamp {
    pub fn read(directory: &Path) -> Result<Option<Self>, DataDirError> {
        let path = directory.join(STAMP_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(at(&path))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let fields: BTreeMap<_, _> =
            pairs.map(|(name, value)| (name.trim(), value.trim())).collect();
        match fields.get("format.version").and_then(|version| version.parse().ok()) {
            Some(version) if version > FORMAT_VERSION => {
                Err(DataDirError::NewerFormat { path: directory.to_owned(), version })
            }
            version => version
                .and_then(|version| Self::from_fields(version, &fields))
                .map(Some)
                .ok_or(DataDirError::DamagedStamp(path)),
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

    pub fn write(&self, directory: &Path) -> Result<(), DataDirError> {
        let Self { format_version, cluster_id, node_id, directory_id, directories } = self;
        let mut text = format!(
            "# Written by Ringlog.\nformat.version={format_version}\ncluster.id={cluster_id}\nnode.id={node_id}\n\
             directory.id={directory_id}\n"
        );
        for (id, path) in directories {
            writeln!(text, "directory.{id}={path}").expect("a string takes any text");
        }
        let path = directory.join(STAMP_FILE);
        replace_file(&path, text.as_bytes()).map_err(at(&path))
    }
}
