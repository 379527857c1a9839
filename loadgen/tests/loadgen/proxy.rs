//! Makes a broker behind a proxy seem to stall, or to lose or change records.

use std::sync::Mutex;

use ringlog_protocol::ApiKey;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::frame::{RequestHeader, SIZE_BYTES, decode_request, encode_request};
use ringlog_protocol::messages::produce::ProduceRequest;
use ringlog_testkit::batches::{
    Record, headers_of, idempotent_batch, records_of, transactional_batch,
};
use ringlog_testkit::{Action, Interceptor};

type Change = dyn FnMut(&mut Vec<Vec<u8>>) -> bool + Send;

/// Shows the values of each produced batch to a function that may change them, until it returns
/// true. No request of any kind passes while that function runs.
pub struct Tamper(pub Mutex<Option<Box<Change>>>);

impl Interceptor for Tamper {
    fn on_request(&self, key: ApiKey, frame: &mut Vec<u8>) -> Action {
        let mut slot = self.0.lock().unwrap();
        let Some(change) = slot.as_mut().filter(|_| key == ApiKey::PRODUCE) else {
            return Action::Forward;
        };
        let original = frame[SIZE_BYTES..].to_vec().into();
        let mut request: ProduceRequest = decode_request(&original).unwrap();
        let batch = &mut request.topic_data[0].partition_data[0].records;
        let mut values = records_of(batch.as_slice()).into_iter().flat_map(|it| it.value).collect();
        if change(&mut values) {
            *slot = None;
            let old = headers_of(batch.as_slice())[0];
            let (id, epoch) = (old.producer_id(), old.producer_epoch());
            let stamp = ProducerStamp { id, epoch, base_sequence: old.base_sequence() };
            let records = values.into_iter().map(|it| Record::of(it).at(old.max_timestamp()));
            let build = if old.is_transactional() { transactional_batch } else { idempotent_batch };
            *batch = build(stamp, &Vec::from_iter(records)).into();
            let header = RequestHeader::decode(&original).unwrap();
            frame.clear();
            encode_request(frame, header.correlation_id, "proxy", header.api_version, &request);
        }
        Action::Forward
    }
}
