//! Decides every change to the metadata, without I/O. A command is checked against the image; if it is allowed it
//! becomes a record, which is applied at once, so that the next command sees it. Whoever drives the controller takes
//! the records, and lets nobody learn an outcome until they are durable.

mod settings;
#[cfg(test)]
mod tests;
mod topics;

use uuid::Uuid;

pub use settings::{Edit, Resource};
pub use topics::{Layout, NewTopic, check_topic_name};

use super::Image;
use super::records::{ProducerIdsRecord, Record};

/// Ids are claimed in blocks, so that only one new producer in this many waits for a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;

pub struct Controller {
    image: Image,
    /// Applied to `image`, and not yet taken.
    records: Vec<Record>,
    /// The nodes that can hold replicas.
    nodes: Vec<i32>,
    next_producer_id: i64,
    new_topic_id: Box<dyn FnMut() -> Uuid + Send>,
}

impl Controller {
    pub(super) fn new(image: Image, new_topic_id: impl FnMut() -> Uuid + Send + 'static) -> Self {
        Self {
            nodes: vec![image.node().node_id],
            next_producer_id: image.producer_id_limit(),
            image,
            records: Vec::new(),
            new_topic_id: Box::new(new_topic_id),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// An id that no producer of this cluster has had.
    pub fn next_producer_id(&mut self) -> i64 {
        let id = self.next_producer_id;
        if id >= self.image.producer_id_limit() {
            self.emit(Record::ProducerIds(ProducerIdsRecord { limit: id + PRODUCER_ID_BLOCK }));
        }
        self.next_producer_id += 1;
        id
    }

    /// Runs `command`, and keeps its changes unless `validate_only` is set.
    pub fn unless_validating<T>(
        &mut self,
        validate_only: bool,
        command: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = validate_only.then(|| (self.image.clone(), self.records.len()));
        let outcome = command(self);
        if let Some((image, record_count)) = before {
            self.records.truncate(record_count);
            self.image = image;
        }
        outcome
    }

    pub(super) fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    /// Goes back to an earlier image, because the records taken since could not be stored.
    pub(super) fn revert_to(&mut self, image: Image) {
        self.image = image;
    }

    fn emit(&mut self, record: Record) {
        self.image.apply(&record).expect("a record is made from the image that it is applied to");
        self.records.push(record);
    }
}
