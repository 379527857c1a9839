//! The bare loop's work for one request, and the files that it works on.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringlog_protocol::messages::api_versions::ApiVersionsResponse;
use ringlog_protocol::messages::fetch::{
    FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use ringlog_protocol::messages::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};
use ringlog_protocol::{Records, RequestHeader, frame};

use crate::driver::only;
use crate::server::Topic;

/// Where a batch keeps its base offset, checksum and record count. The checksum covers all after it.
const BASE_OFFSET: Range<usize> = 0..8;
const CHECKSUM: Range<usize> = 17..21;
const RECORD_COUNT: Range<usize> = 57..61;

/// A partition. All its batches are equal in size, so an offset's position is a multiplication.
pub struct Log {
    file: Arc<File>,
    bytes: u64,
    pub records: u64,
    batch_bytes: u64,
}

impl Log {
    pub fn create(directory: &Path) -> Result<Self> {
        let file = Arc::new(tempfile::tempfile_in(directory)?);
        Ok(Self { file, bytes: 0, records: 0, batch_bytes: 0 })
    }
}

/// A client begins by asking for versions. It is told of none, since the race names its own.
pub fn greet(header: &RequestHeader, outbox: &mut Vec<u8>) {
    let response = ApiVersionsResponse::default();
    frame::encode_response(outbox, header.correlation_id, header.api_version, &response);
}

/// Learnt from a connection's first produce request, since all that follow are the same.
pub struct ProduceLayout {
    topic: String,
    batches: Vec<(usize, Range<usize>)>,
    answer: Vec<u8>,
}

impl ProduceLayout {
    pub fn of(request: &[u8]) -> Result<Self> {
        let bytes = Bytes::copy_from_slice(request);
        let decoded: ProduceRequest = frame::decode_request(&bytes)?;
        let topic = only(&decoded.topic_data)?;
        let (mut batches, mut partition_responses) = (Vec::new(), Vec::new());
        for partition in &topic.partition_data {
            let start = partition.records.as_slice().as_ptr().addr() - bytes.as_ptr().addr();
            batches.push((partition.index as usize, start..start + partition.records.len()));
            partition_responses
                .push(PartitionProduceResponse { index: partition.index, ..Default::default() });
        }
        let name = topic.name.clone();
        let responses =
            vec![TopicProduceResponse { name, partition_responses, ..Default::default() }];
        let (mut answer, version) = (Vec::new(), RequestHeader::decode(request)?.api_version);
        let response = ProduceResponse { responses, ..Default::default() };
        frame::encode_response(&mut answer, 0, version, &response);
        Ok(Self { topic: topic.name.clone(), batches, answer })
    }

    pub fn append(
        &self,
        request: &mut [u8],
        topics: &mut [(Topic, Vec<Log>)],
        outbox: &mut Vec<u8>,
    ) -> Result<()> {
        /// The same place in a request without its size, and in an answer with it.
        const CORRELATION_ID: Range<usize> = 4..8;
        let (_, logs) =
            topics.iter_mut().find(|(it, _)| it.name == self.topic).context("no such topic")?;
        for (partition, range) in &self.batches {
            let (log, batch) = (&mut logs[*partition], &mut request[range.clone()]);
            let checksum = crc32c::crc32c(&batch[CHECKSUM.end..]);
            ensure!(batch[CHECKSUM] == checksum.to_be_bytes(), "a batch is damaged");
            batch[BASE_OFFSET].copy_from_slice(&log.records.to_be_bytes());
            log.file.write_all_at(batch, log.bytes)?;
            log.batch_bytes = batch.len() as u64;
            log.bytes += log.batch_bytes;
            log.records += u64::from(u32::from_be_bytes(batch[RECORD_COUNT].try_into()?));
        }
        let start = outbox.len();
        outbox.extend_from_slice(&self.answer);
        outbox[start..][CORRELATION_ID].copy_from_slice(&request[CORRELATION_ID]);
        Ok(())
    }
}

/// The part of a file that belongs in an answer.
pub struct Transfer {
    /// So many bytes of the outbox go before it.
    pub head_bytes: usize,
    pub file: Arc<File>,
    pub position: i64,
    pub bytes: usize,
}

/// Adds a fetch's answer to `outbox`, all but its records.
pub fn fetch(
    request: &[u8],
    topics: &[(Topic, Vec<Log>)],
    outbox: &mut Vec<u8>,
) -> Result<Transfer> {
    let RequestHeader { correlation_id, api_version, .. } = RequestHeader::decode(request)?;
    let request: FetchRequest = frame::decode_request(&Bytes::copy_from_slice(request))?;
    let topic = only(&request.topics)?;
    let wanted = only(&topic.partitions)?;
    let (_, logs) =
        topics.iter().find(|(it, _)| it.id == topic.topic_id).context("no such topic")?;
    let log = &logs[wanted.partition as usize];
    let position = wanted.fetch_offset * log.bytes as i64 / log.records as i64;
    let bytes = (wanted.partition_max_bytes as u64 / log.batch_bytes * log.batch_bytes) as usize;

    let partitions = vec![PartitionData { records: Records::Spliced(bytes), ..Default::default() }];
    let responses = vec![FetchableTopicResponse { partitions, ..Default::default() }];
    let (response, mut gaps) = (FetchResponse { responses, ..Default::default() }, Vec::new());
    frame::encode_spliced_response(outbox, &mut gaps, correlation_id, api_version, &response);
    Ok(Transfer { head_bytes: only(&gaps)?.position, file: log.file.clone(), position, bytes })
}
