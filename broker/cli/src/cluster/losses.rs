//! Records that no replica has any more: listing them for `ringlog cluster status`, and `ringlog cluster acknowledge`.

use std::process::ExitCode;

use ringlog_metadata::OffsetRanges;
use ringlog_protocol::messages::losses::{
    AcknowledgeLossesRequest, DescribeLossesRequest, OffsetRange, PartitionLosses,
};

use super::Failure;
use crate::client::Client;
use crate::output::{Confirmation, print_line};

/// A broker without the API, such as Kafka, keeps no such list.
pub(super) async fn list(client: &Client) -> Result<Vec<PartitionLosses>, Failure> {
    if !client.offers::<DescribeLossesRequest>() {
        return Ok(Vec::new());
    }
    Ok(client.call(&DescribeLossesRequest {}, "list the lost records").await?.partitions)
}

pub(super) fn explain(lost: &PartitionLosses) -> String {
    format!("has lost {}", OffsetRanges(lost.losses.iter().map(OffsetRange::offsets)))
}

pub(super) async fn acknowledge(
    client: &Client,
    topics: &[String],
    confirmation: Confirmation,
) -> Result<ExitCode, Failure> {
    let mut partitions = list(client).await?;
    partitions.retain(|lost| topics.is_empty() || topics.contains(&lost.topic));
    if partitions.is_empty() {
        print_line("There is no loss to acknowledge.");
        return Ok(ExitCode::SUCCESS);
    }
    confirmation.confirm(
        partitions
            .iter()
            .map(|lost| format!("{}-{} {}.", lost.topic, lost.partition, explain(lost))),
    )?;
    let count = partitions.len();
    client.call(&AcknowledgeLossesRequest { partitions }, "acknowledge the losses").await?;
    print_line(format!("Partitions whose losses are acknowledged: {count}."));
    Ok(ExitCode::SUCCESS)
}
