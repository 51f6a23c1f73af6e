//! An engine's cluster limits. Until it [joins](Engine::join) a fleet, they are ordinary limits.
//!
//! A call that lacks tokens is [pending](super::decide::Answer::Pending), and spends nothing. Its host then has the
//! engine [follow it up](super::for_call::ForCall::follow_up), and polls [`Trips`](crate::fleet::trips::Trips) until the call is woken.
//!
//! A cluster limit's own table holds what the store last said of each key. That ages as the store's state does, so it
//! says how long waiters will wait, and what there is to share out when the store is down.

mod charges;
mod step;

use core::cmp::Reverse;
use std::boxed::Box;
use std::string::String;

use super::Engine;
use super::for_call::CallState;
use super::limit::{Limit, LimitRef, MAX_LIMITS};
use super::lists::Lists;
use super::step::{Allowance, LimitStep, Variant};
use super::store::{Edit, Store};
use super::tiers::Allows;
use crate::fleet::lease::Subject;
use crate::fleet::leases::{Leases, Owner, Resolved, Sender};
use crate::fleet::message::{Action, Ask, Grant, store_key};
use crate::limiter::meter::{Algorithm, Any, Meter};
use crate::wait::list::WaitList;
use crate::{Call, Instant, Key, ResourceId, Usage};

impl<L: Lists> Allowance<'_, L> {
    fn subject(&self) -> Subject {
        Subject { limit: self.limit.id(), tag: self.tag, rule: *self.rule() }
    }
}

impl<L: Lists> Limit<L> {
    /// The name in the store of a key's allowance.
    pub fn store_key(&self, key: Key<'_>) -> String {
        match key {
            Key::Bytes(key) if self.key.is_some() => store_key(self.id(), key),
            Key::Number(key) if self.key.is_some() => store_key(!self.id(), &key.to_le_bytes()),
            _ => store_key(self.id(), &[]),
        }
    }

    /// A request to the store that only reads, under whichever tier the key last had.
    pub const fn ask(&self) -> Ask {
        Ask { keeps_tier: self.rule.has_tiers(), ..Ask::new(self.rule) }
    }
}

