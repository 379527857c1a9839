//! The records that the generator sends: their keys, their values, and the stamp by which a
//! consumer times and checks each one.

mod keys;
mod payload;
mod stamp;

pub use keys::KeySpace;
pub use payload::Payloads;
pub use stamp::{
    DELIBERATE_ABORT, RunId, STAMP_BYTES, STAMP_HEADER, Stamp, StampCheck, TRANSACTION_HEADER,
};
