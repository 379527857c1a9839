//! The name of a partition's directory, and how to delete one without free space.

use std::path::Path;
use std::{fs, io};

use uuid::Uuid;

/// Where a log keeps the id of its topic.
const TOPIC_ID_FILE: &str = "partition.metadata";

/// The name that a topic's directories have, and the id that tells it from other topics that have had that name.
#[derive(Debug, Clone, Copy)]
pub struct TopicIdentity<'a> {
    pub name: &'a str,
    pub id: Uuid,
}

pub(super) fn directory_name(topic: &str, partition: i32) -> String {
    format!("{topic}-{partition}")
}

/// The reverse of [`directory_name`].
pub fn parse_directory_name(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let partition: i32 = digits.parse().ok()?;
    (!topic.is_empty() && partition.to_string() == digits).then_some((topic, partition))
}

/// Deletes the topic id last, so that what a kill leaves behind is still known to be a deleted topic's.
pub(super) fn delete_in_place(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && entry.file_name() != TOPIC_ID_FILE {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_dir_all(directory)
}
