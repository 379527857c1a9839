//! Transaction markers and transactional batches, as the oracle reads them.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use super::sample::{self, TIME, at, patched};
use crate::batch::{
    Batch, BatchBuilder, BatchError, HEADER_BYTES, Marker, ProducerStamp, Rules, Scratch, validate,
};
use crate::{Compression, LeaderEpoch, ProducerEpoch};

const COMMIT: Marker = Marker {
    producer_id: 7,
    producer_epoch: ProducerEpoch(3),
    coordinator_epoch: LeaderEpoch(0x0102),
    committed: true,
};

#[test]
fn a_marker_is_a_transactional_control_batch_of_one_record() {
    for (committed, key) in [(true, [0, 0, 0, 1]), (false, [0, 0, 0, 0])] {
        let marker = Marker { committed, ..COMMIT };
        let bytes = marker.to_batch(TIME);
        assert_eq!(bytes.len(), Marker::BATCH_BYTES);
        assert_eq!(Marker::parse(&Batch::parse(&bytes).unwrap()), Some(marker));

        let records = RecordBatchDecoder::decode(&mut Bytes::from(bytes)).unwrap().records;
        let [record] = &records[..] else { panic!("{records:?}") };
        assert!(record.control && record.transactional);
        assert_eq!((record.producer_id, record.producer_epoch, record.timestamp), (7, 3, TIME));
        assert_eq!(record.key.as_deref(), Some(&key[..]));
        assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
    }
}

#[test]
fn data_and_other_control_records_are_not_markers() {
    let marker = COMMIT.to_batch(TIME);
    let key_type_at = HEADER_BYTES + 7;
    for bytes in [
        sample::batch(1, Compression::None),
        patched(&marker, at::ATTRIBUTES, &[0, 0x10]),
        patched(&marker, key_type_at, &[0, 2]),
        patched(&marker[..HEADER_BYTES], at::RECORD_COUNT, &[0; 4]),
    ] {
        assert_eq!(Marker::parse(&Batch::parse(&bytes).unwrap()), None);
    }
}

#[test]
fn a_transactional_batch_says_so_and_needs_a_producer() {
    let scratch = &mut Scratch::new();
    let mut builder = BatchBuilder::new();
    builder.set_transactional();
    builder.push(TIME, None, Some(b"value"), []);
    for compression in Compression::ALL {
        let producer = ProducerStamp { id: 7, epoch: ProducerEpoch(0), base_sequence: 0 };
        let bytes = builder.clone().finish(compression, producer, scratch);
        assert!(Batch::parse(&bytes).unwrap().header().is_transactional());
        assert!(validate(&bytes, &Rules::default(), scratch).is_ok());
    }
    let anonymous = builder.finish(Compression::None, ProducerStamp::NONE, scratch);
    let refusal = validate(&anonymous, &Rules::default(), scratch);
    assert_eq!(refusal, Err(BatchError::TransactionWithoutProducer));
}
