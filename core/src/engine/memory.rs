//! The store for an engine that has its state to itself, and what only such an engine can do at once:
//! reload, save and restore.

use super::Engine;
use super::cell::{Header, Layout, split};
use super::limit::{Limit, LimitRef, TableLayout, convert_slot};
use super::lists::Lists;
use super::pages::{OldPages, Owner, Pages};
use super::plan::{Plan, identify};
use super::store::{Address, Edit, Store, Target};
use crate::keyed::convert::OldTable;
use crate::keyed::table::{Table, TableHead, Tag};
use crate::saved::{Bytes, Handover, Kind, Persist, Reader, Writer};
use crate::{Instant, Key, ResourceId};

/// State that the engine owns: its tables, and the other cells in one run of words.
#[allow(missing_debug_implementations)]
pub struct Memory<L: Lists> {
    words: L::List<u64>,
    used: usize,
    /// One for each of the plan's limits, in the same order.
    tables: L::List<Pages<L>>,
    /// The bytes that they have drawn from their pool.
    drawn: u64,
    seed: u64,
    generation: u64,
}

impl<L: Lists> Memory<L> {
    /// How many bytes its tables have grown to.
    pub fn table_bytes(&self) -> u64 {
        self.tables.iter().map(Pages::bytes).fold(0, u64::saturating_add)
    }

    /// All of a cell that follows its header.
    #[inline(always)]
    pub(super) fn body(&mut self, address: &Address) -> Option<&mut [u64]> {
        split::<Header>(self.words.get_mut(address.start..address.end)?).map(|(_, body)| body)
    }

    /// The table of the limit at this position in the plan.
    #[inline(always)]
    pub(super) fn table(&mut self, index: usize) -> Option<&mut Pages<L>> {
        self.tables.get_mut(index)
    }

    fn table_of(&mut self, limit: &Limit<L>) -> Option<&mut Pages<L>> {
        self.table(limit.reference.index as usize)
    }
}

impl<L: Lists> Store for Memory<L> {
    const IS_SHARED: bool = false;

    fn place(&mut self, layout: &dyn Layout) -> Option<Address> {
        let (kind, cell) = layout.name();
        let (start, end) = (self.used, self.used.checked_add(layout.words().try_into().ok()?)?);
        let seed = identify(self.seed, &cell.id.to_le_bytes());
        layout.create(self.words.get_mut(start..end)?, Header::new(kind, self.generation), seed, None)?;
        self.used = end;
        Some(Address { seed, shards: 1, start, end })
    }

    fn place_table(&mut self, &TableLayout { cell, rule, slots, growth }: &TableLayout) -> Option<Address> {
        let (seed, start) = (identify(self.seed, &cell.id.to_le_bytes()), self.tables.len());
        let head = TableHead::new(seed, slots as usize);
        L::push(&mut self.tables, Pages::new(rule, head, self.generation as u32, growth, &mut self.drawn)?)?;
        Some(Address { seed, shards: 1, start, end: start })
    }

    #[inline(always)]
    fn update<T>(
        &mut self,
        target: Target<'_>,
        _: &dyn Layout,
        mut edit: impl FnMut(&mut [u64]) -> Option<Edit<T>>,
    ) -> Option<T> {
        edit(self.body(target.address)?).map(|edit| edit.result)
    }

