//! Zstandard. A frame declares a window, which is how far back it may refer. Decoders that stream keep only that much,
//! and refuse a window that is too large. Decoding in one call, as here, needs no window and checks neither.

use zstd::zstd_safe::{self, CCtx, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::{FIRST_GUESS_BYTES, InflateError, Inflated, Oddity, append_with};

const MAGIC: [u8; 4] = 0xfd2f_b528_u32.to_le_bytes();
/// Set in a frame whose window is its whole content.
const SINGLE_SEGMENT: u8 = 0b10_0000;
/// Where a frame has the byte that describes its window.
const WINDOW_POSITION: usize = MAGIC.len() + 1;
/// The smallest window is 2 to the power of this.
const MIN_WINDOW_LOG: u32 = 10;
/// What libzstd's streaming decoder allows, and what the highest level of compression uses.
const MAX_WINDOW_BYTES: u64 = 1 << 27;

/// Retries with more room until the output fits.
pub(super) fn decompress(
    context: &mut DCtx<'static>,
    input: &[u8],
    output: &mut Inflated,
) -> Result<(), InflateError> {
    const NEEDS_MORE_ROOM: usize =
        (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let is_too_large = |(_, window_bytes)| window_bytes > MAX_WINDOW_BYTES;
    output.refuse_if(|_| windows(input).any(is_too_large), Oddity::ZstdWindow)?;
    let mut wanted = output.bytes.len().max(FIRST_GUESS_BYTES);
    loop {
        match context.decompress(output.room(wanted), input) {
            Ok(length) => {
                output.filled = length;
                return Ok(());
            }
            Err(NEEDS_MORE_ROOM) if wanted < output.max_bytes => wanted *= 2,
            Err(NEEDS_MORE_ROOM) => return Err(InflateError::TooLarge),
            Err(_) => return Err(InflateError::Malformed),
        }
    }
}

/// The position and the size of each window that `input` declares, up to the first frame that is not whole.
fn windows(input: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let next_frame = |&start: &usize| {
        let end = start + zstd_safe::find_frame_compressed_size(&input[start..]).ok()?;
        (end < input.len()).then_some(end)
    };
    std::iter::successors(Some(0), next_frame).filter_map(|start| {
        let &[flags, window] = input[start..].strip_prefix(&MAGIC)?.first_chunk()?;
        let base = 1_u64 << (MIN_WINDOW_LOG + u32::from(window >> 3));
        let window_bytes = base + base / 8 * u64::from(window & 0b111);
        (flags & SINGLE_SEGMENT == 0).then_some((start + WINDOW_POSITION, window_bytes))
    })
}

/// The positions of the windows that `content_bytes` do not fit in. Only their frames can refer further back than
/// they declare, and finding out whether they do would take a second decoder.
pub(crate) fn narrow_windows(input: &[u8], content_bytes: usize) -> impl Iterator<Item = usize> {
    let is_narrow = move |&(_, window_bytes): &(_, u64)| window_bytes < content_bytes as u64;
    windows(input).filter(is_narrow).map(|(position, _)| position)
}

/// Appends `input` to `output`, with every window wide enough for `content_bytes`.
pub(crate) fn widen_windows(input: &[u8], content_bytes: usize, output: &mut Vec<u8>) {
    let start = output.len();
    output.extend_from_slice(input);
    let exponent = content_bytes.next_power_of_two().ilog2().saturating_sub(MIN_WINDOW_LOG);
    for position in narrow_windows(input, content_bytes) {
        output[start + position] = (exponent as u8) << 3;
    }
}

pub(super) fn compress(context: &mut CCtx<'static>, input: &[u8], output: &mut Vec<u8>) {
    append_with(output, zstd_safe::compress_bound(input.len()), |room| {
        let length = context.compress(room, input, zstd::DEFAULT_COMPRESSION_LEVEL);
        length.expect("there is room for the worst case")
    });
}
