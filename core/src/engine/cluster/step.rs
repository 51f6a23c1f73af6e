//! How a cluster limit decides: from its lease, by what the store has said, or without the store.

use crate::cluster::WhenDown;
use crate::engine::context::Context;
use crate::engine::decide::Quota;
use crate::engine::lists::Lists;
use crate::engine::plan::Mode;
use crate::engine::step::{Allowance, Charge, Charges, LimitStep};
use crate::engine::store::{Edit, Store};
use crate::fleet::lease::Subject;
use crate::fleet::leases::{Leases, Owner, Progress};
use crate::limiter::meter::{Any, Demand};
use crate::limiter::outlook::{Outlook, Question};
use crate::limiter::rule::LimitRule;
use crate::{Call, Duration, Instant, Reason, Refusal, Verdict};

/// The id of a call's demand on the limit at this position. See [`Leases::next_serial`].
pub(super) const fn demand_id(demands: u64, position: u8) -> u64 {
    demands & !(u8::MAX as u64) | position as u64
}

/// What a call costs under a node's share of a rule, which is the whole rule at so many times the price. One call
/// always fits.
pub(super) fn share_price(rule: &LimitRule, cost: u32, nodes: u32) -> u32 {
    cost.saturating_mul(nodes).min(rule.limit).max(cost)
}

/// Where a call stands with a lease.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// Tokens with this mark are being kept for it.
    Reserved(u64),
    /// The lease has tokens for whoever comes.
    Covered,
    Refused,
    /// Only the store can say.
    Unknown,
    /// The store cannot.
    Down,
}

impl Leases {
    fn standing(&mut self, now: Instant, subject: &Subject, demand: Option<u64>, cost: u32) -> Standing {
        let progress =
            demand.and_then(|id| self.demand(id, subject.id(), cost)).map(|demand| demand.progress);
        let is_down = self.is_down || progress == Some(Progress::Unanswered);
        // A key has one lease, which follows the tier of its newest call.
        let is_new_call = subject.rule.has_tiers() && progress.is_none();
        if is_new_call && self.get(subject.id()).is_some_and(|lease| lease.change_rule(subject.rule)) {
            self.review(now, subject.id());
        }
        match (progress, self.get(subject.id())) {
            (Some(Progress::Granted(mark)), _) => Standing::Reserved(mark),
            (_, Some(lease)) if lease.believes(now) && !lease.locked_for(now).is_zero() => Standing::Refused,
            (_, Some(lease)) if lease.covers(now, cost) => Standing::Covered,
            (Some(Progress::Refused), _) => Standing::Refused,
            _ if is_down => Standing::Down,
            (None, Some(lease)) if lease.believes(now) && !lease.wait_for(now, cost).is_zero() => {
                Standing::Refused
            }
            _ => Standing::Unknown,
        }
    }
}

impl LimitStep {
    pub(super) fn is_enforced(&self, resource: Mode) -> bool {
        !self.is_dry_run && (self.is_global || resource != Mode::DryRun)
    }

    fn own_demand<L: Lists>(&self, cx: &Context<'_, L, impl Store>) -> Option<u64> {
        (cx.local.demands >> self.position & 1 != 0).then(|| demand_id(cx.local.demands, self.position))
    }