    #[inline(always)]
    fn update_table<T>(
        &mut self,
        target: Target<'_>,
        (now, tag): (Instant, Tag),
        _: impl FnOnce() -> TableLayout,
        mut edit: impl FnMut(&mut Table<'_>, u32) -> Edit<T>,
    ) -> Option<T> {
        let table = self.tables.get_mut(target.address.start)?;
        let created_in = table.created_in;
        Some(edit(&mut table.page_with_room(now, tag, &mut self.drawn)?, created_in).result)
    }

    fn read_page(
        &mut self,
        (_, address): (u64, &Address),
        cursor: u64,
        read: &mut dyn FnMut(&mut Table<'_>),
    ) -> Option<u64> {
        read(&mut self.tables.get_mut(address.start)?.page_at(cursor as usize)?);
        cursor.checked_add(1)
    }
}

impl<L: Lists> Engine<L, Memory<L>> {
    /// An engine that owns its state, unless the host has no memory for it. `seed` should be random.
    #[doc(hidden)]
    pub fn in_memory(plan: Plan<L>, seed: u64) -> Option<Self> {
        Self::of_generation(plan, seed, 0)
    }

    fn of_generation(plan: Plan<L>, seed: u64, generation: u64) -> Option<Self> {
        let words = L::filled(0, plan.words().try_into().ok()?)?;
        let mut engine =
            Self::new(plan, Memory { words, used: 0, tables: L::empty(), drawn: 0, seed, generation })?;
        engine.follow_seeds();
        Some(engine)
    }

    /// Changes to a new plan. Each policy that is still there keeps its state, and tickets stay good. If the host has
    /// no memory for it, this returns `None` and nothing changes.
    #[doc(hidden)]
    pub fn reload(&mut self, now: Instant, plan: Plan<L>) -> Option<()> {
        let mut new = Self::of_generation(plan, self.store.seed, self.store.generation.wrapping_add(1))?;
        let handover = Handover::reload(now.max(self.latest));
        for layout in self.plan.cells() {
            if let Some((header, old)) = self.cell(layout) {
                let (kind, cell) = layout.name();
                new.adopt(kind as u32, cell.id, old, header.created_in, handover);
            }
        }
        let tables = self.plan.limits.iter().zip(self.store.tables.iter());
        new.adopt_tables(|| tables.clone().map(|(limit, old)| (limit.id(), OldPages::Live(old))), handover);
        new.take_over_from(self);
        *self = new;
        Some(())
    }

    /// A step's cell: its header, and its body.
    fn cell(&self, layout: &dyn Layout) -> Option<(Header, Bytes<'_>)> {
        let address = self.placement.cells.get(layout.name().1.index as usize)?;
        let mut bytes = Bytes(bytemuck::must_cast_slice(self.store.words.get(address.start..address.end)?));
        Some((bytes.read()?, bytes))
    }

    /// Gives old state to the cell of this kind and id, if the plan has one.
    fn adopt(
        &mut self,
        kind: u32,
        id: u64,
        old: Bytes<'_>,
        created_in: u32,
        handover: Handover,
    ) -> Option<()> {
        let owner = self.plan.resource(ResourceId::new(id)).unwrap_or(&self.plan.unmatched);
        let layout = self
            .plan
            .cells_of(owner)
            .find(|layout| (layout.name().0 as u32, layout.name().1.id) == (kind, id))?;
        let (kind, cell) = layout.name();
        let address = self.placement.cells.get(cell.index as usize)?;
        let words = self.store.words.get_mut(address.start..address.end)?;
        let mut header = Header::new(kind, self.store.generation);
        header.created_in = created_in;
        if handover.is_restart {
            layout.restore(words, header, address.seed, (old, handover))
        } else {
            layout.create(words, header, address.seed, Some((old, handover)))
        }
    }

    /// Returns how many of the old tables it had a use for.
    fn adopt_tables<'a, I>(&mut self, old: impl Fn() -> I, handover: Handover) -> usize
    where
        I: Iterator<Item = (u64, OldPages<'a, L>)>,
        L: 'a,
    {
        let adopted = old().filter_map(|(id, old)| self.adopt_table(id, &old, handover)).count();
        self.follow_seeds();
        for position in 0..self.store.tables.len() {
            self.start_override(position, handover);
        }
        adopted.wrapping_add(old().filter_map(|(id, old)| self.end_override(id, &old, handover)).count())
    }

    fn adopt_table(&mut self, id: u64, old: &OldPages<'_, L>, handover: Handover) -> Option<()> {
        let limit = self.plan.limit(LimitRef::new(id))?;
        // A bulkhead goes on counting the calls that are in flight here.
        if handover.is_restart && limit.rule.holds_slots() {
            return Some(());
        }
        let table = self.store.tables.get_mut(limit.reference.index as usize)?;
        table.created_in =
            if let OldPages::Live(old) = old { old.created_in } else { self.store.generation as u32 };
        table.rule = limit.rule;
        table.adopt(old, handover, &mut self.store.drawn)
    }

    /// If this table is a new override, starts it with what its key has spent under the limit.
    fn start_override(&mut self, position: usize, handover: Handover) -> Option<()> {
        let Owner { limit, tag } = self.store.tables.get(position)?.owner?;
        let positions = [position, self.plan.limit(LimitRef::new(limit))?.reference.index as usize];
        let [own, limit] = self.store.tables.get_disjoint_mut(positions).ok()?;
        // A restored table counts as created in this generation, and a reloaded one as created when it first was.
        let has_old_state =
            |table: &Pages<L>| (table.created_in == self.store.generation as u32) == handover.is_restart;
        if has_old_state(own) || !has_old_state(limit) {
            return None;
        }
        let handover = Handover::reload(limit.head.seen);
        own.rule.carry_over(&limit.rule, handover);
        own.page(Tag::VACANT)?.transfer_in(
            Tag::VACANT,
            &limit.page(tag)?.transfer_out(tag, handover.now)?,
            handover,
            convert_slot,
        );
        Some(())
    }

    /// If this table was an override that is gone, brings what its key has spent back under the limit.
    fn end_override(&mut self, id: u64, old: &OldPages<'_, L>, handover: Handover) -> Option<()> {
        let is_gone = self.plan.limit(LimitRef::new(id)).is_none();
        let (Owner { limit, tag }, meter) = old.as_override(handover.then).filter(|_| is_gone)?;
        let limit = self.plan.limit(LimitRef::new(limit)).filter(|limit| limit.key.is_some())?;
        self.store
            .tables
            .get_mut(limit.reference.index as usize)?
            .page_with_room(handover.now, tag, &mut self.store.drawn)?
            .transfer_in(tag, &meter, handover, convert_slot);
        Some(())
    }

    /// An adopted table has brought its own seed, by which its keys are hashed from now on.
    fn follow_seeds(&mut self) {
        for (address, table) in self.placement.tables.iter_mut().zip(self.store.tables.iter()) {
            address.seed = table.head.seed;
        }
        for limit in self.plan.limits.iter() {
            for (key, own) in limit.overrides.iter() {
                if let Some(table) = self.plan.limit(*own).and_then(|own| self.store.table_of(own)) {
                    table.owner = self
                        .placement
                        .tag(limit, Key::Bytes(key))
                        .map(|tag| Owner { limit: limit.id(), tag });
                }
            }
        }
    }
}

impl<L: Lists> Persist for Engine<L, Memory<L>> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        for layout in self.plan.cells() {
            if let ((kind, cell), Some((_, body))) = (layout.name(), self.cell(layout)) {
                writer.record(kind, cell.id, &[body.0]);
            }
        }
        for (limit, table) in self.plan.limits.iter().zip(self.store.tables.iter()) {
            table.write(writer, limit.id());
        }
        self.local.blocks.write(self.latest, writer);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        // The restored cells count as new ones, so that tickets from before give nothing back to them.
        self.store.generation = self.store.generation.wrapping_add(1);
        let handover = Handover { now: reader.handover.now.max(self.latest), ..reader.handover };
        for (kind, id, old) in reader.records() {
            let is_used = match kind == Kind::Block as u32 {
                true => self.local.blocks.adopt(id, old, handover).is_some(),
                false => self.adopt(kind, id, old, self.store.generation as u32, handover).is_some(),
            };
            // The first release saved queues, though it never restored a waiter. Leaving those out loses nothing.
            reader.used = reader.used.wrapping_add((is_used || kind == Kind::Queue as u32).into());
        }
        let tables = || {
            let records = reader.records().filter(|(kind, ..)| *kind == Kind::Table as u32);
            records.filter_map(|(_, id, old)| Some((id, OldPages::Saved(OldTable::read(old)?))))
        };
        reader.used = reader.used.wrapping_add(self.adopt_tables(tables, handover));
        self.latest = handover.now;
    }
}
