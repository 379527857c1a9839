//! The crate's tests. They live inside it because seeded messages come from a hook in
//! `wire_structs!` that exists only here.

mod batches;
mod codec;
mod gzip;
mod hostile;
mod markers;
mod oracle;
mod portability;
mod sample;
mod validation;
mod versions;

pub(crate) use sample::Sample;
