//! The limit of an adaptive bulkhead. The bulkhead's own step keeps the slots, and fills no more than this allows.

use bytemuck::{Pod, Zeroable};

use super::{Protocol, Stage};
use crate::bulkhead::estimator::{AdaptiveRule, Estimator};
use crate::engine::cell::{CellRef, Header, Layout, split, words_of};
use crate::engine::context::Context;
use crate::engine::limit::Limit;
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::saved::{Bytes, Handover, Kind};
use crate::{Call, Duration, Outcome, Refusal, Update, Verdict};

/// Finds a resource's concurrency limit.
pub struct AdaptiveStep {
    cell: CellRef,
    rule: AdaptiveRule,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Body {
    rule: AdaptiveRule,
    estimator: Estimator,
}

impl AdaptiveStep {
    /// The step for the resource with this identity.
    pub const fn new(resource: u64, rule: AdaptiveRule) -> Self {
        Self { cell: CellRef::new(resource), rule }
    }

    fn edit<L: Lists, T>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        mut edit: impl FnMut(&mut Body) -> Edit<T>,
    ) -> Option<T> {
        cx.update(self, |body| Some(edit(split(body)?.0)))
    }

    /// The present limit for calls of normal priority.
    pub(in crate::engine) fn limit<L: Lists>(&self, cx: &mut Context<'_, L, impl Store>) -> Option<u32> {
        self.edit(cx, |body| Edit::read(body.estimator.limit(&body.rule)))
    }

    #[inline(never)]
    fn record<L: Lists>(
        cx: &mut Context<'_, L, impl Store>,
        outcome: Outcome,
        latency: Duration,
    ) -> Option<()> {
        let now = cx.now;
        cx.step::<Self>()?.edit(cx, |Body { rule, estimator }| {
            estimator.record(rule, now, outcome, latency);
            Edit::write(())
        })
    }
}

impl<L: Lists> Protocol<L> for AdaptiveStep {
    /// Whether the call was admitted under the limit, and so says something about it.
    type Receipt = bool;

    fn stage(&self) -> Stage {
        Stage::Gate
    }

    fn link(&mut self, index: u32, _: &[Limit<L>]) {
        self.cell.index = index;
    }

    fn cell(&self) -> Option<&dyn Layout> {
        Some(self)
    }

    #[inline(never)]
    fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, _: &mut bool) -> Verdict {
        let limit =
            self.edit(cx, |body| Edit::read(body.estimator.limit_for(&body.rule, call.get_priority())));
        cx.findings.concurrency_limit = Some(limit.ok_or(Refusal::CONTENDED)?);
        Ok(Duration::ZERO)
    }

    fn commit(
        &self,
        _: &mut Context<'_, L, impl Store>,
        _: &Call<'_>,
        _: Duration,
        counts: &mut bool,
    ) -> Verdict {
        *counts = true;
        Ok(Duration::ZERO)
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, counts: &mut bool, update: Update) {
        if let (true, Update::Ended(outcome, latency)) = (*counts, update) {
            Self::record(cx, outcome, latency);
        }
    }
}

impl Layout for AdaptiveStep {
    fn name(&self) -> (Kind, CellRef) {
        (Kind::Adaptive, self.cell)
    }

    fn body_words(&self) -> u64 {
        words_of::<Body>() as u64
    }

    fn lay_out(&self, body: &mut [u64], _: Header, _: u64) -> Option<()> {
        *split(body)?.0 = Body { rule: self.rule, estimator: Estimator::NEW };
        Some(())
    }

    fn adopt(&self, body: &mut [u64], mut old: Bytes<'_>, _: Handover) -> Option<()> {
        split::<Body>(body)?.0.estimator = old.read::<Body>()?.estimator;
        Some(())
    }

    /// What was learnt before a restart may no longer hold, and takes only seconds to learn again.
    fn restore(&self, _: &mut [u64], _: Header, _: u64, _: (Bytes<'_>, Handover)) -> Option<()> {
        Some(())
    }
}
