//! Gzip has two decoders, and framing that is done here. Together they must accept just what zlib does.

use std::io::{Read, Write};

use fastrand::Rng;
use flate2::GzBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::Compression;
use crate::compression::{Decompressor, Strictness};

fn ours(decompressor: &mut Decompressor, data: &[u8]) -> Option<Vec<u8>> {
    decompressor.decompress(Compression::Gzip, data, Strictness::Lenient).ok().map(<[u8]>::to_vec)
}

fn zlibs(data: &[u8]) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    MultiGzDecoder::new(data).read_to_end(&mut content).ok().map(|_| content)
}

fn member(header: GzBuilder, rng: &mut Rng, words: usize) -> Vec<u8> {
    let mut encoder = header.write(Vec::new(), Default::default());
    let text: String = (0..words).map(|_| format!("word{} ", rng.u16(..))).collect();
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn members_of_any_size_and_their_damaged_copies_are_read_as_zlib_reads_them() {
    let (rng, decompressor) = (&mut Rng::with_seed(0), &mut Decompressor::new(8 << 20));
    let full = GzBuilder::new().filename("name").comment("comment").extra([7; 9]);
    let (small, medium) = (member(full, rng, 5), member(GzBuilder::new(), rng, 600));
    let large = member(GzBuilder::new(), rng, 150_000);
    let mut with_checksum = medium.clone();
    with_checksum[3] = 0b10;
    with_checksum.splice(10..10, (crc32fast::hash(&with_checksum[..10]) as u16).to_le_bytes());
    for data in [&large, &[&medium[..], &large, &small].concat(), &with_checksum] {
        assert!(ours(decompressor, data).unwrap() == zlibs(data).unwrap());
    }
    for sound in [small, medium, with_checksum] {
        let (body, trailer) = sound.split_at(sound.len() - 8);
        assert_eq!(ours(decompressor, &[body, &[0], trailer].concat()), None);
        assert_eq!(ours(decompressor, &[body, trailer, trailer].concat()), None);
        for position in (0..sound.len()).filter(|&at| at < 100 || at + 16 > sound.len()) {
            assert_eq!(ours(decompressor, &sound[..position]), None);
            for bit in 0..8 {
                let mut damaged = sound.clone();
                damaged[position] ^= 1 << bit;
                assert!(ours(decompressor, &damaged) == zlibs(&damaged), "{position}, {bit}");
            }
        }
    }
}

/// DEFLATE data, a bit at a time.
#[derive(Default)]
struct Bits(Vec<bool>);

impl Bits {
    fn number(&mut self, value: usize, width: usize) {
        self.0.extend((0..width).map(|bit| value >> bit & 1 == 1));
    }

    fn codeword(&mut self, value: usize, width: usize) {
        self.0.extend((0..width).rev().map(|bit| value >> bit & 1 == 1));
    }

    /// A block of zeros, which ends in a match at the distance that `distance_bit` stands for.
    fn block(&mut self, is_last: bool, literals: usize, distances: &[usize], distance_bit: usize) {
        let header = [(is_last.into(), 1), (2, 2), (literals - 257, 5), (distances.len() - 1, 5)];
        header.into_iter().for_each(|(value, width)| self.number(value, width));
        // The lengths 0 to 15 are written in four bits each.
        self.number(15, 4);
        (0..19).for_each(|position| self.number(if position < 3 { 0 } else { 4 }, 3));
        let length = |symbol| match symbol {
            0 => 1,
            256 | 257 => 2,
            _ => 0,
        };
        let lengths = (0..literals).map(length).chain(distances.iter().copied());
        lengths.for_each(|length| self.codeword(length, 4));
        self.0.extend([false; BLOCK_BYTES - 3]);
        self.codeword(0b11, 2);
        self.codeword(distance_bit, 1);
        self.codeword(0b10, 2);
    }

    fn into_member(self, blocks: usize) -> Vec<u8> {
        let byte = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        let mut member = vec![0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0];
        member.extend(self.0.chunks(8).map(byte));
        let content = vec![0; blocks * BLOCK_BYTES];
        member.extend(crc32fast::hash(&content).to_le_bytes());
        member.extend((content.len() as u32).to_le_bytes());
        member
    }
}

const BLOCK_BYTES: usize = 10_000;

#[test]
fn codes_that_only_libdeflate_would_take_are_refused_in_any_block() {
    let decompressor = &mut Decompressor::new(1 << 20);
    let too_many_distances = [&[1, 1][..], &[0; 29]].concat();
    for (literals, distances, distance_bit, is_sound) in [
        (286, &[1, 1][..], 1, true),
        (258, &[1], 0, true),
        (258, &[1], 1, false),
        (258, &[0], 0, false),
        (287, &[1, 1], 0, false),
        (258, &too_many_distances, 0, false),
    ] {
        for blocks in [1, 2] {
            let mut bits = Bits::default();
            (1..blocks).for_each(|_| bits.block(false, 258, &[1, 1], 0));
            bits.block(true, literals, distances, distance_bit);
            let member = bits.into_member(blocks);
            let verdicts = [zlibs(&member).is_some(), ours(decompressor, &member).is_some()];
            assert_eq!(verdicts, [is_sound; 2], "{literals}, {distances:?}, {blocks}");
        }
    }
}
