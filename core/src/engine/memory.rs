//! The store for an engine that has its state to itself, and what only such an engine can do at once:
//! reload, save and restore.

use core::ops::DerefMut;

use super::Engine;
use super::cell::{self, Header, Site, Spec};
use super::plan::{Lists, Plan, identify};
use super::store::{CellRef, Store};
use crate::Instant;
use crate::saved::{Bytes, Handover, Kind, Persist, Reader, Writer};

/// Cells in words that the engine owns.
#[derive(Debug)]
pub struct Memory<W> {
    words: W,
    used: usize,
    seed: u64,
    generation: u64,
}

impl<W: DerefMut<Target = [u64]>> Memory<W> {
    /// A store in `words`, which must be [`Plan::words`] zeros. `seed` should be random.
    pub const fn new(words: W, seed: u64) -> Self {
        Self { words, used: 0, seed, generation: 0 }
    }

    /// All of a cell that follows its header.
    #[inline(always)]
    pub(super) fn body(&mut self, site: &Site) -> Option<&mut [u64]> {
        cell::split::<Header>(self.words.get_mut(site.start..site.end)?).map(|(_, body)| body)
    }

    fn cell(&self, site: &Site) -> Bytes<'_> {
        Bytes(bytemuck::must_cast_slice(self.words.get(site.start..site.end).unwrap_or_default()))
    }
}

impl<W: DerefMut<Target = [u64]>> Store for Memory<W> {
    fn place(&mut self, site: Site, spec: Spec<'_>) -> Option<Site> {
        let (start, end) = (self.used, self.used.checked_add(spec.words().try_into().ok()?)?);
        let seed = identify(self.seed, &site.id.to_le_bytes());
        spec.lay_out(self.words.get_mut(start..end)?, Header::new(spec.kind(), self.generation), seed)?;
        self.used = end;
        Some(Site { seed, shards: 1, start, end, ..site })
    }

    #[inline(always)]
    fn update<'s, T>(
        &mut self,
        cell: CellRef<'_>,
        _: impl FnOnce() -> Spec<'s>,
        mut change: impl FnMut(&mut [u64]) -> Option<(T, bool)>,
    ) -> Option<T> {
        change(self.words.get_mut(cell.site.start..cell.site.end)?).map(|(result, _)| result)
    }
}

impl<L: Lists, W: DerefMut<Target = [u64]>> Engine<L, Memory<W>> {
    /// Changes to a new plan, whose state goes in `words`. Each policy that is still there keeps its state,
    /// and tickets stay good. If `words` is too short, this returns `None` and nothing changes.
    #[doc(hidden)]
    pub fn reload(&mut self, now: Instant, plan: Plan<L>, words: W) -> Option<()> {
        let generation = self.store.generation.wrapping_add(1);
        let mut new = Self::new(plan, Memory { generation, ..Memory::new(words, self.store.seed) })?;
        let handover = Handover::reload(now.max(self.latest));
        self.plan.visit_cells(&mut |site, spec| {
            let mut old = self.store.cell(site);
            if let Some(Header { born, .. }) = old.read() {
                new.adopt(spec.kind() as u32, site.id, old, born, handover);
            }
        });
        new.take_tables_seeds();
        new.take_over_from(self);
        *self = new;
        Some(())
    }

    fn adopt(&mut self, kind: u32, id: u64, old: Bytes<'_>, born: u32, handover: Handover) -> Option<()> {
        let (site, spec) = self.plan.cell(kind, id)?;
        let words = self.store.words.get_mut(site.start..site.end)?;
        if handover.is_restart {
            words.fill(0);
        }
        let body = spec.lay_out(
            words,
            Header { born, ..Header::new(spec.kind(), self.store.generation) },
            site.seed,
        )?;
        spec.adopt(body, old, handover)
    }

    /// An adopted table has brought its own seed.
    fn take_tables_seeds(&mut self) {
        for limit in self.plan.limits.iter_mut() {
            if let Some(table) = self.store.body(&limit.site).and_then(cell::table) {
                limit.site.seed = table.head.seed;
            }
        }
    }
}

impl<L: Lists, W: DerefMut<Target = [u64]>> Persist for Engine<L, Memory<W>> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        self.plan.visit_cells(&mut |site, spec| {
            let mut cell = self.store.cell(site);
            if cell.read::<Header>().is_some() && spec.kind() != Kind::Leases {
                writer.record(spec.kind(), site.id, &[cell.0]);
            }
        });
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        // The restored cells are born anew, so that tickets from before give nothing back to them.
        self.store.generation = self.store.generation.wrapping_add(1);
        let handover = Handover { now: reader.handover.now.max(self.latest), ..reader.handover };
        for (kind, id, old) in reader.records() {
            let is_used = self.adopt(kind, id, old, self.store.generation as u32, handover).is_some();
            reader.used = reader.used.wrapping_add(is_used.into());
        }
        self.latest = handover.now;
        self.take_tables_seeds();
    }
}
