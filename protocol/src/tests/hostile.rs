//! Seeded damage to valid messages and batches: nothing may panic or allocate much.

use bytes::Bytes;
use fastrand::Rng;

use super::Sample;
use super::sample::{self, patched};
use crate::batch::{self, Batch, HEADER_BYTES, Rules, Scratch};
use crate::messages::offset_fetch::OffsetFetchRequest;
use crate::{
    Compression, DecodeError, Message, Request, RequestHeader, for_every_api, frame, messages,
};

/// Overwrites, cuts or extends `bytes`, favouring the values that make lengths extreme.
fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    const EXTREMES: [&[u8]; 7] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0],
        &[0, 0xff, 0xff, 0xff],
        &[0xfe, 0xff, 0xff, 0xff, 0x07],
        &[0xfe, 0xff, 0xff, 0xff, 0x0f],
        &[0xff; 11],
        &[0; 8],
    ];
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let replacement = match rng.u8(..8) {
            0 => return bytes.truncate(start),
            1..4 => EXTREMES[rng.usize(..EXTREMES.len())].to_vec(),
            4 => (0..rng.u8(..40)).map(|_| rng.u8(..)).collect(),
            _ => vec![rng.u8(..)],
        };
        let replaced = if rng.u8(..4) == 0 { 1 } else { replacement.len() };
        bytes.splice(start..bytes.len().min(start + replaced), replacement);
    }
}

fn peak_bytes(work: impl FnOnce()) -> usize {
    allocation_counter::measure(work).bytes_max as usize
}

/// Returns how many damaged frames were accepted, and how many refused.
fn attack<R: Request<Response: Sample> + Sample>() -> [usize; 2] {
    let mut outcomes = [0; 2];
    for version in R::VERSIONS {
        for seed in 0..150 {
            let rng = &mut Rng::with_seed(seed);
            let (mut request, mut response) = (Vec::new(), Vec::new());
            frame::encode_request(&mut request, 1, "me", version, &R::sample(rng, version));
            frame::encode_response(&mut response, 1, version, &R::Response::sample(rng, version));
            for mut bytes in [request, response] {
                bytes.drain(..frame::SIZE_BYTES);
                damage(rng, &mut bytes);
                let bytes = Bytes::from(bytes);
                let peak = peak_bytes(|| {
                    outcomes[usize::from(
                        RequestHeader::decode(&bytes).is_err()
                            | frame::decode_request::<R>(&bytes).is_err(),
                    )] += 1;
                    outcomes[usize::from(
                        frame::decode_response::<R::Response>(&bytes, version).is_err(),
                    )] += 1;
                });
                assert!(
                    peak <= 24 * bytes.len() + (17 << 10),
                    "{peak} bytes for {} v{version}, seed {seed}",
                    R::KEY
                );
            }
        }
    }
    outcomes
}

#[test]
fn damaged_messages_cause_no_panic_and_no_large_allocation() {
    macro_rules! check {
        ($module:ident, $request:ident, $response:ident) => {
            let [accepted, refused] = attack::<messages::$module::$request>();
            assert!(accepted > 0 && refused > 0, "the damage must be neither total nor harmless");
        };
    }
    for_every_api!(check);
}

#[test]
fn a_flood_of_tiny_elements_is_refused_before_it_is_allocated() {
    // A million groups, each announced by one byte and far larger in memory.
    let bytes = [&[0xc1, 0x84, 0x3d][..], &vec![1; 1_000_000]].concat();
    let decode =
        || assert_eq!(OffsetFetchRequest::read_from(&bytes, 8), Err(DecodeError::OverBudget));
    assert_eq!(peak_bytes(decode), 0);
}

#[test]
fn damaged_batches_cause_no_panic_and_no_large_allocation() {
    const LIMIT_BYTES: usize = 256 << 10;
    let mut accepted = 0;
    for codec in Compression::ALL {
        let original = sample::batch(6, codec);
        for seed in 0..3000 {
            let rng = &mut Rng::with_seed(seed);
            let mut bytes = original.clone();
            damage(rng, &mut bytes);
            // Mostly with a matching checksum, or the damage would never reach the codecs.
            if bytes.len() >= HEADER_BYTES && seed % 8 != 0 {
                bytes = patched(&bytes, 0, &[]);
            }
            let scratch = &mut Scratch::with_limit(LIMIT_BYTES);
            let mut outcome = None;
            let peak =
                peak_bytes(|| outcome = batch::validate(&bytes, &Rules::default(), scratch).ok());
            assert!(peak <= 3 * LIMIT_BYTES, "{peak} bytes for {codec}, seed {seed}");

            let offsets: Option<Vec<i64>> = Batch::parse(&bytes).ok().and_then(|batch| {
                let records = batch.records(scratch).ok()?;
                records.map(|record| Some(record.ok()?.offset.0)).collect()
            });
            if let Some(summary) = outcome {
                assert_eq!(
                    offsets,
                    Some((0..summary.record_count.into()).collect()),
                    "{codec}, seed {seed}"
                );
                accepted += 1;
            }
            for batch in batch::batches(&bytes).flatten() {
                let mut output = Vec::new();
                let keep = |record: &batch::Record| record.offset.0 % 2 == 0;
                let kept = batch::retain(batch, Some(i64::MIN), scratch, &mut output, keep);
                assert_eq!(kept.is_ok(), !output.is_empty());
            }
        }
    }
    assert!(accepted > 100, "some damage, such as to a value, leaves a valid batch");
}
