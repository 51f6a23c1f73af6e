//! The compare-and-swap store, for engines that share their state through whole values, as Envoy's
//! workers do. There is no transaction across values, and no way to delete one.

mod overrides;
mod pages;

use core::ops::DerefMut;

use self::pages::Depths;
use super::cell::{Header, Layout, split};
use super::limit::TableLayout;
use super::plan::identify;
use super::store::{Address, Edit, Store, Target};
use crate::Instant;
use crate::keyed::convert::OldTable;
use crate::keyed::table::{GROUP, Table, Tag};
use crate::saved::{Bytes, FORMAT, Handover, Kind};

/// How often an update is tried before the call is refused, or before an update that must be committed is lost.
const ATTEMPTS: u32 = 64;
const ATTEMPTS_TO_COMMIT: u32 = 4_096;

const fn attempts(target: Target<'_>) -> u32 {
    if target.must_commit { ATTEMPTS_TO_COMMIT } else { ATTEMPTS }
}

/// Names one value. A plan uses a bounded set of these, however many keys its calls bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueName {
    /// What kind of cell it is.
    pub kind: u8,
    /// The cell's identity.
    pub id: u64,
    /// Which part of a table it is.
    pub shard: u32,
}

impl ValueName {
    /// Whether it is the cell of system protection, and of the switch over all resources.
    pub const fn is_system(self) -> bool {
        self.kind == Kind::System as u8
    }
}

/// A host's shared values.
pub trait SharedValues {
    /// A private copy of a value.
    type Words: DerefMut<Target = [u64]>;
    /// Tells one write of a value from the next.
    type Version: Copy;

    /// A buffer of this many zeros.
    fn zeros(&mut self, words: usize) -> Option<Self::Words>;

    /// A value and its version, if it has ever been written.
    fn get(&mut self, name: ValueName) -> Option<(Self::Words, Self::Version)>;

    /// Writes a value if it is still at version `expected`, or still missing. Says whether it did.
    fn swap(&mut self, name: ValueName, words: &[u64], expected: Option<Self::Version>) -> bool;
}

/// Cells in [`SharedValues`].
///
/// Making an engine on it changes no cell, so rules that the host then rejects do no harm. A cell is converted
/// when it is first used under a higher generation, and never to a lower one.
#[derive(Debug)]
pub struct CasStore<V> {
    values: V,
    seed: u64,
    generation: u64,
    since: Instant,
    depths: Depths,
}

impl<V: SharedValues> CasStore<V> {
    /// A store that follows whatever rules are in the cells, until its engine is [activated](super::Engine::activate).
    /// `seed` should be random; the first engine to use a table sets its seed for all.
    pub const fn new(values: V, seed: u64) -> Self {
        Self { values, seed, generation: 0, since: Instant::ZERO, depths: Depths::NEW }
    }

    /// The host's values.
    pub const fn values(&mut self) -> &mut V {
        &mut self.values
    }

    /// Whether a stored cell is under these rules or later ones. `None` means that a later release wrote it, so that it
    /// can be neither understood nor overwritten.
    fn is_current(&self, stored: Option<&[u64]>) -> Option<bool> {
        let (header, _) = read(stored);
        header.map_or(Some(false), |header| {
            (header.format == FORMAT).then_some(header.generation >= self.generation)
        })
    }

    /// The cell under these rules, with the state of the stored one if there is one.
    #[cold]
    fn convert(
        &mut self,
        stored: Option<&[u64]>,
        address: &Address,
        layout: &dyn Layout,
    ) -> Option<V::Words> {
        let (old_header, old) = read(stored);
        let mut words = self.values.zeros(layout.words().try_into().ok()?)?;
        let mut header = Header::new(layout.name().0, self.generation);
        if let Some(old) = old_header {
            (header.depth, header.created_in) = (old.depth, old.created_in);
        }
        // State that cannot be read is left behind.
        layout.create(
            &mut words,
            header,
            address.seed,
            old_header.map(|_| (old, Handover::reload(self.since))),
        );
        Some(words)
    }

