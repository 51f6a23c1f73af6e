//! A node's side of one allowance: the tokens that it holds, what it owes, and what it last heard.

use std::boxed::Box;
use std::string::String;
use std::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::message::{Ask, Grant};
use super::tally::Tally;
use crate::keyed::table::Tag;
use crate::limiter::meter::{Algorithm, Any};
use crate::limiter::rule::{LimitRule, Method};
use crate::math::{clamp_u32, div_ceil, div_floor};
use crate::{Duration, Instant, Key, Reason, Refusal, Usage};

/// A batch of spare tokens is this long's worth of the node's demand.
const SPAN: Duration = Duration::from_millis(100);
/// Tokens that are not spent within this time go back, which bounds how far leases can bunch calls together.
const LIFE: Duration = Duration::from_millis(500);
/// For how long a refusal by the store is believed. A refund, a reset or a deleted key is noticed after this.
const BELIEF: Duration = Duration::from_secs(1);

/// Which allowance a lease is on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Subject {
    pub limit: u64,
    pub tag: Tag,
    pub rule: LimitRule,
}

/// What has been spent while the store was down. It ages as the store's own count would have.
#[derive(Debug)]
struct Unreported {
    tally: Tally,
    /// Whether no share held it back. It then may empty a bucket, but is no debt.
    is_unbounded: bool,
}

/// What the store last said, and when.
#[derive(Clone, Copy, Debug, Default)]
struct Heard {
    at: Instant,
    grant: Grant,
    /// The cost that its `enough_in` is for.
    least: u32,
    /// Whether it spoke of whichever tier the key last had.
    keeps_tier: bool,
    /// Until then, a call that the store had too little for is refused without a trip.
    believed_until: Instant,
    /// A store that could not fill a batch is left alone until it can, or a busy limit would cost a trip for each token.
    quiet_until: Instant,
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub name: String,
    pub subject: Subject,
    /// Whether only an operator has used it, who cannot say which tier its key has.
    pub lacks_tier: bool,
    /// Tokens that any call may take, and the mark that they came with.
    tokens: u32,
    mark: u64,
    expires_at: Instant,
    /// How many of them it means to keep. More go back at once.
    spare: u32,
    /// What calls have taken, or been refused, since it last asked for tokens.
    used: u32,
    asked_at: Instant,
    heard: Heard,
    /// The cost of a refused call whose lock-out the store is yet to be told of.
    refused: u32,
    debt: u64,
    /// Tokens to give back, by their marks.
    refunds: Vec<(u64, u32)>,
    unreported: Option<Box<Unreported>>,
    /// Refunds of calls that were admitted without the store, and have since been reported.
    late_refund: u32,
    /// How many of its requests the store has yet to answer.
    pub in_flight: u32,
    /// How much debt it has sent in all, and how much of that the store has answered for.
    debt_sent: u64,
    debt_answered: u64,
}

impl Lease {
    pub fn new(name: String, subject: Subject) -> Self {
        Self {
            name,
            subject,
            lacks_tier: false,
            tokens: 0,
            mark: 0,
            expires_at: Instant::ZERO,
            spare: 0,
            used: 0,
            asked_at: Instant::ZERO,
            heard: Heard::default(),
            refused: 0,
            debt: 0,
            refunds: Vec::new(),
            unreported: None,
            late_refund: 0,
            in_flight: 0,
            debt_sent: 0,
            debt_answered: 0,
        }
    }

    pub fn held(&self, now: Instant) -> u32 {
        if now < self.expires_at { self.tokens } else { 0 }
    }

    pub const fn has_tokens(&self) -> bool {
        self.tokens > 0
    }

    /// Has all its tokens go back.
    pub const fn keep_nothing(&mut self) {
        self.spare = 0;
    }

    /// Returns whether the rule is new to it. If so, what it holds and has heard no longer counts.
    pub fn change_rule(&mut self, rule: LimitRule) -> bool {
        let is_new = core::mem::replace(&mut self.subject.rule, rule) != rule;
        self.lacks_tier = false;
        if is_new {
            self.keep_nothing();
            self.forget_refusal();
        }
        is_new
    }

    /// A call of no cost needs a token to be there too, or an allowance that is in debt would never refuse it.
    pub fn covers(&self, now: Instant, cost: u32) -> bool {
        self.held(now) >= cost.max(1)
    }

