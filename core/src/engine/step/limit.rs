//! A rate limit.

use super::allowance::{Allowance, Charge, Drawn};
use super::{Protocol, Stage};
use crate::cluster::WhenDown;
use crate::engine::cluster::{self, LeaseRequest};
use crate::engine::context::Context;
use crate::engine::decide::Quota;
use crate::engine::limit::{Limit, LimitRef, MAX_LIMITS, MissingKey};
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::limiter::meter::{Any, Demand, Meter};
use crate::limiter::rule::LimitRule;
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Scope, Waiters};
use crate::{Call, Duration, Reason, Refusal, Update, Verdict};

/// One of a resource's limits.
pub struct LimitStep {
    /// The limit, which other resources may share.
    pub limit: LimitRef,
    /// Its position among the resource's limits, below [`MAX_LIMITS`].
    pub position: u8,
    /// Whether it only counts what it would refuse.
    pub is_dry_run: bool,
}

/// What a call was charged by each of its limits.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Charges {
    by_position: [Charge; MAX_LIMITS],
    cost: u32,
    /// The latest generation that any of their tables was created in.
    made_in: u32,
    /// A bit for each position that was charged, and one for each that drew on a lease and not on a table.
    charged: u8,
    leased: u8,
}

const fn bit(position: u8) -> u8 {
    1u8.wrapping_shl(position as u32)
}

impl Charges {
    #[inline(always)]
    fn add(&mut self, position: u8, charge: Charge, cost: u32) {
        if let Some(stored) = self.by_position.get_mut(usize::from(position)) {
            (*stored, self.cost, self.charged) = (charge, cost, self.charged | bit(position));
        }
    }

    /// Updates the charges at the positions whose bits are set.
    pub fn update<L: Lists>(&mut self, cx: &mut Context<'_, L, impl Store>, positions: u8, update: Update) {
        for (position, charge) in (0..u8::MAX).zip(&mut self.by_position) {
            let limit = LimitRef::new(charge.limit);
            if self.leased & self.charged & positions & bit(position) != 0 {
                cluster::update_lease(cx, (limit, charge.tag), self.cost, update);
            } else if self.charged & positions & bit(position) != 0 {
                charge.update(cx, limit, (self.cost, self.made_in), update);
            }
        }
    }

    /// Forgets the charges at the positions whose bits are set.
    pub fn forget(&mut self, positions: u8) {
        self.charged &= !positions;
    }

    pub fn visit_lines(&self, visit: &mut dyn FnMut(Line)) {
        let charged =
            (0..u8::MAX).zip(&self.by_position).filter(|(position, _)| self.charged & bit(*position) != 0);
        charged.for_each(|(_, charge)| visit(charge.line()));
    }

    /// The charges as plain words, for a host to keep: one for what they have in common, and three for each.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let length = u8::BITS.wrapping_sub(self.charged.leading_zeros()) as usize;
        let common = u64::from(self.made_in) << 32 | u64::from(self.leased) << 8 | u64::from(self.charged);
        let charges = self
            .by_position
            .iter()
            .take(length)
            .flat_map(|charge| bytemuck::must_cast::<_, [u64; 3]>(*charge));
        [common].into_iter().chain(charges)
    }

    /// The charges that gave these [`words`](Self::words), for a call of this cost.
    pub fn from_words(words: &[u64], cost: u32) -> Option<Self> {
        let (common, each) = words.split_first()?;
        let (made_in, leased, charged) = ((common >> 32) as u32, (common >> 8) as u8, *common as u8);
        let mut charges = Self { cost, made_in, charged, leased, ..Self::default() };
        for (stored, words) in charges.by_position.iter_mut().zip(each.as_chunks::<3>().0) {
            *stored = bytemuck::must_cast(*words);
        }
        Some(charges)
    }
}

