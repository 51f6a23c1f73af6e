//! One allowance in a store that is memory. The script does the same in Redis.

use super::message::{Ask, Grant};
use super::tally::Tally;
use crate::limiter::meter::{Algorithm, Any, Demand};
use crate::limiter::rule::{LimitRule, Method};
use crate::limiter::sliding_window::Sliding;
use crate::{Duration, Instant};

/// Its clock counts from the Unix epoch, so its windows are aligned to UTC.
#[derive(Clone, Debug)]
pub(super) struct Ledger {
    spent: Tally,
    locked_until: Instant,
    /// From when it can be forgotten.
    pub idle_at: Instant,
}

impl Ledger {
    pub fn new(rule: LimitRule) -> Self {
        Self { spent: Tally::new(rule), locked_until: Instant::ZERO, idle_at: Instant::ZERO }
    }

    /// Answers a request, having first changed to its rule.
    pub fn take(&mut self, now: Instant, ask: &Ask) -> Grant {
        if ask.rule != self.spent.rule && !(ask.keeps_tier && self.spent.is_in_use_as(now, &ask.rule)) {
            self.spent.change_to(now, ask.rule);
        }
        let meter = &mut self.spent.at(now);
        let (rule, now) = (meter.rule, meter.head.seen);
        match rule.method() {
            Method::TokenBucket => Any::refund(meter, 0, ask.refund),
            Method::SlidingWindow if ask.mark == Ask::ANY_MARK => Sliding::refund_oldest(meter, ask.refund),
            _ => Any::refund(meter, ask.mark, ask.refund),
        }
        Any::charge(meter, ask.debt);
        let excess = ask.excess.min(Any::remaining(meter).0);
        Any::charge(meter, excess);
        if ask.resets {
            meter.clear();
            self.locked_until = Instant::ZERO;
        }

        let (left, _) = Any::remaining(meter);
        if !ask.block_for.is_zero() {
            self.locked_until = now + ask.block_for;
        }
        if left < ask.refused && self.locked_until <= now {
            self.locked_until = now + rule.block_for.get();
        }
        let locked_for = self.locked_until - now;
        let tokens = if locked_for.is_zero() && left >= ask.least { left.min(ask.most) } else { 0 };
        Any::charge(meter, tokens);

        let (left, mut whole_in) = Any::remaining(meter);
        let enough_in = Any::judge(meter, Demand::at_once(ask.least)).err().and_then(|no| no.retry_after());
        let mut mark = 0;
        if rule.has_grid() {
            let grid = rule.window_at(now).grid();
            let position = grid.locate(now);
            mark = ((now + position.until(rule.size.into())).as_micros()).saturating_sub(grid.period);
            whole_in = if rule.is_fixed_window() { position.until(1) } else { whole_in };
        }
        let mark = if ask.keeps_tier { rule.limit.into() } else { mark };
        let is_rested = Any::is_rested(meter);
        self.idle_at = self.locked_until.max(now + if is_rested { Duration::ZERO } else { whole_in });
        Grant { tokens, left, whole_in, enough_in: enough_in.unwrap_or_default(), locked_for, mark }
    }
}
