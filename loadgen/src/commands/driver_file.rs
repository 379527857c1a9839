//! Driver files of the OpenMessaging Benchmark, which name a broker and give the settings of its
//! topics and clients.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use java_properties::PropertiesIter;
use ringlog_client::{ConsumerConfig, ProducerConfig};
use ringlog_loadgen_engine::target::TargetSpec;
use ringlog_loadgen_model::workload::yaml::Field;
use ringlog_loadgen_model::workload::{Workload, file, is_about_security};

/// That benchmark's consumers commit after every poll unless they commit by the clock.
const COMMIT_INTERVAL_MS: &str = "10";

/// Returns a note for each thing in the file that cannot be honoured.
pub fn apply(path: &Path, workload: &mut Workload, target: &mut TargetSpec) -> Result<Vec<String>> {
    let mut driver = Driver { workload, target, security: Vec::new(), notes: Vec::new() };
    let applied = file::read_fields(path).and_then(|fields| driver.apply(fields));
    applied.with_context(|| format!("driver file {}", path.display()))?;
    driver.target.security = driver.security.into_iter().collect();
    Ok(driver.notes)
}

struct Driver<'a> {
    workload: &'a mut Workload,
    target: &'a mut TargetSpec,
    security: Vec<(String, String)>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Clients {
    Producers,
    Consumers,
    Both,
}

impl Driver<'_> {
    fn apply(&mut self, mut fields: Vec<Field>) -> Result<()> {
        let is = |field: &Field, name: &str| field.key.eq_ignore_ascii_case(name);
        let class =
            fields.iter().find(|it| is(it, "driverClass")).context("it has no driverClass")?;
        ensure!(
            [".kafka.", ".redpanda."]
                .iter()
                .any(|package| class.value.to_lowercase().contains(package)),
            "{} is a driver for neither Kafka nor Redpanda",
            class.value
        );
        // A client's own settings override the common ones, wherever those stand.
        fields.sort_by_key(|field| !is(field, "commonConfig"));
        for Field { line, key, value } in &fields {
            self.apply_field(key, value).with_context(|| format!("line {line}: {key}"))?;
        }
        let consumers = &mut self.workload.consumer_properties;
        if consumers.get("enable.auto.commit").is_none_or(|it| !it.eq_ignore_ascii_case("true")) {
            consumers.insert("enable.auto.commit".to_owned(), "true".to_owned());
            consumers.insert("auto.commit.interval.ms".to_owned(), COMMIT_INTERVAL_MS.to_owned());
            self.notes.push(format!(
                "Groups commit every {COMMIT_INTERVAL_MS} ms, where the benchmark's driver commits after each poll."
            ));
        }
        Ok(())
    }

    fn apply_field(&mut self, key: &str, value: &str) -> Result<()> {
        let clients = match key.to_lowercase().as_str() {
            // Each run has new topics, so there is nothing to reset.
            "name" | "driverclass" | "reset" => return Ok(()),
            "replicationfactor" => return self.workload.set("replication-factor", value),
            "requestspertransaction" => {
                self.workload.set("abort-share", "0")?;
                return self.workload.set("transaction-size", value);
            }
            "topicconfig" => {
                self.workload.topic_configs.extend(properties(value)?);
                return Ok(());
            }
            "commonconfig" => Clients::Both,
            "producerconfig" => Clients::Producers,
            "consumerconfig" => Clients::Consumers,
            _ => {
                self.notes.push(format!("The driver's field {key} is not honoured."));
                return Ok(());
            }
        };
        for (name, value) in properties(value)? {
            if !self.apply_property(clients, &name, &value)? {
                self.notes.push(format!("The driver's setting {name} is not honoured."));
            }
        }
        Ok(())
    }

    /// Returns whether the setting has its effect.
    fn apply_property(&mut self, clients: Clients, name: &str, value: &str) -> Result<bool> {
        let setting = ringlog_client::Properties::from_iter([(name, value)]);
        match name {
            "bootstrap.servers" => self.target.address = Some(value.to_owned()),
            // The benchmark replaces these too.
            "group.id" | "key.serializer" | "value.serializer" | "key.deserializer"
            | "value.deserializer" => {}
            // The client commits at most once a millisecond.
            "auto.commit.interval.ms" if value == "0" => {
                return self.apply_property(clients, name, "1");
            }
            _ if setting.unknown().next().is_some() => return Ok(false),
            _ if is_about_security(name) => self.security.push((name.to_owned(), value.to_owned())),
            _ => {
                const ANYWHERE: &str = "localhost:9092";
                // `set_all` refuses a bad value, and passes over a name that is another client's.
                let (mut producer, mut consumer) =
                    (ProducerConfig::new(ANYWHERE)?, ConsumerConfig::new(ANYWHERE)?);
                producer.set_all(&setting)?;
                consumer.set_all(&setting)?;
                let takers = [
                    (
                        "producer-property",
                        clients != Clients::Consumers && producer.set(name, value).is_ok(),
                    ),
                    (
                        "consumer-property",
                        clients != Clients::Producers && consumer.set(name, value).is_ok(),
                    ),
                ];
                for (property, _) in takers.iter().filter(|(_, takes)| *takes) {
                    self.workload.set(property, &format!("{name}={value}"))?;
                }
                return Ok(takers.iter().any(|(_, takes)| *takes));
            }
        }
        Ok(true)
    }
}

fn properties(text: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| pairs.push((name, value.trim().to_owned())))?;
    Ok(pairs)
}
