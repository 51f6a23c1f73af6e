//! A table that grows, for a store that owns its memory. This is extendible hashing: each page holds the keys of
//! one range of hashes, a directory finds the page, and a full page is split. No split touches the other pages.

use bytemuck::{Pod, Zeroable, bytes_of, must_cast_slice};

use super::growth::{Growth, page_bytes};
use super::limit::convert_slot;
use super::lists::Lists;
use crate::keyed::convert::{OldSlot, OldTable};
use crate::keyed::table::{GROUP, Slot, Table, TableHead, Tag};
use crate::limiter::rule::LimitRule;
use crate::math::{div_ceil, widening_mul};
use crate::saved::{Handover, Kind, Writer};
use crate::{Duration, Instant};

/// How long a table does without more memory once the host has had none, since asking can be slow.
const REST: Duration = Duration::from_secs(1);

/// A range of values of [`Tag::high`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hashes {
    first: u32,
    last: u32,
}

impl Hashes {
    const ALL: Self = Self { first: 0, last: u32::MAX };

    fn halves(self) -> [Self; 2] {
        let middle = self.first.midpoint(self.last);
        [Self { last: middle, ..self }, Self { first: middle.wrapping_add(1), ..self }]
    }

    fn contains(self, hash: u32) -> bool {
        (self.first..=self.last).contains(&hash)
    }
}

struct Page<L: Lists> {
    hashes: Hashes,
    slots: L::List<Slot>,
    rings: L::List<u64>,
}

/// The limit and the key that an override is for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Owner {
    pub limit: u64,
    pub tag: Tag,
}

pub(super) struct Pages<L: Lists> {
    pub rule: LimitRule,
    /// Its count of slots is that of one page.
    pub head: TableHead,
    /// See [`Header::created_in`](super::cell::Header::created_in).
    pub created_in: u32,
    pub owner: Option<Owner>,
    growth: Growth,
    /// For each of a power of two of equal ranges of hashes, its page.
    directory: L::List<u32>,
    pages: L::List<Page<L>>,
    /// The pages after this many are spare, and empty.
    used: usize,
    allocates_after: Instant,
}

