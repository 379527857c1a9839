//! The zigzag varints inside records. Nearly all are one or two bytes, so those are read inline.

/// Reads a 32-bit varint.
#[inline(always)]
pub(super) fn read_i32(input: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(read_unsigned::<5>(input)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Reads a 64-bit varint.
#[inline(always)]
pub(super) fn read_i64(input: &mut &[u8]) -> Option<i64> {
    let zigzag = read_unsigned::<10>(input)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Whether `input` begins with a varint that has no spare byte and no more than 64 bits.
#[inline(always)]
pub(super) fn is_canonical(input: &[u8]) -> bool {
    match *input {
        [..0x80, ..] | [_, 1..0x80, ..] => true,
        _ => read_long(input, 10).is_some_and(|(_, length)| match length {
            10 => input[9] == 1,
            _ => input[length - 1] != 0,
        }),
    }
}

#[inline(always)]
fn read_unsigned<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **input {
        [only @ ..0x80, ref rest @ ..] => (u64::from(only), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => {
            let (value, length) = read_long(input, MAX_BYTES)?;
            (value, &input[length..])
        }
    };
    *input = rest;
    Some(value)
}

#[cold]
fn read_long(input: &[u8], max_bytes: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(super) fn write(output: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}

/// How many bytes [`write`] writes.
#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}
