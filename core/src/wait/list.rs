//! The order of the calls that wait for one guard. The host provides the storage, and does the waking.

use core::num::NonZeroUsize;

use super::Line;
use super::tree::{self, Link};
use crate::{Duration, Instant, Priority};

/// Names an [`Entry`] in the host's storage.
pub type EntryId = NonZeroUsize;

/// A waiter's position in any line, lowest first: by priority, and then by time of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rank(pub u64);

impl Rank {
    const PRIORITY_SHIFT: u32 = 62;
    pub(super) const FIRST: Self = Self(0);
    pub(super) const LAST: Self = Self(u64::MAX);

    fn new(priority: Priority, arrival: u64) -> Self {
        Self((Priority::Critical as u64).wrapping_sub(priority as u64) << Self::PRIORITY_SHIFT | arrival)
    }

    pub(super) fn last_of(priority: Priority) -> Self {
        Self::new(priority, (1 << Self::PRIORITY_SHIFT) - 1)
    }

    /// How many priorities are served before its own.
    pub const fn class(self) -> usize {
        (self.0 >> Self::PRIORITY_SHIFT) as usize
    }
}

/// Some waiting calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// How many there are.
    pub calls: u32,
    /// The sum of their costs.
    pub cost: u64,
}

impl Backlog {
    /// No calls.
    pub const NONE: Self = Self { calls: 0, cost: 0 };

    /// One call of this cost.
    pub const fn of(cost: u32) -> Self {
        Self { calls: 1, cost: cost as u64 }
    }

    /// These calls and others.
    #[must_use]
    pub const fn plus(self, other: Self) -> Self {
        Self { calls: self.calls.wrapping_add(other.calls), cost: self.cost.wrapping_add(other.cost) }
    }

    const fn minus(self, part: Self) -> Self {
        Self { calls: self.calls.wrapping_sub(part.calls), cost: self.cost.wrapping_sub(part.cost) }
    }
}

/// One waiter's place in one line. A waiter has at most two.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub(super) line: Line,
    pub(super) rank: Rank,
    pub(super) waiter: u64,
    /// When the waiter should next be heard from.
    pub(super) due: Instant,
    pub(super) cost: u32,
    pub(super) subtree: Backlog,
    pub(super) left: Link,
    pub(super) right: Link,
    /// Zero while it is out of the tree.
    pub(super) weight: u32,
}

impl Entry {
    /// An entry that is in no line.
    pub const BLANK: Self = Self {
        line: Line(0),
        rank: Rank::FIRST,
        waiter: 0,
        due: Instant::MAX,
        cost: 0,
        subtree: Backlog::NONE,
        left: None,
        right: None,
        weight: 0,
    };

    /// The number by which its waiter is woken.
    pub const fn waiter(&self) -> u64 {
        self.waiter
    }
}

/// How late a host's timers fire as a matter of course. If a pacer lost that time at every start, it could pass only one
/// call for each tick.
#[derive(Clone, Copy, Debug)]
pub enum Timers {
    /// Not at all, as in a test or a replay.
    Exact,
    /// They count in milliseconds.
    Fine,
    /// They follow the kernel's tick, commonly of 4 ms, as Envoy's do.
    Coarse,
}

impl Timers {
    /// The most lateness that a waiter makes up for.
    pub(crate) const fn slack(self) -> Duration {
        Duration::from_millis(match self {
            Self::Exact => 0,
            Self::Fine => 2,
            Self::Coarse => 6,
        })
    }
}

/// The part of a wait list that is not an entry.
#[derive(Clone, Copy, Debug)]
pub struct Root {
    pub(super) tree: Link,
    pub(super) latest_arrival: u64,
    random: u32,
    /// How far ahead of its time a waiter may start, to make up for timers that are late.
    pub(super) lead: Duration,
    /// The host's timers.
    pub timers: Timers,
    /// Whether a waiter can vanish without a word, as a request that Workers has dropped does.
    pub can_vanish: bool,
}

impl Root {
    /// Where waiters can vanish, one that is this overdue has.
    pub(super) const GRACE: Duration = Duration::from_secs(2);

    /// That of an empty list, on exact timers.
    pub const NEW: Self = Self::new(Timers::Exact, false);

    /// That of an empty list. The arguments are the fields of the same names.
    pub const fn new(timers: Timers, can_vanish: bool) -> Self {
        Self { tree: None, latest_arrival: 0, random: 0x9e37_79b9, lead: Duration::ZERO, timers, can_vanish }
    }

    /// The lead follows the worst recent lateness.
    pub(super) fn note_lateness(&mut self, late: Duration) {
        let fading = self.lead - Duration::from_micros(self.lead.as_micros() >> 6);
        self.lead = late.max(fading).min(self.timers.slack());
    }

    /// The rank of a call that arrives now. It goes by the clock, and follows the arrivals seen in other workers, so that
    /// the ranks of several workers can be compared.
    pub(super) fn next_rank(&mut self, now: Instant, priority: Priority) -> Rank {
        self.latest_arrival = self.latest_arrival.wrapping_add(1).max(now.as_micros().min(1 << 61));
        Rank::new(priority, self.latest_arrival)
    }

    /// Xorshift, which never gives zero.
    fn next_weight(&mut self) -> u32 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 17;
        self.random ^= self.random << 5;
        self.random
    }
}

/// One worker's waiters in one line, as the other workers see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The first waiter's rank and cost.
    pub first: (Rank, u32),
    /// For each [class](Rank::class), the waiters of that priority or a higher one.
    pub up_to: [Backlog; 3],
    /// The arrival time in the latest rank that the worker has given out.
    pub latest_arrival: u64,
}

