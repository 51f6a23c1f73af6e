//! All of a node's leases. A lease lasts while anything needs it, so nothing that is owed is ever dropped for room.

mod demands;
mod requests;

use core::cmp::Reverse;
use core::hash::{BuildHasherDefault, Hasher};
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::string::String;
use std::vec::Vec;

use self::demands::Demand;
pub(crate) use self::demands::{Owner, Progress, Resolved};
pub(crate) use self::requests::Sender;
use super::lease::{Lease, Subject};
use crate::wait::Line;
use crate::{Duration, Instant};

/// How often a lease that is ageing is looked at.
const SWEEP: Duration = Duration::from_millis(250);
/// In an outage, spending is remembered for this many keys.
const MAX_UNREPORTED: usize = 250_000;

/// For ids, which are counters or hashes already.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, _: &[u8]) {}

    fn write_u64(&mut self, id: u64) {
        self.0 = id.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type ById<T> = HashMap<u64, T, BuildHasherDefault<IdHasher>>;

#[derive(Debug)]
struct Entry {
    lease: Lease,
    /// The demands that are queued or sent, in order. Some may have been withdrawn, or moved to another lease by new rules.
    waiting: Vec<u64>,
    has_queued: bool,
    /// A trip under way that asks for spare tokens, and how many of those no demand is waiting for.
    batch: (u64, u32),
    /// Its demands, and the admitted calls that may yet settle with it.
    users: u32,
    /// Whether it is among the ready leases.
    is_ready: bool,
    /// Set from when it is held back until its request is made.
    held_since: Option<Instant>,
    is_watched: bool,
    is_holding: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Leases {
    entries: ById<Entry>,
    demands: ById<Demand>,
    /// The leases that have something to ask or tell the store.
    ready: VecDeque<u64>,
    /// Those that wait for the answer to their last request first, and since when. Otherwise a demand could overtake a
    /// debt or a refund on the way. Some may have moved on. These times are on the trips' clock.
    held_back: VecDeque<(Instant, u64)>,
    /// Since when the oldest of those that have become ready had waited.
    pub waiting_since: Option<Instant>,
    /// The leases that are ageing, with when to look at each.
    watched: VecDeque<(Instant, u64)>,
    /// How many leases hold tokens.
    holding: usize,
    serial: u64,
    /// The calls to wake, each after the id of its demand. So they go on in the order in which they came, whatever their keys.
    pub woken: BinaryHeap<Reverse<(u64, u64)>>,
    pub resolved: VecDeque<Resolved>,
    /// How many nodes share the limits.
    pub nodes: u32,
    pub is_down: bool,
    /// Whether there is something new to send, or a new timer to set.
    pub wants_poll: bool,
}

impl Subject {
    pub fn id(&self) -> u64 {
        Line(self.limit).for_key(self.tag).0
    }
}

impl Leases {
    pub fn get(&mut self, id: u64) -> Option<&mut Lease> {
        self.entries.get_mut(&id).map(|entry| &mut entry.lease)
    }

    /// Whether there is room for a lease that only records what is spent in an outage.
    pub fn has_room_for(&self, id: u64) -> bool {
        self.entries.len() < MAX_UNREPORTED || self.entries.contains_key(&id)
    }

    /// Keeps a lease until [`release`](Self::release), and makes it if need be. `None` means that there is no memory.
    pub fn hold(&mut self, subject: Subject, name: &dyn Fn() -> String) -> Option<&mut Lease> {
        self.entries.try_reserve(1).and(self.demands.try_reserve(1)).ok()?;
        let entry = self.entries.entry(subject.id()).or_insert_with(|| Entry {
            lease: Lease::new(name(), subject),
            waiting: Vec::new(),
            has_queued: false,
            batch: (0, 0),
            users: 0,
            is_ready: false,
            held_since: None,
            is_watched: false,
            is_holding: false,
        });
        entry.users += 1;
        Some(&mut entry.lease)
    }

    pub fn release(&mut self, now: Instant, id: u64) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.users = entry.users.saturating_sub(1);
        }
        self.review(now, id);
    }

    /// Call this after a change to a lease. It is queued for a trip, watched or dropped, as need be.
    pub fn review(&mut self, now: Instant, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if !entry.is_ready && entry.held_since.is_none() && (entry.has_queued || entry.lease.has_news(now)) {
            (entry.is_ready, self.wants_poll) = (true, true);
            self.ready.push_back(id);
        }
        if !entry.is_watched && entry.lease.is_ageing(now) {
            (entry.is_watched, self.wants_poll) = (true, true);
            self.watched.push_back((now + SWEEP, id));
        }
        self.holding -= usize::from(entry.is_holding);
        entry.is_holding = entry.lease.has_tokens();
        self.holding += usize::from(entry.is_holding);
        if entry.users == 0 && entry.lease.in_flight == 0 && !entry.is_ready && !entry.is_watched {
            self.entries.remove(&id);
        }
    }

    pub const fn holds_tokens(&self) -> bool {
        self.holding > 0
    }

    /// When a lease next needs a [sweep](Self::sweep).
    pub fn next_sweep(&self) -> Instant {
        self.watched.front().map_or(Instant::MAX, |(due, _)| *due)
    }

    /// Gives back the tokens that have expired, and drops the leases that are no longer needed. A call that waits on a
    /// refusal that is no longer believed asks again, since another node may have given tokens back.
    pub fn sweep(&mut self, now: Instant) {
        while self.next_sweep() <= now
            && let Some((_, id)) = self.watched.pop_front()
        {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.is_watched = false;
                if entry.lease.take_lapse(now) {
                    self.resolved.push_back(Resolved::WakeFirst(Line(id)));
                }
            }
            self.review(now, id);
        }
        // The tables keep their size after a flood, until the flood is over.
        if self.entries.is_empty() && self.entries.capacity() > 1_024 {
            (self.entries, self.demands, self.ready, self.watched) = Default::default();
        }
    }

    /// Changes every lease.
    pub fn change_all(&mut self, now: Instant, change: &mut dyn FnMut(&mut Lease)) {
        self.entries.values_mut().for_each(|entry| change(&mut entry.lease));
        for position in 0..self.watched.len() {
            self.review(now, self.watched[position].1);
        }
    }
}
