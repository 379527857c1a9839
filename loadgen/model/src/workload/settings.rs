//! The one table of workload settings: each one's name, help, limits, parser and printer. Flags,
//! workload files, sweeps, reports and the comparison of workloads are all derived from it.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use ringlog_format::units::{self, GIB, MIB, TIB};

use super::is_about_security;
use super::{Arrivals, Burst, Driver, Keys, Properties, SizeRange, Workload};

/// Far above what brokers accept by default, yet small enough to hold many in memory.
pub const MAX_RECORD_BYTES: u64 = 64 * MIB;
/// Keeps due times of successive records at least a nanosecond apart.
pub const MAX_RATE: u64 = 1_000_000_000;
/// Zipf keys are drawn from a table with eight bytes for each key.
const MAX_KEYS: u32 = 10_000_000;
/// A bound for counts whose real limit is their product, which `Workload::validate` checks.
const MAX_COUNT: u32 = 1_000_000;
/// Each subscription has a column in every interval of the timeline.
const MAX_SUBSCRIPTIONS: u32 = 1_000;
/// Some transactions must be left to carry the records.
const MAX_ABORT_SHARE: f64 = 0.9;
/// At a million records a second, these take the longest duration.
const MAX_RECORDS: u64 = 2_592_000_000_000;
const MAX_THREADS: u32 = 1_024;
/// Kafka's limit.
const MAX_TOPIC_NAME_BYTES: usize = 249;
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);
const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// One setting of a workload.
pub struct Setting {
    /// The flag without its dashes, and the key in a workload file.
    pub name: &'static str,
    /// Stands for the value in `--help`.
    pub placeholder: &'static str,
    pub help: &'static str,
    set: fn(&mut Workload, &str) -> Result<()>,
    /// Prints the value, or nothing when the setting plays no part in this workload.
    pub show: fn(&Workload) -> Option<String>,
}

/// The placeholder of settings that may be given many times.
pub const PROPERTY: &str = "KEY=VALUE";
/// The placeholder of settings whose flag may stand alone.
pub const SWITCH: &str = "BOOL";

impl Setting {
    /// Finds a setting, taking `batch_size` and `Batch.Size` for `batch-size`.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.trim().to_lowercase().replace(['_', '.', ' '], "-");
        let name = match name.as_str() {
            "warm-up" => "warmup",
            "fanout" => "fan-out",
            "linger-ms" => "linger",
            "producer-properties" => "producer-property",
            "consumer-properties" => "consumer-property",
            "broker-settings" => "broker-setting",
            "topic-configs" => "topic-config",
            other => other,
        };
        ALL.iter().find(|setting| setting.name == name)
    }

    /// Whether it is part of what a broker is asked to do, so that results in which it differs are
    /// of unlike workloads. The others concern the measuring, or the broker itself.
    pub fn shapes_load(&self) -> bool {
        !["warmup", "duration", "count", "topic", "threads", "shards", "broker-setting"]
            .contains(&self.name)
    }

    pub fn apply(&self, workload: &mut Workload, value: &str) -> Result<()> {
        (self.set)(workload, value.trim()).context(self.name)
    }
}

impl Workload {
    /// Changes the setting called `name`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        Setting::named(name).ok_or_else(|| anyhow!("{name:?} is not a setting"))?.apply(self, value)
    }
}

/// Declares a [`Setting`] whose parser yields the value of one field.
macro_rules! setting {
    ($name:literal $placeholder:expr, $help:literal, $field:ident = $parse:expr, $show:expr) => {
        Setting {
            name: $name,
            placeholder: $placeholder,
            help: $help,
            set: |workload, text| {
                let parse: fn(&str) -> Result<_> = $parse;
                workload.$field = parse(text)?;
                Ok(())
            },
            show: $show,
        }
    };
}

