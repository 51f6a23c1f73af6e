//! A rate limit.

use super::allowance::{Allowance, Drawn};
use super::charges::Charges;
use super::{Protocol, Stage};
use crate::engine::context::Context;
use crate::engine::decide::Quota;
use crate::engine::limit::{Limit, LimitRef, MissingKey};
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::engine::tiers::Allows;
use crate::limiter::meter::{Any, Demand, Meter};
use crate::limiter::rule::LimitRule;
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Scope, Waiters};
use crate::{Call, Duration, Reason, Refusal, Update, Usage, Verdict};

/// One of a resource's limits.
pub struct LimitStep {
    /// The limit, which other resources may share.
    pub limit: LimitRef,
    /// Its position among the resource's limits, below [`MAX_LIMITS`](crate::engine::limit::MAX_LIMITS).
    pub position: u8,
    /// Whether it only counts what it would refuse.
    pub is_dry_run: bool,
    /// Whether the resource has it from `global`.
    pub is_global: bool,
}

impl LimitStep {
    /// The allowance that the call draws on, if it has one that counts.
    pub(in crate::engine) fn allowance<'a, L: Lists>(
        &self,
        cx: &Context<'a, L, impl Store>,
        call: &Call<'_>,
    ) -> Option<Allowance<'a, L>> {
        Allowance::find(cx, cx.plan.limit(self.limit)?, call)
            .filter(|allowance| allowance.allows() == Allows::Rate)
    }

    /// Asks the limit. If it agrees and there is a receipt, it is charged too.
    #[inline(never)]
    fn ask<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        charges: Option<&mut Charges>,
    ) -> Verdict {
        let Some(limit) = cx.plan.limit(self.limit).filter(|_| !call.is_exempt) else {
            return Ok(Duration::ZERO);
        };
        let verdict = match Allowance::find(cx, limit, call) {
            Some(allowance) => {
                if cx.local.blocks.is_active(cx.now) {
                    self.refuse_if_blocked(cx, limit, &allowance, call)?;
                }
                match allowance.allows() {
                    Allows::Rate => self.ask_allowance(cx, &allowance, call, charges),
                    Allows::Everything => Ok(Duration::ZERO),
                    Allows::Nothing => Err(self.refuse_all(cx, &allowance, call)),
                }
            }
            None if limit.missing_key == MissingKey::Refuse => Err(Refusal::new(Reason::Denied)),
            None => Ok(Duration::ZERO),
        };
        verdict.map_err(|refusal| refusal.by_policy(self.position))
    }

    #[inline(always)]
    fn ask_allowance<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
        charges: Option<&mut Charges>,
    ) -> Verdict {
        #[cfg(feature = "std")]
        if allowance.limit.cluster.is_some() && cx.local.leases.is_some() {
            return self.ask_fleet(cx, allowance, call, charges);
        }
        self.draw(cx, allowance, call, |rule| Demand::of(call, rule), charges)
    }

    /// Asks the allowance's table for what `demand` makes of its rule.
    #[inline(always)]
    pub(in crate::engine) fn draw<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
        demand: impl Fn(&LimitRule) -> Demand,
        charges: Option<&mut Charges>,
    ) -> Verdict {
        let Drawn { verdict, charge, usage, .. } =
            allowance.draw(cx, demand, charges.is_some(), call.wants_quota && !self.is_dry_run);
        if let Some((charges, (charge, created_in))) = charges.zip(charge) {
            charges.add(self.position, charge, call.cost);
            charges.made_in = charges.made_in.max(created_in);
        }
        if let Some(usage) = usage {
            Quota { limit: allowance.id(), usage, has_refused: verdict.is_err() }.keep_if_tightest(cx);
        }
        verdict
    }

    /// The refusal under a rate of zero, which no cost fits.
    #[cold]
    fn refuse_all<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
    ) -> Refusal {
        if call.wants_quota && !self.is_dry_run {
            Quota { limit: allowance.id(), usage: Usage::NOTHING, has_refused: true }.keep_if_tightest(cx);
        }
        Refusal::new(Reason::TooCostly)
    }

    /// The refusal of a key that an operator has blocked.
    #[cold]
    fn refuse_if_blocked<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        outer: &Limit<L>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
    ) -> Result<(), Refusal> {
        let left = cx.local.blocks.left(cx.now, outer.id(), outer.key_of(call));
        if left.is_zero() {
            return Ok(());
        }
        if call.wants_quota && !self.is_dry_run && allowance.allows() != Allows::Everything {
            let usage = Usage { limit: allowance.rule().limit, remaining: 0, reset_after: left };
            Quota { limit: allowance.id(), usage, has_refused: true }.keep_if_tightest(cx);
        }
        Err(Refusal::after(Reason::Blocked, left).by_policy(self.position))
    }

    #[inline(never)]
    fn forecast_wait<'a, L: Lists>(
        &self,
        cx: &mut Context<'a, L, impl Store>,
        outer: &'a Limit<L>,
        call: &Call<'_>,
        waiters: &mut Waiters<'_>,
    ) -> Forecast {
        let Some(allowance @ Allowance { limit, tag, .. }) = self.allowance(cx, call) else {
            return Forecast::CLEAR;
        };
        if cx.local.blocks.is_active(cx.now)
            && !cx.local.blocks.left(cx.now, outer.id(), outer.key_of(call)).is_zero()
        {
            return Forecast::CLEAR;
        }
        let scope = match () {
            () if outer.key.is_some() => Scope::Key,
            () if outer.is_named => Scope::SharedLimit,
            () => Scope::Limit,
        };
        let (now, call) = (cx.now, &call.priority(call.priority.unwrap_or(cx.resource.priority)));
        waiters.limit((Line(limit.id()).for_key(tag), scope), allowance.rule(), call, &mut |question| {
            #[cfg(feature = "std")]
            if limit.cluster.is_some() && cx.local.leases.is_some() {
                return self.fleet_outlook(cx, &allowance, question);
            }
            cx.update_table(limit, tag, |table, _| {
                let (place, has_new_tier) = allowance.place(table, now);
                // A limit that starts empty begins to fill when it is first asked.
                Edit::write_if(
                    has_new_tier || table.rule.starts_empty(),
                    table.outlook::<Any>(place, question),
                )
            })?
        })
    }
}

