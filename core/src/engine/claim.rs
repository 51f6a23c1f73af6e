//! What an admitted call holds in an engine, and what a host can do with it besides ending the call.

use super::Engine;
use super::lists::Lists;
use super::step::{BulkheadStep, Protocol, Receipts, SystemStep};
use super::store::Store;
use crate::wait::list::WaitList;
use crate::{Instant, Reason, Refusal, ResourceId, Update};

/// What an admitted call holds in an [`Engine`]: its steps' receipts. It is plain data, and stays good when the
/// rules change while its call is in flight.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub(super) resource: ResourceId,
    pub(super) would_refuse: Option<Reason>,
    /// A bit for the position of each limit that would have refused it.
    pub(super) dry_refusals: u8,
    pub(super) receipts: Receipts,
}

impl Default for Claim {
    /// A claim on nothing.
    #[inline(always)]
    fn default() -> Self {
        Self {
            resource: ResourceId::UNMATCHED,
            would_refuse: None,
            dry_refusals: 0,
            receipts: Receipts::default(),
        }
    }
}

impl Claim {
    /// Whether it has a slot in a bulkhead, or under the cap on all calls in flight.
    #[inline]
    pub const fn has_slot(&self) -> bool {
        self.receipts.bulkhead.is_held || self.receipts.system.is_held
    }

    /// Why a `dry_run` rule would have refused the call, if one would have.
    pub const fn would_refuse(&self) -> Option<Reason> {
        self.would_refuse
    }

    pub(super) fn note_dry_refusal(&mut self, refusal: Refusal) {
        self.would_refuse = self.would_refuse.or(Some(refusal.reason()));
        self.dry_refusals |= refusal.limit_bit();
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// Renews the slots of a running call that would expire only because its host might have vanished.
    /// A `max_hold` in the rules is the user's own bound, and is not stretched.
    #[doc(hidden)]
    pub fn keep_alive(&mut self, now: Instant, claim: &mut Claim) {
        let (cx, receipts) = (&mut self.context(now, claim.resource).committing(), &mut claim.receipts);
        if cx.step::<BulkheadStep>().is_some_and(|step| step.renews_slots) {
            BulkheadStep::update(cx, &mut receipts.bulkhead, Update::Renewed);
        }
        if cx.step::<SystemStep<L>>().is_some_and(|step| step.renews_slots) {
            SystemStep::update(cx, &mut receipts.system, Update::Renewed);
        }
    }

    /// Refunds only some of a claim's limits: those whose positions in the resource have their bit set.
    #[doc(hidden)]
    pub fn refund_limits(
        &mut self,
        now: Instant,
        claim: &mut Claim,
        positions: u8,
        list: &mut impl WaitList,
    ) {
        if positions != 0 {
            let charges = &mut claim.receipts.limits;
            charges.update(&mut self.context(now, claim.resource).committing(), positions, Update::Refunded);
            charges.visit_lines(&mut |line| list.wake_first(line));
            charges.forget(positions);
        }
    }
}