/// Every setting, in the order that help and reports list them.
#[rustfmt::skip]
pub static ALL: &[Setting] = &[
    setting!("name" "TEXT", "What reports call this run",
        name = |text| Ok(Some(text.to_owned())), |_| None),
    Setting {
        name: "rate", placeholder: "COUNT|max|sustainable",
        help: "Records a second over all producers; max runs flat out, and sustainable finds a rate by trial runs",
        set: set_rate, show: show_rate,
    },
    setting!("ramp-to" "COUNT", "Change the rate evenly to this over the measured time",
        ramp_to = ramp_to, |w| w.ramp_to.map(|rate| format!("{}/s", units::count(rate)))),
    setting!("burst" "TIME/TIME", "Send the records of each period in its first part, such as 100ms/1s",
        burst = burst, |w| w.burst.map(|it| format!("{} / {}", units::duration(it.length), units::duration(it.period)))),
    setting!("arrivals" "even|poisson", "Space records evenly, which is the default, or at random",
        arrivals = choice, |w| (w.arrivals != Arrivals::Even).then(|| choice_name(w.arrivals))),
    Setting {
        name: "warmup", placeholder: "TIME|auto",
        help: "Load that is checked but not measured; auto goes on until the figures settle",
        set: set_warmup, show: show_warmup,
    },
    setting!("duration" "TIME", "How long to measure",
        duration = |text| time(text, 10 * MILLISECOND), |w| (w.count.is_none() || w.only_consumes()).then(|| units::duration(w.duration))),
    setting!("count" "COUNT", "Measure this many records, however long that takes",
        count = records, |w| w.count.map(units::count)),
    setting!("topic" "NAME", "Use this topic; one that exists already is neither changed nor removed",
        topic = topic_name, |w| w.topic.clone()),
    setting!("topics" "COUNT", "Topics to create",
        topics = |text| count(text, 1..=MAX_COUNT), |w| number(w.topics)),
    setting!("partitions" "COUNT", "Partitions of each topic",
        partitions = |text| count(text, 1..=MAX_COUNT), |w| number(w.partitions)),
    setting!("topics-per-client" "COUNT", "Topics that share each producer and consumer; one by default, unless that makes too many clients",
        topics_per_client = |text| count(text, 1..=MAX_COUNT).map(Some), |w| number(w.topics_per_set()).filter(|_| w.topics_per_set() > 1)),
    setting!("replication-factor" "COUNT", "Replicas of each partition; the cluster's own default by default",
        replication_factor = |text| count(text, 1..=i16::MAX as u32), |w| number(w.replication_factor).filter(|_| w.replication_factor > 0)),
    setting!("producers" "COUNT", "Producers for each topic; 0 only consumes",
        producers = |text| count(text, 0..=MAX_COUNT), |w| number(w.producers)),
    setting!("consumers" "COUNT", "Consumers that share a topic in each subscription or group; 0 only produces",
        consumers = |text| count(text, 0..=MAX_COUNT), |w| number(w.consumers)),
    setting!("fan-out" "COUNT", "Subscriptions without a group, each reading every record; none by default when there are groups",
        fan_out = |text| count(text, 0..=MAX_SUBSCRIPTIONS).map(Some), |w| number(w.assigned_subscriptions())),
    setting!("groups" "COUNT", "Consumer groups for each topic, each reading every record",
        groups = |text| count(text, 0..=MAX_SUBSCRIPTIONS), |w| number(w.groups).filter(|_| w.groups > 0)),
    setting!("churn" "TIME", "This often, an extra member joins each group or leaves it again",
        churn = |text| time(text, Duration::ZERO), |w| (!w.churn.is_zero()).then(|| units::duration(w.churn))),
    setting!("record-size" "SIZE[..SIZE]", "Size of a value, fixed or drawn evenly from a range",
        record_size = size_range, |w| w.payload_file.is_none().then(|| show_size_range(w.record_size))),
    setting!("compressibility" "SHARE", "Share of each value that is zeros; the rest is random",
        compressibility = units::parse_fraction, |w| w.payload_file.is_none().then(|| units::percent(w.compressibility))),
    setting!("payload-pool" "COUNT", "Distinct random values to cycle through; 4 MiB of them by default",
        payload_pool = |text| count(text, 1..=MAX_COUNT).map(Some), |w| w.payload_pool.and_then(number)),
    setting!("payload-file" "FILE", "Take values from this file instead of generating them",
        payload_file = |text| Ok(Some(text.into())), |w| w.payload_file.as_ref().map(|path| path.display().to_string())),
    setting!("payload-split" "lines|whole", "Whether each line of the payload file is a value, or the whole file",
        payload_split = choice, |w| w.payload_file.as_ref().map(|_| choice_name(w.payload_split))),
    setting!("keys" "none|uniform|zipf|round-robin", "How keys are drawn",
        keys = choice, |w| Some(choice_name(w.keys))),
    setting!("key-count" "COUNT", "Distinct keys; 10,000 by default",
        key_count = |text| count(text, 1..=MAX_KEYS), |w| number(w.key_count).filter(|_| w.keys != Keys::None)),
    setting!("zipf-exponent" "NUMBER", "Skew of Zipf keys; 1 by default",
        zipf_exponent = exponent, |w| (w.keys == Keys::Zipf).then(|| w.zipf_exponent.to_string())),
    setting!("batch-size" "SIZE", "The producer's batch.size",
        batch_size = |text| size(text, GIB), |w| Some(units::exact_size(w.batch_size))),
    setting!("linger" "TIME", "The producer's linger.ms",
        linger = linger, |w| Some(format!("{} ms", w.linger.as_millis()))),
    setting!("acks" "0|1|all", "The producer's acks",
        acks = choice, |w| Some(choice_name(w.acks))),
    setting!("compression" "none|gzip|snappy|lz4|zstd", "The producer's compression.type",
        compression = choice, |w| Some(choice_name(w.compression))),
    setting!("idempotence" SWITCH, "The producer's enable.idempotence; needs acks=all",
        idempotence = |text| units::parse_switch(text).map(Some),
        |w| Some(w.is_idempotent().to_string())),
    setting!("transaction-size" "COUNT", "Write in transactions of this many records, and read only committed ones",
        transaction_size = |text| count(text, 0..=MAX_COUNT), |w| number(w.transaction_size).filter(|_| w.is_transactional())),
    setting!("abort-share" "SHARE", "Share of transactions that are aborted on purpose, on top of the rate; 10% by default",
        abort_share = abort_share, |w| w.is_transactional().then(|| units::percent(w.abort_share()))),
    setting!("backlog" "SIZE", "After the warm-up, stop consumers until this much is waiting, then drain it while producers go on",
        backlog = |text| size(text, 1024 * TIB), |w| (w.backlog > 0).then(|| units::exact_size(w.backlog))),
    setting!("backlog-drain" "SHARE", "How much of the backlog must be drained before the run may end; all by default",
        backlog_drain = units::parse_fraction, |w| (w.backlog > 0).then(|| units::percent(w.backlog_drain))),
    setting!("drain-timeout" "TIME", "At the end, give up on outstanding records after this long without progress; 30s by default",
        drain_timeout = |text| time(text, 100 * MILLISECOND), |_| None),
    setting!("threads" "COUNT", "Generator threads; by default one for each client, up to the CPUs available",
        threads = |text| count(text, 1..=MAX_THREADS).map(Some), |w| w.threads.and_then(number)),
    setting!("driver" "client|pre-encoded", "Use the client library, which is the default, or requests encoded in advance, to saturate a broker",
        driver = choice, |w| (w.driver != Driver::Client).then(|| choice_name(w.driver))),
    setting!("partitions-per-request" "COUNT", "Partitions that get a batch in each pre-encoded request; 1 by default",
        partitions_per_request = |text| count(text, 1..=MAX_COUNT), |w| number(w.partitions_per_request).filter(|_| w.driver == Driver::PreEncoded)),
    setting!("shards" "COUNT", "Shards of the temporary broker, each with a CPU; half of the CPUs by default",
        shards = |text| count(text, 1..=MAX_THREADS).map(Some), |w| w.shards.and_then(number)),
    Setting {
        name: "broker-setting", placeholder: PROPERTY, help: "A setting for the temporary broker; may be repeated",
        set: broker_setting, show: |w| show_properties(&w.broker_settings),
    },
    Setting {
        name: "producer-property", placeholder: PROPERTY, help: "Any producer property; may be repeated",
        set: producer_property, show: |w| show_properties(&w.producer_properties),
    },
    Setting {
        name: "consumer-property", placeholder: PROPERTY, help: "Any consumer property; may be repeated",
        set: consumer_property, show: |w| show_properties(&w.consumer_properties),
    },
    Setting {
        name: "topic-config", placeholder: PROPERTY, help: "A setting for the topics created; may be repeated",
        set: |w, text| property(text).map(|pair| w.topic_configs.extend([pair])),
        show: |w| show_properties(&w.topic_configs),
    },
];

