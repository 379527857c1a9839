//! The LZ4 frame format, in the subset that Kafka's Java client can read: one frame of independent
//! blocks. The framing is done here because the library's allocates and copies for every frame.

use lz4_flex::block::{self, CompressTable, DecompressError};
use twox_hash::XxHash32;

use super::{InflateError, Inflated, Oddity, append_with, lz4_ending, require, take, take_array};

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
/// Version 1 with independent blocks.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const HAS_BLOCK_CHECKSUMS: u8 = 0b1_0000;
const HAS_CONTENT_SIZE: u8 = 0b1000;
const HAS_CONTENT_CHECKSUM: u8 = 0b100;
/// Set in a block's length when the block is not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: [u8; 4] = [0; 4];
/// The descriptor byte for 64 KiB blocks, which is what Kafka writes.
const SMALLEST_BLOCKS: u8 = 0x40;
/// No byte of a block stands for more than this many.
const MAX_RATIO: usize = 255;

struct Descriptor {
    flags: u8,
    max_block_bytes: usize,
    content_size: Option<u64>,
}

impl Descriptor {
    fn read(input: &mut &[u8]) -> Result<Self, InflateError> {
        require(take_array(input)? == MAGIC)?;
        let start = *input;
        let [flags, block_size] = take_array(input)?;
        let optional = HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM;
        require(flags & !optional == REQUIRED_FLAGS)?;
        require(matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70))?;
        let content_size = match flags & HAS_CONTENT_SIZE {
            0 => None,
            _ => Some(u64::from_le_bytes(take_array(input)?)),
        };
        let checksum = descriptor_checksum(&start[..start.len() - input.len()]);
        require(take_array(input)? == [checksum])?;
        Ok(Self { flags, max_block_bytes: max_block_bytes(block_size), content_size })
    }
}

fn max_block_bytes(block_size: u8) -> usize {
    1 << (8 + 2 * (block_size >> 4))
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

fn check_checksum(input: &mut &[u8], covered: &[u8]) -> Result<(), InflateError> {
    require(u32::from_le_bytes(take_array(input)?) == XxHash32::oneshot(0, covered))
}

pub(super) fn decompress(mut input: &[u8], output: &mut Inflated) -> Result<(), InflateError> {
    let input = &mut input;
    let frame = Descriptor::read(input)?;
    while let length @ 1.. = u32::from_le_bytes(take_array(input)?) {
        let block = take(input, (length & !STORED) as usize)?;
        require(block.len() <= frame.max_block_bytes)?;
        if frame.flags & HAS_BLOCK_CHECKSUMS != 0 {
            check_checksum(input, block)?;
        }
        let start = output.filled;
        if length & STORED == 0 {
            decompress_block(block, frame.max_block_bytes, output)?;
            let ends_badly =
                |all: &[u8]| !lz4_ending::is_sound(block, &all[start..], frame.max_block_bytes);
            output.refuse_if(ends_badly, Oddity::Lz4Ending)?;
        } else {
            output.exact_room(block.len())?.copy_from_slice(block);
            output.filled += block.len();
        }
        // Java takes an empty block for the end, which is harmless in the last one.
        let is_last = input.starts_with(&END_MARK);
        output.refuse_if(|all| all.len() == start && !is_last, Oddity::Lz4EmptyBlock)?;
    }
    if frame.flags & HAS_CONTENT_CHECKSUM != 0 {
        check_checksum(input, output.as_slice())?;
    }
    require(input.is_empty() && frame.content_size.is_none_or(|size| size == output.filled as u64))
}

fn decompress_block(
    block: &[u8],
    max_block_bytes: usize,
    output: &mut Inflated,
) -> Result<(), InflateError> {
    let wanted = max_block_bytes.min(block.len() * MAX_RATIO);
    let room = output.room(wanted);
    match block::decompress_into(block, room) {
        Ok(length) => {
            output.filled += length;
            Ok(())
        }
        Err(DecompressError::OutputTooSmall { .. }) if room.len() < wanted => {
            Err(InflateError::TooLarge)
        }
        Err(_) => Err(InflateError::Malformed),
    }
}

pub(super) fn compress(table: &mut CompressTable, input: &[u8], output: &mut Vec<u8>) {
    let descriptor = [REQUIRED_FLAGS, SMALLEST_BLOCKS];
    output.extend(MAGIC.into_iter().chain(descriptor).chain([descriptor_checksum(&descriptor)]));
    for chunk in input.chunks(max_block_bytes(SMALLEST_BLOCKS)) {
        append_with(output, 4 + block::get_maximum_output_size(chunk.len()), |room| {
            let (prefix, room) = room.split_at_mut(4);
            let (length, flag) = match block::compress_into_with_table(chunk, room, table) {
                Ok(length) if length < chunk.len() => (length, 0),
                _ => {
                    room[..chunk.len()].copy_from_slice(chunk);
                    (chunk.len(), STORED)
                }
            };
            prefix.copy_from_slice(&(length as u32 | flag).to_le_bytes());
            4 + length
        });
    }
    output.extend_from_slice(&END_MARK);
}
