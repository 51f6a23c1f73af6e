//! The keys that an operator has blocked.

use bytemuck::bytes_of;

use super::lists::Lists;
use crate::saved::{Bytes, Handover, Kind, Writer};
use crate::{Duration, Instant, Key};

/// The most blocks that can be in force.
pub const MAX_BLOCKS: usize = 100_000;

struct Block<L: Lists> {
    limit: u64,
    is_number: bool,
    key: L::List<u8>,
    until: Instant,
}

/// A block names its limit by identity, and holds the key itself. So it outlasts new rules, and stops no other key.
pub(super) struct Blocks<L: Lists> {
    /// Sorted by limit and key. One that has ended stays until another takes its place.
    list: L::List<Block<L>>,
    /// None of them ends before the first of these times, or after the second.
    earliest_end: Instant,
    until: Instant,
}

impl<L: Lists> Default for Blocks<L> {
    fn default() -> Self {
        Self { list: L::empty(), earliest_end: Instant::MAX, until: Instant::ZERO }
    }
}

fn with_bytes<T>(key: Key<'_>, action: impl FnOnce(bool, &[u8]) -> T) -> T {
    match key {
        Key::Number(number) => action(true, &number.to_le_bytes()),
        Key::Bytes(bytes) => action(false, bytes),
    }
}

impl<L: Lists> Blocks<L> {
    /// Whether any may be in force.
    #[inline(always)]
    pub fn is_active(&self, now: Instant) -> bool {
        now < self.until
    }

    fn find(&self, limit: u64, is_number: bool, key: &[u8]) -> Result<usize, usize> {
        self.list.binary_search_by(|block| {
            (block.limit, block.is_number, &*block.key).cmp(&(limit, is_number, key))
        })
    }

    /// How much of a key's block is to come.
    #[inline(never)]
    pub fn left(&self, now: Instant, limit: u64, key: Key<'_>) -> Duration {
        let position = with_bytes(key, |is_number, key| self.find(limit, is_number, key));
        position
            .ok()
            .and_then(|position| self.list.get(position))
            .map_or(Duration::ZERO, |block| block.until - now)
    }

    /// Blocks a key until then, which may be sooner than before. `None` means that there is no room.
    pub fn set(&mut self, now: Instant, limit: u64, key: Key<'_>, until: Instant) -> Option<()> {
        with_bytes(key, |is_number, key| self.set_bytes(now, (limit, is_number, key), until))
    }

    fn set_bytes(
        &mut self,
        now: Instant,
        (limit, is_number, key): (u64, bool, &[u8]),
        until: Instant,
    ) -> Option<()> {
        match self.find(limit, is_number, key) {
            Ok(position) => self.list.get_mut(position)?.until = until,
            Err(_) if until <= now => {}
            Err(position) => {
                let block =
                    Block { limit, is_number, key: L::collect(key.iter().copied().map(Some))?, until };
                let from = self.find_ended(now).unwrap_or(self.list.len());
                match self.list.get_mut(from) {
                    Some(ended) => *ended = block,
                    None if from < MAX_BLOCKS => L::push(&mut self.list, block)?,
                    None => return None,
                }
                match self.list.get_mut(from.min(position)..from.saturating_add(1).max(position))? {
                    [] => {}
                    between if from < position => between.rotate_left(1),
                    between => between.rotate_right(1),
                }
            }
        }
        (self.earliest_end, self.until) = (self.earliest_end.min(until), self.until.max(until));
        Some(())
    }

    fn find_ended(&mut self, now: Instant) -> Option<usize> {
        if now < self.earliest_end {
            return None;
        }
        let ended = self.list.iter().position(|block| block.until <= now);
        if ended.is_none() {
            self.earliest_end = self.list.iter().map(|block| block.until).fold(Instant::MAX, Instant::min);
        }
        ended
    }

    /// Saves each block that is in force as a record: its end, whether its key is a number, and the key.
    pub fn write(&self, now: Instant, writer: &mut Writer<'_>) {
        for block in self.list.iter().filter(|block| block.until > now) {
            writer.record(
                Kind::Block,
                block.limit,
                &[bytes_of(&block.until), &[block.is_number.into()], &block.key],
            );
        }
    }

    pub fn adopt(&mut self, limit: u64, mut record: Bytes<'_>, handover: Handover) -> Option<()> {
        let (until, is_number): (Instant, u8) = (record.read()?, record.read()?);
        self.set_bytes(handover.now, (limit, is_number != 0, record.0), handover.carry(until))
    }
}
