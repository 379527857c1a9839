//! Gzip. Its library is given zlib's decoder, since its default one accepts references to bytes before the start.

use std::io::{Read, Write};

use flate2::bufread::GzDecoder;

use super::{FIRST_GUESS_BYTES, InflateError, Inflated, Oddity};

/// The longest name or comment that Go's decoder has room for.
const MAX_TEXT_BYTES: usize = 511;

pub(super) fn decompress(mut input: &[u8], output: &mut Inflated) -> Result<(), InflateError> {
    let mut members = 0;
    while members == 0 || !input.is_empty() {
        let mut decoder = GzDecoder::new(&mut input);
        let header = decoder.header().ok_or(InflateError::Malformed)?;
        let texts = [header.filename(), header.comment()];
        let has_long_text = texts.iter().flatten().any(|text| text.len() > MAX_TEXT_BYTES);
        output.refuse_if(|_| has_long_text, Oddity::GzipText)?;
        output.refuse_if(|_| members > 0, Oddity::GzipMembers)?;
        read_member(&mut decoder, output)?;
        members += 1;
    }
    Ok(())
}

fn read_member(decoder: &mut impl Read, output: &mut Inflated) -> Result<(), InflateError> {
    let mut read = |room: &mut [u8]| decoder.read(room).map_err(|_| InflateError::Malformed);
    while output.filled < output.max_bytes {
        match read(output.room(FIRST_GUESS_BYTES))? {
            0 => return Ok(()),
            length => output.filled += length,
        }
    }
    if read(&mut [0])? == 0 { Ok(()) } else { Err(InflateError::TooLarge) }
}

pub(super) fn compress(input: &[u8], output: &mut Vec<u8>) {
    let mut encoder = flate2::write::GzEncoder::new(output, Default::default());
    let written = encoder.write_all(input).and_then(|()| encoder.try_finish());
    written.expect("writing to a vector cannot fail");
}
