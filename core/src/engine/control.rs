//! What an operator or a host can read and set in an engine, besides admitting calls.

use super::Engine;
use super::lists::Lists;
use super::plan::identify;
use super::step::{
    AdaptiveStep, BreakerStep, BulkheadStep, KeyedBreakerStep, LimitStep, SystemStep, Variant,
};
use super::store::{Edit, Store};
use crate::keyed::table::Tag;
use crate::limiter::meter::Any;
use crate::{BreakerState, Call, Duration, Force, Instant, Policy, ResourceId, Switch};

/// A reading for one of a rule file's gauges. `weir_rules::gauge_reading` makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reading(#[doc(hidden)] pub i64);

impl<L: Lists, S: Store> Engine<L, S> {
    /// Reads or moves a resource's manual switch or, with `None`, the one over all resources.
    /// It keeps its position through reloads. `action` may be run more than once.
    pub fn switch<T>(
        &mut self,
        now: Instant,
        resource: Option<ResourceId>,
        action: impl Fn(&mut Switch) -> T,
    ) -> Option<T> {
        let operate = |switch: &mut Switch| {
            let (result, event) = (action(switch), switch.poll_event());
            Edit::write_if(event.is_some(), (result, event))
        };
        let cx = &mut self.context(now, resource.unwrap_or(ResourceId::UNMATCHED)).committing();
        let (result, event) = match resource {
            None => cx.step::<SystemStep<L>>()?.edit(cx, |cell| operate(cell.switch))?,
            Some(_) => cx.step::<BreakerStep>()?.edit(cx, |cell| operate(cell.switch))?,
        };
        if let Some(event) = event {
            cx.local.push_event(event.change(), resource);
        }
        Some(result)
    }

    /// The state of a resource's breaker, if it has one. One with a `key` has no state of its own unless it is forced.
    pub fn breaker_state(&mut self, now: Instant, resource: ResourceId) -> Option<BreakerState> {
        let cx = &mut self.context(now, resource);
        let step = cx.step::<BreakerStep>().filter(|step| step.breaker.is_set() || step.is_keyed)?;
        let head = step.edit(cx, |cell| Edit::read(*cell.circuit.head))?;
        (!step.is_keyed || head.is_forced()).then_some(head.state())
    }

    /// The state of the breaker that a call faces, be it the resource's or its key's.
    pub fn breaker_state_for(&mut self, now: Instant, call: &Call<'_>) -> Option<BreakerState> {
        let resource = self.addressee(call);
        self.breaker_state(now, resource).or_else(|| {
            let cx = &mut self.context(now, resource);
            cx.step::<KeyedBreakerStep>()?.state(cx, call)
        })
    }

    /// Holds a resource's breaker open or closed, for every key, or lets it decide again. Returns whether there is such a breaker.
    pub fn force_breaker(&mut self, now: Instant, resource: ResourceId, force: Force) -> bool {
        let cx = &mut self.context(now, resource).committing();
        let step = cx.step::<BreakerStep>().filter(|step| step.breaker.is_set() || step.is_keyed);
        let forced = step.and_then(|step| {
            step.edit(cx, |cell| {
                cell.circuit.force(force);
                Edit::write(())
            })
        });
        forced.is_some()
    }

    /// How many calls of normal priority a resource's bulkhead allows in flight at present, if it has one with no key.
    pub fn concurrency_limit(&mut self, now: Instant, resource: ResourceId) -> Option<u32> {
        let cx = &mut self.context(now, resource);
        if let Some(step) = cx.step::<AdaptiveStep>() {
            return step.limit(cx);
        }
        let slots = cx.plan.limit(cx.step::<BulkheadStep>()?.slots).filter(|slots| slots.key.is_none())?;
        cx.update_table(slots, Tag::VACANT, |table, _| Edit::read(table.rule.limit))
    }

    /// Gives a gauge a reading. Returns whether there is such a gauge.
    pub fn set_gauge(&mut self, now: Instant, name: &str, Reading(reading): Reading) -> bool {
        let (cx, id) =
            (&mut self.context(now, ResourceId::UNMATCHED).committing(), identify(0, name.as_bytes()));
        let found = cx.step::<SystemStep<L>>().and_then(|step| {
            step.edit(cx, |cell| {
                let index = cell.pressure.gauges.iter().position(|gauge| gauge.id == id);
                Edit::write(index.is_some_and(|index| cell.pressure.set_gauge(index, reading)))
            })
        });
        found == Some(true)
    }

    /// Spends the call's cost from each of its resource's limits, whether or not it is there.
    pub fn charge(&mut self, now: Instant, call: &Call<'_>) {
        let cx = &mut self.context(now, self.addressee(call)).committing();
        for step in cx.plan.chain(cx.resource).filter_map(LimitStep::of) {
            let (Some(allowance), now) = (step.allowance(cx, call), cx.now) else { continue };
            cx.update_table(allowance.limit, allowance.tag, |table, _| {
                let (place, _) = allowance.place(table, now);
                Edit::write(table.commit::<Any>(place, call.cost, Duration::ZERO))
            });
        }
    }
}
