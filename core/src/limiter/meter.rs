//! What all limiters have in common: time that never runs backwards, reserves, lock-outs and receipts.
//! A lone limiter, a keyed table and the engine all decide through a [`Meter`].

use bytemuck::{Pod, Zeroable};

use super::rule::{LimitRule, Method};
use super::{Usage, fixed_window, leaky_bucket, sliding_log, sliding_window, slots, token_bucket, warm_up};
use crate::{Call, Duration, Instant, Priority, Reason, Refusal, Update, Verdict};

/// The state that every algorithm has. All zeros is a limiter that has never been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Head {
    pub(crate) seen: Instant,
    /// How much is spent.
    pub(crate) level: u64,
    /// When a lock-out ends. Algorithms that have no lock-outs use it as they like.
    pub(crate) extra: u64,
}

impl Head {
    pub(crate) const NEW: Self = Self { seen: Instant::ZERO, level: 0, extra: 0 };

    #[inline]
    pub(crate) fn is_new(&self) -> bool {
        self.seen.as_micros() | self.level | self.extra == 0
    }
}

/// What a call asks of a limiter.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub(crate) cost: u32,
    /// How much must be left afterwards.
    pub(crate) keep: u32,
    pub(crate) max_wait: Duration,
    /// See [`Call::has_waited`].
    pub(crate) has_waited: bool,
    /// Whether it makes up for late timers, even under a rule that never delays a call.
    pub(crate) may_start_early: bool,
}

impl Demand {
    /// That of a call that will not wait, under a rule with no reserve.
    #[inline(always)]
    pub(crate) const fn at_once(cost: u32) -> Self {
        Self { cost, keep: 0, max_wait: Duration::ZERO, has_waited: false, may_start_early: false }
    }

    #[inline]
    pub(crate) fn of(call: &Call<'_>, rule: &LimitRule) -> Self {
        let keep = if call.get_priority() == Priority::Critical { 0 } else { rule.reserve };
        let (has_waited, may_start_early) = (call.has_waited, call.has_waited && call.waits_out_refusals);
        Self { cost: rule.price(call.cost), keep, max_wait: call.max_wait, has_waited, may_start_early }
    }

    /// The cost and what must be left, if the limiter can ever hold that much.
    #[inline]
    pub(crate) fn room_needed(self, rule: &LimitRule) -> Result<u32, Refusal> {
        let needed = self.cost.checked_add(self.keep).filter(|needed| *needed <= rule.limit);
        needed.ok_or(Refusal::new(Reason::TooCostly))
    }
}

/// What a limiter charged a call, and where, so that it can be given back.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Receipt {
    pub(crate) mark: u64,
    pub(crate) cost: u32,
}

/// A limiter's settings and state, wherever they are kept.
#[derive(Debug)]
pub struct Meter<'a> {
    pub(crate) rule: &'a LimitRule,
    pub(crate) head: &'a mut Head,
    pub(crate) ring: &'a mut [u64],
}

/// One way of limiting. The methods act at `head.seen`.
pub trait Algorithm {
    /// Whether the end of a call gives something back.
    const HOLDS_SLOTS: bool = false;

    /// Takes account of the `elapsed` time that led up to `head.seen`.
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration);

    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict;

    /// Spends, into debt if need be. Returns a mark by which `refund` finds the charge.
    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64;

    /// The same for a call that starts at once, whose mark may take less work.
    #[inline]
    fn charge_at_once(meter: &mut Meter<'_>, cost: u32) -> u64 {
        Self::charge(meter, cost)
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32);

    /// What is left, and the time until nothing is spent.
    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration);

    /// Whether it would decide as a new limiter does, lock-outs aside.
    #[inline]
    fn is_rested(meter: &mut Meter<'_>) -> bool {
        meter.head.level == 0
    }
}

