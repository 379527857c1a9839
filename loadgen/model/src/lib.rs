//! What a load test does and what it found: workloads, results, and the statistics of repeated
//! rounds. It knows no broker and no socket.

pub mod console;
pub mod result;
pub mod statistics;
pub mod workload;
