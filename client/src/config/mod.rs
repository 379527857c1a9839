//! Settings, by Kafka's property names. Each kind of client has one table that maps a name to the
//! code that parses its value.

mod admin;
mod common;
mod connection;
mod consumer;
mod file;
mod producer;
mod properties;
mod providers;
mod sasl;
mod value;

pub use admin::AdminConfig;
pub(crate) use common::ClientConfig;
pub use connection::ConnectionConfig;
pub use consumer::ConsumerConfig;
pub(crate) use consumer::{Assignor, Isolation, OffsetReset};
pub use producer::ProducerConfig;
pub(crate) use producer::{Acks, KeylessPartitioning, MAX_IDEMPOTENT_IN_FLIGHT};
pub use properties::{Properties, read_properties};
pub use providers::expand_providers;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::common::Settings;
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_settings_that_exist() {
        let documented: BTreeSet<_> = include_str!("../../../docs/reference/client.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .collect();
        let known =
            ProducerConfig::names().chain(ConsumerConfig::names()).chain(AdminConfig::names());
        assert_eq!(documented, known.collect());
    }
}
