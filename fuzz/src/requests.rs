//! The request decoder. The input is a frame without its size. What is decoded must encode, and
//! read back as the same request.

use bytes::Bytes;
use ringlog_protocol::{Request, RequestHeader, for_every_api, frame, messages};

pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(header) = RequestHeader::decode(input) else { return false };
    macro_rules! try_api {
        ($module:ident, $request:ident, $response:ident) => {
            if header.api_key == messages::$module::$request::KEY {
                return round_trip::<messages::$module::$request>(input, header.api_version);
            }
        };
    }
    for_every_api!(try_api);
    false
}

fn round_trip<R: Request>(input: &[u8], version: i16) -> bool {
    let decode = |frame: &[u8]| frame::decode_request::<R>(&Bytes::copy_from_slice(frame));
    let Ok(request) = decode(input) else { return false };
    let encoded = encode(&request, version);
    let again = decode(&encoded).expect("an encoded request decodes");
    assert_eq!(encode(&again, version), encoded);
    true
}

fn encode(request: &impl Request, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::encode_request(&mut bytes, 1, "fuzz", version, request);
    bytes.split_off(frame::SIZE_BYTES)
}

/// An empty request of every API and version, with room for its arrays to grow into.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    fn empty<R: Request + Default>() -> impl Iterator<Item = Vec<u8>> {
        R::VERSIONS.map(|version| [encode(&R::default(), version), vec![0; 64]].concat())
    }
    let mut seeds = Vec::new();
    macro_rules! add {
        ($module:ident, $request:ident, $response:ident) => {
            seeds.extend(empty::<messages::$module::$request>());
        };
    }
    for_every_api!(add);
    seeds
}
