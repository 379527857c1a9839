//! The ids of clusters and topics, and the way Kafka writes them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

/// An id as Kafka's clients and tools show it.
pub fn id_text(id: Uuid) -> String {
    URL_SAFE_NO_PAD.encode(id)
}

/// A random id whose text does not start with a dash, which a command line would take for an option.
pub(super) fn new_id() -> Uuid {
    std::iter::repeat_with(Uuid::new_v4)
        .find(|id| !id_text(*id).starts_with('-'))
        .expect("it repeats for ever")
}
