//! Black-box tests of the `ringlog` binary, through its sockets, signals and files. They are one
//! test binary, with a module per subject, so that they are linked once and run side by side.

mod support;

mod access;
mod admin_settings;
mod admin_topics;
mod amplification;
mod bad_input;
mod cluster_admin;
mod cluster_commands;
mod command_line;
mod commands;
mod compaction;
mod defaults;
mod discovery;
mod disks;
mod durability;
mod fetch;
mod fetch_sessions;
mod followers;
mod full_disk;
mod groups;
mod handshake;
mod idempotence;
mod inspect;
mod lifecycle;
mod limits;
mod list_offsets;
mod live_settings;
mod log_dirs;
mod manual;
mod metrics;
mod mirror;
mod portability;
mod pressure;
mod produce;
mod quorum;
mod recovery;
mod replication;
mod retention;
mod sasl;
mod secrets;
mod tls;
mod transactions;
mod upgrade;
mod upkeep;