    /// Takes tokens that it holds. Returns their mark.
    pub fn take(&mut self, cost: u32) -> u64 {
        self.tokens = self.tokens.saturating_sub(cost);
        self.mark
    }

    pub fn count_use(&mut self, cost: u32) {
        self.used = self.used.saturating_add(cost);
    }

    pub fn give_back(&mut self, mark: u64, tokens: u32) {
        match self.tokens.checked_add(tokens) {
            Some(sum) if mark == self.mark => self.tokens = sum,
            _ => self.refund(mark, tokens),
        }
    }

    fn refund(&mut self, mark: u64, tokens: u32) {
        let same = self.refunds.iter_mut().find(|(known, sum)| *known == mark && *sum <= u32::MAX - tokens);
        match same {
            Some((_, sum)) => *sum += tokens,
            None if tokens > 0 => self.refunds.push((mark, tokens)),
            None => {}
        }
    }

    /// Changes a call's charge from `charged` tokens with this mark to `due`.
    pub fn settle(&mut self, now: Instant, mark: u64, charged: u32, due: u32) {
        self.give_back(mark, charged.saturating_sub(due));
        let more = due.saturating_sub(charged);
        let paid = more.min(self.held(now));
        self.tokens -= paid;
        self.debt += u64::from(more - paid);
        self.count_use(more);
    }

    /// Notes what a call spent without the store. A bucket forgets it at this node's share of the rate.
    pub fn spend_alone(&mut self, now: Instant, cost: u32, nodes: u32, is_unbounded: bool) {
        let mut rule = self.subject.rule;
        if rule.drains() {
            rule.period = rule.period.saturating_mul(nodes.into());
        }
        let new = || Box::new(Unreported { tally: Tally::new(rule), is_unbounded });
        Any::charge(&mut self.unreported.get_or_insert_with(new).tally.at(now), cost);
    }

    /// Gives back some of what a call spent without the store, at `spent_at`.
    pub fn refund_alone(&mut self, now: Instant, spent_at: Instant, mut tokens: u32) {
        let rule = self.subject.rule;
        if rule.has_grid() && rule.window_at(now).grid().locate(now).buckets_back(now - spent_at).is_none() {
            return;
        }
        let (before, mark) = (self.unreported(now), if rule.drains() { 0 } else { spent_at.as_micros() });
        if let Some(unreported) = &mut self.unreported {
            Any::refund(&mut unreported.tally.at(now), mark, tokens);
        }
        tokens = tokens.saturating_sub(before.saturating_sub(self.unreported(now)));
        self.late_refund = self.late_refund.saturating_add(tokens);
    }

    fn unreported(&mut self, now: Instant) -> u32 {
        self.unreported.as_mut().map_or(0, |unreported| {
            let meter = unreported.tally.at(now);
            clamp_u32(div_ceil(meter.head.level, if meter.rule.drains() { meter.rule.period } else { 1 }))
        })
    }

    pub fn forget_aged(&mut self, now: Instant) {
        if self.unreported(now) == 0 {
            self.unreported = None;
        }
    }

    /// How much of its debt the answer to the request that it has just made is sure to allow for. Requests that are under
    /// way together can be carried out in any order.
    pub fn debt_known_after(&self, ask: &Ask) -> u64 {
        self.debt_answered + ask.spending()
    }

    /// What it has spent beyond that much debt.
    pub fn owed_beyond(&mut self, now: Instant, known: u64) -> u32 {
        clamp_u32((self.debt_sent + self.debt).saturating_sub(known)).saturating_add(self.unreported(now))
    }

    /// Whether the store's last refusal still stands for it.
    pub fn believes(&self, now: Instant) -> bool {
        now < self.heard.believed_until && self.refunds.is_empty()
    }

    /// Whether it has stopped believing a refusal since this was last asked.
    pub fn take_lapse(&mut self, now: Instant) -> bool {
        let has_lapsed = self.heard.believed_until != Instant::ZERO && self.heard.believed_until <= now;
        if has_lapsed {
            self.heard.believed_until = Instant::ZERO;
        }
        has_lapsed
    }

    pub fn forget_refusal(&mut self) {
        self.heard = Heard::default();
    }

