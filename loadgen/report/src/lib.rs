//! What is made from results in words and figures: tables, comparisons, and HdrHistogram's files.

pub mod cells;
pub mod comparison;
pub mod hdr;
mod judgement;
pub mod likeness;
pub mod lookup;
pub mod setup;
pub mod table;
pub mod tables;
pub mod tail;
pub mod terminal;
pub mod thresholds;
