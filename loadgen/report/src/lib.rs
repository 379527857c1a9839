//! What is made from results in words and figures: tables, comparisons, and HdrHistogram's files.

pub mod comparison;
pub mod hdr;
pub mod table;
pub mod tables;
pub mod terminal;
