//! The batch validator. The input is a batch, whose length and checksum are put right, since no
//! fuzzer would guess them. A batch that passes must be of use to everything that later reads it.

use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::batch::{
    self, Batch, BatchBuilder, Compression, Header, LOG_OVERHEAD_BYTES, ProducerStamp, Rules,
    Scratch,
};

/// Far below the broker's limit, so that the fuzzer reaches it and stays quick.
const MAX_DECOMPRESSED_BYTES: usize = 256 << 10;

pub(crate) fn check(input: &[u8]) -> bool {
    let scratch = &mut Scratch::with_limit(MAX_DECOMPRESSED_BYTES);
    let _as_it_came = batch::validate(input, &Rules::default(), scratch);
    let bytes = sealed(input);
    let Ok(summary) = batch::validate(&bytes, &Rules::default(), scratch) else { return false };

    let scratch = &mut Scratch::new();
    let valid = Batch::parse(&bytes).expect("a valid batch parses");
    assert_eq!(offsets(&bytes, scratch), Vec::from_iter(0..i64::from(summary.record_count)));

    let mut compacted = Vec::new();
    batch::retain(valid, Some(0), scratch, &mut compacted, |record| record.offset.0 % 2 == 0)
        .expect("a valid batch can be compacted");
    let even = Vec::from_iter((0..i64::from(summary.record_count)).step_by(2));
    assert_eq!(offsets(&compacted, scratch), even);
    true
}

fn offsets(bytes: &[u8], scratch: &mut Scratch) -> Vec<i64> {
    let batch = Batch::parse(bytes).expect("it parses");
    batch.verify_checksum().expect("its checksum matches");
    let records = batch.records(scratch).expect("it decompresses");
    records.map(|record| record.expect("each record reads").offset.0).collect()
}

/// `batch` with the length and the checksum that its other bytes call for.
pub(crate) fn sealed(batch: &[u8]) -> Vec<u8> {
    const CHECKSUM: std::ops::Range<usize> = 17..21;
    let mut bytes = batch.to_vec();
    if let Some(covered) = batch.get(CHECKSUM.end..) {
        let length = (batch.len() - LOG_OVERHEAD_BYTES) as u32;
        bytes[8..LOG_OVERHEAD_BYTES].copy_from_slice(&length.to_be_bytes());
        bytes[CHECKSUM].copy_from_slice(&batch::checksum(&[covered]).to_be_bytes());
    }
    bytes
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = |compression| {
        let mut builder = BatchBuilder::new();
        builder.push(1_000, None, None, []);
        builder.push(900, Some(b"key"), Some(&[7; 100]), []);
        builder.push(1_100, Some(b""), Some(b"value"), [Header { key: b"name", value: None }]);
        let stamp = ProducerStamp { id: 1, epoch: ProducerEpoch(0), base_sequence: 0 };
        builder.finish(compression, stamp, &mut Scratch::new())
    };
    Compression::ALL.map(seed).into()
}
