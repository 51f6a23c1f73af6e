//! A node's side of a lease: the tokens that it holds, how many to ask for, and when not to ask.

use bytemuck::{Pod, Zeroable};

use super::{Ask, Grant};
use crate::keyed::table::Tag;
use crate::limiter::rule::LimitRule;
use crate::math::{clamp_u32, div_floor};
use crate::{Duration, Instant, Key, Reason, Refusal, Usage, Verdict};

/// A batch is this long's worth of the node's demand.
const SPAN: Duration = Duration::from_millis(100);
/// Tokens that are not spent within this time are lost, which bounds how far leases can bunch calls together.
const LIFE: Duration = Duration::from_secs(1);
/// A key's lease is in one group of this many.
pub(crate) const WAYS: usize = 8;

/// All zeros is a lease of nothing. Forgetting one can only lose tokens, so any may make room for another.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Lease {
    tag: Tag,
    tokens: u32,
    owed: u32,
    /// How many were last asked for.
    batch: u32,
    /// What the store had left. Others can only have taken from it since.
    left: u32,
    whole_at: Instant,
    expires_at: Instant,
    asked_at: Instant,
    /// A store that could not fill a batch is left alone until it can, or a busy limit would cost a trip for each token.
    quiet_until: Instant,
}

impl Lease {
    /// The key's lease, in place of its group's stalest if it has none.
    pub fn find(leases: &mut [Self], tag: Tag) -> Option<&mut Self> {
        let group = tag.shard((leases.len() / WAYS) as u32) as usize;
        let group = leases.chunks_mut(WAYS).nth(group)?;
        let lease = group
            .iter_mut()
            .min_by_key(|lease| if lease.tag == tag { None } else { Some(lease.asked_at) })?;
        if lease.tag != tag {
            *lease = Self { tag, ..Self::zeroed() };
        }
        Some(lease)
    }

    fn held(&self, now: Instant) -> u32 {
        if now < self.expires_at { self.tokens } else { 0 }
    }

    /// `None` means that only the store can say.
    pub fn check(&self, rule: &LimitRule, now: Instant, cost: u32) -> Option<Verdict> {
        let lacking = cost.saturating_sub(self.held(now));
        if lacking == 0 {
            return Some(Ok(Duration::ZERO));
        }
        if cost > rule.limit {
            return Some(Err(Refusal::new(Reason::TooCostly)));
        }
        let until_whole = self.whole_at - now;
        let until_enough = match lacking <= self.left {
            true => Duration::ZERO,
            false if rule.drains() => {
                let spare = div_floor(rule.units_for(rule.limit.saturating_sub(lacking)), rule.count.into());
                until_whole - Duration::from_micros(spare)
            }
            false => until_whole,
        };
        let wait = until_enough.max(self.quiet_until - now);
        (!wait.is_zero()).then_some(Err(Refusal::after(Reason::RateLimited, wait)))
    }

    /// What it does not hold is owed, and paid with the next request.
    pub fn spend(&mut self, now: Instant, cost: u32) {
        self.owed = self.owed.saturating_add(cost.saturating_sub(self.held(now)));
        self.tokens = self.held(now).saturating_sub(cost);
    }

    pub fn refund(&mut self, cost: u32) {
        self.tokens = self.tokens.saturating_add(cost.saturating_sub(self.owed));
        self.owed = self.owed.saturating_sub(cost);
    }

    pub fn usage(&self, rule: &LimitRule, now: Instant) -> Usage {
        let remaining = self.left.saturating_add(self.held(now)).min(rule.limit);
        Usage { limit: rule.limit, remaining, reset_after: self.whole_at - now }
    }

    /// A batch at most doubles, and is never more than the whole rule gives in its span. So a small quota is taken
    /// call by call, and stays exact.
    pub fn ask(&mut self, rule: &LimitRule, now: Instant, cost: u32) -> Ask {
        let elapsed = (now - self.asked_at).as_micros().max(SPAN.as_micros() / 2);
        let demand = div_floor(u64::from(self.batch).wrapping_mul(SPAN.as_micros()), elapsed);
        let largest = div_floor(rule.units_in(SPAN), rule.period).min((rule.limit / 2).into());
        let least = cost.saturating_sub(self.held(now)).max(1);
        (self.batch, self.asked_at) = (clamp_u32(demand.min(largest)).max(least), now);
        Ask {
            is_window: !rule.drains(),
            count: rule.count,
            period: Duration::from_micros(rule.period),
            limit: rule.limit,
            owed: core::mem::take(&mut self.owed),
            least,
            most: self.batch,
        }
    }

    /// A window's end is reckoned from when the lease was asked for, and the waits from now, so both err on the safe side.
    pub fn receive(&mut self, rule: &LimitRule, now: Instant, asked_at: Instant, grant: Grant) {
        if grant.tokens > 0 {
            self.tokens = self.held(now).saturating_add(grant.tokens);
            self.expires_at =
                (now + LIFE).min(if rule.drains() { Instant::MAX } else { asked_at + grant.whole_in });
        }
        (self.left, self.whole_at) = (grant.left, now + grant.whole_in);
        self.asked_at = self.asked_at.max(asked_at);
        if rule.drains() && grant.left == 0 && grant.tokens < self.batch && self.batch > 1 {
            let pause = rule.time_to_drain(rule.units_for(self.batch)).min(SPAN);
            self.quiet_until = now + scattered(pause, now.as_micros() ^ u64::from(grant.tokens));
        }
    }
}

/// From a quarter to five quarters of `pause`. With equal pauses, a node that asked just after another would find
/// nothing left, every time.
fn scattered(pause: Duration, salt: u64) -> Duration {
    let in_256ths = (Key::Bytes(&salt.to_le_bytes()).hash(0) & 255).wrapping_add(64);
    Duration::from_micros(pause.as_micros().wrapping_mul(in_256ths) >> 8)
}