impl Meter<'_> {
    /// For the methods that spend and give no ticket.
    pub(crate) const fn assert_needs_no_release<A: Algorithm>() {
        assert!(
            !A::HOLDS_SLOTS,
            "a bulkhead's slot must be released: use Guard::admit, which gives a ticket"
        );
    }

    #[inline]
    pub(crate) fn advance<A: Algorithm>(&mut self, now: Instant) {
        if self.rule.starts_empty() && self.head.is_new() {
            self.head.seen = now;
            self.start_empty::<A>();
        } else {
            self.pass_time::<A>(now);
        }
    }

    /// It runs once, and in line it would take registers from every call on a small chip.
    #[cold]
    #[inline(never)]
    fn start_empty<A: Algorithm>(&mut self) {
        A::charge(self, self.rule.limit);
    }

    #[inline(always)]
    fn pass_time<A: Algorithm>(&mut self, now: Instant) {
        if now > self.head.seen {
            let elapsed = now - self.head.seen;
            self.head.seen = now;
            A::pass_time(self, elapsed);
        }
    }

    /// Advances, checks and commits in one, for a call that will not wait under a [plain](LimitRule::is_plain) rule.
    #[inline(always)]
    pub(crate) fn spend_fast<A: Algorithm>(&mut self, now: Instant, cost: u32) -> Result<Receipt, Refusal> {
        self.pass_time::<A>(now);
        A::judge(self, Demand::at_once(cost))?;
        Ok(Receipt { mark: A::charge_at_once(self, cost), cost })
    }

    /// The same for any call and rule. It is kept out of line, so that the plain way stays short.
    #[inline(never)]
    pub(crate) fn spend<A: Algorithm>(
        mut self,
        now: Instant,
        cost: u32,
        (priority, has_waited, waits_out_refusals): (Priority, bool, bool),
        max_wait: Duration,
    ) -> Result<(Receipt, Duration), Refusal> {
        self.advance::<A>(now);
        let call =
            Call { has_waited, waits_out_refusals, max_wait, ..Call::new().cost(cost).priority(priority) };
        let wait = self.check::<A>(Demand::of(&call, self.rule))?;
        Ok((self.commit::<A>(cost, max_wait), wait))
    }

    /// The verdict, with no effect.
    #[inline]
    pub(crate) fn peek<A: Algorithm>(&mut self, demand: Demand) -> Verdict {
        let verdict = A::judge(self, demand);
        if self.locks_out(demand) { self.add_lock_out(verdict) } else { verdict }
    }

    /// The verdict. A refusal starts a lock-out, where the rule has them.
    #[inline(always)]
    pub(crate) fn check<A: Algorithm>(&mut self, demand: Demand) -> Verdict {
        let verdict = A::judge(self, demand);
        if !self.locks_out(demand) {
            return verdict;
        }
        if verdict.is_err_and(|no| no.reason() == Reason::RateLimited) && self.lock_out_left().is_zero() {
            self.head.extra = (self.head.seen + self.rule.block_for.get()).as_micros();
        }
        self.add_lock_out(verdict)
    }

    /// A lock-out would defeat a reserve, so calls that may spend the reserve are exempt.
    #[inline]
    fn locks_out(&self, demand: Demand) -> bool {
        !demand.has_waited && self.rule.locks_out() && demand.keep == self.rule.reserve
    }

    #[inline]
    pub(super) fn lock_out_left(&self) -> Duration {
        if self.rule.locks_out() {
            Instant::from_micros(self.head.extra) - self.head.seen
        } else {
            Duration::ZERO
        }
    }

    #[inline]
    fn add_lock_out(&self, verdict: Verdict) -> Verdict {
        let left = self.lock_out_left();
        match verdict {
            _ if left.is_zero() => verdict,
            Ok(_) => Err(Refusal::after(Reason::Blocked, left)),
            Err(no) => {
                Err(no.retry_after().map_or(no, |wait| Refusal::after(Reason::Blocked, wait.max(left))))
            }
        }
    }

    #[inline]
    pub(crate) fn commit<A: Algorithm>(&mut self, cost: u32, max_wait: Duration) -> Receipt {
        let price = self.rule.price(cost);
        let mark = if max_wait.is_zero() { A::charge_at_once(self, price) } else { A::charge(self, price) };
        Receipt { mark, cost }
    }

    /// Whether a limiter with this rule acts on this update.
    #[inline]
    pub(crate) fn handles(holds_slots: bool, update: Update) -> bool {
        match update {
            Update::Released | Update::Renewed => holds_slots,
            Update::Settled(_) | Update::Refunded => !holds_slots,
            Update::Ended(..) => false,
        }
    }

    /// Acts on an update that it [handles](Self::handles).
    #[inline]
    pub(crate) fn update<A: Algorithm>(&mut self, receipt: &mut Receipt, update: Update) {
        let charged = self.rule.price(receipt.cost);
        match update {
            Update::Released | Update::Refunded => A::refund(self, receipt.mark, charged),
            Update::Renewed => {
                A::refund(self, receipt.mark, charged);
                receipt.mark = A::charge(self, charged);
            }
            Update::Settled(cost) => match self.rule.price(cost) {
                due if due < charged => A::refund(self, receipt.mark, charged.wrapping_sub(due)),
                due => _ = A::charge(self, due.wrapping_sub(charged)),
            },
            Update::Ended(..) => {}
        }
    }

    pub(crate) fn usage<A: Algorithm>(&mut self) -> Usage {
        let (remaining, reset_after) = A::remaining(self);
        Usage { limit: self.rule.limit, remaining, reset_after }.blocked_for(self.lock_out_left())
    }

    /// Whether its state can be forgotten.
    #[inline]
    pub(crate) fn is_idle<A: Algorithm>(&mut self) -> bool {
        A::is_rested(self) && self.lock_out_left().is_zero()
    }
}

/// Whichever algorithm the rule names.
#[derive(Debug)]
pub(crate) struct Any;

macro_rules! dispatch {
    ($meter:ident.$function:ident($($argument:ident),*)) => {
        match $meter.rule.method() {
            Method::TokenBucket => token_bucket::Tokens::$function($meter $(, $argument)*),
            Method::LeakyBucket => leaky_bucket::Leak::$function($meter $(, $argument)*),
            Method::WarmUp => warm_up::Warming::$function($meter $(, $argument)*),
            Method::FixedWindow => fixed_window::Fixed::$function($meter $(, $argument)*),
            Method::Monthly => super::calendar::Monthly::$function($meter $(, $argument)*),
            Method::Breakers => crate::breaker::slot::Ageing::$function($meter $(, $argument)*),
            Method::SlidingWindow => sliding_window::Sliding::$function($meter $(, $argument)*),
            Method::SlidingLog => sliding_log::Log::$function($meter $(, $argument)*),
            Method::Slots => slots::Slots::$function($meter $(, $argument)*),
        }
    };
}

impl Algorithm for Any {
    #[inline]
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        dispatch!(meter.pass_time(elapsed));
    }

    #[inline]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        dispatch!(meter.judge(demand))
    }

    #[inline]
    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        dispatch!(meter.charge(cost))
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        dispatch!(meter.refund(mark, cost));
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        dispatch!(meter.remaining())
    }

    #[inline]
    fn is_rested(meter: &mut Meter<'_>) -> bool {
        dispatch!(meter.is_rested())
    }
}