fn count(text: &str, allowed: RangeInclusive<u32>) -> Result<u32> {
    let value = u32::try_from(units::parse_count(text)?).ok();
    value.filter(|value| allowed.contains(value)).ok_or_else(|| {
        let [low, high] = [*allowed.start(), *allowed.end()].map(|end| units::count(end.into()));
        anyhow!("{text} is outside the range {low} to {high}")
    })
}

fn number(value: u32) -> Option<String> {
    Some(units::count(value.into()))
}

fn size(text: &str, max_bytes: u64) -> Result<u64> {
    let bytes = units::parse_size(text)?;
    ensure!(bytes <= max_bytes, "{text} is above the limit of {}", units::exact_size(max_bytes));
    Ok(bytes)
}

fn size_range(text: &str) -> Result<SizeRange> {
    let ends = ["..", " to ", "-"].into_iter().find_map(|separator| text.split_once(separator));
    let (min, max) = ends.filter(|(min, _)| !min.is_empty()).unwrap_or((text, text));
    let [min_bytes, max_bytes] = [size(min, MAX_RECORD_BYTES)?, size(max, MAX_RECORD_BYTES)?];
    ensure!(min_bytes <= max_bytes, "the range {text} must go from small to large");
    Ok(SizeRange { min_bytes, max_bytes })
}

