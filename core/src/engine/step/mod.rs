//! The steps that a call faces. Each kind is a policy in a file of its own, and all follow one `Protocol`.

#![allow(missing_debug_implementations)]

mod access;
mod adaptive;
mod allowance;
mod breaker;
mod bulkhead;
mod charges;
mod keyed_breaker;
mod limit;
mod switch;
mod system;

pub use self::access::AccessStep;
pub use self::adaptive::AdaptiveStep;
pub(super) use self::allowance::Allowance;
#[cfg(feature = "std")]
pub(super) use self::allowance::Charge;
pub use self::breaker::BreakerStep;
pub use self::bulkhead::BulkheadStep;
pub(super) use self::charges::Charges;
pub use self::keyed_breaker::KeyedBreakerStep;
pub use self::limit::LimitStep;
pub use self::switch::SwitchStep;
pub use self::system::SystemStep;
use super::cell::Layout;
use super::context::Context;
use super::limit::Limit;
use super::lists::Lists;
use super::store::Store;
use crate::breaker::circuit::Pass;
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{Call, Duration, Refusal, Update, Verdict};

/// When a step is asked. Steps of one stage keep the order that the plan gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It says who may call. That comes first, since a caller who is kept out must get no fallback.
    Access,
    /// It goes by the rules alone, so a call that it turns away touches no state.
    Screen,
    /// It goes by the health of the host or of the resource. A commit here cannot always be undone, so these are
    /// committed to last.
    Gate,
    /// It hands out a part of something limited. Its `commit` must check too, and be undone by a refund and a release.
    Allowance,
    /// It is committed to once the call is admitted, and its refusal is only counted.
    DryRun,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Access, Self::Screen, Self::Gate, Self::Allowance, Self::DryRun];
}

/// What every kind of step does: it is checked, then committed to, and then updated by its receipt.
///
/// Another worker may change a cell between any two of these, and the rules may change before an update.
#[allow(unused_variables)]
pub(super) trait Protocol<L: Lists> {
    /// What the steps of this kind must remember about an admitted call. The default holds nothing.
    type Receipt: Copy + Default;

    fn stage(&self) -> Stage;

    /// Whether it is from the rule file's `global`, which a resource's `dry_run` does not soften.
    fn is_global(&self) -> bool {
        false
    }

    /// Learns its position in the plan, and where the limits are.
    fn link(&mut self, index: u32, limits: &[Limit<L>]) {}

    /// The cell for its state, if it has one to itself.
    fn cell(&self) -> Option<&dyn Layout> {
        None
    }

    /// Says whether, and after what wait, the call could be admitted. It spends nothing.
    fn check(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        receipt: &mut Self::Receipt,
    ) -> Verdict;

    /// Admits a call that starts after `wait`. This can still refuse, if another worker has got there first.
    #[inline(always)]
    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        wait: Duration,
        receipt: &mut Self::Receipt,
    ) -> Verdict {
        Ok(Duration::ZERO)
    }

    /// Says whether a call that was delayed may still start.
    fn recheck(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        receipt: &mut Self::Receipt,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Records, settles, refunds, renews or releases what a receipt holds. The step that wrote it may be gone.
    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, receipt: &mut Self::Receipt, update: Update) {}

    /// What the call would have to wait for, if the step keeps a line.
    #[inline(always)]
    fn forecast(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        waiters: &mut Waiters<'_>,
        forecast: &mut Forecast,
    ) {
    }

    /// Visits the lines to which this update of a receipt may have given something back.
    fn lines_freed(receipt: &Self::Receipt, update: Update, visit: &mut dyn FnMut(Line)) {}
}

/// One of the kinds of [`Step`].
pub(super) trait Variant<L: Lists> {
    /// The step, if it is of this kind.
    fn of(step: &Step<L>) -> Option<&Self>;
}

/// Defines [`Step`] and [`Receipts`], and passes each method of [`Protocol`] on to the right kind.
macro_rules! steps {
    ($($(#[$doc:meta])* $variant:ident($kind:ty) => $field:ident: $receipt:ty,)+) => {
        /// One policy in a plan.
        // A tag of its own is quicker to match on than one that is hidden in a field.
        #[repr(u8)]
        pub enum Step<L: Lists> {
            $($(#[$doc])* $variant($kind),)+
        }

        /// A receipt for each kind of step.
        #[derive(Clone, Copy, Debug, Default)]
        pub(super) struct Receipts {
            $(pub $field: $receipt,)+
        }

        $(impl<L: Lists> Variant<L> for $kind {
            #[inline(always)]
            fn of(step: &Step<L>) -> Option<&Self> {
                if let Step::$variant(step) = step { Some(step) } else { None }
            }
        })+

        impl<L: Lists> Step<L> {
            pub(super) fn stage(&self) -> Stage {
                match self { $(Self::$variant(step) => Protocol::<L>::stage(step),)+ }
            }

            pub(super) fn is_global(&self) -> bool {
                match self { $(Self::$variant(step) => Protocol::<L>::is_global(step),)+ }
            }

            pub(super) fn link(&mut self, index: u32, limits: &[Limit<L>]) {
                match self { $(Self::$variant(step) => step.link(index, limits),)+ }
            }

            pub(super) fn cell(&self) -> Option<&dyn Layout> {
                match self { $(Self::$variant(step) => Protocol::<L>::cell(step),)+ }
            }

            #[inline(always)]
            pub(super) fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, receipts: &mut Receipts) -> Verdict {
                match self { $(Self::$variant(step) => step.check(cx, call, &mut receipts.$field),)+ }
            }

            #[inline(always)]
            pub(super) fn commit(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, wait: Duration, receipts: &mut Receipts) -> Verdict {
                match self { $(Self::$variant(step) => step.commit(cx, call, wait, &mut receipts.$field),)+ }
            }

            pub(super) fn recheck(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, receipts: &mut Receipts) -> Result<(), Refusal> {
                match self { $(Self::$variant(step) => step.recheck(cx, call, &mut receipts.$field),)+ }
            }

            #[inline(always)]
            pub(super) fn forecast(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, waiters: &mut Waiters<'_>, forecast: &mut Forecast) {
                match self { $(Self::$variant(step) => step.forecast(cx, call, waiters, forecast),)+ }
            }
        }

        impl Receipts {
            #[inline(always)]
            pub fn update<L: Lists>(&mut self, cx: &mut Context<'_, L, impl Store>, update: Update) {
                $(<$kind as Protocol<L>>::update(cx, &mut self.$field, update);)+
            }

            pub fn lines_freed<L: Lists>(&self, update: Update, visit: &mut dyn FnMut(Line)) {
                $(<$kind as Protocol<L>>::lines_freed(&self.$field, update, visit);)+
            }
        }
    };
}

steps! {
    /// Who may call.
    Access(AccessStep<L>) => access: (),
    /// A switch that the rules themselves have thrown.
    Switch(SwitchStep) => switch: (),
    /// System protection, and the manual switch over all resources.
    System(SystemStep<L>) => system: system::Slot,
    /// A resource's breaker, its manual switch and its retries.
    Breaker(BreakerStep) => breaker: Option<Pass>,
    /// A breaker and a pause for each key.
    KeyedBreaker(KeyedBreakerStep) => keyed_breaker: keyed_breaker::KeyPass,
    /// The limit of an adaptive bulkhead.
    Adaptive(AdaptiveStep) => adaptive: bool,
    /// A bound on the calls in flight.
    Bulkhead(BulkheadStep) => bulkhead: bulkhead::Slot,
    /// A rate limit.
    Limit(LimitStep) => limits: Charges,
}
