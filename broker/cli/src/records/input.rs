//! Cuts standard input into records. A thread does the reading, so that records which are already sent go on their
//! way while the next is being typed.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

/// Far above any broker's usual limit. It stops a file without line ends from filling the memory.
const MAX_RECORD_BYTES: usize = 128 << 20;

const READ_BYTES: usize = 256 << 10;

/// Reading stays this many chunks ahead of sending.
const CHUNKS_AHEAD: usize = 2;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub(super) enum Framing {
    /// As an editor saves them: ended by LF or CRLF, perhaps after a byte-order mark.
    Lines,
    /// Ended by this byte, and otherwise untouched.
    Delimited(u8),
    Whole,
}

/// The records that one read brought.
#[derive(Default)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Chunk {
    pub(super) fn records(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.bytes[start..end])
    }
}

pub(super) fn read_stdin(framing: Framing) -> flume::Receiver<io::Result<Chunk>> {
    let (sender, receiver) = flume::bounded(CHUNKS_AHEAD);
    thread::spawn(move || {
        if let Err(error) = cut(io::stdin(), framing, |chunk| sender.send(Ok(chunk)).is_ok()) {
            let _ = sender.send(Err(error));
        }
    });
    receiver
}

/// Goes on while `deliver` returns true.
fn cut(
    input: impl Read,
    framing: Framing,
    mut deliver: impl FnMut(Chunk) -> bool,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(READ_BYTES, input);
    let (mut chunk, mut record, mut is_first) = (Chunk::default(), Vec::new(), true);
    loop {
        record.clear();
        let mut limited = input.by_ref().take(MAX_RECORD_BYTES as u64 + 1);
        let size = match framing.delimiter() {
            Some(delimiter) => limited.read_until(delimiter, &mut record)?,
            None => limited.read_to_end(&mut record)?,
        };
        if size > MAX_RECORD_BYTES {
            return Err(io::Error::other(format!("it exceeds {MAX_RECORD_BYTES} bytes")));
        }
        if size == 0 && !(is_first && matches!(framing, Framing::Whole)) {
            return Ok(());
        }
        chunk.bytes.extend_from_slice(framing.trim(&record, is_first)?);
        chunk.ends.push(chunk.bytes.len());
        is_first = false;
        // The next record needs another read, which may wait for long.
        let is_next_at_hand = framing.delimiter().is_some_and(|it| input.buffer().contains(&it));
        if !is_next_at_hand
            && (!deliver(std::mem::take(&mut chunk)) || framing.delimiter().is_none())
        {
            return Ok(());
        }
    }
}

impl Framing {
    fn delimiter(self) -> Option<u8> {
        match self {
            Self::Lines => Some(b'\n'),
            Self::Delimited(delimiter) => Some(delimiter),
            Self::Whole => None,
        }
    }

    fn trim(self, record: &[u8], is_first: bool) -> io::Result<&[u8]> {
        match self {
            Self::Lines if is_first && matches!(record, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                let hint = r"save it as UTF-8, or send its bytes as they are with --delimiter '\n'";
                Err(io::Error::other(format!("the input is UTF-16; {hint}")))
            }
            Self::Lines => {
                let line = record.strip_suffix(b"\r\n").or(record.strip_suffix(b"\n"));
                let line = line.unwrap_or(record);
                Ok(line.strip_prefix(BYTE_ORDER_MARK).filter(|_| is_first).unwrap_or(line))
            }
            Self::Delimited(delimiter) => Ok(record.strip_suffix(&[delimiter]).unwrap_or(record)),
            Self::Whole => Ok(record),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(input: impl Read, framing: Framing) -> io::Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        let keep = |chunk: Chunk| {
            records.extend(chunk.records().map(<[u8]>::to_vec));
            true
        };
        cut(input, framing, keep).map(|()| records)
    }

    #[test]
    fn lines_lose_what_an_editor_adds_and_other_framings_lose_nothing() {
        let input = "\u{feff}a\r\n\n b\r c \nlast".as_bytes();
        assert_eq!(records(input, Framing::Lines).unwrap(), [&b"a"[..], b"", b" b\r c ", b"last"]);
        assert_eq!(records(input, Framing::Delimited(b'\n')).unwrap().join(&b'\n'), input);
        assert_eq!(records(input, Framing::Whole).unwrap(), [input]);
        assert!(
            records(&b"\xff\xfea\0"[..], Framing::Lines)
                .unwrap_err()
                .to_string()
                .contains("UTF-16")
        );
    }

    #[test]
    fn no_input_is_no_lines_but_one_whole() {
        assert!(records(io::empty(), Framing::Lines).unwrap().is_empty());
        assert_eq!(records(io::empty(), Framing::Whole).unwrap(), [b""]);
    }

    #[test]
    fn a_record_may_span_reads_but_not_go_on_for_ever() {
        let input = (&b"one\ntw"[..]).chain(&b"o\nthree\n"[..]);
        assert_eq!(records(input, Framing::Lines).unwrap(), [&b"one"[..], b"two", b"three"]);
        assert!(records(io::repeat(b'x'), Framing::Whole).is_err());
    }
}