    pub fn locked_for(&self, now: Instant) -> Duration {
        self.heard.grant.locked_for - (now - self.heard.at)
    }

    /// The time until the store has this cost, by what it last said.
    pub fn wait_for(&self, now: Instant, cost: u32) -> Duration {
        let (rule, Heard { at, grant, least, quiet_until, .. }) = (&self.subject.rule, self.heard);
        let lacking = cost.saturating_sub(self.held(now));
        let wait = match rule.method() {
            _ if lacking <= grant.left && grant.left > 0 => Duration::ZERO,
            Method::TokenBucket if lacking != least => {
                let spare = div_floor(rule.units_for(rule.limit.saturating_sub(lacking)), rule.count.into());
                grant.whole_in - Duration::from_micros(spare)
            }
            _ if lacking <= least => grant.enough_in,
            _ => grant.whole_in,
        };
        (at + wait).max(quiet_until) - now
    }

    /// Refuses a call of this cost. With `locks_out`, that starts the rule's lock-out, here and then in the store.
    pub fn refuse(&mut self, now: Instant, cost: u32, locks_out: bool) -> Refusal {
        let wait = self.wait_for(now, cost);
        self.count_use(cost);
        if locks_out && self.subject.rule.locks_out() && !wait.is_zero() && self.locked_for(now).is_zero() {
            self.heard.grant.locked_for = (now - self.heard.at) + self.subject.rule.block_for.get();
            self.refused = cost.max(1);
        }
        match self.locked_for(now) {
            Duration::ZERO => Refusal::after(Reason::RateLimited, wait.max(Duration::TICK)),
            locked_for => Refusal::after(Reason::Blocked, wait.max(locked_for)),
        }
    }

    pub fn usage(&self, now: Instant) -> Usage {
        let Heard { at, grant, keeps_tier, .. } = self.heard;
        let ask = Ask { keeps_tier, ..Ask::new(self.subject.rule) };
        let left = grant.left.saturating_add(self.held(now)).min(grant.limit(&ask));
        let aged =
            Grant { left, whole_in: grant.whole_in - (now - at), locked_for: self.locked_for(now), ..grant };
        aged.usage(&ask)
    }

    /// The most spare tokens that it may ask for. A small quota gets none, so it is exact. Nor does a limit that locks out,
    /// where tokens that idle on one node would lock the key out on another.
    fn largest_batch(&self) -> u32 {
        let rule = &self.subject.rule;
        let most = div_floor(rule.units_in(SPAN), rule.period).min((rule.limit / 2).into());
        if rule.locks_out() || most < 2 { 0 } else { clamp_u32(most) }
    }

    /// Whether it has something to tell the store, besides what calls want.
    pub fn has_news(&self, now: Instant) -> bool {
        self.tokens > self.held(now).min(self.spare)
            || self.debt > 0
            || self.refused > 0
            || !self.refunds.is_empty()
            || self.unreported.is_some()
            || self.late_refund > 0 && self.in_flight == 0
    }

    /// Whether time alone can change what it should do.
    pub fn is_ageing(&self, now: Instant) -> bool {
        self.tokens > 0
            || now < self.heard.believed_until
            || self.largest_batch() > 0 && now - self.asked_at < SPAN
    }

    /// Makes the next request. `wanted` is the least and the total cost of the calls that wait for it, if any do.
    /// Also returns how many tokens it asks for beyond those.
    pub fn ask(&mut self, now: Instant, wanted: Option<(u32, u32)>, nodes: u32) -> (Ask, u32) {
        let mut ask = Ask { keeps_tier: self.lacks_tier && wanted.is_none(), ..Ask::new(self.subject.rule) };
        // Tokens that cover no waiting call go back, so that the store can grant a call its whole cost from one window.
        let kept = if wanted.is_some() { 0 } else { self.held(now).min(self.spare) };
        let surplus = core::mem::replace(&mut self.tokens, kept) - kept;
        self.refund(self.mark, surplus);
        if self.in_flight == 0 {
            let late = core::mem::take(&mut self.late_refund);
            self.refund(Ask::ANY_MARK, late);
        }
        (ask.mark, ask.refund) = self.refunds.pop().unwrap_or_default();
        if ask.refund > 0 {
            self.heard.believed_until = Instant::ZERO;
        }

        let unreported = self.unreported(now);
        match self.unreported.take() {
            Some(spent) if spent.is_unbounded && ask.rule.drains() => ask.excess = unreported,
            _ => self.debt += u64::from(unreported),
        }
        ask.debt = clamp_u32(self.debt);
        self.debt -= u64::from(ask.debt);
        ask.refused = core::mem::take(&mut self.refused);

        let mut spare = 0;
        if let Some((least, total)) = wanted {
            if self.in_flight == 0 {
                spare = self.next_batch(now, nodes).min(u32::MAX - total);
                (self.spare, self.used, self.asked_at) = (spare, 0, now);
            }
            (ask.least, ask.most) = (if spare > 0 { least.min(1) } else { least }, total + spare);
        }
        self.in_flight += 1;
        self.debt_sent += ask.spending();
        (ask, spare)
    }

