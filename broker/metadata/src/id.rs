//! The ids of clusters and topics, and the way Kafka writes them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

/// An id as Kafka's clients and tools show it.
pub fn id_text(id: Uuid) -> String {
    URL_SAFE_NO_PAD.encode(id)
}

/// A random id whose text does not start with a dash, which a command line would take for an option.
pub fn new_id(random: &mut fastrand::Rng) -> Uuid {
    std::iter::repeat_with(|| {
        uuid::Builder::from_random_bytes(random.u128(..).to_be_bytes()).into_uuid()
    })
    .find(|id| !id_text(*id).starts_with('-'))
    .expect("it repeats for ever")
}
