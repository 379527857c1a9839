//! A log's segments in order, found by offset in constant time. There is always at least one, and
//! the last is the active one.

use std::ops::{Deref, DerefMut, Range};

use ringlog_protocol::Offset;

use super::Segment;
use crate::locator::Locator;

pub(crate) struct SegmentList {
    segments: Vec<Segment>,
    base_offsets: Locator,
}

impl SegmentList {
    pub(crate) fn new(segments: Vec<Segment>) -> Self {
        let mut list = Self { segments, base_offsets: Locator::default() };
        list.segments.shrink_to_fit();
        list.renumber();
        list
    }

    fn renumber(&mut self) {
        assert!(!self.segments.is_empty(), "a log always has an active segment");
        self.base_offsets = self.segments.iter().map(|segment| segment.base_offset.0).collect();
        let mut preceding_bytes = 0;
        for segment in &mut self.segments {
            segment.preceding_bytes = preceding_bytes;
            preceding_bytes += segment.size_bytes;
        }
    }

    #[inline]
    pub(crate) fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    #[inline]
    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log always has an active segment")
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.active().preceding_bytes + self.active().size_bytes
    }

    pub(crate) fn push(&mut self, mut segment: Segment) {
        segment.preceding_bytes = self.size_bytes();
        self.base_offsets.push(segment.base_offset.0);
        self.segments.push(segment);
    }

    /// Puts `replacement` in the place of a run of segments, and returns those.
    pub(crate) fn replace(
        &mut self,
        run: Range<usize>,
        replacement: Option<Segment>,
    ) -> Vec<Segment> {
        let removed = self.segments.splice(run, replacement).collect();
        self.renumber();
        removed
    }

    /// The number of the last segment that starts at or before `offset`, or else of the first.
    #[inline]
    pub(crate) fn number_of(&self, offset: Offset) -> usize {
        if offset >= self.active().base_offset {
            return self.segments.len() - 1;
        }
        self.base_offsets.count_below(offset.0 + 1).saturating_sub(1)
    }

    /// The first segment with a batch that ends at or after `offset`, or else the active one.
    /// Compaction leaves no closed segment empty but the first, so this looks at three at most.
    #[inline]
    pub(crate) fn holding(&self, offset: Offset) -> &Segment {
        let mut later = self.segments[self.number_of(offset)..].iter();
        let holds = |segment: &&Segment| segment.next_offset > offset && !segment.is_empty();
        later.find(holds).unwrap_or(self.active())
    }
}

impl Deref for SegmentList {
    type Target = [Segment];

    fn deref(&self) -> &[Segment] {
        &self.segments
    }
}

impl DerefMut for SegmentList {
    fn deref_mut(&mut self) -> &mut [Segment] {
        &mut self.segments
    }
}