/// A table as it was, in memory or in saved bytes.
pub(super) enum OldPages<'a, L: Lists> {
    Live(&'a Pages<L>),
    Saved(OldTable<'a>),
}

impl<L: Lists> Pages<L> {
    /// `drawn` is what the engine's tables have drawn from their pool of memory.
    pub fn new(
        rule: LimitRule,
        head: TableHead,
        created_in: u32,
        growth: Growth,
        drawn: &mut u64,
    ) -> Option<Self> {
        let first = growth.first(&rule) as usize;
        let entries = if first > 1 { Self::longest_directory(first) } else { 1 };
        let (directory, pages) = (L::filled(0, entries)?, L::empty());
        let allocates_after = Instant::ZERO;
        let mut new =
            Self { rule, head, created_in, owner: None, growth, directory, pages, used: 1, allocates_after };
        new.push_page()?;
        while new.pages.len() < first && new.add_page(drawn).is_some() {}
        Some(new)
    }

    /// Only keys that were aimed at one page could need a longer one.
    fn longest_directory(pages: usize) -> usize {
        pages.saturating_mul(4).checked_next_power_of_two().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        (page_bytes(&self.rule) / GROUP as u64).saturating_mul(self.slots())
    }

    fn slots(&self) -> u64 {
        self.head.slots.saturating_mul(self.pages.len() as u64)
    }

    #[inline(always)]
    fn entry(&self, hash: u32) -> usize {
        (widening_mul(hash, self.directory.len() as u32) >> 32) as usize
    }

    #[inline(always)]
    fn position(&self, hash: u32) -> usize {
        self.directory.get(self.entry(hash)).map_or(0, |position| *position as usize)
    }

    #[inline(always)]
    pub fn page_at(&mut self, position: usize) -> Option<Table<'_>> {
        let Page { slots, rings, .. } = self.pages.get_mut(position)?;
        Some(Table { rule: &self.rule, head: &mut self.head, slots, rings })
    }

    /// The page that this key belongs in.
    #[inline(always)]
    pub fn page(&mut self, tag: Tag) -> Option<Table<'_>> {
        self.page_at(self.position(tag.high()))
    }

    /// The same, having split it if the key would find no slot there.
    #[inline(always)]
    pub fn page_with_room(&mut self, now: Instant, tag: Tag, drawn: &mut u64) -> Option<Table<'_>> {
        if self.used < self.growth.most as usize && self.page(tag)?.is_full_for(tag) {
            self.make_room(now, tag, drawn);
        }
        self.page(tag)
    }

    #[inline(never)]
    fn make_room(&mut self, now: Instant, tag: Tag, drawn: &mut u64) {
        if self.page(tag).is_some_and(|mut page| !page.has_idle_slot_for(now, tag)) {
            self.split_for(tag, self.growth.most as usize, drawn);
        }
    }

    /// Splits until the key has a vacant slot, or there are `most` pages.
    fn split_for(&mut self, tag: Tag, most: usize, drawn: &mut u64) -> Option<()> {
        while self.used < most && self.page(tag)?.is_full_for(tag) {
            self.split(self.position(tag.high()), drawn)?;
        }
        Some(())
    }

    fn push_page(&mut self) -> Option<()> {
        let slots = self.head.slots as usize;
        let rings = L::filled(0, slots.checked_mul(self.rule.slot_words())?)?;
        L::push(&mut self.pages, Page { hashes: Hashes::ALL, slots: L::filled(Slot::VACANT, slots)?, rings })
    }

    fn add_page(&mut self, drawn: &mut u64) -> Option<()> {
        let after = self.growth.draw(*drawn, self.pages.len() as u64, page_bytes(&self.rule))?;
        self.push_page().map(|()| *drawn = after)
    }

    fn double_directory(&mut self) -> Option<()> {
        let mut doubled = L::filled(0, self.directory.len().checked_mul(2)?)?;
        doubled
            .as_chunks_mut::<2>()
            .0
            .iter_mut()
            .zip(self.directory.iter())
            .for_each(|(pair, position)| pair.fill(*position));
        self.directory = doubled;
        Some(())
    }

    /// Makes sure of a spare page, and of a directory that can tell the halves of this range apart.
    fn allocate_to_split(&mut self, hashes: Hashes, drawn: &mut u64) -> Option<()> {
        let needs_entries = self.entry(hashes.first) == self.entry(hashes.last);
        let needs_page = self.used == self.pages.len();
        if !needs_entries && !needs_page {
            return Some(());
        }
        let is_longest = self.directory.len() >= Self::longest_directory(self.growth.most as usize);
        if self.growth.is_preallocated || self.head.seen < self.allocates_after || needs_entries && is_longest
        {
            return None;
        }
        let is_done = L::has_spare_memory()
            && (!needs_page || self.add_page(drawn).is_some())
            && (!needs_entries || self.double_directory().is_some());
        if !is_done {
            self.allocates_after = self.head.seen + REST;
        }
        is_done.then_some(())
    }

    #[cold]
    fn split(&mut self, position: usize, drawn: &mut u64) -> Option<()> {
        let hashes = self.pages.get(position)?.hashes;
        self.allocate_to_split(hashes, drawn)?;
        let ([lower, upper], added) = (hashes.halves(), self.used);
        let [old, new] = self.pages.get_disjoint_mut([position, added]).ok()?;
        new.slots.iter_mut().zip(old.slots.iter()).for_each(|(to, from)| *to = *from);
        new.rings.iter_mut().zip(old.rings.iter()).for_each(|(to, from)| *to = *from);
        (old.hashes, new.hashes, self.used) = (lower, upper, added.wrapping_add(1));

        let entries = self.entry(upper.first)..=self.entry(upper.last);
        self.directory.get_mut(entries)?.fill(added as u32);
        self.page_at(position)?.retain(&|tag| lower.contains(tag.high()));
        self.page_at(added)?.retain(&|tag| upper.contains(tag.high()));
        Some(())
    }

    /// Takes on the keys of `old` that are not idle, in place of its own.
    pub fn adopt(&mut self, old: &OldPages<'_, L>, handover: Handover, drawn: &mut u64) -> Option<()> {
        let (_, OldTable { rule, head, .. }, _) = old.group(0)?;
        let handover = handover.not_before(head.seen);
        self.rule.carry_over(&rule, handover);
        self.head = TableHead { seen: handover.now, slots: self.head.slots, ..head };
        self.clear();

        // Splitting only as keys arrive could spend every page on the first hashes. An overflow cell counts as
        // a page's worth of keys, so that several are not added together.
        let weight = |(_, table, group): (_, OldTable<'_>, _)| match table.overflow(group, handover.then) {
            Some(_) => GROUP / 2,
            None => table.keys(group, handover.then).count(),
        };
        let most = self.growth.most as usize;
        self.split_evenly(
            (old.groups().map(weight).fold(0, usize::saturating_add) / (GROUP / 2)).min(most),
            drawn,
        );

        for (_, table, group) in old.groups() {
            for (tag, meter) in table.keys(group, handover.then) {
                // A full table with other page boundaries takes more pages than it had.
                self.split_for(tag.flagged(false), most.saturating_mul(if most > 1 { 2 } else { 1 }), drawn);
                self.page(tag)?.adopt_key(tag, &meter, handover, convert_slot);
            }
        }
        for (hashes, table, group) in old.groups() {
            if let Some(meter) = table.overflow(group, handover.then) {
                self.adopt_overflow(hashes, &meter, handover);
            }
        }
        Some(())
    }

    fn clear(&mut self) {
        for page in self.pages.iter_mut() {
            page.hashes = Hashes::ALL;
            page.slots.fill(Slot::VACANT);
            page.rings.fill(0);
        }
        self.directory.fill(0);
        (self.used, self.allocates_after) = (1, Instant::ZERO);
    }

    /// Makes equal pages, up to this many.
    fn split_evenly(&mut self, pages: usize, drawn: &mut u64) -> Option<()> {
        while self.used <= pages / 2 {
            (0..self.used).try_for_each(|position| self.split(position, drawn))?;
        }
        Some(())
    }

    /// Which keys shared an overflow cell is not known, so it goes to every page that they could be in now.
    fn adopt_overflow(&mut self, hashes: Hashes, old: &OldSlot<'_>, handover: Handover) -> Option<()> {
        // Calls in flight are released from one cell only, and cannot be copied like that.
        if self.rule.holds_slots() && self.position(hashes.first) != self.position(hashes.last) {
            return None;
        }
        let mut hash = hashes.first;
        while hash <= hashes.last {
            let position = self.position(hash);
            self.page_at(position)?.adopt_overflow(0, old, handover, convert_slot);
            hash = self.pages.get(position)?.hashes.last.checked_add(1)?;
        }
        Some(())
    }

    /// Saves the pages as the groups of one table. After that come their ranges of hashes, or an override's owner.
    pub fn write(&self, writer: &mut Writer<'_>, id: u64) {
        writer.record_in_parts(Kind::Table, id, |put| {
            put(bytes_of(&self.rule));
            put(bytes_of(&TableHead { slots: self.slots(), ..self.head }));
            self.pages.iter().for_each(|page| put(must_cast_slice(&page.slots)));
            self.pages.iter().for_each(|page| put(must_cast_slice(&page.rings)));
            if self.pages.len() > 1 {
                self.pages.iter().for_each(|page| put(bytes_of(&page.hashes)));
            }
            self.owner.iter().for_each(|owner| put(bytes_of(owner)));
        });
    }
}

