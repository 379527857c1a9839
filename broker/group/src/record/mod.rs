//! The records of `__consumer_offsets`. A key is a 16-bit type, the group's id, and whatever else
//! tells records of that type apart; a record without a value deletes its key. The topic is
//! compacted, so a group's state must follow from the last value of each key alone.

mod values;

use ringlog_protocol::{DecodeError, Message};

pub use values::*;

/// One record, less the group's id. `None` is a deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Offset { topic: &'a str, partition: i32, value: Option<OffsetValue> },
    Classic(Option<ClassicGroupValue>),
    Epoch(Option<GroupMetadataValue>),
    Profile { member_id: &'a str, value: Option<MemberMetadataValue> },
    TargetEpoch(Option<TargetAssignmentMetadataValue>),
    Target { member_id: &'a str, value: Option<TargetAssignmentMemberValue> },
    Progress { member_id: &'a str, value: Option<CurrentAssignmentValue> },
    Pattern { pattern: &'a str, value: Option<RegularExpressionValue> },
}

const LEGACY_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const PROGRESS: i16 = 8;
const PATTERN: i16 = 16;

impl<'a> Change<'a> {
    pub fn is_deletion(&self) -> bool {
        matches!(
            self,
            Self::Offset { value: None, .. }
                | Self::Classic(None)
                | Self::Epoch(None)
                | Self::Profile { value: None, .. }
                | Self::TargetEpoch(None)
                | Self::Target { value: None, .. }
                | Self::Progress { value: None, .. }
                | Self::Pattern { value: None, .. }
        )
    }

    /// Appends the record's key and value to the buffers. A deletion appends no value.
    pub fn encode(&self, group_id: &str, key: &mut Vec<u8>, output: &mut Vec<u8>) {
        let mut put_key = |record_type: i16, name: Option<&str>| {
            key.extend(record_type.to_be_bytes());
            for text in [Some(group_id), name].into_iter().flatten() {
                let length = i16::try_from(text.len()).expect("ids are bounded on arrival");
                key.extend(length.to_be_bytes());
                key.extend(text.as_bytes());
            }
        };
        match self {
            Self::Offset { topic, partition, value } => {
                put_key(OFFSET, Some(topic));
                key.extend(partition.to_be_bytes());
                // Only version 1 has room for the expiry time that old clients can set.
                let expires = value.as_ref().is_some_and(|value| value.expire_timestamp_ms >= 0);
                put_value(value, if expires { 1 } else { 4 }, output);
            }
            Self::Classic(value) => {
                put_key(CLASSIC, None);
                put_value(value, 3, output);
            }
            Self::Epoch(value) => {
                put_key(EPOCH, None);
                put_value(value, 0, output);
            }
            Self::Profile { member_id, value } => {
                put_key(PROFILE, Some(member_id));
                put_value(value, 0, output);
            }
            Self::TargetEpoch(value) => {
                put_key(TARGET_EPOCH, None);
                put_value(value, 0, output);
            }
            Self::Target { member_id, value } => {
                put_key(TARGET, Some(member_id));
                put_value(value, 0, output);
            }
            Self::Progress { member_id, value } => {
                put_key(PROGRESS, Some(member_id));
                put_value(value, 0, output);
            }
            Self::Pattern { pattern, value } => {
                put_key(PATTERN, Some(pattern));
                put_value(value, 0, output);
            }
        }
    }

    /// The group's id and the change, or `None` for a type of record that Ringlog has no use for.
    pub fn decode(
        key: &'a [u8],
        value: Option<&[u8]>,
    ) -> Result<Option<(&'a str, Self)>, DecodeError> {
        let mut key = Key(key);
        let record_type = i16::from_be_bytes(key.take()?);
        let group_id = key.text()?;
        let change = match record_type {
            LEGACY_OFFSET | OFFSET => Self::Offset {
                topic: key.text()?,
                partition: i32::from_be_bytes(key.take()?),
                value: read_value(value)?,
            },
            CLASSIC => Self::Classic(read_value(value)?),
            EPOCH => Self::Epoch(read_value(value)?),
            PROFILE => Self::Profile { member_id: key.text()?, value: read_value(value)? },
            TARGET_EPOCH => Self::TargetEpoch(read_value(value)?),
            TARGET => Self::Target { member_id: key.text()?, value: read_value(value)? },
            PROGRESS => Self::Progress { member_id: key.text()?, value: read_value(value)? },
            PATTERN => Self::Pattern { pattern: key.text()?, value: read_value(value)? },
            _ => return Ok(None),
        };
        Ok(Some((group_id, change)))
    }
}

fn put_value(value: &Option<impl Message>, version: i16, output: &mut Vec<u8>) {
    if let Some(value) = value {
        output.extend(version.to_be_bytes());
        value.write_to(output, version);
    }
}

fn read_value<M: Message>(value: Option<&[u8]>) -> Result<Option<M>, DecodeError> {
    value.map(|bytes| Ok(M::from_versioned_bytes(bytes)?.1)).transpose()
}

/// The unread part of a key. Keys are read in place, since a log holds millions of them.
struct Key<'a>(&'a [u8]);

impl<'a> Key<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn text(&mut self) -> Result<&'a str, DecodeError> {
        let length = u16::from_be_bytes(self.take()?).into();
        let bytes = self.0.split_off(..length).ok_or(DecodeError::Truncated)?;
        str::from_utf8(bytes).map_err(|_| DecodeError::Truncated)
    }
}
