//! Encodes and decodes the journal's contents: a [`Stored`] followed by [`Write`]s. Each is its length and its
//! versioned bytes, with the secrets in its records encrypted.

use ringlog_protocol::{DecodeError, Message};

use crate::secrets::Secrets;
use crate::{Stored, Write};

pub(super) fn encode_stored(mut stored: Stored, secrets: &mut Secrets) -> Vec<u8> {
    secrets.encrypt(stored.records_mut());
    item(&stored)
}

pub(super) fn encode_write(mut write: Write, secrets: &mut Secrets) -> Vec<u8> {
    secrets.encrypt(write.records_mut());
    item(&write)
}

pub(super) fn replay(mut bytes: &[u8], secrets: &mut Secrets) -> Result<Stored, DecodeError> {
    let mut stored: Stored = take_item(&mut bytes)?;
    secrets.decrypt(stored.records_mut());
    while !bytes.is_empty() {
        let mut write: Write = take_item(&mut bytes)?;
        secrets.decrypt(write.records_mut());
        stored.apply(write);
    }
    Ok(stored)
}

fn item(message: &impl Message) -> Vec<u8> {
    let body = message.to_versioned_bytes(0);
    let length = u32::try_from(body.len()).expect("metadata is far smaller than 4 GiB");
    [&length.to_be_bytes()[..], &body].concat()
}

fn take_item<M: Message>(bytes: &mut &[u8]) -> Result<M, DecodeError> {
    let (length, rest) = bytes.split_first_chunk().ok_or(DecodeError::Truncated)?;
    let length = u32::from_be_bytes(*length) as usize;
    let (body, rest) = rest.split_at_checked(length).ok_or(DecodeError::Truncated)?;
    *bytes = rest;
    Ok(M::from_versioned_bytes(body)?.1)
}
