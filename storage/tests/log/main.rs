//! The log through its public interface, on real files and at real sizes. Crashes and disk faults
//! in every order are left to the model test inside the crate.

mod support;

mod append;
mod compaction;
mod damage;
mod following;
mod lookup;
mod relocation;
mod transactions;