impl LimitStep {
    /// The allowance that the call draws on.
    pub(in crate::engine) fn allowance<'a, L: Lists>(
        &self,
        cx: &Context<'a, L, impl Store>,
        call: &Call<'_>,
    ) -> Option<Allowance<'a, L>> {
        Allowance::find(cx, cx.plan.limit(self.limit)?, call)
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
            Some(allowance) => self.ask_allowance(cx, &allowance, call, charges),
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
        let mut nodes = 1;
        if let Some(when_down) = allowance.limit.cluster.filter(|_| cx.local.link.has_joined()) {
            if cx.local.link.is_up(cx.now) {
                return self.ask_lease(cx, allowance, call, charges);
            }
            cx.findings.is_degraded = true;
            match when_down {
                WhenDown::Local => nodes = cx.local.link.nodes,
                WhenDown::Admit => return Ok(Duration::ZERO),
                WhenDown::Refuse => return Err(Refusal::CONTENDED),
            }
        }
        let demand = |rule: &LimitRule| {
            let mut demand = Demand::of(call, rule);
            // A node's share of the rule is the whole rule at so many times the price. One call always fits.
            if nodes > 1 {
                demand.cost = demand.cost.saturating_mul(nodes).min(rule.limit).max(demand.cost);
            }
            demand
        };
        let Drawn { verdict, charge, usage } =
            allowance.draw(cx, demand, charges.is_some(), call.wants_quota && !self.is_dry_run);
        if let Some((charges, (charge, created_in))) = charges.zip(charge) {
            charges.add(self.position, charge, call.cost);
            charges.made_in = charges.made_in.max(created_in);
        }
        if let Some(usage) = usage {
            Quota { limit: allowance.limit.id(), usage, has_refused: verdict.is_err() }.keep_if_tightest(cx);
        }
        verdict
    }

    #[inline(never)]
    fn ask_lease<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        &Allowance { limit, tag }: &Allowance<'_, L>,
        call: &Call<'_>,
        charges: Option<&mut Charges>,
    ) -> Verdict {
        let (now, cost, spends) = (cx.now, limit.rule.price(call.cost), charges.is_some());
        let answer = cluster::edit_lease(cx, limit, tag, |lease| {
            let verdict = lease.check(&limit.rule, now, cost);
            let is_spent = spends && matches!(verdict, Some(Ok(_)));
            if is_spent {
                lease.spend(now, cost);
            }
            Edit::write_if(is_spent, (verdict, lease.usage(&limit.rule, now)))
        });
        let (Some(verdict), usage) = answer.ok_or(Refusal::CONTENDED)? else {
            cx.findings.lease.get_or_insert(LeaseRequest { limit: limit.reference, tag, cost });
            return Ok(Duration::ZERO);
        };
        if let Some(charges) = charges.filter(|_| verdict.is_ok()) {
            charges.add(self.position, Charge { limit: limit.id(), tag, mark: 0 }, call.cost);
            charges.leased |= bit(self.position);
        }
        if call.wants_quota && !self.is_dry_run {
            Quota { limit: limit.id(), usage, has_refused: verdict.is_err() }.keep_if_tightest(cx);
        }
        verdict
    }

    #[inline(never)]
    fn forecast_wait<'a, L: Lists>(
        cx: &mut Context<'a, L, impl Store>,
        outer: &'a Limit<L>,
        call: &Call<'_>,
        waiters: &mut Waiters<'_>,
    ) -> Forecast {
        let Some(Allowance { limit, tag }) = Allowance::find(cx, outer, call) else { return Forecast::CLEAR };
        // Only the fleet's store knows when a cluster limit will have room.
        if limit.cluster.is_some() && cx.local.link.has_joined() {
            return Forecast::CLEAR;
        }
        let scope = match () {
            () if outer.key.is_some() => Scope::Key,
            () if outer.is_named => Scope::SharedLimit,
            () => Scope::Limit,
        };
        let (now, call) = (cx.now, &call.priority(call.priority.unwrap_or(cx.resource.priority)));
        waiters.limit((Line(limit.id()).for_key(tag), scope), &limit.rule, call, &mut |question| {
            cx.update_table(limit, tag, |table, _| {
                let place = table.place::<Any>(now, tag);
                // A limit that starts empty begins to fill when it is first asked.
                Edit::write_if(table.rule.starts_empty(), table.outlook::<Any>(place, question))
            })?
        })
    }
}

impl<L: Lists> Protocol<L> for LimitStep {
    type Receipt = Charges;

    fn stage(&self) -> Stage {
        if self.is_dry_run { Stage::DryRun } else { Stage::Allowance }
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
            *forecast = forecast.and(Self::forecast_wait(cx, limit, call, waiters).by_policy(self.position));
        }
    }

    fn lines_freed(charges: &Charges, update: Update, visit: &mut dyn FnMut(Line)) {
        if Meter::handles(false, update) {
            charges.visit_lines(visit);
        }
    }
}
