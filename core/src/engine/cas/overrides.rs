//! Lets a key that gains or loses an override keep what it has spent, in shared values.
//!
//! A worker with new rules may never have seen the old ones. So a limit's overrides are listed in a value: the
//! generation of the rules, and then each override's id and its key's tag.

use bytemuck::{must_cast, must_cast_slice};

use super::{CasStore, SharedValues, ValueName};
use crate::engine::Engine;
use crate::engine::cell::Header;
use crate::engine::limit::{Limit, LimitRef, TableLayout, convert_slot};
use crate::engine::lists::Lists;
use crate::engine::plan::Plan;
use crate::engine::store::{Edit, Placement, Store, Target};
use crate::keyed::convert::{OldSlot, OldTable};
use crate::keyed::table::Tag;
use crate::saved::{Bytes, FORMAT, Handover, Kind};
use crate::{Instant, Key};

impl<L: Lists, V: SharedValues> Engine<L, CasStore<V>> {
    /// Makes these the rules that the cells follow from `since`. Later rules must have a higher `generation`.
    #[doc(hidden)]
    pub fn activate(&mut self, generation: u64, since: Instant) {
        self.store.since = since;
        if core::mem::replace(&mut self.store.generation, generation) != generation {
            for limit in self.plan.limits.iter().filter(|limit| limit.key.is_some()) {
                self.store.follow_overrides(&self.plan, &self.placement, limit);
            }
        }
    }
}

fn override_name(id: u64) -> ValueName {
    ValueName { kind: Kind::Table as u8, id, shard: 0 }
}

impl<V: SharedValues> CasStore<V> {
    /// The first worker to replace the list makes the transfers.
    fn follow_overrides<L: Lists>(
        &mut self,
        plan: &Plan<L>,
        placement: &Placement<L>,
        limit: &Limit<L>,
    ) -> Option<()> {
        let name = ValueName { kind: Kind::Overrides as u8, id: limit.id(), shard: 0 };
        let (stored, version) = self.values.get(name).unzip();
        let (old_generation, old) = stored.as_deref().and_then(<[u64]>::split_first).unwrap_or((&0, &[]));
        let old = old.as_chunks::<2>().0;
        if *old_generation >= self.generation || stored.is_none() && limit.overrides.is_empty() {
            return None;
        }
        let mut list = self.values.zeros(limit.overrides.len().checked_mul(2)?.checked_add(1)?)?;
        let (generation, entries) = list.split_first_mut()?;
        *generation = self.generation;
        for (entry, (key, own)) in entries.as_chunks_mut().0.iter_mut().zip(limit.overrides.iter()) {
            *entry = [own.id, must_cast(placement.tag(limit, Key::Bytes(key))?)];
        }
        self.values.swap(name, &list, version).then_some(())?;

        let is_gone = |[id, _]: &&[u64; 2]| plan.limit(LimitRef::new(*id)).is_none();
        for &[id, tag] in old.iter().filter(is_gone) {
            self.end_override(placement, limit, id, must_cast(tag));
        }
        // Both lists are in the order of their keys, so those that remain are met in order.
        let mut remaining = old.iter().filter(|entry| !is_gone(entry)).peekable();
        for (key, own) in limit.overrides.iter() {
            // The first release kept no list, so there an override is known by its cell.
            let is_known = remaining.next_if(|[id, _]| *id == own.id).is_some()
                || stored.is_none() && self.values.get(override_name(own.id)).is_some();
            if let Some(own) = plan.limit(*own).filter(|_| !is_known) {
                self.start_override(placement, limit, own, placement.tag(limit, Key::Bytes(key))?);
            }
        }
        Some(())
    }

    fn start_override<L: Lists>(
        &mut self,
        placement: &Placement<L>,
        limit: &Limit<L>,
        own: &Limit<L>,
        tag: Tag,
    ) -> Option<()> {
        let (mut words, _) = self.find_page(limit.id(), placement.table(limit)?, tag)?.1?;
        let (_, page) = TableLayout::view(&mut words)?;
        self.transfer(placement, own, Tag::VACANT, &page.transfer_out(tag, self.since)?)
    }

    fn end_override<L: Lists>(
        &mut self,
        placement: &Placement<L>,
        limit: &Limit<L>,
        id: u64,
        tag: Tag,
    ) -> Option<()> {
        let (words, _) = self.values.get(override_name(id))?;
        let mut bytes = Bytes(must_cast_slice(&words));
        bytes.read::<Header>().filter(|header| header.format == FORMAT)?;
        self.transfer(placement, limit, tag, &OldTable::read(bytes)?.overflow(0, self.since)?)
    }

    fn transfer<L: Lists>(
        &mut self,
        placement: &Placement<L>,
        to: &Limit<L>,
        tag: Tag,
        spent: &OldSlot<'_>,
    ) -> Option<()> {
        let (target, since) = (Target { address: placement.table(to)?, must_commit: true }, self.since);
        self.update_table(
            target,
            (since, tag),
            || to.table(),
            |table, _| {
                table.transfer_in(tag, spent, Handover::reload(since), convert_slot);
                Edit::write(())
            },
        )
    }
}
