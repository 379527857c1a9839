//! Which bytes of a segment can be served without a check: those that this process has written or checked, for as long
//! as they are not seen to have left the page cache.

use std::ops::Range;

/// One for each reader that is catching up. Beyond that the oldest is forgotten, which costs another check.
const RANGES_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct Trust {
    /// The bytes from here on were written by this process.
    written_from: u64,
    checked: Vec<Range<u64>>,
}

impl Trust {
    /// Trusts only what will be written after the first `size_bytes`.
    pub(crate) fn after(size_bytes: u64) -> Self {
        Self { written_from: size_bytes, checked: Vec::new() }
    }

    #[inline]
    pub(crate) fn covers(&self, bytes: Range<u64>) -> bool {
        let end = bytes.end.min(self.written_from);
        bytes.start >= end || self.checked.iter().any(|it| it.start <= bytes.start && end <= it.end)
    }

    pub(crate) fn add(&mut self, mut bytes: Range<u64>) {
        self.checked.retain(|known| {
            let touches = known.start <= bytes.end && bytes.start <= known.end;
            if touches {
                bytes = known.start.min(bytes.start)..known.end.max(bytes.end);
            }
            !touches
        });
        if self.checked.len() == RANGES_MAX {
            self.checked.remove(0);
        }
        self.checked.push(bytes);
    }
}
