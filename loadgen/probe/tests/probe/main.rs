//! The probe against real processes and files, and against servers that answer as brokers do.

mod describe;
mod metrics;
mod page_cache;
mod process;
