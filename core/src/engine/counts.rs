//! What an engine counts for each resource.

use super::Engine;
use super::breaker_cache;
use super::claim::Claim;
use super::limit::MAX_LIMITS;
use super::lists::Lists;
use super::plan::Plan;
use super::step::{LimitStep, Variant};
use super::store::Store;
use crate::math::bump;
use crate::run::fault::Cause;
use crate::{Call, Reason, Refusal, ResourceId, Stats};

/// What one of a resource's limits has done to that resource's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LimitStats {
    refused: u64,
    would_refuse: u64,
}

impl LimitStats {
    /// Calls whose refusal [named](Refusal::policy) it.
    pub const fn refused(&self) -> u64 {
        self.refused
    }

    /// Calls that it would have refused, but for `dry_run`.
    pub const fn would_refuse(&self) -> u64 {
        self.would_refuse
    }
}

#[derive(Default)]
pub(super) struct Counts {
    pub stats: Stats,
    by_limit: [LimitStats; MAX_LIMITS],
    /// Whether a full table has been reported under these rules.
    pub has_overflowed: bool,
    pub breaker: breaker_cache::Entry,
}

impl Refusal {
    /// For an engine's refusal that a limit gave, its [`policy`](Self::policy).
    #[inline]
    pub const fn limit_position(&self) -> Option<usize> {
        let is_by_limit = matches!(self.reason(), Reason::RateLimited | Reason::Blocked | Reason::TooCostly);
        if is_by_limit { Some(self.policy()) } else { None }
    }

    /// The same, as a bit.
    #[inline]
    pub(super) fn limit_bit(&self) -> u8 {
        self.limit_position().map_or(0, |position| 1u8.wrapping_shl(position as u32))
    }
}

impl Counts {
    #[inline]
    pub fn blame_limit(&mut self, refusal: &Refusal) {
        if let Some(limit) = refusal.limit_position().and_then(|position| self.by_limit.get_mut(position)) {
            bump(&mut limit.refused);
        }
    }

    /// Counts a call against the dry runs whose positions have their bit set.
    #[cold]
    pub fn blame_dry_runs(&mut self, positions: u8) {
        for (position, limit) in (0..u8::BITS).zip(&mut self.by_limit) {
            limit.would_refuse =
                limit.would_refuse.wrapping_add((positions.wrapping_shr(position) & 1).into());
        }
    }
}

impl<L: Lists> Plan<L> {
    pub(super) fn limit_steps(&self, resource: ResourceId) -> impl Iterator<Item = &LimitStep> {
        let steps = self.counted(resource).into_iter().flat_map(|resource| self.chain(resource));
        steps.filter_map(LimitStep::of)
    }

    /// The identity of a resource's limit at this position.
    pub fn limit_at(&self, resource: ResourceId, position: usize) -> Option<u64> {
        let mut steps = self.limit_steps(self.resource(resource).unwrap_or(&self.unmatched).id);
        steps.find(|step| usize::from(step.position) == position).map(|step| step.limit.id)
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    fn counts(&self, resource: ResourceId) -> Option<&Counts> {
        self.counts.get(self.plan.counted(resource)?.index())
    }

    /// What this engine has counted for a resource.
    pub fn stats(&self, resource: ResourceId) -> Option<&Stats> {
        self.counts(resource).map(|counts| &counts.stats)
    }

    /// The same for the resource's limit at this position. The `global` limits follow its own.
    pub fn limit_stats(&self, resource: ResourceId, position: usize) -> Option<LimitStats> {
        self.plan.limit_at(resource, position)?;
        self.counts(resource)?.by_limit.get(position).copied()
    }

    /// The identity of the limit that refused a call, if that is what became of it.
    #[doc(hidden)]
    pub fn refusing_limit(&self, call: &Call<'_>, cause: Cause) -> Option<u64> {
        let Cause::Refused(refusal) = cause else { return None };
        self.plan.limit_at(self.addressee(call), refusal.limit_position()?)
    }

    /// The same for the first dry run that would have.
    #[doc(hidden)]
    pub fn would_refuse_limit(&self, claim: &Claim) -> Option<u64> {
        let position = Some(claim.dry_refusals).filter(|bits| *bits != 0)?.trailing_zeros();
        self.plan.limit_at(claim.resource, position as usize)
    }

    /// Carries on the counts of each resource, and each limit, that another engine has too.
    pub(super) fn carry_counts_over(&mut self, old: &Self) {
        for (resource, counts) in
            self.plan.resources.iter().chain([&self.plan.unmatched]).zip(self.counts.iter_mut())
        {
            let Some(old_counts) = old.counts(resource.id) else { continue };
            counts.stats.clone_from(&old_counts.stats);
            for step in self.plan.limit_steps(resource.id) {
                let same = old.plan.limit_steps(resource.id).find(|old| old.limit.id == step.limit.id);
                let from = same.and_then(|old| old_counts.by_limit.get(usize::from(old.position)));
                if let Some((to, from)) = counts.by_limit.get_mut(usize::from(step.position)).zip(from) {
                    *to = *from;
                }
            }
        }
    }
}
