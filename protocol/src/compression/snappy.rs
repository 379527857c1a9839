//! Snappy, which comes in two forms: one bare block, as librdkafka writes it, or the stream of
//! blocks of Java's snappy library. Both are read; Java's is written, as Kafka's brokers do.

use snap::raw;

use super::{InflateError, Inflated, Oddity, append_with, require, take, take_array};

/// A magic number, then the stream's version and the oldest version that can read it.
const STREAM_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const MAGIC_BYTES: usize = 8;
/// The block size of Java's library.
const BLOCK_BYTES: usize = 32 << 10;
/// At best three bytes stand for 64, so a block that claims more than this is lying.
const MAX_RATIO: usize = 22;

pub(super) fn decompress(mut input: &[u8], output: &mut Inflated) -> Result<(), InflateError> {
    let magic = &STREAM_HEADER[..MAGIC_BYTES];
    if !input.starts_with(magic) {
        return decompress_block(input, output);
    }
    let header = take(&mut input, STREAM_HEADER.len())?;
    output.refuse_if(|_| header != STREAM_HEADER, Oddity::SnappyHeader)?;
    while !input.is_empty() {
        // Java reads streams that are concatenated, so a header can stand before any block.
        if input.starts_with(magic) {
            take(&mut input, STREAM_HEADER.len())?;
            output.refuse_if(|_| true, Oddity::SnappyHeader)?;
        } else {
            let length = u32::from_be_bytes(take_array(&mut input)?);
            decompress_block(take(&mut input, length as usize)?, output)?;
        }
    }
    Ok(())
}

fn decompress_block(block: &[u8], output: &mut Inflated) -> Result<(), InflateError> {
    let length = raw::decompress_len(block).map_err(|_| InflateError::Malformed)?;
    require(length / MAX_RATIO <= block.len())?;
    require(raw::Decoder::new().decompress(block, output.exact_room(length)?).is_ok())?;
    output.filled += length;
    Ok(())
}

pub(super) fn compress(encoder: &mut raw::Encoder, input: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(STREAM_HEADER);
    for chunk in input.chunks(BLOCK_BYTES) {
        append_with(output, 4 + raw::max_compress_len(chunk.len()), |room| {
            let (prefix, room) = room.split_at_mut(4);
            let length = encoder.compress(chunk, room).expect("there is room for the worst case");
            prefix.copy_from_slice(&(length as u32).to_be_bytes());
            4 + length
        });
    }
}