    /// A batch follows the demand since the last, and at most doubles. Nothing refills a window, so there the nodes
    /// together leave half of what is left.
    fn next_batch(&self, now: Instant, nodes: u32) -> u32 {
        let elapsed = (now - self.asked_at).as_micros().max(SPAN.as_micros() / 2);
        let demand = clamp_u32(div_floor(u64::from(self.used) * SPAN.as_micros(), elapsed));
        let share =
            if self.subject.rule.drains() { u32::MAX } else { self.heard.grant.left / 2 / nodes.max(1) };
        demand.min(self.largest_batch()).min(share)
    }

    /// Takes the answer to a request that was made at `asked_at`. One that is not fresh brings only its tokens.
    pub fn receive(&mut self, now: Instant, (ask, asked_at): (&Ask, Instant), grant: Grant, is_fresh: bool) {
        self.in_flight -= 1;
        self.debt_answered += ask.spending();
        if !is_fresh {
            return self.refund(grant.mark, grant.tokens);
        }
        let rule = self.subject.rule;
        if grant.tokens > 0 {
            if grant.mark != self.mark {
                let old = core::mem::take(&mut self.tokens);
                self.refund(self.mark, old);
            }
            self.mark = grant.mark;
            self.give_back(grant.mark, grant.tokens);
            // A window's end is reckoned from when it was asked, which errs on the safe side.
            self.expires_at = (now + LIFE).min(match rule.method() {
                Method::FixedWindow | Method::Monthly => asked_at + grant.whole_in,
                Method::SlidingWindow => {
                    now + Duration::from_micros(div_floor(rule.period, rule.size.into()))
                }
                _ => asked_at + LIFE + LIFE,
            });
        }
        self.heard =
            Heard { at: now, grant, least: ask.least, keeps_tier: ask.keeps_tier, ..Heard::default() };
        if rule.drains() && grant.left == 0 && grant.tokens < ask.most && self.spare > 0 {
            let pause = rule.time_to_drain(rule.units_for(ask.most.max(self.spare))).min(SPAN);
            self.heard.quiet_until = now + scattered(pause, now.as_micros() ^ u64::from(grant.tokens));
            self.heard.believed_until = self.heard.quiet_until;
        }
        if !grant.locked_for.is_zero() {
            (self.spare, self.heard.believed_until) = (0, now + BELIEF);
        }
    }

    /// Takes a waiting call's part of a grant that has just come, and returns its mark. The tokens are the call's own,
    /// even if their window has ended on the way.
    pub fn share_out(&mut self, now: Instant, grant: Grant, cost: u32) -> Option<u64> {
        let is_there = match cost {
            0 => {
                grant.locked_for.is_zero()
                    && (grant.tokens > 0 || grant.left > 0 || grant.enough_in.is_zero())
            }
            _ if grant.tokens > 0 => self.tokens >= cost,
            _ => grant.locked_for.is_zero() && self.covers(now, cost),
        };
        if !is_there {
            self.heard.believed_until = now + BELIEF;
        }
        is_there.then(|| self.take(cost))
    }
}

/// From a quarter to five quarters of `pause`. With equal pauses, a node that asked just after another would find
/// nothing left, every time.
fn scattered(pause: Duration, salt: u64) -> Duration {
    let in_256ths = (Key::Bytes(&salt.to_le_bytes()).hash(0) & 255) + 64;
    Duration::from_micros(pause.as_micros().wrapping_mul(in_256ths) >> 8)
}