/// The other workers of a host whose workers share a guard's state, and each have a wait list.
pub trait Peers {
    /// Visits the summary of each other worker that has waiters in this line.
    fn visit(&mut self, line: Line, visit: &mut dyn FnMut(&Summary));

    /// Tells the others of this worker's waiters, unless they have more than `most_calls` in the line. Says whether it did.
    /// While the line has waiters, this is repeated at least once a second.
    fn publish(&mut self, line: Line, summary: Option<Summary>, most_calls: u32) -> bool;
}

/// Storage for the calls that wait for one guard.
#[allow(unused_variables)]
pub trait WaitList {
    /// Its root.
    fn root(&mut self) -> &mut Root;

    /// Finds room for one of this waiter's entries.
    fn allocate(&mut self, waiter: u64) -> Option<EntryId>;

    /// An entry that has been allocated and not yet freed. No other is asked for.
    fn entry(&mut self, id: EntryId) -> Option<&mut Entry>;

    /// Takes an entry's room back.
    fn free(&mut self, id: EntryId);

    /// Has this waiter ask again, once the present operation is over.
    fn wake(&mut self, waiter: u64);

    /// The host's other workers, if it has any.
    fn peers(&mut self) -> Option<&mut dyn Peers> {
        None
    }

    /// Whether it can ever hold an entry. If not, the code that tells one waiter from another is not linked.
    #[inline]
    fn has_storage(&self) -> bool {
        true
    }

    /// Whether nobody waits.
    #[inline(always)]
    fn is_empty(&mut self) -> bool {
        self.root().tree.is_none()
    }

    /// Has every waiter ask again, as it should under new rules, which may not let it wait so long.
    fn wake_all(&mut self) {
        let all = self.root().tree;
        tree::wake_in_order(self, all);
    }

    /// Has the first in each line ask again. The others follow, if it starts or is refused.
    fn wake_firsts(&mut self) {
        let mut next = tree::seek(self, (Line(0), Rank::FIRST)).1;
        while let Some((_, entry)) = tree::get(self, next) {
            self.wake(entry.waiter);
            next = tree::seek(self, (entry.line, Rank::LAST)).1;
        }
    }

    /// Has the first in a line ask again.
    fn wake_first(&mut self, line: Line) {
        if let Some((_, entry)) = first(self, line) {
            self.wake(entry.waiter);
        }
    }

    /// Takes an entry out of its line, and wakes the waiter that becomes the first there.
    fn unlink(&mut self, id: EntryId) {
        let Some(entry) = self.entry(id).filter(|entry| entry.weight != 0) else { return };
        let (line, rank) = (entry.line, entry.rank);
        entry.weight = 0;
        let (was_first, all) = (ahead(self, line, rank).calls == 0, self.root().tree);
        self.root().tree = tree::remove(self, all, (line, rank));
        if was_first {
            self.wake_first(line);
        }
        publish(self, line, u32::MAX);
    }
}

/// No storage, for a guard whose callers cannot be woken.
impl WaitList for Root {
    #[inline(always)]
    fn root(&mut self) -> &mut Root {
        self
    }

    fn allocate(&mut self, _: u64) -> Option<EntryId> {
        None
    }

    fn entry(&mut self, _: EntryId) -> Option<&mut Entry> {
        None
    }

    fn free(&mut self, _: EntryId) {}

    fn wake(&mut self, _: u64) {}

    #[inline]
    fn has_storage(&self) -> bool {
        false
    }

    #[inline(always)]
    fn is_empty(&mut self) -> bool {
        true
    }
}

/// Puts an entry in its line, unless it is there.
pub(super) fn link<W: WaitList + ?Sized>(list: &mut W, id: EntryId) {
    let (weight, all) = (list.root().next_weight(), list.root().tree);
    if let Some(entry) = list.entry(id).filter(|entry| entry.weight == 0) {
        entry.weight = weight;
        let key = (entry.line, entry.rank);
        list.root().tree = tree::insert(list, all, id, key);
    }
}

pub(super) fn first<W: WaitList + ?Sized>(list: &mut W, line: Line) -> Option<(EntryId, Entry)> {
    let (_, next) = tree::seek(list, (line, Rank::FIRST));
    tree::get(list, next).filter(|(_, entry)| entry.line == line)
}

/// The waiters in a line that come before this rank.
pub(super) fn ahead<W: WaitList + ?Sized>(list: &mut W, line: Line, rank: Rank) -> Backlog {
    tree::seek(list, (line, rank)).0.minus(tree::seek(list, (line, Rank::FIRST)).0)
}

/// How many places are taken, in all lines.
pub(super) fn length<W: WaitList + ?Sized>(list: &mut W) -> u32 {
    tree::seek(list, (Line(u64::MAX), Rank::LAST)).0.calls
}

/// See [`Peers::publish`].
pub(super) fn publish<W: WaitList + ?Sized>(list: &mut W, line: Line, most_calls: u32) -> bool {
    if list.peers().is_none() {
        return true;
    }
    let ends = [Priority::Critical, Priority::Normal, Priority::Low].map(Rank::last_of);
    let summary = first(list, line).map(|(_, entry)| Summary {
        first: (entry.rank, entry.cost),
        up_to: ends.map(|end| ahead(list, line, end)),
        latest_arrival: list.root().latest_arrival,
    });
    list.peers().is_none_or(|peers| peers.publish(line, summary, most_calls))
}
