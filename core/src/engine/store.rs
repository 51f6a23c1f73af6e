//! Where an engine keeps its cells.

use super::cell::Layout;
use super::limit::{Limit, TableLayout};
use super::lists::Lists;
use super::plan::Plan;
use crate::keyed::table::{Table, Tag};
use crate::{Instant, Key};

/// Where a store has put a cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Address {
    /// For hashing keys, and for jitter.
    pub(super) seed: u64,
    /// In a shared store, how many values it began as.
    pub(super) shards: u32,
    /// In owned memory, its words.
    pub(super) start: usize,
    pub(super) end: usize,
}

/// Where a store has put each of a plan's cells.
pub(super) struct Placement<L: Lists> {
    /// One for each step.
    pub cells: L::List<Address>,
    /// One for each limit.
    pub tables: L::List<Address>,
}

impl<L: Lists> Placement<L> {
    pub fn new(plan: &Plan<L>, store: &mut impl Store) -> Option<Self> {
        let none = Some(Address::default());
        Some(Self {
            cells: L::collect(
                plan.steps.iter().map(|step| step.cell().map_or(none, |cell| store.place(cell))),
            )?,
            tables: L::collect(plan.limits.iter().map(|limit| store.place_table(&limit.table())))?,
        })
    }

    #[inline(always)]
    pub fn table(&self, limit: &Limit<L>) -> Option<&Address> {
        self.tables.get(limit.reference.index as usize)
    }

    /// What a key is known by in a limit's table.
    #[inline(always)]
    pub fn tag(&self, limit: &Limit<L>, key: Key<'_>) -> Option<Tag> {
        Some(Tag::of(key.hash(self.table(limit)?.seed)))
    }
}

/// The cell that an update is for.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub(super) address: &'a Address,
    /// Whether giving up would lose something, such as a slot's release, and not just refuse a call.
    pub(super) must_commit: bool,
}

/// What an update gives back, and whether what it did to the cell must be kept. Merely noting the time need not be.
#[derive(Clone, Copy, Debug)]
pub struct Edit<T> {
    pub(super) result: T,
    pub(super) must_write: bool,
}

impl<T> Edit<T> {
    #[inline(always)]
    pub(super) const fn read(result: T) -> Self {
        Self::write_if(false, result)
    }

    #[inline(always)]
    pub(super) const fn write(result: T) -> Self {
        Self::write_if(true, result)
    }

    #[inline(always)]
    pub(super) const fn write_if(must_write: bool, result: T) -> Self {
        Self { result, must_write }
    }
}

/// Holds cells, and changes one at a time.
pub trait Store {
    /// Whether other engines use the same cells, which makes each visit dear.
    const IS_SHARED: bool;

    /// Finds a place for a cell.
    fn place(&mut self, layout: &dyn Layout) -> Option<Address>;

    /// The same for a table. They come in the order of the plan's limits.
    fn place_table(&mut self, layout: &TableLayout) -> Option<Address>;

    /// Runs `edit` on the cell's body. It may be run again on fresh words, so it must have no other effect.
    /// `None` means that nothing was changed.
    fn update<T>(
        &mut self,
        target: Target<'_>,
        layout: &dyn Layout,
        edit: impl FnMut(&mut [u64]) -> Option<Edit<T>>,
    ) -> Option<T>;

    /// The same, for the page of a table that a key belongs in. If the key would find no slot there, the table first
    /// grows, if it can. `edit` is also given the generation that the table was created in.
    fn update_table<T>(
        &mut self,
        target: Target<'_>,
        key: (Instant, Tag),
        layout: impl FnOnce() -> TableLayout,
        edit: impl FnMut(&mut Table<'_>, u32) -> Edit<T>,
    ) -> Option<T>;

    /// Reads one page of the table with this id, and returns the cursor of the next unless it has no more. The first is zero.
    fn read_page(
        &mut self,
        table: (u64, &Address),
        cursor: u64,
        read: &mut dyn FnMut(&mut Table<'_>),
    ) -> Option<u64>;
}
