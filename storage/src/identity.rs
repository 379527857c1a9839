//! `partition.metadata`, Kafka's two-line file that ties a directory to a topic id. Without it, a
//! topic that is deleted and created again could inherit its predecessor's records.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use crate::checkpoint::Checkpoint;
use crate::disk::{Dir, Name};
use crate::error::Result;

/// The file has 43 bytes as written.
const MAX_FILE_BYTES: u64 = 4096;

/// The id of the topic that a partition's directory belongs to, unless nothing there tells.
pub fn stored_topic_id(dir: &Path) -> Result<Option<Uuid>> {
    owner(&Dir::new(dir.to_owned()))
}

/// The file has no checksum, so an intact checkpoint has the last word.
pub(crate) fn owner(dir: &Dir) -> Result<Option<Uuid>> {
    let named = read(dir)?;
    if named.is_some_and(|topic_id| Checkpoint::seems_to_be_of(dir, topic_id)) {
        return Ok(named);
    }
    Ok(Checkpoint::read(dir)?.map(|checkpoint| checkpoint.topic_id).or(named))
}

pub(crate) fn read(dir: &Dir) -> Result<Option<Uuid>> {
    Ok(dir.read(Name::PartitionMetadata, MAX_FILE_BYTES)?.and_then(|bytes| parse(&bytes)))
}

fn parse(bytes: &[u8]) -> Option<Uuid> {
    let mut lines = str::from_utf8(bytes).ok()?.lines();
    let id = lines.find_map(|line| line.trim().strip_prefix("topic_id:"))?;
    Uuid::from_slice(&URL_SAFE_NO_PAD.decode(id.trim()).ok()?).ok()
}

pub(crate) fn write(dir: &Dir, topic_id: Uuid) -> Result<()> {
    let text = format!("version: 0\ntopic_id: {}", URL_SAFE_NO_PAD.encode(topic_id));
    dir.create(Name::PartitionMetadata)?.write_at(text.as_bytes(), 0)
}

/// Makes the file and the directory that holds it durable, writing the file if it is not right.
pub(crate) fn sync(dir: &Dir, topic_id: Uuid) -> Result<()> {
    if read(dir)? != Some(topic_id) {
        write(dir, topic_id)?;
    }
    let file = dir.open(Name::PartitionMetadata)?;
    dir.sync_or_poison(|| file.sync_data())?;
    dir.sync_parent()
}
