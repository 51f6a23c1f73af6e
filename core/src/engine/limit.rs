//! A plan's allowances. Each has a table of state, which the steps of several resources may share.

#![allow(missing_debug_implementations)]

use super::cell::{CellRef, Header, Layout, split, split_slice, words_of};
use super::growth::Growth;
use super::lists::{Lists, find_by_id};
use super::tiers::{Allows, Tiers};
use crate::breaker::slot::KeyBreaker;
use crate::cluster::WhenDown;
use crate::keyed::convert::{OldSlot, OldTable, convert_limiter};
use crate::keyed::table::{GROUP, Slot, Table, TableHead, slots_for};
use crate::limiter::convert::Keep;
use crate::limiter::rule::{LimitRule, Method};
use crate::saved::{Bytes, Handover, Kind};
use crate::{Call, Key};

/// The most limits that one resource can have, the global ones included.
pub const MAX_LIMITS: usize = 8;

/// What a keyed limit does with a call that has no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MissingKey {
    /// All such calls share one allowance.
    #[default]
    Share,
    /// The limit does not apply.
    Skip,
    /// The call is denied.
    Refuse,
}

impl MissingKey {
    /// The call's key of this name. Where calls with no key share an allowance, a missing part counts as empty.
    #[inline]
    pub(super) fn key_of<'k>(self, call: &Call<'k>, name: u64) -> Option<Key<'k>> {
        let Some(named) = call.keys.iter().find(|named| named.name == name) else { return call.key };
        (!named.is_partial || self == Self::Share).then_some(named.key)
    }
}

/// Finds a key in a list that is sorted by name.
#[inline]
pub(super) fn find_key<'a, T>(
    list: &'a [T],
    key: Option<Key<'_>>,
    name_of: impl Fn(&T) -> &[u8],
) -> Option<&'a T> {
    let Some(Key::Bytes(key)) = key else { return None };
    list.get(list.binary_search_by(|item| name_of(item).cmp(key)).ok()?)
}

/// Points at one of a plan's [`Limit`]s. It stays good under new rules that have the same limit.
pub type LimitRef = CellRef;

impl LimitRef {
    #[inline(always)]
    pub(super) fn find<L: Lists>(self, limits: &[Limit<L>]) -> Option<&Limit<L>> {
        find_by_id(limits, self.id, self.index, |limit| limit.reference.id)
    }

    /// Notes where the limit is, to spare each call the search.
    pub(super) fn link<L: Lists>(&mut self, limits: &[Limit<L>]) {
        *self = self.find(limits).map_or(*self, |limit| limit.reference);
    }
}

/// One allowance: a limit, a key's override, or a bulkhead's slots. Keyed breakers have their table here too.
pub struct Limit<L: Lists> {
    pub(super) reference: LimitRef,
    pub(super) rule: LimitRule,
    /// How far its table may grow.
    pub(super) growth: Growth,
    /// The identity of its key's name, and its `max_keys` if the rules give one.
    pub key: Option<(u64, Option<u32>)>,
    /// What becomes of a call without that key.
    pub missing_key: MissingKey,
    /// Whether it has a name, by which several resources can share it.
    pub is_named: bool,
    /// If it is shared by a cluster, what to do without the store.
    pub cluster: Option<WhenDown>,
    /// The keys that have an allowance of their own, sorted.
    pub overrides: L::List<(L::List<u8>, LimitRef)>,
    /// Whether its rule is asked. If it has tiers, it is, and each of those has a say of its own.
    pub allows: Allows,
    /// Other rates for some of its keys.
    pub tiers: Option<Tiers<L>>,
}

impl<L: Lists> Limit<L> {
    /// A local limit with this identity, and no key.
    pub fn new(id: u64, rule: LimitRule) -> Self {
        Self {
            reference: LimitRef::new(id),
            rule,
            growth: Growth::default(),
            key: None,
            missing_key: MissingKey::Share,
            is_named: false,
            cluster: None,
            overrides: L::empty(),
            allows: Allows::Rate,
            tiers: None,
        }
    }

    /// Its identity.
    pub const fn id(&self) -> u64 {
        self.reference.id
    }

    pub(super) fn table(&self) -> TableLayout {
        let slots = self.key.map_or(1, |(_, max_keys)| slots_for(max_keys.unwrap_or(u32::MAX)));
        TableLayout {
            cell: self.reference,
            rule: self.rule,
            slots: slots.min(GROUP as u64),
            growth: self.growth,
        }
    }
}

/// The [conversion](crate::keyed::convert::Convert) for any of an engine's tables.
pub(super) fn convert_slot(
    table: &mut Table<'_>,
    index: usize,
    old: &OldSlot<'_>,
    handover: Handover,
    keep: Keep,
) {
    match table.rule.method() {
        Method::Breakers => {
            _ = table.meter(index).and_then(|slot| KeyBreaker::adopt(slot, &old.meter, handover))
        }
        _ if table.rule.has_tiers() => table.adopt_tiered(index, old, handover),
        _ => convert_limiter(table, index, old, handover, keep),
    }
}

/// One page of a limit's table: its rule, a head, the slots, and then their rings.
#[derive(Clone, Copy)]
pub struct TableLayout {
    pub(super) cell: CellRef,
    pub(super) rule: LimitRule,
    pub(super) slots: u64,
    pub(super) growth: Growth,
}

impl TableLayout {
    /// Views a page, and gives its header too.
    #[inline]
    pub(super) fn view(words: &mut [u64]) -> Option<(&mut Header, Table<'_>)> {
        let (header, body) = split(words)?;
        Some((header, Self::view_body(body)?))
    }

    #[inline]
    fn view_body(body: &mut [u64]) -> Option<Table<'_>> {
        let (rule, rest) = split::<LimitRule>(body)?;
        let (head, rest) = split::<TableHead>(rest)?;
        let (slots, rings) = split_slice::<Slot>(rest, usize::try_from(head.slots).ok()?)?;
        Some(Table { rule, head, slots, rings })
    }
}

impl Layout for TableLayout {
    fn name(&self) -> (Kind, CellRef) {
        (Kind::Table, self.cell)
    }

    fn body_words(&self) -> u64 {
        let slot = self.rule.slot_words().wrapping_add(words_of::<Slot>()) as u64;
        self.slots
            .saturating_mul(slot)
            .saturating_add(const { words_of::<LimitRule>() + words_of::<TableHead>() } as u64)
    }

    fn lay_out(&self, body: &mut [u64], _: Header, seed: u64) -> Option<()> {
        let (rule, rest) = split(body)?;
        (*rule, *split(rest)?.0) = (self.rule, TableHead::new(seed, self.slots as usize));
        Some(())
    }

    fn adopt(&self, body: &mut [u64], old: Bytes<'_>, handover: Handover) -> Option<()> {
        let old = OldTable::read(old)?;
        split::<LimitRule>(body)?.0.carry_over(&old.rule, handover.not_before(old.head.seen));
        Self::view_body(body).map(|mut table| table.adopt(&old, handover, convert_slot))
    }
}