impl Meter<'_> {
    /// Becomes what the store says that it is, less what the store has yet to be told of.
    fn mirror(&mut self, grant: Grant, owed: u32, may_loosen: bool) {
        if may_loosen && (self.rule.drains() || Any::remaining(self).0 < grant.left) {
            self.clear();
        }
        if self.rule.drains() {
            let level = self.rule.units_in(grant.whole_in).saturating_add(self.rule.units_for(owed));
            self.head.level = self.head.level.max(level);
        } else {
            let unseen = Any::remaining(self).0.saturating_sub(grant.left.saturating_sub(owed));
            Any::charge(self, unseen);
        }
        if self.rule.locks_out() && (may_loosen || !grant.locked_for.is_zero()) {
            self.head.extra = (self.head.seen + grant.locked_for).as_micros();
        }
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// Makes its cluster limits draw on a store, and says how many nodes do.
    #[doc(hidden)]
    pub fn join(&mut self, nodes: u32) {
        self.local.leases.get_or_insert_with(Box::default).nodes = nodes.clamp(1, u16::MAX.into());
    }

    /// Notes the time, for what happens between calls.
    #[doc(hidden)]
    pub fn advance(&mut self, now: Instant) {
        self.latest = self.latest.max(now);
    }

    /// Its leases, and its time.
    pub(crate) fn leases(&mut self) -> Option<(&mut Leases, Instant)> {
        Some((self.local.leases.as_mut()?, self.latest))
    }

    /// Whether a call has left something for the store, or a timer to be set, since its trips were last polled.
    #[doc(hidden)]
    #[inline]
    pub fn wants_poll(&self) -> bool {
        self.local.leases.as_ref().is_some_and(|leases| leases.wants_poll)
    }

    /// When its trips must be polled so that unspent tokens go back, on its own clock.
    #[doc(hidden)]
    pub fn next_sweep(&self) -> Instant {
        self.local.leases.as_ref().map_or(Instant::MAX, |leases| leases.next_sweep())
    }

    /// Whether it has tokens to give back, or anything else that no trip has taken yet.
    #[doc(hidden)]
    pub fn has_open_accounts(&self) -> bool {
        self.local.leases.as_ref().is_some_and(|leases| leases.holds_tokens() || leases.ready() > 0)
    }

    /// Has every unspent token go back with the next trips.
    #[doc(hidden)]
    pub fn give_back_tokens(&mut self) {
        if let Some((leases, now)) = self.leases() {
            leases.change_all(now, &mut |lease| lease.keep_nothing());
        }
    }

    /// Brings the leases of the engine that this one replaces under its rules. Those of a limit that is gone keep theirs.
    pub(super) fn carry_leases_over(&mut self) {
        let (Some(leases), plan) = (&mut self.local.leases, &self.plan) else { return };
        leases.change_all(self.latest, &mut |lease| {
            let limit =
                plan.limit(LimitRef::new(lease.subject.limit)).filter(|limit| limit.cluster.is_some());
            // Only a key's next call can say which tier it has.
            if let Some(limit) = limit.filter(|limit| limit.tiers.is_none()) {
                lease.change_rule(limit.rule);
            }
        });
    }

    #[inline(always)]
    pub(super) fn follow_up(&mut self, now: Instant, state: &mut CallState, call: &Call<'_>, waiter: u64) {
        if core::mem::take(&mut state.is_pending) {
            self.demand_tokens(now, state, call, waiter);
        } else if state.demands != 0 {
            self.withdraw_demands(core::mem::take(&mut state.demands));
        }
    }

    /// `demands` is a serial number, plus a bit for the position of each limit that has one.
    #[inline(never)]
    fn withdraw_demands(&mut self, demands: u64) {
        let Some((leases, now)) = self.leases() else { return };
        for position in (0..MAX_LIMITS as u8).filter(|position| demands >> position & 1 != 0) {
            leases.withdraw(now, step::demand_id(demands, position));
        }
    }

    /// It demands from every cluster limit at once, so that they share a trip, and none is spent while another is fetched.
    #[inline(never)]
    fn demand_tokens(&mut self, now: Instant, state: &mut CallState, call: &Call<'_>, waiter: u64) {
        let (cx, mut is_waiting) = (&mut self.context(now, self.addressee(call)), false);
        let mode = cx.resource.mode;
        for step in cx.plan.chain(cx.resource).filter_map(LimitStep::of).filter(|step| step.is_enforced(mode))
        {
            let allowance = step.allowance(cx, call).filter(|allowance| allowance.limit.cluster.is_some());
            let Some((allowance, leases)) = allowance.zip(cx.local.leases.as_mut()) else { continue };
            if state.demands == 0 {
                state.demands = leases.next_serial();
            }
            let (subject, id) = (allowance.subject(), step::demand_id(state.demands, step.position));
            let cost = subject.rule.price(call.cost);
            if leases.demand(id, subject.id(), cost).is_none() {
                leases.withdraw(cx.now, id);
                state.demands &= !(1 << step.position);
                if leases.hold(subject, &|| allowance.limit.store_key(allowance.limit.key_of(call))).is_some()
                {
                    leases.add_demand(cx.now, (id, subject.id()), cost, Owner::Call(waiter));
                    state.demands |= 1 << step.position;
                }
            }
            is_waiting |=
                leases.demand(id, subject.id(), cost).is_some_and(|demand| demand.progress.is_waiting());
        }
        // New rules may have moved its limits, so that what it had demanded under the old ones covers it after all.
        if let Some(leases) = cx.local.leases.as_mut().filter(|_| !is_waiting) {
            leases.woken.push(Reverse((state.demands, waiter)));
            leases.wants_poll = true;
        }
    }

    /// Has the store act on a key of the limit with this identity, as part of an [operation](Self::take_resolved).
    /// Returns whether it is a cluster limit, so that an answer is to come.
    #[doc(hidden)]
    pub fn operate_on_store(&mut self, operation: u64, (limit, key): (u64, Key<'_>), action: Action) -> bool {
        let cx = &mut self.context(self.latest, ResourceId::UNMATCHED);
        let is_shared = |it: &Allowance<'_, L>| it.limit.cluster.is_some() && it.allows() == Allows::Rate;
        let allowance = Allowance::named(cx, limit, key).filter(is_shared);
        let Some((allowance, leases)) = allowance.zip(cx.local.leases.as_mut()) else { return false };
        let subject = allowance.subject();
        let lacks_tier =
            subject.rule.has_tiers() && allowance.tier.is_none() && leases.get(subject.id()).is_none();
        if leases.is_down || leases.hold(subject, &|| allowance.limit.store_key(key)).is_none() {
            leases.resolved.push_back(Resolved::Operation(operation, None));
        } else {
            leases.get(subject.id()).into_iter().for_each(|lease| lease.lacks_tier |= lacks_tier);
            let id = leases.next_serial();
            leases.add_demand(cx.now, (id, subject.id()), 0, Owner::Operator(operation, action));
        }
        true
    }

    /// Has a key's next call ask the store, whatever the store last said.
    #[doc(hidden)]
    pub fn forget_refusal(&mut self, limit: u64, key: Key<'_>) {
        let cx = &mut self.context(self.latest, ResourceId::UNMATCHED);
        let id = Allowance::named(cx, limit, key).map(|allowance| allowance.subject().id());
        if let Some(lease) = id.zip(cx.local.leases.as_mut()).and_then(|(id, leases)| leases.get(id)) {
            lease.forget_refusal();
        }
    }

    /// Wakes the calls that need wait for the store no longer. Returns the next part of an operation that is over, with
    /// the key's usage if the store answered. It also ages the leases, so call it before the trips are polled.
    #[doc(hidden)]
    pub fn take_resolved(&mut self, list: &mut dyn WaitList) -> Option<(u64, Option<Usage>)> {
        let leases = self.local.leases.as_mut()?;
        leases.sweep(self.latest);
        while let Some(Reverse((_, waiter))) = leases.woken.pop() {
            list.wake(waiter);
        }
        loop {
            match self.local.leases.as_mut()?.resolved.pop_front()? {
                Resolved::WakeFirst(line) => list.wake_first(line),
                Resolved::Operation(operation, usage) => return Some((operation, usage)),
                Resolved::WouldRefuse(resource, refusal) => {
                    if let Some(counts) = self.context(self.latest, resource).counts {
                        counts.stats.count_would_refuse(refusal.reason());
                        counts.blame_dry_runs(refusal.limit_bit());
                    }
                }
            }
        }
    }

    /// Takes the store's answer to the request of one lease, in the trip with this number.
    pub(crate) fn take_grant(
        &mut self,
        (Sender { lease: id, known_debt }, trip): (Sender, u64),
        asked: (&Ask, Instant),
        grant: Grant,
        is_fresh: bool,
    ) {
        let cx = &mut self.context(self.latest, ResourceId::UNMATCHED);
        let (Some(leases), now) = (&mut cx.local.leases, cx.now) else { return };
        // In an outage, other workers may have spent from the table what the store has not heard of.
        let (nodes, may_loosen) = (leases.nodes, !leases.is_down);
        let Some(lease) = leases.get(id) else { return };
        let Subject { limit, tag, .. } = lease.subject;
        let owed = lease.owed_beyond(now, known_debt).saturating_mul(nodes);
        leases.receive(now, (id, trip), asked, grant, is_fresh);
        let limit = cx.plan.limit(LimitRef::new(limit));
        if let Some(limit) = limit.filter(|limit| is_fresh && limit.cluster.is_some() && !asked.0.keeps_tier)
        {
            let tier = limit
                .tiers
                .as_ref()
                .and_then(|tiers| tiers.list.iter().find(|tier| tier.rule == asked.0.rule));
            cx.update_table(limit, tag, |table, _| {
                let (place, _) = Allowance { limit, tag, tier }.place(table, now);
                table.own_meter(place).into_iter().for_each(|mut it| it.mirror(grant, owed, may_loosen));
                Edit::write(())
            });
        }
    }
}
