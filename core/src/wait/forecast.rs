//! What holds a call up. Each policy that can make calls wait looks at its line, and says.

use super::Line;
use super::list::{self, Backlog, Rank, Root, WaitList};
use super::places::Places;
use crate::limiter::meter::Demand;
use crate::limiter::outlook::{Outlook, Question};
use crate::limiter::rule::LimitRule;
use crate::math::div_rem;
use crate::{Call, Duration, Instant, Priority, Reason, Refusal};

/// Where waiters can vanish, one that has no better time to go by looks this often whether the first in its line has.
pub(super) const WATCH: Duration = Duration::from_secs(20);

/// Whose calls share a line, from the fewest to the most. A call that several things hold up waits for the narrowest.
// It is wide enough to leave no padding in a place, which would be copied byte by byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub(crate) enum Scope {
    /// One key's allowance.
    Key,
    /// A refusal of one key.
    RefusedKey,
    /// A bulkhead's queue.
    Queue,
    /// A limit with no key.
    Limit,
    /// A refusal of the whole guard or resource, such as a pause.
    Refused,
    /// A limit with no key that several resources may share.
    SharedLimit,
}

impl Scope {
    pub(super) const fn is_limit(self) -> bool {
        matches!(self, Self::Key | Self::Limit | Self::SharedLimit)
    }
}

/// Something that a call must wait for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Obstacle {
    pub line: Line,
    pub scope: Scope,
    pub rank: Rank,
    /// What the call will cost the limit, which those behind it must allow for.
    pub cost: u32,
    pub is_in_line: bool,
    /// Whether it is the queue of one key among many.
    pub is_for_key: bool,
    /// Whether none of this worker's calls is ahead.
    pub is_first: bool,
    /// How many calls other workers had in the line.
    pub calls_elsewhere: u32,
    /// When to ask again, unless it is woken sooner.
    pub until: Instant,
    /// How long the call may wait for it.
    pub deadline: Instant,
    /// Set if the call may not wait that long, or the line is full.
    pub refusal: Option<Refusal>,
}

/// What stands between a call and its start.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub(super) obstacle: Option<Obstacle>,
    /// The refusals of all the obstacles.
    pub(super) refusal: Option<Refusal>,
    /// The queue to wait in, if the bulkhead turns out to be full.
    pub(super) queue: Option<Obstacle>,
    /// An expiring slot sends no wake-up, so a queue's first waiter asks again at the next time that one can expire.
    pub(super) next_expiry: Instant,
}

impl Forecast {
    /// Nothing holds the call up.
    pub const CLEAR: Self = Self { obstacle: None, refusal: None, queue: None, next_expiry: Instant::MAX };

    /// The forecast of this policy and of another.
    #[inline]
    pub(crate) fn and(mut self, other: Self) -> Self {
        other.obstacle.into_iter().for_each(|obstacle| self.prefer(obstacle));
        other.refusal.into_iter().for_each(|refusal| self.refuse(refusal));
        Self {
            queue: self.queue.or(other.queue),
            next_expiry: self.next_expiry.min(other.next_expiry),
            ..self
        }
    }

    #[inline]
    pub(crate) fn by_policy(mut self, policy: u8) -> Self {
        let obstacles = self.obstacle.iter_mut().chain(&mut self.queue).map(|obstacle| &mut obstacle.refusal);
        obstacles.chain([&mut self.refusal]).flatten().for_each(|no| *no = no.by_policy(policy));
        self
    }

    /// Marks its queue as one key's.
    pub(crate) fn for_key(mut self, is_for_key: bool) -> Self {
        self.obstacle.iter_mut().chain(&mut self.queue).for_each(|queue| queue.is_for_key = is_for_key);
        self
    }

    pub(super) fn add(&mut self, obstacle: Obstacle) {
        self.prefer(obstacle);
        obstacle.refusal.into_iter().for_each(|refusal| self.refuse(refusal));
    }

    fn prefer(&mut self, new: Obstacle) {
        let order = |obstacle: &Obstacle| {
            (obstacle.scope, !obstacle.is_in_line, obstacle.is_first, !obstacle.until.as_micros())
        };
        self.obstacle = self.obstacle.filter(|old| order(old) <= order(&new)).or(Some(new));
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.refusal = Some(self.refusal.map_or(refusal, |earlier| earlier.and(refusal)));
    }
}

impl From<Obstacle> for Forecast {
    fn from(obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), refusal: obstacle.refusal, ..Self::CLEAR }
    }
}

