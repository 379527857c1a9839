//! Workload files of the OpenMessaging Benchmark, translated to this generator's settings. Its
//! subscriptions are consumer groups, as they are in its Kafka driver.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ringlog_format::units;

use super::yaml::Field;
use super::{PayloadSplit, Workload};

/// Fields that are one of our settings under another name, with the unit that they imply.
const RENAMED: &[(&str, &str, &str)] = &[
    ("partitionsPerTopic", "partitions", ""),
    ("messageSize", "record-size", ""),
    ("subscriptionsPerTopic", "groups", ""),
    ("consumerPerSubscription", "consumers", ""),
    ("producersPerTopic", "producers", ""),
    ("producerRate", "rate", ""),
    ("consumerBacklogSizeGB", "backlog", "GiB"),
    ("backlogDrainRatio", "backlog-drain", ""),
    ("testDurationMinutes", "duration", "m"),
    ("warmupDurationMinutes", "warmup", "m"),
];

/// The payload fields, which only make sense together.
#[derive(Default)]
struct Payload {
    is_randomized: bool,
    random_share: f64,
    pool: Option<String>,
    file: Option<PathBuf>,
}

pub fn recognises(fields: &[Field]) -> bool {
    fields.iter().any(|field| RENAMED.iter().any(|(name, ..)| field.key.eq_ignore_ascii_case(name)))
}

/// Returns a note for each field that cannot be honoured.
pub fn apply(fields: &[Field], folder: &Path, workload: &mut Workload) -> Result<Vec<String>> {
    // That benchmark's defaults, where they differ from ours.
    (workload.warmup, workload.settles) = (Duration::from_secs(60), false);
    workload.fan_out = Some(0);
    workload.rate = None;

    let mut notes = Vec::new();
    let mut payload = Payload::default();
    for Field { line, key, value } in fields {
        let is_known = apply_field(key, value, workload, &mut payload)
            .with_context(|| format!("line {line}: {key}"))?;
        if !is_known {
            notes.push(format!("The workload's field {key} (line {line}) is not honoured."));
        }
    }
    // A producerRate of 0 asks for a search.
    workload.seeks_rate = workload.rate.is_none();
    // That benchmark counts a waiting record once for each subscription.
    workload.backlog /= u64::from(workload.groups.max(1));
    if payload.is_randomized {
        workload.compressibility = 1.0 - payload.random_share;
        if let Some(pool) = payload.pool {
            workload.set("payload-pool", &pool).context("randomizedPayloadPoolSize")?;
        }
    } else if let Some(file) = payload.file {
        notes.extend(use_payload_file(&file, folder, workload));
    }
    Ok(notes)
}

fn apply_field(
    key: &str,
    value: &str,
    workload: &mut Workload,
    payload: &mut Payload,
) -> Result<bool> {
    if let Some((_, setting, unit)) =
        RENAMED.iter().find(|(name, ..)| key.eq_ignore_ascii_case(name))
    {
        return workload.set(setting, &format!("{value}{unit}")).map(|()| true);
    }
    match key.to_lowercase().as_str() {
        "name" | "topics" => workload.set(key, value)?,
        "keydistributor" => match value.trim().to_uppercase().as_str() {
            "NO_KEY" => workload.set("keys", "none")?,
            "KEY_ROUND_ROBIN" => workload.set("keys", "round-robin")?,
            "RANDOM_NANO" => workload.set("keys", "uniform")?,
            _ => bail!("{value:?} is not one of NO_KEY, KEY_ROUND_ROBIN, RANDOM_NANO"),
        },
        "userandomizedpayloads" => payload.is_randomized = units::parse_switch(value)?,
        "randombytesratio" => payload.random_share = units::parse_fraction(value)?,
        "randomizedpayloadpoolsize" => payload.pool = Some(value.to_owned()),
        "payloadfile" => payload.file = Some(value.trim().into()),
        _ => return Ok(false),
    }
    Ok(true)
}

/// That benchmark runs from the root of its checkout, some way above its workload files.
fn use_payload_file(file: &Path, folder: &Path, workload: &mut Workload) -> Option<String> {
    let folder = std::path::absolute(folder.join(".")).unwrap_or_default();
    let mut candidates =
        [Path::new("")].into_iter().chain(folder.ancestors()).map(|base| base.join(file));
    let expected_bytes = workload.record_size.max_bytes;
    let problem = match candidates.find_map(|path| Some((path.metadata().ok()?.len(), path))) {
        Some((bytes, path)) if bytes == expected_bytes => {
            workload.payload_file = Some(path);
            workload.payload_split = PayloadSplit::Whole;
            return None;
        }
        Some((bytes, _)) => format!("has {bytes} bytes"),
        None => "was not found".to_owned(),
    };
    Some(format!(
        "The workload's payloadFile is not honoured: {} {problem}. Values are {expected_bytes} random bytes, as messageSize says.",
        file.display()
    ))
}
