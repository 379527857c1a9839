//! The rules for the end of an LZ4 block, which clients' decoders enforce and the one used here does not.
//!
//! A block is a run of sequences. Each has a token with two lengths, then literal bytes, then the distance of a match to
//! copy. The last has only literals. It can be found only by walking all of them, which would add half to the cost of
//! decoding, so that is done only if the block's last bytes could be those of a bad ending.

/// A length of this value goes on in further bytes.
const LONG: usize = 15;
const MIN_MATCH_BYTES: usize = 4;
/// So many literals must follow the last match.
const MIN_LAST_LITERALS: usize = 5;
/// No match may start this near to the end of the decoder's buffer.
const MATCH_MARGIN_BYTES: usize = 12;
/// A block that ends in more literals than this is walked, since it tends to have few sequences.
const MAX_SEARCHED_BYTES: usize = 128;

/// `block` must decode to `output`, and `capacity` is the frame's size of blocks.
pub(super) fn is_sound(block: &[u8], output: &[u8], capacity: usize) -> bool {
    !may_be_unsound(block, output, capacity) || walk(block, capacity) == Some(true)
}

fn walk(mut block: &[u8], capacity: usize) -> Option<bool> {
    let (mut written, mut last_match) = (0, None);
    loop {
        let token = usize::from(*block.split_off_first()?);
        let literals = length(token >> 4, &mut block)?;
        block.split_off(..literals)?;
        if block.is_empty() {
            let has_margin =
                |start| literals >= MIN_LAST_LITERALS && start + MATCH_MARGIN_BYTES <= capacity;
            return Some(token & LONG == 0 && last_match.is_none_or(has_margin));
        }
        block.split_off(..2)?;
        last_match = Some(written + literals);
        written += literals + MIN_MATCH_BYTES + length(token & LONG, &mut block)?;
    }
}

fn length(nibble: usize, block: &mut &[u8]) -> Option<usize> {
    let (mut length, mut goes_on) = (nibble, nibble == LONG);
    while goes_on {
        let byte = *block.split_off_first()?;
        (length, goes_on) = (length + usize::from(byte), byte == u8::MAX);
    }
    Some(length)
}

/// Tries each count of last literals for which the block ends in the same bytes as the output.
fn may_be_unsound(mut block: &[u8], mut output: &[u8], capacity: usize) -> bool {
    for literals in 0..MAX_SEARCHED_BYTES {
        let Some(&byte) = block.split_off_last() else { return false };
        let is_suspect = if literals < LONG {
            let is_bad = literals < MIN_LAST_LITERALS || usize::from(byte) & LONG != 0;
            let too_late =
                MIN_MATCH_BYTES..(output.len() + MATCH_MARGIN_BYTES).saturating_sub(capacity);
            usize::from(byte >> 4) == literals
                && match is_bad {
                    true => block.is_empty() || may_end_in_match(block, output),
                    false => {
                        too_late.into_iter().any(|bytes| may_end_in_match_of(bytes, block, output))
                    }
                }
        } else {
            usize::from(byte) == literals - LONG && block.last().is_some_and(|&token| token > 0xf0)
        };
        if is_suspect || output.split_off_last() != Some(&byte) {
            return is_suspect;
        }
    }
    true
}

fn may_end_in_match(block: &[u8], output: &[u8]) -> bool {
    let repeats = |distance: [u8; 2]| {
        let earlier = output.len().checked_sub(u16::from_le_bytes(distance).into());
        let source = earlier.and_then(|end| output[..end].last_chunk::<MIN_MATCH_BYTES>());
        source.is_some() && source == output.last_chunk()
    };
    // The distance is followed by none, one or more bytes of the match's length.
    match *block {
        [.., u8::MAX, _] => true,
        [.., first, second, third] => repeats([second, third]) || repeats([first, second]),
        _ => false,
    }
}

/// Looks for the token of a match of so few bytes that the token holds their number.
fn may_end_in_match_of(bytes: usize, block: &[u8], output: &[u8]) -> bool {
    let mut earlier = output.iter().rev().skip(bytes);
    for (literals, byte) in block.iter().rev().skip(2).enumerate() {
        if literals == LONG || usize::from(*byte) == literals << 4 | (bytes - MIN_MATCH_BYTES) {
            return true;
        }
        if earlier.next() != Some(byte) {
            break;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push_length(block: &mut Vec<u8>, length: usize) {
        if let Some(rest) = length.checked_sub(LONG) {
            block.extend(std::iter::repeat_n(u8::MAX, rest / 255).chain([(rest % 255) as u8]));
        }
    }

    #[test]
    fn the_last_bytes_give_away_every_bad_ending() {
        let mut verdicts = [0; 2];
        for seed in 0..20_000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let size = |rng: &mut fastrand::Rng| {
                let most = rng.choice([8, 8, 20, 600]).unwrap();
                rng.usize(..most)
            };
            // Few values, and those that tokens and lengths have, so that literals pass for them.
            let alphabet = &[0, 1, 0x10, 0x51, 0xf0, 0xf1, 0xff][..rng.usize(1..8)];
            let (mut block, mut written, mut start) = (Vec::new(), 0, None);
            for remaining in (0..rng.usize(1..4)).rev() {
                let literals = size(rng) + usize::from(written == 0);
                let extra = if remaining == 0 && rng.bool() { 0 } else { size(rng) };
                block.push((literals.min(LONG) << 4 | extra.min(LONG)) as u8);
                push_length(&mut block, literals);
                block.extend((0..literals).map(|_| *rng.choice(alphabet).unwrap()));
                written += literals;
                if remaining > 0 {
                    block.extend(rng.u16(1..=written as u16).to_le_bytes());
                    push_length(&mut block, extra);
                    start = Some(written);
                    written += MIN_MATCH_BYTES + extra;
                    continue;
                }
                let output = lz4_flex::block::decompress(&block, written).unwrap();
                let capacity = written + rng.usize(..6);
                let expected =
                    extra == 0 && start.is_none_or(|start| literals >= 5 && capacity - start >= 12);
                assert_eq!(is_sound(&block, &output, capacity), expected, "seed {seed}");
                verdicts[usize::from(expected)] += 1;
            }
        }
        assert!(verdicts.iter().all(|&count| count > 5_000), "{verdicts:?}");
    }
}