/// A call's view of one line.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    /// The calls that come before it, in all workers.
    ahead: Backlog,
    /// Whether any of those is this worker's.
    is_behind: bool,
    calls_here: u32,
    calls_elsewhere: u32,
}

/// What a forecast needs of a [`WaitList`], as a trait object, so that policies are compiled once for all lists.
pub(super) trait Lines {
    fn state(&mut self) -> &mut Root;
    fn has(&mut self, line: Line) -> bool;
    fn position(&mut self, now: Instant, line: Line, rank: Rank, is_in_line: bool) -> Position;
}

impl<W: WaitList + ?Sized> Lines for &mut W {
    fn state(&mut self) -> &mut Root {
        self.root()
    }

    fn has(&mut self, line: Line) -> bool {
        list::first(*self, line).is_some()
    }

    fn position(&mut self, now: Instant, line: Line, rank: Rank, is_in_line: bool) -> Position {
        while self.root().can_vanish
            && let Some((id, _)) =
                list::first(*self, line).filter(|(_, first)| first.due + Root::GRACE <= now)
        {
            self.unlink(id);
        }
        let ahead = list::ahead(*self, line, rank);
        let calls_here = if is_in_line { 0 } else { list::ahead(*self, line, Rank::LAST).calls };
        let mut position = Position { ahead, is_behind: ahead.calls > 0, calls_here, calls_elsewhere: 0 };
        let mut latest_arrival = self.root().latest_arrival;
        if let Some(peers) = self.peers() {
            peers.visit(line, &mut |summary| {
                let ((first_rank, first_cost), [.., all]) = (summary.first, summary.up_to);
                latest_arrival = latest_arrival.max(summary.latest_arrival);
                position.calls_elsewhere = position.calls_elsewhere.saturating_add(all.calls);
                // A newcomer is behind all of its priority. Of a waiter, it is only known whether it is behind the first.
                let earlier = summary.up_to.get(rank.class()).filter(|_| !is_in_line).copied();
                if first_rank < rank {
                    position.ahead = position.ahead.plus(earlier.unwrap_or(Backlog::of(first_cost)));
                }
            });
        }
        self.root().latest_arrival = latest_arrival;
        position
    }
}

/// The wait list as one call sees it, while policies make their [`Forecast`].
#[allow(missing_debug_implementations)]
pub struct Waiters<'a> {
    pub(super) lines: &'a mut dyn Lines,
    pub(super) places: &'a Places,
    pub(super) now: Instant,
    pub(super) give_up_at: Instant,
    pub(super) priority: Priority,
    pub(super) can_be_woken: bool,
}

