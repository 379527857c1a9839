//! The header of a block of DEFLATE data, as RFC 1951 lays it out.
//!
//! libdeflate is much faster than zlib, but accepts symbols that do not exist and Huffman codes with unused codewords,
//! on which consumers would fail. Neither can occur in a block whose header declares complete codes of real symbols. Only
//! the first header can be found without decoding, so that block must also be the last.

/// The bit of a last block, and the type of one that has its own codes.
const LAST_AND_DYNAMIC: usize = 0b101;
const MAX_LITERAL_SYMBOLS: usize = 286;
const MAX_DISTANCE_SYMBOLS: usize = 30;
const MAX_CODEWORD_BITS: usize = 15;
/// The lengths of both codes' codewords are themselves written in a code, whose symbols come in this order.
const LENGTH_SYMBOLS: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
const MAX_LENGTH_CODEWORD_BITS: usize = 7;

/// The length of the codeword that some bits begin with, and its symbol.
type LengthCode = [(u8, u8); 1 << MAX_LENGTH_CODEWORD_BITS];

/// Whether `data` begins with a last block that all decoders read alike.
pub(super) fn is_one_regular_block(data: &[u8]) -> bool {
    check(&mut Bits { rest: data, buffer: 0, count: 0 }).is_some()
}

fn check(bits: &mut Bits<'_>) -> Option<()> {
    bits.refill()?;
    let (kind, literals, distances) = (bits.take(3), 257 + bits.take(5), 1 + bits.take(5));
    if kind != LAST_AND_DYNAMIC
        || literals > MAX_LITERAL_SYMBOLS
        || distances > MAX_DISTANCE_SYMBOLS
    {
        return None;
    }
    let code = read_length_code(bits)?;
    let (mut symbols, mut length, mut shares) = (0, 0, [0; 2]);
    while symbols < literals + distances {
        bits.refill()?;
        let (codeword_bits, symbol) = code[bits.buffer as usize % code.len()];
        bits.take(codeword_bits.into());
        let run;
        (length, run) = match symbol {
            ..16 => (usize::from(symbol), 1),
            16 if symbols == 0 => return None,
            16 => (length, 3 + bits.take(2)),
            17 => (0, 3 + bits.take(3)),
            _ => (0, 11 + bits.take(7)),
        };
        let of_literals = run.min(literals.saturating_sub(symbols));
        shares[0] += of_literals * share(length);
        shares[1] += (run - of_literals) * share(length);
        symbols += run;
    }
    (symbols == literals + distances && shares == [WHOLE; 2]).then_some(())
}

fn read_length_code(bits: &mut Bits<'_>) -> Option<LengthCode> {
    let mut lengths = [0; LENGTH_SYMBOLS.len()];
    for &symbol in &LENGTH_SYMBOLS[..4 + bits.take(4)] {
        bits.refill()?;
        lengths[symbol] = bits.take(3);
    }
    if lengths.into_iter().map(share).sum::<usize>() != WHOLE {
        return None;
    }
    // Codewords are given out in order of length and then of symbol, and are stored with their first bit lowest.
    let (mut code, mut taken) = ([(0, 0); 1 << MAX_LENGTH_CODEWORD_BITS], 0);
    for length in 1..=MAX_LENGTH_CODEWORD_BITS {
        for symbol in (0..lengths.len()).filter(|&symbol| lengths[symbol] == length) {
            let codeword = usize::from(((taken << 1) as u16).reverse_bits());
            for entry in code[codeword..].iter_mut().step_by(1 << length) {
                *entry = (length as u8, symbol as u8);
            }
            taken += share(length);
        }
    }
    Some(code)
}

/// What the shares of a complete code add up to.
const WHOLE: usize = 1 << MAX_CODEWORD_BITS;

/// How much of all strings of bits a codeword takes up. A length of 0 is that of an unused symbol.
#[inline]
fn share(length: usize) -> usize {
    (WHOLE >> length) % WHOLE
}

struct Bits<'a> {
    rest: &'a [u8],
    buffer: u64,
    count: usize,
}

impl Bits<'_> {
    /// Makes at least 32 bits ready, if there are so many.
    #[inline]
    fn refill(&mut self) -> Option<()> {
        if self.count < 32 {
            let word;
            (word, self.rest) = self.rest.split_first_chunk()?;
            self.buffer |= u64::from(u32::from_le_bytes(*word)) << self.count;
            self.count += 32;
        }
        Some(())
    }

    #[inline]
    fn take(&mut self, count: usize) -> usize {
        let value = self.buffer as usize & ((1 << count) - 1);
        self.buffer >>= count;
        self.count -= count;
        value
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_zlib_makes_of_an_ordinary_batch_is_one_regular_block() {
        for seed in 0..50 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let text: String = (0..1000).map(|_| format!("word{} ", rng.u16(..))).collect();
            let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            encoder.write_all(text.as_bytes()).unwrap();
            assert!(is_one_regular_block(&encoder.finish().unwrap()), "seed {seed}");
        }
    }
}
