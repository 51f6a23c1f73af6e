//! Reading, resetting and blocking one key.

use super::Engine;
use super::limit::{Limit, LimitRef, find_key};
use super::lists::Lists;
use super::plan::Plan;
use super::step::{Allowance, KeyedBreakerStep, LimitStep, Variant};
use super::store::{Edit, Store};
use super::tiers::Allows;
use crate::limiter::meter::Any;
use crate::{Call, Duration, Instant, Key, ResourceId, Usage};

impl<L: Lists> Limit<L> {
    /// The key that a call has under this limit. A limit with no key, or a call without it, has the empty one.
    #[inline]
    pub(super) fn key_of<'k>(&self, call: &Call<'k>) -> Key<'k> {
        self.key.and_then(|(name, _)| self.missing_key.key_of(call, name)).unwrap_or(Key::MISSING)
    }
}

impl<L: Lists> Plan<L> {
    /// A resource's limits, the global ones included.
    pub fn limits_of(&self, resource: ResourceId) -> impl Iterator<Item = &Limit<L>> {
        self.limit_steps(resource).filter_map(|step| self.limit(step.limit))
    }

    /// The table of a resource's breakers, if it has one for each key.
    pub fn breakers_of(&self, resource: ResourceId) -> Option<&Limit<L>> {
        self.limit(self.chain(self.resource(resource)?).find_map(KeyedBreakerStep::of)?.table)
    }

    /// Those of its limits that are not global.
    pub fn own_limits_of(&self, resource: ResourceId) -> impl Iterator<Item = &Limit<L>> {
        self.limit_steps(resource).filter(|step| !step.is_global).filter_map(|step| self.limit(step.limit))
    }

    /// The limit with this identity, or the override that this key has there, unless that counts nothing.
    pub fn allowance_of(&self, limit: u64, key: Key<'_>) -> Option<&Limit<L>> {
        let limit = self.limit(LimitRef::new(limit))?;
        find_key(&limit.overrides, Some(key), |(name, _)| name)
            .map_or(Some(limit), |(_, own)| self.limit(*own))
            .filter(|limit| limit.allows == Allows::Rate)
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// How much the call's key has left of the resource's limit at this position. A key that is blocked has nothing.
    /// If the call gives no tier, its key has the one that it last had.
    pub fn usage(&mut self, now: Instant, call: &Call<'_>, position: usize) -> Option<Usage> {
        let cx = &mut self.context(now, self.addressee(call));
        let mut limits = cx.plan.chain(cx.resource).filter_map(LimitStep::of);
        let step = limits.find(|step| usize::from(step.position) == position)?;
        let outer = cx.plan.limit(step.limit)?;
        let usage = Allowance::to_read(cx, outer, call)?.usage(cx)?;
        Some(usage.blocked_for(cx.local.blocks.left(cx.now, outer.id(), outer.key_of(call))))
    }

    /// Gives the call's key its whole allowance again, ends its lock-outs and blocks, and closes its own breaker.
    ///
    /// It acts on each of the resource's limits that the call has a key for or, if the call has no keys, on each that
    /// has none. Returns whether there is such a limit. A key that found its table full keeps what it shares with others.
    pub fn reset(&mut self, now: Instant, call: &Call<'_>) -> bool {
        let breakers =
            self.plan.breakers_of(self.addressee(call)).map(|table| (table.id(), table.key_of(call)));
        let has_breaker = breakers.and_then(|(table, key)| self.reset_key(now, table, key)).is_some();
        self.for_each_key(call, &mut |engine, limit, key| engine.reset_key(now, limit, key)) || has_breaker
    }

    /// Refuses the call's key for this long, as [`Blocked`](crate::Reason::Blocked), in place of any earlier block.
    ///
    /// It acts on the same limits as [`reset`](Self::reset), and returns whether there is one. It also returns false if
    /// 100,000 blocks are in force already. Blocks outlast new rules, and are saved with the engine's state.
    pub fn block(&mut self, now: Instant, call: &Call<'_>, time: Duration) -> bool {
        self.for_each_key(call, &mut |engine, limit, key| engine.block_key(now, limit, key, time))
    }

    fn for_each_key(
        &mut self,
        call: &Call<'_>,
        action: &mut dyn FnMut(&mut Self, u64, Key<'_>) -> Option<()>,
    ) -> bool {
        let (resource, has_keys) = (self.addressee(call), call.key.is_some() || !call.keys.is_empty());
        let (mut position, mut is_found) = (0usize, false);
        loop {
            let Some(limit) = self.plan.limits_of(resource).nth(position) else { return is_found };
            position = position.wrapping_add(1);
            let key = match limit.key {
                Some((name, _)) => limit.missing_key.key_of(call, name),
                None => (!has_keys).then_some(Key::MISSING),
            };
            let (Some(key), id) = (key, limit.id()) else { continue };
            if action(self, id, key).is_none() {
                return false;
            }
            is_found = true;
        }
    }

    /// Its plan.
    #[doc(hidden)]
    pub const fn plan(&self) -> &Plan<L> {
        &self.plan
    }

    /// What a key has left of the limit with this identity.
    #[doc(hidden)]
    pub fn key_usage(&mut self, now: Instant, limit: u64, key: Key<'_>) -> Option<Usage> {
        let cx = &mut self.context(now, ResourceId::UNMATCHED);
        let usage = Allowance::named(cx, limit, key)?.usage(cx)?;
        Some(usage.blocked_for(cx.local.blocks.left(cx.now, limit, key)))
    }

    /// Whether a key of the limit with this identity is blocked.
    #[doc(hidden)]
    pub fn is_key_blocked(&self, limit: u64, key: Key<'_>) -> bool {
        !self.local.blocks.left(self.latest, limit, key).is_zero()
    }

    /// Resets a key of the limit with this identity.
    #[doc(hidden)]
    pub fn reset_key(&mut self, now: Instant, limit: u64, key: Key<'_>) -> Option<()> {
        self.block_key(now, limit, key, Duration::ZERO);
        let cx = &mut self.context(now, ResourceId::UNMATCHED).committing();
        let (Allowance { limit, tag, .. }, now) = (Allowance::named(cx, limit, key)?, cx.now);
        cx.update_table(limit, tag, |table, _| {
            let place = table.place::<Any>(now, tag);
            table.own_meter(place).into_iter().for_each(|mut meter| meter.clear());
            Edit::write(())
        })
    }

    /// Blocks a key of the limit with this identity, which the rules need not have yet. Zero lifts a block.
    #[doc(hidden)]
    pub fn block_key(&mut self, now: Instant, limit: u64, key: Key<'_>, time: Duration) -> Option<()> {
        self.latest = self.latest.max(now);
        self.local.blocks.set(self.latest, limit, key, self.latest + time)
    }
}