impl<'a, L: Lists> OldPages<'a, L> {
    /// Each group's range of hashes, the table that it is in, and its position there.
    fn groups(&self) -> impl Iterator<Item = (Hashes, OldTable<'a>, usize)> {
        (0..usize::MAX).map_while(|index| self.group(index))
    }

    fn group(&self, index: usize) -> Option<(Hashes, OldTable<'a>, usize)> {
        match *self {
            Self::Live(old) => {
                let page = old.pages.get(index)?;
                Some((page.hashes, OldTable::of(&old.rule, old.head, &page.slots, &page.rings), 0))
            }
            Self::Saved(table) => {
                // Where no ranges were saved, they are equal.
                let groups = table.groups() as u64;
                let edge = |index: usize| div_ceil((index as u64) << 32, groups);
                let last = edge(index.wrapping_add(1)).wrapping_sub(1) as u32;
                let saved = table.trailer().filter(|_| groups > 1).and_then(|ranges| ranges.at(index));
                let hashes = saved.unwrap_or(Hashes { first: edge(index) as u32, last });
                (index < table.groups()).then_some((hashes, table, index))
            }
        }
    }

    /// For an override, whose it is and what it holds.
    pub fn as_override(&self, then: Instant) -> Option<(Owner, OldSlot<'a>)> {
        let (_, table, _) = self.group(0).filter(|(_, table, _)| table.head.slots == 1)?;
        let owner = match self {
            Self::Live(old) => old.owner,
            Self::Saved(_) => table.trailer()?.read(),
        };
        owner.zip(table.overflow(0, then))
    }
}
