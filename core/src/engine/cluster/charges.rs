//! Settling, refunding and releasing what a cluster limit charged a call.

use std::vec;
use std::vec::Vec;

use super::step::share_price;
use crate::Update;
use crate::cluster::WhenDown;
use crate::engine::Engine;
use crate::engine::claim::Claim;
use crate::engine::context::Context;
use crate::engine::limit::LimitRef;
use crate::engine::lists::Lists;
use crate::engine::step::{Charge, Charges};
use crate::engine::store::Store;
use crate::fleet::lease::Subject;
use crate::fleet::leases::{Owner, Progress};
use crate::wait::list::WaitList;
use crate::{Instant, ResourceId};

const SUBJECT_WORDS: usize = size_of::<Subject>() / 8;

impl Charges {
    pub(super) fn add_leased(&mut self, position: u8, charge: Charge, cost: u32) -> &mut Self {
        self.add(position, charge, cost);
        self.leased |= 1 << position;
        self
    }

    fn leased(&self) -> impl Iterator<Item = (u8, Charge)> + use<> {
        let leased = self.leased;
        (0..u8::MAX).zip(self.by_position).filter(move |(position, _)| leased >> position & 1 != 0)
    }

    /// Settles or refunds the charge at this position.
    #[inline(never)]
    pub(in crate::engine) fn update_in_fleet<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        (position, charge): (u8, Charge),
        update: Update,
    ) {
        let has = |positions: u8| positions >> position & 1 != 0;
        let (now, id, reference) = (cx.now, charge.line().0, LimitRef::new(charge.limit));
        let limit = cx.plan.limit(reference);
        let Some(leases) = cx.local.leases.as_mut() else { return };
        let Some(rule) = leases.get(id).map(|lease| lease.subject.rule).or(limit.map(|limit| limit.rule))
        else {
            return;
        };
        let (charged, nodes, is_down) = (rule.price(self.cost), leases.nodes, leases.is_down);
        let due = if let Update::Settled(cost) = update { rule.price(cost) } else { 0 };
        let when_down = limit.and_then(|limit| limit.cluster);

        let mut mark = Some(charge.mark).filter(|_| has(self.leased));
        if has(self.deferred) {
            mark = leases.demand(charge.mark, id, charged).and_then(|demand| {
                if let Owner::DryRun { due: noted, .. } = &mut demand.owner {
                    *noted = due;
                }
                if let Progress::Granted(mark) = demand.progress { Some(mark) } else { None }
            });
        }
        if let Some((lease, mark)) = leases.get(id).zip(mark) {
            match (has(self.degraded), due.checked_sub(charged)) {
                (true, None) => lease.refund_alone(now, Instant::from_micros(mark), charged - due),
                (_, Some(more)) if is_down => {
                    lease.spend_alone(now, more, nodes, when_down == Some(WhenDown::Admit))
                }
                _ => lease.settle(now, mark, charged, due),
            }
            leases.review(now, id);
        }

        // The node's share is in the limit's table. A debt counts there at once, in case the store is failing, but only
        // what was charged there can be given back to it.
        if when_down == Some(WhenDown::Local) && (has(self.degraded) || due > charged) {
            let (nodes, made_in) =
                if has(self.degraded) { (self.nodes.into(), self.made_in) } else { (nodes, u32::MAX) };
            let debt = due.saturating_sub(charged).saturating_mul(nodes);
            let [charged, kept] = [charged, due.min(charged)].map(|cost| share_price(&rule, cost, nodes));
            let due = kept.saturating_add(debt);
            charge.adjust(cx, reference, made_in, (charged, due));
        }
    }

    /// Lets go of the call's leases.
    #[inline(never)]
    pub(in crate::engine) fn release_leases<L: Lists>(&self, cx: &mut Context<'_, L, impl Store>) {
        let Some(leases) = cx.local.leases.as_mut() else { return };
        for (position, charge) in self.leased() {
            if self.deferred >> position & 1 == 0 {
                leases.release(cx.now, charge.line().0);
            } else {
                leases.end_dry_run(cx.now, charge.mark);
            }
        }
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// What a call was charged, as plain words by which it can be [settled](Self::settle_charges) however long after it has
    /// ended. Its leases may be gone by then, so each one's rule and name come first.
    #[doc(hidden)]
    pub fn charges(&mut self, claim: &Claim) -> Vec<u64> {
        let mut words = vec![0];
        for (_, charge) in claim.receipts.limits.leased() {
            let Some(lease) = self.leases().and_then(|(leases, _)| leases.get(charge.line().0)) else {
                continue;
            };
            words[0] += 1;
            words.extend(bytemuck::must_cast::<_, [u64; SUBJECT_WORDS]>(lease.subject));
            words.push(lease.name.len() as u64);
            words.extend(lease.name.bytes().map(u64::from));
        }
        words.extend(claim.receipts.limits.words());
        words
    }

    /// Settles the [charges](Self::charges) of a call whose claim is gone, given what it was charged and its real cost.
    #[doc(hidden)]
    pub fn settle_charges(
        &mut self,
        now: Instant,
        words: &[u64],
        (charged, cost): (u32, u32),
        list: &mut impl WaitList,
    ) -> Option<()> {
        let cx = &mut self.context(now, ResourceId::UNMATCHED).committing();
        let ((leases, mut words), mut held) = (words.split_first()?, Vec::new());
        for _ in 0..*leases {
            let (subject, rest) = words.split_first_chunk::<SUBJECT_WORDS>()?;
            let (length, rest) = rest.split_first()?;
            let (name, rest) = rest.split_at_checked(*length as usize)?;
            let mut subject: Subject = bytemuck::must_cast(*subject);
            let limit = cx
                .plan
                .limit(LimitRef::new(subject.limit))
                .filter(|limit| limit.cluster.is_some() && limit.tiers.is_none());
            subject.rule = limit.map_or(subject.rule, |limit| limit.rule);
            let name = || name.iter().map(|byte| char::from(*byte as u8)).collect();
            held.extend(cx.local.leases.as_mut()?.hold(subject, &name).map(|_| subject.id()));
            words = rest;
        }
        let charges = Charges::from_words(words, charged)?;
        charges.update(cx, u8::MAX, Update::Settled(cost));
        charges.visit_lines(&mut |line| list.wake_first(line));
        let leases = cx.local.leases.as_mut()?;
        held.into_iter().for_each(|id| leases.release(cx.now, id));
        Some(())
    }
}
