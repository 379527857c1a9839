//! The latest small writes of all a thread's logs, for readers that follow the end of a log. Reading
//! such a write back from its file would cost each of them a system call and a check.
//!
//! A segment's bytes never change, and a segment that is cut or rewritten gets a new id. So nothing
//! here is ever outdated: it is only overwritten by newer writes.

/// A larger write is cheap to read back, for its size.
const WRITE_MAX_BYTES: usize = 4096;

/// Some tens of milliseconds of a busy thread's small writes, and little enough for a core's cache.
const CAPACITY_BYTES: usize = 256 << 10;
const CAPACITY_WRITES: usize = 1024;

/// How many of a segment's writes are kept after a read of it, and how many a read looks through.
const WRITES_PER_READ: u8 = 16;

#[derive(Clone, Copy)]
struct Write {
    segment_id: u64,
    position: u64,
    /// Where it lies in the ring, counting all laps.
    start: u64,
    length: u16,
    /// The slot of the segment's write before this one, unless that has been taken since.
    previous: u16,
}

/// What a segment knows of its recent writes.
#[derive(Default)]
pub(crate) struct Tail {
    last: u16,
    writes_left: u8,
}

#[derive(Default)]
pub(crate) struct RecentWrites {
    ring: Vec<u8>,
    end: u64,
    writes: Vec<Write>,
    next_slot: usize,
    is_in_use: bool,
}

impl RecentWrites {
    /// Keeps what has been written at `position`, if the segment has a reader.
    #[inline]
    pub(crate) fn add(
        &mut self,
        (segment_id, tail): (u64, &mut Tail),
        position: u64,
        bytes: &[u8],
    ) {
        if tail.writes_left == 0 || bytes.len() > WRITE_MAX_BYTES {
            return;
        }
        if self.ring.is_empty() {
            self.ring = vec![0; CAPACITY_BYTES];
        }
        if in_ring(self.end) + bytes.len() > CAPACITY_BYTES {
            self.end = self.end.next_multiple_of(CAPACITY_BYTES as u64);
        }
        self.ring[in_ring(self.end)..][..bytes.len()].copy_from_slice(bytes);
        let (start, length) = (self.end, bytes.len() as u16);
        let write = Write { segment_id, position, start, length, previous: tail.last };
        match self.writes.get_mut(self.next_slot) {
            Some(oldest) => *oldest = write,
            None => self.writes.push(write),
        }
        *tail = Tail { last: self.next_slot as u16, writes_left: tail.writes_left - 1 };
        self.next_slot = (self.next_slot + 1) % CAPACITY_WRITES;
        self.end += u64::from(length);
        self.is_in_use = true;
    }

    /// The segment's `length` bytes from `position`, if they are all here. From now on its writes are kept.
    #[inline]
    pub(crate) fn copy(
        &self,
        (segment_id, tail): (u64, &mut Tail),
        position: u64,
        length: usize,
    ) -> Option<Vec<u8>> {
        tail.writes_left = WRITES_PER_READ;
        let (mut slot, mut missing_end, mut copy) =
            (tail.last, position + length as u64, Vec::new());
        for _ in 0..WRITES_PER_READ {
            let write = self.writes.get(usize::from(slot))?;
            let is_intact = self.end - write.start <= CAPACITY_BYTES as u64;
            if write.segment_id != segment_id
                || !is_intact
                || write.position + u64::from(write.length) < missing_end
            {
                return None;
            }
            if write.position < missing_end {
                let from = write.position.max(position);
                let part = &self.ring[in_ring(write.start)..]
                    [(from - write.position) as usize..(missing_end - write.position) as usize];
                if part.len() == length {
                    return Some(part.to_vec());
                }
                copy.resize(length, 0);
                copy[(from - position) as usize..][..part.len()].copy_from_slice(part);
                if from == position {
                    return Some(copy);
                }
                missing_end = from;
            }
            slot = write.previous;
        }
        None
    }

    /// Gives back the memory, if nothing was added since the last call.
    pub(crate) fn release_idle(&mut self) {
        if !std::mem::take(&mut self.is_in_use) {
            *self = Self::default();
        }
    }
}

fn in_ring(at: u64) -> usize {
    (at % CAPACITY_BYTES as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_what_was_written_however_often_the_ring_has_come_round() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut segments: Vec<(Tail, Vec<u8>)> = Vec::new();
            segments.resize_with(1 << random.u32(..9), Default::default);
            let length_max = [8, 300, WRITE_MAX_BYTES + 100][random.usize(..3)];
            // A log may pass from one thread to another.
            let (mut threads, mut hits) = (<[RecentWrites; 2]>::default(), 0);
            for step in 0..5000 {
                let recent = &mut threads[usize::from(step / 500 % 4 == 3)];
                let id = random.usize(..segments.len());
                let (tail, file) = &mut segments[id];
                let start = file.len();
                file.resize(start + random.usize(1..=length_max), 0);
                random.fill(&mut file[start..]);
                recent.add((id as u64, tail), start as u64, &file[start..]);

                let id = random.usize(..segments.len());
                let (tail, file) = &mut segments[id];
                let from = file.len().saturating_sub(random.usize(1..3 * length_max));
                let wanted = &file[from..random.usize(from..=file.len())];
                if !wanted.is_empty()
                    && let Some(copy) = recent.copy((id as u64, tail), from as u64, wanted.len())
                {
                    assert!(copy == wanted, "seed {seed}");
                    hits += 1;
                }
                if random.u32(..400) == 0 {
                    recent.release_idle();
                }
            }
            assert!(hits > 100, "seed {seed}: {hits}");
        }
    }
}
