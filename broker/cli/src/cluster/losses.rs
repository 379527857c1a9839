//! Records that no replica has any more: listing them for `ringlog cluster status`, and `ringlog cluster acknowledge`.

use std::process::ExitCode;

use ringlog_metadata::Offsets;
use ringlog_protocol::messages::losses::{
    AcknowledgeLossesRequest, DescribeLossesRequest, OffsetRange, PartitionLosses,
};

use super::Failure;
use crate::output::{Consent, say};
use crate::remote::Remote;

/// A broker without the API, such as Kafka, keeps no such list.
pub(super) async fn list(remote: &Remote) -> Result<Vec<PartitionLosses>, Failure> {
    if !remote.offers::<DescribeLossesRequest>() {
        return Ok(Vec::new());
    }
    Ok(remote.call(&DescribeLossesRequest {}, "list the lost records").await?.partitions)
}

pub(super) fn explain(lost: &PartitionLosses) -> String {
    format!("has lost {}", Offsets(lost.losses.iter().map(OffsetRange::offsets)))
}

pub(super) async fn acknowledge(
    remote: &Remote,
    topics: &[String],
    consent: Consent,
) -> Result<ExitCode, Failure> {
    let mut partitions = list(remote).await?;
    partitions.retain(|lost| topics.is_empty() || topics.contains(&lost.topic));
    if partitions.is_empty() {
        say("There is no loss to acknowledge.");
        return Ok(ExitCode::SUCCESS);
    }
    consent.confirm(
        partitions
            .iter()
            .map(|lost| format!("{}-{} {}.", lost.topic, lost.partition, explain(lost))),
    )?;
    let count = partitions.len();
    remote.call(&AcknowledgeLossesRequest { partitions }, "acknowledge the losses").await?;
    say(format!("Partitions whose losses are acknowledged: {count}."));
    Ok(ExitCode::SUCCESS)
}
