//! Fast paths through an engine that has its state to itself, for the two simplest kinds of rules: a limit alone,
//! and a breaker alone. They decide as the general path does. `None` means that the call must take that path.

use super::Engine;
use super::claim::Claim;
use super::limit::Limit;
use super::lists::Lists;
use super::memory::Memory;
use super::plan::{Mode, Resource, steps_at};
use super::step::{BreakerStep, Step, SystemStep};
use super::tiers::Allows;
use crate::breaker::circuit::Pass;
use crate::keyed::table::Tag;
use crate::limiter::fixed_window::Fixed;
use crate::limiter::meter::{Any, Meter};
use crate::limiter::rule::Method;
use crate::limiter::token_bucket::Tokens;
use crate::{Duration, Instant, Key, Outcome, ResourceId, Update};

/// Which fast path a resource's rules allow.
#[derive(Clone, Copy, Debug)]
pub(super) enum FastPath {
    None,
    /// The limit's position in the plan.
    Limit(usize),
    /// The positions of the two steps whose cells can refuse a call.
    Breaker {
        system: usize,
        breaker: usize,
    },
}

impl FastPath {
    pub fn choose<L: Lists>(resource: &Resource<L>, steps: &[Step<L>], limits: &[Limit<L>]) -> Self {
        let (mut system, mut breaker, mut limit) = (None, None, None);
        for step in steps_at(steps, &resource.chain.steps) {
            // There is no catch-all arm, so that a new kind of step cannot be skipped by mistake.
            match step {
                Step::System(step) if step.is_unset() => system = Some(step),
                Step::Breaker(step) if step.retry.matters_only_on_failure() => breaker = Some(step),
                Step::Limit(step) if limit.is_none() && !step.is_dry_run => limit = step.limit.find(limits),
                Step::Access(_)
                | Step::Switch(_)
                | Step::System(_)
                | Step::Breaker(_)
                | Step::KeyedBreaker(_)
                | Step::Adaptive(_)
                | Step::Bulkhead(_)
                | Step::Limit(_) => return Self::None,
            }
        }
        let is_simple = |limit: &Limit<L>| {
            let is_same_for_all = limit.overrides.is_empty() && limit.tiers.is_none();
            limit.rule.is_plain()
                && is_same_for_all
                && limit.allows == Allows::Rate
                && limit.cluster.is_none()
        };
        match (system, breaker, limit) {
            _ if resource.mode != Mode::Enforce || resource.timeout != Duration::MAX => Self::None,
            (Some(_), Some(step), Some(limit)) if !step.breaker.is_set() && is_simple(limit) => {
                Self::Limit(limit.reference.index as usize)
            }
            (Some(system), Some(breaker), None) => {
                Self::Breaker { system: system.cell.index as usize, breaker: breaker.cell.index as usize }
            }
            _ => Self::None,
        }
    }
}

#[inline(never)]
fn spend(mut meter: Meter<'_>, now: Instant, cost: u32) -> bool {
    meter.spend_fast::<Any>(now, cost).is_ok()
}

impl<L: Lists> Engine<L, Memory<L>> {
    /// Admits or refuses a call that will not wait, where the rules are one resource with one limit. It keeps no
    /// statistics and reads no manual switch, so it is for a host that offers neither.
    #[doc(hidden)]
    #[inline(always)]
    pub fn spend_fast(&mut self, now: Instant, key: Option<Key<'_>>, cost: u32) -> Option<bool> {
        let [Resource { fast_path: FastPath::Limit(index), .. }] = *self.plan.resources else { return None };
        let pages = self.store.table(index)?;
        self.latest = self.latest.max(now);
        if self.local.blocks.is_active(self.latest) {
            return None;
        }
        let (mut table, index) = if pages.head.slots == 1 {
            (pages.page(Tag::VACANT)?, 0)
        } else {
            let tag = Tag::of(key?.hash(pages.head.seed));
            let table = pages.page(tag)?;
            let index = table.slot_of(tag)?;
            (table, index)
        };
        table.head.seen = self.latest;
        let mut meter = table.meter(index)?;
        Some(match meter.rule.method() {
            Method::TokenBucket => meter.spend_fast::<Tokens>(self.latest, cost).is_ok(),
            Method::FixedWindow => meter.spend_fast::<Fixed>(self.latest, cost).is_ok(),
            _ => spend(meter, self.latest, cost),
        })
    }

    /// Admits a call that holds nothing and has no deadline, through a closed breaker. The number that it returns
    /// stands for the call's claim.
    #[doc(hidden)]
    #[inline(always)]
    pub fn pass_fast(&mut self, now: Instant, resource: ResourceId) -> Option<u32> {
        let resource = self.plan.resource(resource)?;
        let FastPath::Breaker { system, breaker } = resource.fast_path else { return None };
        let system = SystemStep::<L>::view(self.store.body(self.placement.cells.get(system)?)?)?;
        if system.pressure.is_watching() || !system.switch.admits(resource.priority) {
            return None;
        }
        self.latest = self.latest.max(now);
        let cell = BreakerStep::view(self.store.body(self.placement.cells.get(breaker)?)?)?;
        let pass = cell.circuit.head.free_pass()?;
        if !cell.switch.admits(resource.priority) || cell.retry.check(self.latest).is_err() {
            return None;
        }
        self.counts.get_mut(resource.index())?.stats.count_admission(None);
        Some(pass.epoch())
    }

    /// Ends a call that [passed](Self::pass_fast) at `start`, and has succeeded.
    #[doc(hidden)]
    #[inline(always)]
    pub fn succeed_fast(
        &mut self,
        now: Instant,
        resource: ResourceId,
        pass: u32,
        start: Instant,
    ) -> Option<()> {
        let cx = &mut self.context(now, resource).committing();
        let latency = cx.now - start;
        cx.step::<BreakerStep>()?.record(cx, Pass::free(pass), Outcome::Success, latency);
        let stats = &mut cx.counts.as_mut()?.stats;
        stats.count_update(Update::Ended(Outcome::Success, latency), cx.resource.slow_call);
        stats.count_update(Update::Released, cx.resource.slow_call);
        Some(())
    }
}

impl Claim {
    /// The claim of a call that [passed by the fast path](Engine::pass_fast), for ending it in any other way.
    pub fn of_fast_pass(resource: ResourceId, pass: u32) -> Self {
        let mut claim = Self { resource, ..Self::default() };
        claim.receipts.breaker = Some(Pass::free(pass));
        claim
    }
}
