//! A resource's breaker, its manual switch and its retries, which share one cell. Every resource has this step, for
//! the sake of the switch.

use bytemuck::{Pod, Zeroable};

use super::{Protocol, Stage};
use crate::breaker::circuit::{Circuit, CircuitHead, Pass};
use crate::breaker::convert::OldCircuit;
use crate::breaker::history::AnyWindow;
use crate::breaker::rule::BreakerRule;
use crate::engine::breaker_cache::Entry;
use crate::engine::cell::{CellRef, Header, Layout, split, split_slice, words_of};
use crate::engine::context::Context;
use crate::engine::limit::Limit;
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::refusal::both;
use crate::run::retry::{RetryRule, RetryState};
use crate::saved::{Bytes, Handover, Kind};
use crate::{
    BreakerState, Call, Change, Duration, Force, Instant, Outcome, Priority, Refusal, Switch, Update, Verdict,
};

/// A resource's breaker and retries.
pub struct BreakerStep {
    pub(in crate::engine) cell: CellRef,
    pub(in crate::engine) breaker: BreakerRule,
    pub(in crate::engine) retry: RetryRule,
    /// Whether the breakers are in a [`KeyedBreakerStep`](super::KeyedBreakerStep). An operator forces them all here.
    pub is_keyed: bool,
}

/// The start of the cell's body. The breaker's timers and its history follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    switch: Switch,
    padding: [u8; 6],
    retry_rule: RetryRule,
    retry: RetryState,
    breaker_rule: BreakerRule,
    breaker: CircuitHead,
}

pub(in crate::engine) struct BreakerCell<'a> {
    pub switch: &'a mut Switch,
    pub retry_rule: &'a RetryRule,
    pub retry: &'a mut RetryState,
    pub circuit: Circuit<'a>,
}

impl BreakerCell<'_> {
    /// Whether it admits every call, and would decide no differently for hearing of successes late.
    fn is_healthy(&mut self, now: Instant) -> bool {
        self.switch.admits(Priority::Low) && self.retry.check(now).is_ok() && self.circuit.is_healthy()
    }
}

impl BreakerStep {
    /// The step for the resource with this identity. Either rule may be `NONE`.
    pub const fn new(resource: u64, breaker: BreakerRule, retry: RetryRule) -> Self {
        Self { cell: CellRef::new(resource), breaker, retry, is_keyed: false }
    }

    #[inline(always)]
    pub(in crate::engine) fn view(body: &mut [u64]) -> Option<BreakerCell<'_>> {
        let (Start { switch, retry_rule, retry, breaker_rule, breaker, .. }, rest) = split(body)?;
        let (timers, history) = split_slice(rest, breaker_rule.timer_count())?;
        let history = bytemuck::must_cast_slice_mut(history);
        let circuit = Circuit { rule: breaker_rule, head: breaker, timers, history };
        Some(BreakerCell { switch, retry_rule, retry, circuit })
    }

    /// Edits the cell at the present time, and reports the breaker's changes of state. They are taken from the cell
    /// inside the edit, so an edit that is repeated reports them once.
    #[inline(always)]
    pub(in crate::engine) fn edit<L: Lists, S: Store, T>(
        &self,
        cx: &mut Context<'_, L, S>,
        mut edit: impl FnMut(&mut BreakerCell<'_>) -> Edit<T>,
    ) -> Option<T> {
        let (now, cached) = (cx.now, cx.cache_entry());
        let (result, mut transitions, was_healthy, entry) = cx.update(
            self,
            #[inline(always)]
            |body| {
                let mut cell = Self::view(body)?;
                // A probe may expire.
                let is_probing = cell.circuit.head.state() == BreakerState::HalfOpen;
                let was_healthy = S::IS_SHARED && cell.is_healthy(now);
                cell.circuit.advance(now);
                let has_flushed = cached.is_some_and(|entry| entry.write_to(&mut cell.circuit));
                let Edit { result, must_write } = edit(&mut cell);
                let transitions = core::mem::take(&mut cell.circuit.head.unreported);
                let entry = (S::IS_SHARED && cell.is_healthy(now)).then(|| Entry::of(&cell.circuit, now));
                let result = (result, transitions, was_healthy, entry.flatten());
                Some(Edit::write_if(must_write || is_probing || has_flushed, result))
            },
        )?;
        if S::IS_SHARED {
            cx.update_cache(was_healthy, entry);
        }
        while let Some(state) = transitions.poll() {
            cx.local.push_event(Change::Breaker(state), Some(cx.resource.id));
        }
        Some(result)
    }

    /// Sends a probe if one is due, and earns the call's share of a retry.
    #[inline(never)]
    fn admit<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        wait: Duration,
    ) -> Result<Pass, Refusal> {
        let pass = self.edit(cx, |cell| {
            let pass = cell.circuit.check().map(|_| {
                cell.retry.commit(cell.retry_rule, call);
                cell.circuit.commit(wait)
            });
            Edit::write_if(pass.is_ok(), pass)
        });
        pass.ok_or(Refusal::CONTENDED)?
    }

    #[inline(always)]
    pub(in crate::engine) fn record<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        pass: Pass,
        outcome: Outcome,
        latency: Duration,
    ) {
        let is_plain_success = outcome == Outcome::Success && latency <= self.breaker.slow_after();
        if self.breaker.is_set() && !(is_plain_success && cx.hold_success(pass)) {
            self.edit(cx, |cell| {
                cell.circuit.record::<AnyWindow>(pass, outcome, latency);
                Edit::write(())
            });
        }
    }
}

