//! A bulkhead, and its queue.

use super::allowance::{Allowance, Charge};
use super::{Protocol, Stage};
use crate::engine::context::Context;
use crate::engine::limit::{Limit, LimitRef};
use crate::engine::lists::Lists;
use crate::engine::store::Store;
use crate::keyed::table::Tag;
use crate::limiter::meter::{Demand, Meter};
use crate::limiter::rule::LimitRule;
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{Call, Duration, Update, Verdict};

/// A bound on a resource's calls in flight.
pub struct BulkheadStep {
    /// Its slots.
    pub slots: LimitRef,
    /// Whether those expire only in case their host vanishes. See [`Engine::keep_alive`](crate::Engine::keep_alive).
    pub renews_slots: bool,
    /// How many calls may wait, for each key if it has one. They are in the host's wait list, so the queue has no cell.
    pub queue: u16,
    /// For how long.
    pub max_wait: Duration,
}

/// A call's slot.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Slot {
    charge: Charge,
    made_in: u32,
    pub is_held: bool,
}

impl BulkheadStep {
    /// Asks for a slot. It is taken if there is a receipt to put it in.
    #[inline(never)]
    fn ask<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        slot: Option<&mut Slot>,
    ) -> Verdict {
        let Some(allowance) = cx.plan.limit(self.slots).and_then(|slots| Allowance::find(cx, slots, call))
        else {
            return Ok(Duration::ZERO);
        };
        let usable = cx.findings.concurrency_limit.unwrap_or(u32::MAX);
        let promised = cx.local.promised_slots;
        let demand = |rule: &LimitRule| Demand {
            keep: rule.limit.saturating_sub(usable).saturating_add(promised),
            ..Demand::of(call, rule)
        };
        let drawn = allowance.draw(cx, demand, slot.is_some(), false);
        if let Some((slot, (charge, made_in))) = slot.zip(drawn.charge) {
            *slot = Slot { charge, made_in, is_held: true };
        }
        // No release of another key's call wakes this key's queue.
        drawn.verdict.map_err(|full| if drawn.is_shared { full.without_queue() } else { full })
    }
}

impl<L: Lists> Protocol<L> for BulkheadStep {
    type Receipt = Slot;

    fn stage(&self) -> Stage {
        Stage::Allowance
    }

    fn link(&mut self, _: u32, limits: &[Limit<L>]) {
        self.slots.link(limits);
    }

    fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, _: &mut Slot) -> Verdict {
        self.ask(cx, call, None)
    }

    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        _: Duration,
        slot: &mut Slot,
    ) -> Verdict {
        self.ask(cx, call, Some(slot))
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, slot: &mut Slot, update: Update) {
        if slot.is_held
            && Meter::handles(true, update)
            && let Some(step) = cx.step::<Self>().filter(|step| step.slots.id == slot.charge.limit)
        {
            slot.charge.update(cx, step.slots, (1, slot.made_in), update);
        }
    }

    #[inline(always)]
    fn forecast(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        waiters: &mut Waiters<'_>,
        forecast: &mut Forecast,
    ) {
        if self.queue > 0
            && let Some(slots) = cx.plan.limit(self.slots)
        {
            let tag = Allowance::find(cx, slots, call).filter(|_| slots.key.is_some()).map(|slots| slots.tag);
            let line = tag.map_or(Line(cx.resource.id()), |tag| Line(slots.id()).for_key(tag));
            #[cfg(feature = "std")]
            if cx.local.leases.is_some() {
                cx.local.promised_slots = waiters.promised_slots(line);
            }
            let queue = waiters.queue(line, self.queue.into(), self.max_wait).for_key(tag.is_some());
            *forecast = forecast.and(queue).and(waiters.slots(&slots.rule));
        }
    }

    fn lines_freed(slot: &Slot, update: Update, visit: &mut dyn FnMut(Line)) {
        if update == Update::Released && slot.charge.tag != Tag::VACANT {
            visit(slot.charge.line());
        }
    }
}
