//! A partition's directory: its name, and the label inside that says which topic of that name it belongs to.
//!
//! Labels are not synced, so that creating thousands of partitions stays quick. One that a power cut has taken is
//! written again from the directory's name.

use std::path::Path;
use std::{fs, io};

use uuid::Uuid;

const LABEL_FILE: &str = "topic.id";

/// What tells one topic from every other, past or future.
#[derive(Debug, Clone, Copy)]
pub struct TopicIdentity<'a> {
    pub name: &'a str,
    pub id: Uuid,
    /// How many topics were created before this one. It shows whether metadata that lacks the topic is from after
    /// its deletion or from before its creation.
    pub ordinal: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub topic_id: Uuid,
    pub ordinal: u64,
}

impl Label {
    /// `None` if it is missing or damaged.
    pub fn read(directory: &Path) -> Option<Self> {
        let text = fs::read_to_string(directory.join(LABEL_FILE)).ok()?;
        let (topic_id, rest) = text.split_once(' ')?;
        let label = Self { topic_id: topic_id.parse().ok()?, ordinal: rest.split_once(' ')?.0.parse().ok()? };
        (label.text() == text).then_some(label)
    }

    pub fn write(topic: TopicIdentity<'_>, directory: &Path) -> io::Result<()> {
        fs::write(directory.join(LABEL_FILE), Self { topic_id: topic.id, ordinal: topic.ordinal }.text())
    }

    /// With a checksum, because a label that names no live topic gets its directory deleted.
    fn text(self) -> String {
        let fields = format!("{} {}", self.topic_id, self.ordinal);
        format!("{fields} {:08x}\n", crc32c::crc32c(fields.as_bytes()))
    }
}

pub(super) fn directory_name(topic: &str, partition: i32) -> String {
    format!("{topic}-{partition}")
}

/// The reverse of [`directory_name`].
pub(super) fn parse_directory_name(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let partition: i32 = digits.parse().ok()?;
    (!topic.is_empty() && partition.to_string() == digits).then_some((topic, partition))
}

/// Deletes the label last, so that what a kill leaves behind is still known to be a deleted topic's.
pub(super) fn delete_in_place(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && entry.file_name() != LABEL_FILE {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_dir_all(directory)
}