impl<L: Lists> Protocol<L> for BreakerStep {
    type Receipt = Option<Pass>;

    fn stage(&self) -> Stage {
        Stage::Gate
    }

    fn link(&mut self, index: u32, _: &[Limit<L>]) {
        self.cell.index = index;
    }

    fn cell(&self) -> Option<&dyn Layout> {
        Some(self)
    }

    /// A closed breaker gives its pass at once, since that changes nothing.
    #[inline(always)]
    fn check(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        pass: &mut Option<Pass>,
    ) -> Verdict {
        *pass = cx.cached_pass();
        if pass.is_some() {
            return Ok(Duration::ZERO);
        }
        let (now, priority) = (cx.now, call.get_priority());
        let answer = self.edit(cx, |cell| {
            let verdict =
                both(cell.switch.verdict(priority), both(cell.circuit.check(), cell.retry.check(now)));
            Edit::read((verdict, cell.circuit.head.free_pass(), cell.circuit.head.is_forced()))
        });
        let verdict;
        (verdict, *pass, cx.findings.is_forced) = answer.ok_or(Refusal::CONTENDED)?;
        verdict
    }

    #[inline(always)]
    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        wait: Duration,
        pass: &mut Option<Pass>,
    ) -> Verdict {
        if pass.is_none() || self.retry.has_budget() {
            *pass = Some(self.admit(cx, call, wait)?);
        }
        Ok(Duration::ZERO)
    }

    fn recheck(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        pass: &mut Option<Pass>,
    ) -> Result<(), Refusal> {
        let (now, priority, old_pass) = (cx.now, call.get_priority(), *pass);
        let new_pass = self.edit(cx, |cell| {
            let mut pass = old_pass;
            let verdict = both(cell.switch.verdict(priority), cell.retry.check(now))
                .and_then(|_| pass.as_mut().map_or(Ok(()), |pass| cell.circuit.recheck(pass)));
            let is_forced = cell.circuit.head.is_forced();
            Edit::write_if(cell.circuit.head.free_pass().is_none(), verdict.map(|()| (pass, is_forced)))
        });
        (*pass, cx.findings.is_forced) = new_pass.ok_or(Refusal::CONTENDED)??;
        Ok(())
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, pass: &mut Option<Pass>, update: Update) {
        if let (Update::Ended(outcome, latency), Some(pass)) = (update, *pass)
            && let Some(step) = cx.step::<Self>()
        {
            step.record(cx, pass, outcome, latency);
        }
    }
}

impl Layout for BreakerStep {
    #[inline(always)]
    fn name(&self) -> (Kind, CellRef) {
        (Kind::Resource, self.cell)
    }

    fn body_words(&self) -> u64 {
        let history = self.breaker.history_bytes().div_ceil(8);
        words_of::<Start>().wrapping_add(self.breaker.timer_count()).wrapping_add(history) as u64
    }

    fn lay_out(&self, body: &mut [u64], _: Header, seed: u64) -> Option<()> {
        let (start, _) = split::<Start>(body)?;
        (start.breaker_rule, start.retry_rule, start.retry) =
            (self.breaker, self.retry, RetryState::new(seed));
        Some(())
    }

    fn adopt(&self, body: &mut [u64], mut old: Bytes<'_>, handover: Handover) -> Option<()> {
        let (mut cell, start) = (Self::view(body)?, old.read::<Start>()?);
        *cell.switch = start.switch;
        cell.retry.adopt(cell.retry_rule, start.retry, handover);
        if cell.circuit.rule.is_set() && start.breaker_rule.is_set() {
            cell.circuit.adopt(&OldCircuit::with(start.breaker_rule, start.breaker, old)?, handover);
        } else if start.breaker.is_forced() && (self.is_keyed || cell.circuit.rule.is_set()) {
            cell.circuit.force(if start.breaker.free_pass().is_some() { Force::Closed } else { Force::Open });
            cell.circuit.head.unreported = Default::default();
        }
        Some(())
    }
}
