//! Which of a workload's settings the pre-encoded driver follows. It refuses the others by name.

use anyhow::{Result, bail, ensure};
use ringlog_format::units::{self, GIB, MIB};
use ringlog_loadgen_model::workload::{Acks, Properties, Workload};
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest};

/// The default of Kafka's clients.
pub const DEFAULT_IN_FLIGHT: usize = 5;
const MAX_IN_FLIGHT: usize = 10_000;
/// The default of a broker's `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: u64 = 100 * MIB;
/// A request that its socket has no room for waits in memory.
const MAX_UNSENT_BYTES: u64 = 8 * GIB;

const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
pub const CONNECTION_PROPERTIES: [&str; 3] =
    ["client.id", "request.timeout.ms", "receive.message.max.bytes"];
/// `max.request.size` only permits a `batch-size`.
const PRODUCER_PROPERTIES: [&str; 2] = [IN_FLIGHT, "max.request.size"];
const CONSUMER_PROPERTIES: [&str; 4] =
    ["fetch.max.wait.ms", "fetch.min.bytes", "fetch.max.bytes", "max.partition.fetch.bytes"];

pub fn validate(workload: &Workload) -> Result<()> {
    let refusals = [
        ("acks=0", workload.acks == Acks::None, "checks the answer to every request"),
        ("transaction-size", workload.is_transactional(), "sends the same batches again and again"),
        (
            "idempotence",
            workload.idempotence == Some(true),
            "sends the same batches again and again",
        ),
        ("linger", !workload.linger.is_zero(), "has only full batches"),
        ("groups", workload.groups > 0, "assigns partitions to its consumers"),
        ("topics-per-client", workload.topics_per_set() > 1, "gives each topic its own clients"),
    ];
    if let Some((name, _, reason)) = refusals.iter().find(|(_, is_used, _)| *is_used) {
        bail!("{name} needs --driver client: the pre-encoded driver {reason}");
    }
    for (flag, given, followed) in [
        ("producer-property", &workload.producer_properties, &PRODUCER_PROPERTIES[..]),
        ("consumer-property", &workload.consumer_properties, &CONSUMER_PROPERTIES),
    ] {
        let followed = [followed, &CONNECTION_PROPERTIES].concat();
        if let Some(name) = given.keys().find(|name| !followed.contains(&name.as_str())) {
            bail!(
                "{flag} {name} needs --driver client: the pre-encoded driver follows only {}",
                followed.join(", ")
            );
        }
    }
    let in_flight = max_in_flight(workload);
    ensure!(in_flight <= MAX_IN_FLIGHT, "{IN_FLIGHT} is above the limit of {MAX_IN_FLIGHT}");
    let batches = workload.partitions_per_request.min(workload.partitions);
    let request_bytes =
        u64::from(batches) * workload.batch_size.max(workload.record_size.max_bytes);
    let requests = u64::from(workload.topics) * u64::from(workload.producers) * in_flight as u64;
    for (what, bytes, limit) in [
        ("partitions-per-request × batch-size", request_bytes, MAX_REQUEST_BYTES),
        (
            "the size of all requests in flight",
            request_bytes.saturating_mul(requests),
            MAX_UNSENT_BYTES,
        ),
    ] {
        ensure!(
            bytes <= limit,
            "{what} is {}, above the limit of {}",
            units::size(bytes as f64),
            units::exact_size(limit)
        );
    }
    Ok(())
}

pub fn max_in_flight(workload: &Workload) -> usize {
    number(&workload.producer_properties, IN_FLIGHT, DEFAULT_IN_FLIGHT as i32) as usize
}

pub fn request_timeout_ms(workload: &Workload) -> i32 {
    number(&workload.producer_properties, "request.timeout.ms", 30_000)
}

/// A fetch of nothing yet, and the entry for any of its partitions. The defaults are those of Kafka's consumer.
pub fn fetch(workload: &Workload) -> (FetchRequest, FetchPartition) {
    let given = |name, default| number(&workload.consumer_properties, name, default);
    let request = FetchRequest {
        max_wait_ms: given("fetch.max.wait.ms", 500),
        min_bytes: given("fetch.min.bytes", 1),
        max_bytes: given("fetch.max.bytes", 50 << 20),
        ..Default::default()
    };
    let partition_max_bytes = given("max.partition.fetch.bytes", 1 << 20);
    (request, FetchPartition { partition_max_bytes, ..Default::default() })
}

/// The client's configuration has checked the value.
fn number(properties: &Properties, name: &str, default: i32) -> i32 {
    let given = properties.get(name).and_then(|text| text.trim().parse::<u64>().ok());
    given.map_or(default, |number| number.try_into().unwrap_or(i32::MAX))
}
