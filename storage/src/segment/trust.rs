//! Which bytes of a segment can be served without a check: those that this process has written or checked, for as long
//! as they are not seen to have left the page cache.

use std::ops::Range;

/// One for each reader that is catching up. Beyond that the oldest is forgotten, which costs another check.
const RANGES_MAX: usize = 64;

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

    /// Where the trusted bytes from `position` on end.
    #[inline]
    pub(crate) fn end_from(&self, position: u64) -> u64 {
        if position >= self.written_from {
            return u64::MAX;
        }
        let end = self.run_at(position).end;
        if end >= self.written_from { u64::MAX } else { end }
    }

    /// The checked bytes that reach `position`, which may be none.
    pub(crate) fn run_at(&self, position: u64) -> Range<u64> {
        let run = self.checked.iter().find(|it| (it.start..=it.end).contains(&position));
        run.cloned().unwrap_or(position..position)
    }

    pub(crate) fn remove(&mut self, bytes: Range<u64>) {
        if self.written_from < bytes.end {
            let written = std::mem::replace(&mut self.written_from, bytes.end)..bytes.end;
            self.add(written);
        }
        for known in std::mem::take(&mut self.checked) {
            let parts =
                [known.start..known.end.min(bytes.start), known.start.max(bytes.end)..known.end];
            parts.into_iter().filter(|part| !part.is_empty()).for_each(|part| self.add(part));
        }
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