    /// The same for a table's page. It never shrinks unless it is the only one, so that new rules take no key's slot.
    #[cold]
    fn convert_page(
        &mut self,
        stored: Option<&[u64]>,
        address: &Address,
        mut layout: TableLayout,
    ) -> Option<V::Words> {
        let (header, old) = read(stored);
        let has_siblings = address.shards > 1 || header.is_some_and(|header| header.depth > 0);
        if layout.slots >= GROUP as u64 || layout.slots > 1 && has_siblings {
            layout.slots = OldTable::read(old).map_or(0, |old| old.head.slots).max(GROUP as u64);
        }
        self.convert(stored, address, &layout)
    }

    fn seed_for(&self, layout: &dyn Layout) -> u64 {
        identify(self.seed, &layout.name().1.id.to_le_bytes())
    }
}

/// A stored cell's header, and its body.
fn read(stored: Option<&[u64]>) -> (Option<Header>, Bytes<'_>) {
    let mut bytes = Bytes(bytemuck::must_cast_slice(stored.unwrap_or_default()));
    (bytes.read(), bytes)
}

impl<V: SharedValues> Store for CasStore<V> {
    const IS_SHARED: bool = true;

    fn place(&mut self, layout: &dyn Layout) -> Option<Address> {
        Some(Address { seed: self.seed_for(layout), shards: 1, ..Address::default() })
    }

    fn place_table(&mut self, layout: &TableLayout) -> Option<Address> {
        if layout.slots > 1 { self.directory(layout) } else { self.place(layout) }
    }

    fn update<T>(
        &mut self,
        target: Target<'_>,
        layout: &dyn Layout,
        mut edit: impl FnMut(&mut [u64]) -> Option<Edit<T>>,
    ) -> Option<T> {
        let (kind, cell) = layout.name();
        let name = ValueName { kind: kind as u8, id: cell.id, shard: 0 };
        for _ in 0..attempts(target) {
            let (stored, version) = self.values.get(name).unzip();
            let is_current = self.is_current(stored.as_deref())?;
            let mut words =
                if is_current { stored } else { self.convert(stored.as_deref(), target.address, layout) }?;
            let Edit { result, must_write } = edit(split::<Header>(&mut words)?.1)?;
            if is_current && !must_write || self.values.swap(name, &words, version) {
                return Some(result);
            }
        }
        None
    }

    fn update_table<T>(
        &mut self,
        target: Target<'_>,
        (now, tag): (Instant, Tag),
        layout: impl FnOnce() -> TableLayout,
        mut edit: impl FnMut(&mut Table<'_>, u32) -> Edit<T>,
    ) -> Option<T> {
        let layout = layout();
        for _ in 0..attempts(target) {
            let (page, stored) = self.find_page(layout.cell.id, target.address, tag)?;
            let (stored, version) = stored.unzip();
            let is_current = self.is_current(stored.as_deref())?;
            let mut words = if is_current {
                stored
            } else {
                self.convert_page(stored.as_deref(), target.address, layout)
            }?;
            let (_, mut table) = TableLayout::view(&mut words)?;
            let needs_room = table.is_full_for(tag) && !table.has_idle_slot_for(now, tag);
            if needs_room && self.begin_split(page, (&mut words, version), layout.growth).is_some() {
                continue;
            }
            let (header, mut table) = TableLayout::view(&mut words)?;
            let Edit { result, must_write } = edit(&mut table, header.created_in);
            if is_current && !must_write || self.values.swap(page.name()?, &words, version) {
                return Some(result);
            }
        }
        None
    }

    /// The cursor is a root, and then a path with its first step highest. So a page is one range of cursors, split or not.
    fn read_page(
        &mut self,
        (id, address): (u64, &Address),
        cursor: u64,
        read: &mut dyn FnMut(&mut Table<'_>),
    ) -> Option<u64> {
        let tag = Tag::in_shard((cursor as u32).reverse_bits(), (cursor >> 32) as u32, address.shards);
        let mut stored = self.find_page(id, address, tag)?.1;
        let depth = stored.as_mut().and_then(|(words, _)| TableLayout::view(words)).map_or(
            0,
            |(header, mut page)| {
                read(&mut page);
                header.depth
            },
        );
        cursor
            .checked_add((1u64 << 32).wrapping_shr(depth.into()))
            .filter(|next| next >> 32 < address.shards.into())
    }
}
