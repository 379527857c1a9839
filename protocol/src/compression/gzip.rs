//! Gzip. zlib's decoder, which most clients use, decides what is sound. The faster libdeflate stands in for it where
//! the two [cannot differ](super::deflate_header). The framing is done here so that both keep their state between batches.

use std::io::Write;

use flate2::{Decompress, FlushDecompress, Status};

use super::deflate_header::is_one_regular_block;
use super::libdeflate::Libdeflate;
use super::{FIRST_GUESS_BYTES, InflateError, Inflated, Oddity, require, take, take_array};

/// The magic number, and the method that is DEFLATE.
const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
const HAS_HEADER_CHECKSUM: u8 = 0b10;
const HAS_EXTRA: u8 = 0b100;
const HAS_NAME: u8 = 0b1000;
const HAS_COMMENT: u8 = 0b1_0000;
const RESERVED_FLAGS: u8 = 0b1110_0000;
/// The longest name or comment that Go's decoder has room for.
const MAX_TEXT_BYTES: usize = 511;
/// Below this much input, libdeflate spends on its tables what it saves in decoding.
const MIN_LIBDEFLATE_BYTES: usize = 1024;
/// The most room that is made only because the data announces that it needs it.
const MAX_BELIEVED_BYTES: usize = 1 << 20;
/// Both decoders slow down near the end of their room.
const SPARE_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Decoders {
    zlib: Option<Decompress>,
    libdeflate: Option<Libdeflate>,
}

pub(super) fn decompress(
    decoders: &mut Decoders,
    mut input: &[u8],
    output: &mut Inflated,
) -> Result<(), InflateError> {
    let (input, mut is_first) = (&mut input, true);
    while is_first || !input.is_empty() {
        let longest_text_bytes = read_header(input)?;
        output.refuse_if(|_| longest_text_bytes > MAX_TEXT_BYTES, Oddity::GzipText)?;
        output.refuse_if(|_| !is_first, Oddity::GzipMembers)?;
        let start = output.filled;
        decoders.inflate(input, output)?;
        let content = &output.as_slice()[start..];
        require(take_array(input)? == crc32fast::hash(content).to_le_bytes())?;
        require(take_array(input)? == (content.len() as u32).to_le_bytes())?;
        is_first = false;
    }
    Ok(())
}

/// Returns the length of the longer of the member's name and comment.
fn read_header(input: &mut &[u8]) -> Result<usize, InflateError> {
    let start = *input;
    require(take_array(input)? == MAGIC)?;
    let [flags, _time_level_and_system @ ..] = take_array::<7>(input)?;
    require(flags & RESERVED_FLAGS == 0)?;
    if flags & HAS_EXTRA != 0 {
        let length = u16::from_le_bytes(take_array(input)?);
        take(input, length.into())?;
    }
    let mut longest_text_bytes = 0;
    for _ in 0..(flags & (HAS_NAME | HAS_COMMENT)).count_ones() {
        let length = input.iter().position(|&byte| byte == 0).ok_or(InflateError::Malformed)?;
        take(input, length + 1)?;
        longest_text_bytes = longest_text_bytes.max(length);
    }
    if flags & HAS_HEADER_CHECKSUM != 0 {
        let checksum = crc32fast::hash(&start[..start.len() - input.len()]) as u16;
        require(take_array(input)? == checksum.to_le_bytes())?;
    }
    Ok(longest_text_bytes)
}

impl Decoders {
    /// Takes one member's DEFLATE data off `input`.
    fn inflate(&mut self, input: &mut &[u8], output: &mut Inflated) -> Result<(), InflateError> {
        let announced = input.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
        let wanted = (announced.min(MAX_BELIEVED_BYTES) + SPARE_BYTES).max(FIRST_GUESS_BYTES);
        if input.len() >= MIN_LIBDEFLATE_BYTES
            && announced <= MAX_BELIEVED_BYTES
            && is_one_regular_block(input)
            && let Some((read, written)) =
                self.libdeflate.get_or_insert_default().inflate(input, output.room(wanted))
        {
            output.filled += written;
            return take(input, read).map(drop);
        }
        let zlib = self.zlib.get_or_insert_with(|| Decompress::new(false));
        zlib.reset(false);
        loop {
            // At the limit, one more byte tells data that ends there from data that goes on.
            let (is_full, beyond) = (output.filled == output.max_bytes, &mut [0][..]);
            let room = if is_full { beyond } else { output.room(wanted) };
            let before = (zlib.total_in(), zlib.total_out());
            let status = zlib.decompress(input, room, FlushDecompress::Finish);
            let status = status.map_err(|_| InflateError::Malformed)?;
            let (written, room_bytes) = ((zlib.total_out() - before.1) as usize, room.len());
            if is_full && written > 0 {
                return Err(InflateError::TooLarge);
            }
            output.filled += written;
            take(input, (zlib.total_in() - before.0) as usize)?;
            if status == Status::StreamEnd {
                return Ok(());
            }
            require(written == room_bytes)?;
        }
    }
}

pub(super) fn compress(input: &[u8], output: &mut Vec<u8>) {
    let mut encoder = flate2::write::GzEncoder::new(output, Default::default());
    let written = encoder.write_all(input).and_then(|()| encoder.try_finish());
    written.expect("writing to a vector cannot fail");
}
