//! A table that grows, in shared values. Each page is a value of its own, so a call copies only its key's.
//!
//! A table starts as a few root pages, and a key's hash picks one. Further bits of the hash are the key's path.
//! A page at depth `d` holds the keys whose paths end in the `d` bits of its number. Splitting it moves those whose
//! next bit is set to a new page, in three writes: mark the page, make the new one from it, and drop the keys that
//! have moved. No call uses a marked page, and whoever finds one finishes the split, so a worker can stop anywhere.

use super::{ATTEMPTS, CasStore, SharedValues, ValueName};
use crate::engine::cell::{Header, split};
use crate::engine::growth::{Growth, SMALL_TABLE_BYTES, page_bytes};
use crate::engine::limit::TableLayout;
use crate::engine::store::Address;
use crate::keyed::table::{GROUP, Tag};
use crate::math::div_floor;
use crate::saved::{FORMAT, Kind};

/// The shard number of the value that says how many roots a table has.
const DIRECTORY: u32 = u32::MAX;
/// The most roots of a new table. With only one, a few busy keys would make all the workers race.
const ROOTS: u32 = 16;
const MAX_DEPTH: u8 = 24;
/// Added to a page's depth while it is being split.
const SPLITTING: u8 = 128;
/// Enough to go all the way up and down, and finish splits on the way.
const MAX_HOPS: u32 = 4 * MAX_DEPTH as u32;
/// The count of the bytes that all tables have drawn from their pool.
const POOL: ValueName = ValueName { kind: Kind::Growth as u8, id: 0, shard: 0 };

/// The depth at which each table's pages were last found, which is where to look first.
#[derive(Debug)]
pub(super) struct Depths([u8; 1_024]);

impl Depths {
    pub const NEW: Self = Self([0; _]);

    fn of(&mut self, table: u64) -> Option<&mut u8> {
        self.0.get_mut(table as usize % 1_024)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Page {
    table: u64,
    roots: u32,
    root: u32,
    number: u32,
}

impl Page {
    pub fn name(self) -> Option<ValueName> {
        let shard = self.number.checked_mul(self.roots)?.checked_add(self.root)?;
        (shard != DIRECTORY).then_some(ValueName { kind: Kind::Table as u8, id: self.table, shard })
    }

    /// The page that it makes when it is split at this depth.
    fn sibling(self, depth: u8) -> Self {
        Self { number: self.number | bit(depth), ..self }
    }
}

fn bit(position: u8) -> u32 {
    1u32.wrapping_shl(position.into())
}

/// The first `depth` steps of a key's path. They are the low bits of what picks a group by its high ones.
fn path(tag: Tag, depth: u8) -> u32 {
    tag.high() & bit(depth).wrapping_sub(1)
}

/// A value and its version, if it has been written.
type Stored<V> = Option<(<V as SharedValues>::Words, <V as SharedValues>::Version)>;

impl<V: SharedValues> CasStore<V> {
    /// A table keeps the roots and the seed that it began with.
    pub(super) fn directory(&mut self, layout: &TableLayout) -> Option<Address> {
        let name = ValueName { kind: Kind::Table as u8, id: layout.cell.id, shard: DIRECTORY };
        let roots =
            div_floor(SMALL_TABLE_BYTES, page_bytes(&layout.rule)).min(ROOTS.min(layout.growth.most).into());
        let ours =
            [FORMAT.into(), 1u64.wrapping_shl(roots.checked_ilog2().unwrap_or(0)), self.seed_for(layout)];
        (0..ATTEMPTS).find_map(|_| {
            let [format, shards, seed] = match self.values.get(name) {
                Some((stored, _)) => *stored.first_chunk()?,
                None => self.values.swap(name, &ours, None).then_some(ours)?,
            };
            (format == FORMAT.into()).then_some(Address { shards: shards as u32, seed, ..Address::default() })
        })
    }

    /// The page that this key belongs in. Only a root can be yet to be written.
    pub(super) fn find_page(&mut self, table: u64, address: &Address, tag: Tag) -> Option<(Page, Stored<V>)> {
        let mut page = Page {
            table,
            roots: address.shards,
            root: tag.shard(address.shards),
            number: path(tag, *self.depths.of(table)?),
        };
        for _ in 0..MAX_HOPS {
            let Some((mut words, version)) = page.name().and_then(|name| self.values.get(name)) else {
                let Some(last_step) = page.number.checked_ilog2() else { return Some((page, None)) };
                page.number ^= bit(last_step as u8);
                continue;
            };
            let depth = split::<Header>(&mut words).filter(|(header, _)| header.format == FORMAT)?.0.depth;
            let steps_left = path(tag, depth) ^ page.number;
            if depth >= SPLITTING {
                self.finish_split(page, words, version);
            } else if steps_left != 0 {
                page = page.sibling(steps_left.trailing_zeros() as u8);
            } else {
                if tag != Tag::VACANT {
                    *self.depths.of(table)? = depth;
                }
                return Some((page, Some((words, version))));
            }
        }
        None
    }

    /// Marks a page for splitting, unless another worker has written it since. `None` means that the table cannot grow.
    #[cold]
    pub(super) fn begin_split(
        &mut self,
        page: Page,
        (words, version): (&mut [u64], Option<V::Version>),
        growth: Growth,
    ) -> Option<()> {
        let bytes = size_of_val(words) as u64;
        let (header, table) = TableLayout::view(words)?;
        // The first release made pages of several groups.
        let groups = table.head.slots / GROUP as u64;
        let added = ValueName { id: page.table, ..POOL };
        let pages = self.count(added).saturating_add(page.roots.into());
        page.sibling(header.depth)
            .name()
            .filter(|_| header.depth < MAX_DEPTH && pages < growth.most.into())?;
        let drawn = self.count(POOL);
        let draws = growth.draw(drawn, pages, bytes)?.wrapping_sub(drawn);

        header.depth |= SPLITTING;
        if self.values.swap(page.name()?, words, version) {
            self.add_to_count(added, groups);
            self.add_to_count(POOL, draws);
        }
        Some(())
    }

    /// A write that fails here has been made by another worker.
    #[cold]
    fn finish_split(&mut self, page: Page, mut words: V::Words, version: V::Version) -> Option<()> {
        let header = split::<Header>(&mut words)?.0;
        let depth = header.depth & !SPLITTING;
        header.depth = depth.wrapping_add(1);
        let mut copy = self.values.zeros(words.len())?;
        copy.iter_mut().zip(words.iter()).for_each(|(to, from)| *to = *from);

        for (half, words, version) in
            [(page.sibling(depth), &mut copy, None), (page, &mut words, Some(version))]
        {
            TableLayout::view(words)?.1.retain(&|tag| path(tag, depth.wrapping_add(1)) == half.number);
            self.values.swap(half.name()?, words, version);
        }
        Some(())
    }

    fn count(&mut self, name: ValueName) -> u64 {
        self.values.get(name).and_then(|(words, _)| words.first().copied()).unwrap_or(0)
    }

    fn add_to_count(&mut self, name: ValueName, amount: u64) {
        _ = amount > 0
            && (0..ATTEMPTS).any(|_| {
                let (words, version) = self.values.get(name).unzip();
                let count = words.and_then(|words| words.first().copied()).unwrap_or(0);
                self.values.swap(name, &[count.saturating_add(amount)], version)
            });
    }
}
