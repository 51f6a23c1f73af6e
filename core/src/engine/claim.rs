//! What an admitted call holds in an engine, and giving it back. A claim names things by identity, so it
//! stays good when the rules change while its call is in flight.

use super::cells::Cells;
use super::plan::{LimitRef, Lists, MAX_LIMITS};
use super::store::Store;
use crate::breaker::circuit::Pass;
use crate::breaker::history::AnyWindow;
use crate::keyed::table::{KeyedReceipt, Tag};
use crate::limiter::meter::{Any, Meter, Receipt};
use crate::{Instant, Reason, ResourceId, Update};

/// A charge to one limit or bulkhead. All zeros is none.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    id: u64,
    index: u32,
    born: u32,
    tag: Tag,
    mark: u64,
}

impl Held {
    const NONE: Self = Self { id: 0, index: 0, born: 0, tag: Tag::VACANT, mark: 0 };

    #[inline]
    pub fn new(LimitRef { id, index }: LimitRef, born: u32, charge: KeyedReceipt) -> Self {
        Self { id, index, born, tag: charge.tag, mark: charge.receipt.mark }
    }
}

/// What an admitted call holds in an [`Engine`](super::Engine).
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub(super) resource: Option<ResourceId>,
    pub(super) pass: Option<Pass>,
    pub(super) system_slot: Option<Instant>,
    pub(super) would_refuse: Option<Reason>,
    pub(super) cost: u32,
    /// The resource's limits in order, and then its bulkhead.
    pub(super) held: [Held; MAX_LIMITS + 1],
}

impl Claim {
    pub(super) const BULKHEAD: usize = MAX_LIMITS;

    #[inline]
    pub(super) const fn new(resource: Option<ResourceId>, cost: u32) -> Self {
        Self { resource, pass: None, system_slot: None, would_refuse: None, cost, held: [Held::NONE; _] }
    }

    /// Why a `dry_run` rule would have refused the call, if one would have.
    pub const fn would_refuse(&self) -> Option<Reason> {
        self.would_refuse
    }
}

impl<L: Lists, S: Store> Cells<'_, L, S> {
    #[inline(always)]
    pub fn update_claim(&mut self, claim: &mut Claim, update: Update) {
        let resource = self.plan.resource(claim.resource);
        let [limits @ .., bulkhead] = &mut claim.held;
        if let Update::Ended(outcome, latency) = update
            && let Some((resource, pass)) =
                resource.filter(|resource| resource.breaker.is_set()).zip(claim.pass)
        {
            self.resource(resource, |cell| (cell.circuit.record::<AnyWindow>(pass, outcome, latency), true));
        }
        if Meter::heeds(false, update) {
            limits
                .iter_mut()
                .filter(|held| held.id != 0)
                .for_each(|held| self.update_held(held, claim.cost, update));
        }
        if Meter::heeds(true, update) && bulkhead.id != 0 {
            self.update_held(bulkhead, claim.cost, update);
        }
        if let Some(queue) =
            resource.and_then(|resource| resource.queue.as_ref()).filter(|_| update == Update::Released)
        {
            self.line(queue, |line| line.offer_turn());
        }

        let concerns_system = claim.system_slot.is_some() || matches!(update, Update::Ended(..));
        if concerns_system && self.plan.system.rule.heeds(update) {
            let taken_at = claim.system_slot.unwrap_or_default();
            let renewed = self.system(|cell| {
                let mut taken_at = taken_at;
                cell.pressure.update(&mut taken_at, update);
                (taken_at, true)
            });
            claim.system_slot = claim.system_slot.map(|taken_at| renewed.unwrap_or(taken_at));
        }
    }

    fn update_held(&mut self, held: &mut Held, cost: u32, update: Update) {
        let Some(limit) = self.plan.limit(LimitRef { id: held.id, index: held.index }) else { return };
        let (now, before) = (self.now, *held);
        let mark = self.table(limit, held.tag, |table, born| {
            let mut charge = KeyedReceipt { tag: before.tag, receipt: Receipt { mark: before.mark, cost } };
            if born == before.born {
                table.update::<Any>(now, &mut charge, update);
            }
            (charge.receipt.mark, born == before.born)
        });
        held.mark = mark.unwrap_or(held.mark);
    }

    /// Gives back the charges of an admission that lost a race part of the way through.
    #[cold]
    pub fn undo(&mut self, claim: &mut Claim) {
        self.must_land = true;
        self.update_claim(claim, Update::Refunded);
        self.update_claim(claim, Update::Released);
        self.must_land = false;
    }
}