impl Waiters<'_> {
    /// Sets the call's priority, where the rules or a wrapper give it one.
    pub(crate) fn set_priority(&mut self, priority: Priority) {
        self.priority = priority;
    }

    /// Whether the call may have to wait for a limit with this rule. If not, its state need not be read.
    #[inline]
    pub(crate) fn may_concern(&mut self, rule: &LimitRule, call: &Call<'_>) -> bool {
        rule.can_delay() || call.waits_out_refusals || self.lines.state().tree.is_some()
    }

    /// Looks at a line. The obstacle has no times yet.
    #[inline]
    fn look(&mut self, line: Line, scope: Scope) -> (Obstacle, Position, Instant) {
        let (now, place) = (self.now, self.places.find(line));
        let rank_so_far = self.places.rank.unwrap_or(Rank::last_of(self.priority));
        let mut position = self.lines.position(now, line, rank_so_far, place.is_some());
        let rank = self.places.rank.unwrap_or_else(|| self.lines.state().next_rank(now, self.priority));
        // A caller that blocks may be keeping the tasks ahead of it from running, so it must not wait for them.
        if !self.can_be_woken && scope != Scope::Queue && self.give_up_at > now {
            position = Position::default();
        }
        let obstacle = Obstacle {
            line,
            scope,
            rank,
            cost: 1,
            is_in_line: place.is_some(),
            is_for_key: false,
            is_first: !position.is_behind,
            calls_elsewhere: position.calls_elsewhere,
            until: Instant::MAX,
            deadline: self.give_up_at,
            refusal: None,
        };
        (obstacle, position, place.map_or(now, |place| place.joined_at))
    }

    /// When a waiter that is not first asks again, given when it expects to start. Normally it is woken before then.
    fn until_when_behind(&mut self, deadline: Instant, expected: Instant) -> Instant {
        let root = self.lines.state();
        let overdue = deadline + root.timers.slack() + Duration::TICK;
        if root.can_vanish { overdue.min(expected + Root::GRACE) } else { overdue }
    }

    /// The forecast for a limit. `ask` puts a question to its state.
    pub(crate) fn limit(
        &mut self,
        (line, scope): (Line, Scope),
        rule: &LimitRule,
        call: &Call<'_>,
        ask: &mut dyn FnMut(Question) -> Option<Outlook>,
    ) -> Forecast {
        if rule.holds_slots() {
            return self.slots(rule);
        }
        if !(rule.can_delay() || call.waits_out_refusals || self.lines.has(line)) {
            return Forecast::CLEAR;
        }
        let (mut obstacle, Position { ahead, is_behind, .. }, joined_at) = self.look(line, scope);
        let (now, root) = (self.now, *self.lines.state());
        let ahead = if rule.counts_calls() { ahead.calls.into() } else { ahead.cost };
        let Some(outlook) = ask(Question { demand: Demand::of(call, rule), ahead, lead: root.lead }) else {
            return Forecast::CLEAR;
        };

        obstacle.cost = call.cost;
        if !call.waits_out_refusals {
            obstacle.deadline = obstacle.deadline.min(joined_at + outlook.longest_wait);
        }
        let (start, latest_start) = (now + outlook.wait, obstacle.deadline + root.timers.slack());
        // With room for those ahead as well, a call that cannot wait any longer takes nothing from them.
        let is_out_of_time = if obstacle.is_in_line { now > latest_start } else { now >= obstacle.deadline };
        if outlook.wait.is_zero() && (!is_behind || is_out_of_time) {
            return Forecast::CLEAR;
        }
        let may_wait = match () {
            () if obstacle.is_in_line => start <= latest_start,
            () if call.waits_out_refusals => start <= obstacle.deadline,
            () => outlook.refusal.is_none(),
        };
        if !may_wait {
            obstacle.refusal = outlook.refusal.or(Some(Refusal::after(Reason::RateLimited, outlook.wait)));
        }
        obstacle.until = if is_behind { self.until_when_behind(obstacle.deadline, start) } else { start };
        obstacle.into()
    }

    /// The forecast for a bulkhead's slots.
    pub(crate) fn slots(&self, rule: &LimitRule) -> Forecast {
        let into_period = div_rem(self.now.as_micros(), rule.period).1;
        let next_expiry = self.now + Duration::from_micros(rule.period.wrapping_sub(into_period));
        if rule.period == 0 { Forecast::CLEAR } else { Forecast { next_expiry, ..Forecast::CLEAR } }
    }

    /// The forecast for a bulkhead's queue.
    pub(crate) fn queue(&mut self, line: Line, capacity: u32, max_wait: Duration) -> Forecast {
        let (mut obstacle, position, joined_at) = self.look(line, Scope::Queue);
        obstacle.deadline = obstacle.deadline.min(joined_at + max_wait);
        obstacle.until = obstacle.deadline;
        if position.is_behind && self.lines.state().can_vanish {
            obstacle.until = obstacle.until.min(self.now + WATCH);
        }
        let is_full = position.calls_here.saturating_add(position.calls_elsewhere) >= capacity;
        let is_over = self.now >= obstacle.deadline;
        obstacle.refusal = match obstacle.is_in_line {
            true => is_over.then_some(Refusal::new(Reason::QueueTimeout)),
            false => (is_over || is_full || !self.can_be_woken).then_some(Refusal::new(Reason::BulkheadFull)),
        };
        let forecast = if position.ahead.calls > 0 { obstacle.into() } else { Forecast::CLEAR };
        Forecast { queue: Some(obstacle), ..forecast }
    }

    /// How many of a queue's free slots are promised to calls that come before this one.
    #[cfg(feature = "std")]
    pub(crate) fn promised_slots(&mut self, queue: Line) -> u32 {
        let rank = self.places.rank.unwrap_or(Rank::last_of(self.priority));
        self.lines.position(self.now, queue.aside(), rank, false).ahead.calls
    }

    /// The obstacle of a refusal that is waited out. It ends at `end`, if the call has met it itself.
    #[inline]
    pub(super) fn refusal(
        &mut self,
        (line, scope): (Line, Scope),
        deadline: Instant,
        end: Option<Instant>,
    ) -> Option<Obstacle> {
        let (obstacle, position, _) = self.look(line, scope);
        let until = match position.is_behind && self.now < deadline {
            true => self.until_when_behind(deadline, self.now + WATCH),
            false => end?,
        };
        Some(Obstacle { until, deadline, calls_elsewhere: u32::MAX, ..obstacle })
    }
}