impl<L: Lists> Protocol<L> for LimitStep {
    type Receipt = Charges;

    fn stage(&self) -> Stage {
        if self.is_dry_run { Stage::DryRun } else { Stage::Allowance }
    }

    fn is_global(&self) -> bool {
        self.is_global
    }

    fn link(&mut self, _: u32, limits: &[Limit<L>]) {
        self.limit.link(limits);
    }

    #[inline(always)]
    fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, _: &mut Charges) -> Verdict {
        self.ask(cx, call, None)
    }

    #[inline(always)]
    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        _: Duration,
        charges: &mut Charges,
    ) -> Verdict {
        self.ask(cx, call, Some(charges))
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, charges: &mut Charges, update: Update) {
        if Meter::handles(false, update) {
            charges.update(cx, u8::MAX, update);
        }
        #[cfg(feature = "std")]
        if update == Update::Released && charges.leased != 0 {
            charges.release_leases(cx);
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
        if let Some(limit) = cx.plan.limit(self.limit).filter(|_| !self.is_dry_run && !call.is_exempt)
            && waiters.may_concern(&limit.rule, call)
        {
            *forecast = forecast.and(self.forecast_wait(cx, limit, call, waiters).by_policy(self.position));
        }
    }

    fn lines_freed(charges: &Charges, update: Update, visit: &mut dyn FnMut(Line)) {
        if Meter::handles(false, update) {
            charges.visit_lines(visit);
        }
    }
}