fn show_size_range(range: SizeRange) -> String {
    let [min, max] = [range.min_bytes, range.max_bytes].map(units::exact_size);
    if min == max { min } else { format!("{min} to {max}") }
}

fn time(text: &str, shortest: Duration) -> Result<Duration> {
    let value = units::parse_duration(text, SECOND)?;
    ensure!(value >= shortest, "{text} is below the minimum of {}", units::duration(shortest));
    ensure!(
        value <= MAX_DURATION,
        "{text} is above the limit of {}",
        units::duration(MAX_DURATION)
    );
    Ok(value)
}

fn linger(text: &str) -> Result<Duration> {
    let value = units::parse_duration(text, MILLISECOND)?;
    ensure!(value.subsec_nanos().is_multiple_of(1_000_000), "{text} is not in whole milliseconds");
    Ok(value)
}

fn set_rate(workload: &mut Workload, text: &str) -> Result<()> {
    workload.seeks_rate = text.eq_ignore_ascii_case("sustainable");
    workload.rate = if workload.seeks_rate { None } else { rate(text)? };
    Ok(())
}

fn show_rate(workload: &Workload) -> Option<String> {
    (!workload.only_consumes()).then(|| match workload.rate {
        Some(rate) => format!("{}/s", units::count(rate)),
        None if workload.seeks_rate => "sustainable".to_owned(),
        None => "max".to_owned(),
    })
}

fn rate(text: &str) -> Result<Option<u64>> {
    let text = text.to_lowercase();
    // Kafka's own tool spells flat out as -1.
    if ["max", "unlimited", "flat-out", "-1", "0"].contains(&text.as_str()) {
        return Ok(None);
    }
    let rate = units::parse_count(text.trim_end_matches("/s"))?;
    ensure!(
        (1..=MAX_RATE).contains(&rate),
        "{text} is outside the range 1 to {}",
        units::count(MAX_RATE)
    );
    Ok(Some(rate))
}

fn ramp_to(text: &str) -> Result<Option<u64>> {
    rate(text)?.context("a ramp ends at a number of records a second").map(Some)
}

fn burst(text: &str) -> Result<Option<Burst>> {
    let (length, period) = text.split_once('/').context("write it like 100ms/1s")?;
    let [length, period] = [time(length.trim(), MILLISECOND)?, time(period.trim(), MILLISECOND)?];
    ensure!(length < period, "in {text}, the burst must be shorter than its period");
    Ok(Some(Burst { length, period }))
}

fn set_warmup(workload: &mut Workload, text: &str) -> Result<()> {
    let settles = text.eq_ignore_ascii_case("auto");
    workload.warmup = match (settles, workload.settles) {
        (true, true) => workload.warmup,
        (true, false) => Workload::default().warmup,
        (false, _) => time(text, Duration::ZERO)?,
    };
    workload.settles = settles;
    Ok(())
}

fn show_warmup(workload: &Workload) -> Option<String> {
    Some(match workload.awaits_settling() {
        true => "auto".to_owned(),
        false => units::duration(workload.least_warmup()),
    })
}

fn records(text: &str) -> Result<Option<u64>> {
    let records = units::parse_count(text)?;
    ensure!(
        (1..=MAX_RECORDS).contains(&records),
        "{text} is outside the range 1 to {}",
        units::count(MAX_RECORDS)
    );
    Ok(Some(records))
}

fn broker_setting(workload: &mut Workload, text: &str) -> Result<()> {
    match property(text)? {
        (key, value) if key == "shards" => workload.set(&key, &value),
        (key, _) if is_about_security(&key) || key.starts_with("listener.") => {
            bail!("the temporary broker has no TLS or SASL, and {key} would go into the result")
        }
        pair => {
            workload.broker_settings.extend([pair]);
            Ok(())
        }
    }
}

