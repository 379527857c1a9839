//! Units and tables, as Ringlog's programs read and print them.
//!
//! **Unstable**: this crate is internal, and any release may change it.

pub mod table;
pub mod units;
