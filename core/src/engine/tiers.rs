//! Tiers: one table of keys, in which each key goes at a rate that its calls choose.
//!
//! A slot notes the tier that its key last had, and that tier's rule. So it ages correctly between calls, and a change of
//! tier is one update of one page.

#![allow(missing_debug_implementations)]

use super::lists::{Lists, find_by_id};
use super::networks::Networks;
use crate::keyed::convert::OldSlot;
use crate::keyed::table::{OwnRule, Place, Table};
use crate::limiter::convert::{Keep, OldMeter};
use crate::limiter::rule::LimitRule;
use crate::saved::{Bytes, Handover};
use crate::{Call, Key};

/// Whether a rule is asked at all. If not, what has been spent under it stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allows {
    /// It is.
    #[default]
    Rate,
    /// `unlimited`.
    Everything,
    /// A rate of zero.
    Nothing,
}

/// A rate that some of a limit's keys have.
#[derive(Clone, Copy, Debug)]
pub struct Tier {
    /// The limit's identity, with that of the tier's [name](Tier::identify) mixed in.
    pub id: u64,
    /// Its rule.
    pub rule: LimitRule,
    /// Whether that is asked.
    pub allows: Allows,
}

impl Tier {
    /// The identity of a tier of this limit. The limit's own rate is the tier with an empty name.
    pub fn identify(limit: u64, name: &[u8]) -> u64 {
        if name.is_empty() { limit } else { limit ^ Key::Bytes(name).hash(0) }
    }
}

/// A limit's tiers.
pub struct Tiers<L: Lists> {
    /// Sorted by id. One is the limit's own rate.
    pub list: L::List<Tier>,
    /// The identity of the key that names a request's tier.
    pub source: Option<u64>,
    /// The tiers of the networks that have an override.
    pub networks: Networks<L>,
    /// For the keys that share a full table's overflow cell. It allows no more than any tier does.
    pub strictest: LimitRule,
}

impl<L: Lists> Tiers<L> {
    /// The tier with this id, or else the limit's own rate.
    pub(super) fn get(&self, limit: u64, id: u64) -> Option<&Tier> {
        let find = |id| find_by_id(&self.list, id, u32::MAX, |tier| tier.id);
        find(id).or_else(|| find(limit))
    }

    /// The id of the tier that a call with this key has, if it has any.
    pub(super) fn of_call(&self, limit: u64, call: &Call<'_>, key: Option<Key<'_>>) -> Option<u64> {
        let of_request = || match call.named_key(self.source?)? {
            Key::Bytes(name) => Some(Tier::identify(limit, name)),
            Key::Number(_) => None,
        };
        let given = (call.tier != 0).then_some(limit ^ call.tier);
        self.networks.find_client(call, key).or(given).or_else(of_request)
    }
}

impl Table<'_> {
    /// Puts a slot under a tier's rule, with all that it has spent. Returns whether that is a change.
    pub(super) fn change_tier(&mut self, index: usize, mut new: OwnRule) -> Option<bool> {
        let (table_rule, handover) = (self.rule, Handover::reload(self.head.seen));
        new.rule.carry_over(table_rule, handover);
        // A worker with older rules may bring one that the table has no room for.
        if *self.own_rule(index).filter(|_| table_rule.has_same_state_as(&new.rule))? == new {
            return Some(false);
        }
        let meter = self.meter(index)?;
        let old = OldMeter { rule: *meter.rule, head: *meter.head, ring: Bytes(&[]) };
        *self.own_rule(index)? = new;
        // A ring holds what was spent and when, which means the same at any rate.
        if let Some(mut meter) = self.meter(index).filter(|meter| meter.ring.is_empty()) {
            meter.reset();
            meter.adopt_keeping(Keep::DebtToo, &old, handover);
        }
        Some(true)
    }

    /// The id of the tier that a slot last had, or zero.
    pub(super) fn tier_at(&mut self, place: Place) -> u64 {
        self.own_rule(place.index).map_or(0, |own| own.tier)
    }

    /// Carries a key over under the rule that it had, since only its next call can say what it has now.
    pub(super) fn adopt_tiered(
        &mut self,
        index: usize,
        &OldSlot { meter: ref old, tier }: &OldSlot<'_>,
        handover: Handover,
    ) {
        let is_first = self.meter(index).is_some_and(|meter| meter.head.is_new());
        let rule = Some(old.rule).filter(|old| self.rule.has_same_state_as(old));
        if let Some(own) = self.own_rule(index).filter(|_| is_first) {
            *own = OwnRule { tier, rule: rule.map_or(LimitRule::NONE, |rule| rule.on_new_clock(handover)) };
        }
        self.meter(index).into_iter().for_each(|mut meter| meter.adopt_keeping(Keep::DebtToo, old, handover));
    }
}