fn abort_share(text: &str) -> Result<Option<f64>> {
    let share = units::parse_fraction(text)?;
    ensure!(
        share <= MAX_ABORT_SHARE,
        "{text} is above the limit of {}",
        units::percent(MAX_ABORT_SHARE)
    );
    Ok(Some(share))
}

fn exponent(text: &str) -> Result<f64> {
    let value = text.parse().ok().filter(|value| (0.0..=10.0).contains(value));
    value.ok_or_else(|| anyhow!("{text:?} is not a number from 0 to 10"))
}

fn topic_name(text: &str) -> Result<Option<String>> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    ensure!(
        (1..=MAX_TOPIC_NAME_BYTES).contains(&text.len()) && text.bytes().all(is_legal),
        "{text:?} is not 1 to {MAX_TOPIC_NAME_BYTES} letters, digits, dots, dashes and underscores"
    );
    ensure!(!text.starts_with("__"), "names that begin with __ are for the broker's own topics");
    Ok(Some(text.to_owned()))
}

fn choice<T: ValueEnum + Copy>(text: &str) -> Result<T> {
    T::from_str(text, true).map_err(|_| {
        let names: Vec<_> = T::value_variants().iter().copied().map(choice_name).collect();
        anyhow!("{text:?} is not one of {}", names.join(", "))
    })
}

/// The word that selects `value`.
pub fn choice_name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn property(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().into(), value.trim().into()))
        }
        _ => bail!("{text:?} is not of the form key=value"),
    }
}

const NOT_FOR_REPORTS: &str =
    "give TLS and SASL with --command-config, which keeps them out of results and reports";

/// Properties that have a setting of their own change that setting, so that reports tell the truth.
fn producer_property(workload: &mut Workload, text: &str) -> Result<()> {
    let (key, value) = property(text)?;
    match key.as_str() {
        "acks" | "batch.size" | "linger.ms" => workload.set(&key, &value),
        "compression.type" => workload.set("compression", &value),
        "enable.idempotence" => workload.set("idempotence", &value),
        "transactional.id" => bail!(
            "the generator names its own producers; ask for transactions with --transaction-size"
        ),
        "bootstrap.servers" => bail!("give the broker with --bootstrap-server"),
        _ if key != "security.protocol" && is_about_security(&key) => bail!(NOT_FOR_REPORTS),
        _ => {
            workload.producer_properties.insert(key, value);
            Ok(())
        }
    }
}

fn consumer_property(workload: &mut Workload, text: &str) -> Result<()> {
    let (key, value) = property(text)?;
    match key.as_str() {
        "bootstrap.servers" => bail!("give the broker with --bootstrap-server"),
        "group.id" => bail!("the generator names its own groups; ask for them with --groups"),
        _ if key != "security.protocol" && is_about_security(&key) => bail!(NOT_FOR_REPORTS),
        _ => {
            workload.consumer_properties.insert(key, value);
            Ok(())
        }
    }
}

fn show_properties(properties: &Properties) -> Option<String> {
    let pairs: Vec<_> = properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
    (!pairs.is_empty()).then(|| pairs.join(", "))
}

/// The settings that play a part in any of `workloads`, each with its value in every one.
pub fn side_by_side(workloads: &[&Workload]) -> Vec<(&'static str, Vec<String>)> {
    let row = |setting: &Setting| {
        let values: Vec<_> = workloads.iter().map(|workload| (setting.show)(workload)).collect();
        let is_used = values.iter().any(Option::is_some);
        let values = values.into_iter().map(|value| value.unwrap_or_else(|| "unset".to_owned()));
        is_used.then(|| (setting.name, values.collect()))
    };
    ALL.iter().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Acks;

    #[test]
    fn a_property_with_a_setting_of_its_own_changes_that_setting() {
        let mut workload = Workload::default();
        workload.set("producer-property", "linger.ms = 7").unwrap();
        workload.set("producer-property", "acks=1").unwrap();
        assert_eq!((workload.linger, workload.acks), (7 * MILLISECOND, Acks::Leader));
        assert!(workload.producer_properties.is_empty());
    }

    #[test]
    fn every_setting_is_in_the_manual() {
        let manual = include_str!("../../../../docs/reference/loadgen.md");
        for setting in ALL {
            assert!(manual.contains(&format!("`{}`", setting.name)), "{}", setting.name);
        }
    }
}
