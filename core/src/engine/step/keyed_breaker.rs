//! A breaker, and a pause, for each key. A key that finds no slot has neither, so one key never trips another.

use super::{Protocol, Stage};
use crate::breaker::circuit::Pass;
use crate::breaker::history::AnyWindow;
use crate::breaker::rule::BreakerRule;
use crate::breaker::slot::KeyBreaker;
use crate::engine::context::Context;
use crate::engine::limit::{Limit, LimitRef};
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::keyed::table::Tag;
use crate::limiter::meter::Any;
use crate::refusal::both;
use crate::{BreakerState, Call, Duration, Refusal, Update, Verdict};

/// A resource's breakers. It follows the resource's [`BreakerStep`](super::BreakerStep), which has its switches.
pub struct KeyedBreakerStep {
    /// The table that holds them.
    pub table: LimitRef,
    /// Their settings.
    pub breaker: BreakerRule,
}

/// A call's pass, and its key.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct KeyPass {
    tag: Tag,
    pub pass: Option<Pass>,
}

impl KeyedBreakerStep {
    fn tag<L: Lists>(&self, cx: &Context<'_, L, impl Store>, call: &Call<'_>) -> Tag {
        let tag = cx.plan.limit(self.table).and_then(|table| cx.placement.tag(table, table.key_of(call)));
        tag.unwrap_or_default()
    }

    /// Edits a key's breaker. `Ok(None)` means that it has none.
    fn edit<L: Lists, T>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        tag: Tag,
        edit: &dyn Fn(&mut KeyBreaker<'_>) -> Edit<T>,
    ) -> Result<Option<T>, Refusal> {
        let (now, limit) = (cx.now, cx.plan.limit(self.table).ok_or(Refusal::CONTENDED)?);
        let result = cx.update_table(limit, tag, |table, _| {
            let (rule, place) = (self.breaker.in_table(table.rule), table.place::<Any>(now, tag));
            let Some(mut breaker) =
                rule.as_ref().and_then(|rule| KeyBreaker::open(rule, table.own_meter(place)?))
            else {
                return Edit::read(None);
            };
            let Edit { result, must_write } = edit(&mut breaker);
            if must_write {
                breaker.remember();
            }
            Edit::write_if(must_write, Some(result))
        });
        cx.findings.has_overflowed |= matches!(result, Some(None));
        result.ok_or(Refusal::CONTENDED)
    }

    /// Asks the key's breaker. With `wait`, the call is admitted, and may be a probe.
    #[inline(never)]
    fn ask<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        receipt: &mut KeyPass,
        wait: Option<Duration>,
    ) -> Verdict {
        let (is_forced, held) = (cx.findings.is_forced, receipt.pass);
        let answer = self.edit(cx, receipt.tag, &|breaker| {
            let is_current = held.is_some_and(|pass| breaker.circuit.is_current(pass));
            if is_forced || is_current {
                return Edit::read((breaker.check_pause(), held));
            }
            let verdict = both(breaker.circuit.check(), breaker.check_pause());
            match (breaker.circuit.head.free_pass(), wait.filter(|_| verdict.is_ok())) {
                (None, Some(wait)) => Edit::write((verdict, Some(breaker.circuit.commit(wait)))),
                (pass, _) => Edit::read((verdict, pass)),
            }
        })?;
        let (verdict, pass) = answer.unwrap_or((Ok(Duration::ZERO), None));
        receipt.pass = pass;
        verdict.map_err(Refusal::for_key)
    }

    pub(in crate::engine) fn pause<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        time: Duration,
    ) {
        _ = self.edit(cx, self.tag(cx, call), &|breaker| {
            breaker.pause(time);
            Edit::write(())
        });
    }

    pub(in crate::engine) fn state<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
    ) -> Option<BreakerState> {
        self.edit(cx, self.tag(cx, call), &|breaker| Edit::read(breaker.circuit.head.state())).ok()?
    }

    #[inline(never)]
    fn record<L: Lists>(cx: &mut Context<'_, L, impl Store>, receipt: KeyPass, update: Update) {
        if let (Update::Ended(outcome, latency), Some(pass), Some(step)) =
            (update, receipt.pass, cx.step::<Self>())
        {
            _ = step.edit(cx, receipt.tag, &|breaker| {
                breaker.circuit.record::<AnyWindow>(pass, outcome, latency);
                Edit::write(())
            });
        }
    }
}

impl<L: Lists> Protocol<L> for KeyedBreakerStep {
    type Receipt = KeyPass;

    fn stage(&self) -> Stage {
        Stage::Gate
    }

    fn link(&mut self, _: u32, limits: &[Limit<L>]) {
        self.table.link(limits);
    }

    /// A closed breaker gives its pass at once, since that changes nothing.
    #[inline(never)]
    fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, receipt: &mut KeyPass) -> Verdict {
        receipt.tag = self.tag(cx, call);
        self.ask(cx, receipt, None)
    }

    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        _: &Call<'_>,
        wait: Duration,
        receipt: &mut KeyPass,
    ) -> Verdict {
        if receipt.pass.is_some() { Ok(Duration::ZERO) } else { self.ask(cx, receipt, Some(wait)) }
    }

    fn recheck(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        receipt: &mut KeyPass,
    ) -> Result<(), Refusal> {
        receipt.tag = self.tag(cx, call);
        self.ask(cx, receipt, Some(Duration::ZERO)).map(drop)
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, receipt: &mut KeyPass, update: Update) {
        if receipt.pass.is_some() {
            Self::record(cx, *receipt, update);
        }
    }
}