    /// Asks a cluster limit. If it agrees and there is a receipt, it is charged too.
    #[inline(never)]
    pub(in crate::engine) fn ask_fleet<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
        charges: Option<&mut Charges>,
    ) -> Verdict {
        let (now, subject, own) = (cx.now, allowance.subject(), self.own_demand(cx));
        let (id, cost) = (subject.id(), subject.rule.price(call.cost));
        let is_dry_run = !self.is_enforced(cx.resource.mode);
        let name = || allowance.limit.store_key(allowance.limit.key_of(call));
        let leases = cx.local.leases.as_mut().ok_or(Refusal::CONTENDED)?;
        if cost > subject.rule.limit {
            return Err(Refusal::new(Reason::TooCostly));
        }

        let mut verdict = Ok(Duration::ZERO);
        let charge = |mark| Charge { limit: subject.limit, tag: subject.tag, mark };
        match (leases.standing(now, &subject, own, cost), charges) {
            (Standing::Down, charges) => return self.ask_alone(cx, allowance, call, charges),
            (Standing::Unknown, _) if !is_dry_run => {
                // It has been woken before its answer, or else has yet to demand anything.
                cx.findings.is_pending = true;
                return if own.is_some() || L::has_spare_memory() {
                    verdict
                } else {
                    Err(Refusal::CONTENDED)
                };
            }
            (Standing::Unknown, Some(charges)) => {
                leases.hold(subject, &name).ok_or(Refusal::CONTENDED)?;
                let (demand, resource) = (leases.next_serial(), cx.resource.id);
                leases.add_demand(
                    now,
                    (demand, id),
                    cost,
                    Owner::DryRun { resource, position: self.position, due: cost, has_ended: false },
                );
                charges.add_leased(self.position, charge(demand), call.cost).deferred |= 1 << self.position;
            }
            (Standing::Refused, charges) => {
                let lease = leases.get(id).ok_or(Refusal::CONTENDED)?;
                let wait = lease.wait_for(now, cost);
                let may_wait =
                    subject.rule.can_delay() && wait <= subject.rule.longest_wait().min(call.max_wait);
                // The call that waits does so in the limit's line, so it is only ever checked here.
                verdict =
                    match may_wait && (charges.is_none() || is_dry_run) && lease.locked_for(now).is_zero() {
                        true => Ok(wait),
                        false => Err(lease.refuse(now, cost, !call.has_waited)),
                    };
                leases.review(now, id);
            }
            (Standing::Reserved(mark), Some(charges)) => {
                own.into_iter().for_each(|own| leases.consume(own));
                leases.get(id).into_iter().for_each(|lease| lease.count_use(cost));
                charges.add_leased(self.position, charge(mark), call.cost);
            }
            (Standing::Covered, Some(charges)) => {
                let lease = leases.hold(subject, &name).ok_or(Refusal::CONTENDED)?;
                lease.count_use(cost);
                charges.add_leased(self.position, charge(lease.take(cost)), call.cost);
            }
            (Standing::Unknown | Standing::Reserved(_) | Standing::Covered, None) => {}
        }
        if let Some(lease) = leases.get(id).filter(|_| call.wants_quota && !is_dry_run) {
            let usage = lease.usage(now);
            Quota { limit: allowance.id(), usage, has_refused: verdict.is_err() }.keep_if_tightest(cx);
        }
        verdict
    }

    /// Follows `when_down`, and notes what the call spends, for when the store returns.
    #[cold]
    fn ask_alone<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        call: &Call<'_>,
        mut charges: Option<&mut Charges>,
    ) -> Verdict {
        let (now, subject) = (cx.now, allowance.subject());
        let nodes = cx.local.leases.as_ref().map_or(1, |leases| leases.nodes);
        cx.findings.is_degraded = true;
        let wait = match allowance.limit.cluster.unwrap_or_default() {
            WhenDown::Refuse => return Err(Refusal::CONTENDED),
            WhenDown::Admit => {
                let charge = Charge { limit: subject.limit, tag: subject.tag, mark: now.as_micros() };
                charges.iter_mut().for_each(|charges| charges.add(self.position, charge, call.cost));
                Duration::ZERO
            }
            WhenDown::Local => {
                let demand = |rule: &LimitRule| {
                    let demand = Demand::of(call, rule);
                    Demand { cost: share_price(rule, demand.cost, nodes), ..demand }
                };
                self.draw(cx, allowance, call, demand, charges.as_deref_mut())?
            }
        };
        if let Some((charges, leases)) = charges.zip(cx.local.leases.as_mut()) {
            (charges.degraded, charges.nodes) = (charges.degraded | 1 << self.position, nodes as u16);
            let name = || allowance.limit.store_key(allowance.limit.key_of(call));
            if leases.has_room_for(subject.id())
                && L::has_spare_memory()
                && let Some(lease) = leases.hold(subject, &name)
            {
                let is_unbounded = allowance.limit.cluster == Some(WhenDown::Admit);
                lease.spend_alone(now, subject.rule.price(call.cost), nodes, is_unbounded);
                charges.leased |= 1 << self.position;
                leases.review(now, subject.id());
            }
        }
        Ok(wait)
    }

    /// How long a call would wait for a cluster limit. The first in line waits only on the store's word, and those behind
    /// it by the limit's table.
    #[inline(never)]
    pub(in crate::engine) fn fleet_outlook<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        allowance: &Allowance<'_, L>,
        mut question: Question,
    ) -> Option<Outlook> {
        let (now, subject, own) = (cx.now, allowance.subject(), self.own_demand(cx));
        let (rule, cost, leases) = (&subject.rule, question.demand.cost, cx.local.leases.as_mut()?);
        let (standing, nodes) = (leases.standing(now, &subject, own, cost), leases.nodes);
        let lease = leases.get(subject.id());
        let told = match (standing, &lease) {
            (Standing::Reserved(_), _) => return None,
            (Standing::Refused, Some(lease)) if !lease.locked_for(now).is_zero() => return None,
            (Standing::Refused, Some(lease)) => lease.wait_for(now, cost).max(Duration::TICK),
            (Standing::Down, _) if allowance.limit.cluster != Some(WhenDown::Local) => return None,
            _ => Duration::ZERO,
        };
        question.ahead = question.ahead.saturating_sub(lease.map_or(0, |lease| lease.held(now)).into());
        if standing == Standing::Down {
            question.ahead = question.ahead.saturating_mul(nodes.into());
            question.demand.cost = share_price(rule, cost, nodes);
        }

        let longest_wait = if rule.can_delay() { rule.longest_wait() } else { Duration::ZERO };
        let mut outlook = Outlook { wait: Duration::ZERO, refusal: None, longest_wait };
        if question.ahead > 0 || standing == Standing::Down {
            outlook = cx.update_table(allowance.limit, subject.tag, |table, _| {
                let (place, _) = allowance.place(table, now);
                Edit::read(table.outlook::<Any>(place, question))
            })??;
        }
        outlook.wait = outlook.wait.max(told);
        if told > longest_wait.min(question.demand.max_wait) {
            outlook.refusal = outlook.refusal.or(Some(Refusal::after(Reason::RateLimited, told)));
        }
        Some(outlook)
    }
}
