//! All of a node's leases, and the demands that wait on them.
//!
//! A demand is one call's need of one allowance. What the store grants for it is kept for that call, until the call
//! spends it or gives up. A lease lasts while anything needs it, so nothing that is owed is ever dropped for room.

use core::hash::{BuildHasherDefault, Hasher};
use std::collections::{HashMap, VecDeque};
use std::string::String;
use std::vec::Vec;

use super::lease::{Lease, Subject};
use super::message::{Ask, Grant};
use crate::error::require;
use crate::wait::Line;
use crate::{ConfigError, Duration, Instant, Reason, ResourceId, Usage};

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

/// What an operator can do to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read what is left.
    Read,
    /// Forget what is spent, and lift any block.
    Reset,
    /// Refuse it for this long.
    Block(Duration),
}

impl Action {
    /// A block for a time such as `15min`.
    pub fn block(time: &str) -> Result<Self, ConfigError> {
        let time: Duration = time.parse()?;
        require!(time.is_setting(), "for", "a block lasts from 1us to 3000d");
        Ok(Self::Block(time))
    }

    /// Adds this to a request.
    pub const fn add_to(self, ask: &mut Ask) {
        match self {
            Self::Read => {}
            Self::Reset => (ask.resets, ask.block_for) = (true, Duration::ZERO),
            Self::Block(time) => ask.block_for = time,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    /// A call that waits, and is woken by this number.
    Call(u64),
    /// A call that did not wait, since the limit is a dry run. `due` is its real cost.
    DryRun { resource: ResourceId, due: u32, has_ended: bool },
    /// The operation with this number.
    Operator(u64, Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Queued,
    /// In the trip with this number.
    Sent(u64),
    /// With this mark.
    Granted(u64),
    Refused,
    Unanswered,
}

impl Progress {
    pub const fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Sent(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    lease: u64,
    pub cost: u32,
    pub owner: Owner,
    pub progress: Progress,
}

#[derive(Debug)]
struct Entry {
    lease: Lease,
    /// The demands that are queued or sent, in order. Some may have been withdrawn.
    waiting: Vec<u64>,
    has_queued: bool,
    /// A trip under way that asks for spare tokens, and how many of those no demand is waiting for.
    batch: (u64, u32),
    /// Its demands, and the admitted calls that may yet settle with it.
    users: u32,
    is_ready: bool,
    is_watched: bool,
    is_holding: bool,
}

/// Which lease a request is from, and how much of its debt the answer will allow for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender {
    pub lease: u64,
    pub known_debt: u64,
}

/// What has come of a demand.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resolved {
    Wake(u64),
    WouldRefuse(ResourceId, Reason),
    /// `None` if the store did not answer.
    Operation(u64, Option<Usage>),
}

#[derive(Debug, Default)]
pub(crate) struct Leases {
    entries: ById<Entry>,
    demands: ById<Demand>,
    /// The leases that have something to ask or tell the store.
    ready: VecDeque<u64>,
    /// The leases that are ageing, with when to look at each.
    watched: VecDeque<(Instant, u64)>,
    /// How many leases hold tokens.
    holding: usize,
    serial: u64,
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
    /// A number for a call's demands. The id of each is that plus its limit's position.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1 << u8::BITS;
        self.serial
    }

    pub fn get(&mut self, id: u64) -> Option<&mut Lease> {
        self.entries.get_mut(&id).map(|entry| &mut entry.lease)
    }

    /// The demand with this id, if it is on this lease and for this cost. New rules may have changed either.
    pub fn demand(&mut self, id: u64, lease: u64, cost: u32) -> Option<&mut Demand> {
        self.demands.get_mut(&id).filter(|demand| (demand.lease, demand.cost) == (lease, cost))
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
        if !entry.is_ready && (entry.has_queued || entry.lease.has_news(now)) {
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

    /// Adds a demand to a lease that has just been [held](Self::hold) for it.
    pub fn add_demand(&mut self, now: Instant, (id, lease): (u64, u64), cost: u32, owner: Owner) {
        let Some(entry) = self.entries.get_mut(&lease) else { return };
        let progress = match (owner, &mut entry.batch) {
            (Owner::Operator(..), _) => Progress::Queued,
            _ if entry.lease.covers(now, cost) => Progress::Granted(entry.lease.take(cost)),
            (_, (trip, spare)) if *spare >= cost.max(1) => {
                *spare -= cost;
                Progress::Sent(*trip)
            }
            _ => Progress::Queued,
        };
        if !matches!(progress, Progress::Granted(_)) {
            entry.waiting.push(id);
        }
        entry.has_queued |= progress == Progress::Queued;
        self.demands.insert(id, Demand { lease, cost, owner, progress });
        self.review(now, lease);
    }

    /// Ends a demand whose call has spent its tokens. The call holds the lease in its place.
    pub fn consume(&mut self, id: u64) {
        self.demands.remove(&id);
    }

    /// Ends a demand, and takes back what was kept for it.
    pub fn withdraw(&mut self, now: Instant, id: u64) {
        let Some(demand) = self.demands.remove(&id) else { return };
        if let (Progress::Granted(mark), Owner::Call(_), Some(lease)) =
            (demand.progress, demand.owner, self.get(demand.lease))
        {
            lease.give_back(mark, demand.cost);
        }
        self.release(now, demand.lease);
    }

    /// Notes that the call of a dry run's demand has ended. The store's verdict on it may still be to come.
    pub fn end_dry_run(&mut self, now: Instant, id: u64) {
        match self.demands.get_mut(&id) {
            Some(Demand { owner: Owner::DryRun { has_ended, .. }, progress, .. })
                if progress.is_waiting() =>
            {
                *has_ended = true
            }
            _ => self.withdraw(now, id),
        }
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub const fn holds_tokens(&self) -> bool {
        self.holding > 0
    }

    /// The next lease's request, for the trip with this number.
    pub fn next_ask(&mut self, now: Instant, trip: u64) -> Option<(Sender, String, Ask)> {
        loop {
            let id = self.ready.pop_front()?;
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            (entry.is_ready, entry.has_queued) = (false, false);
            let (mut wanted, mut actions) = (None, Ask::new(entry.lease.subject.rule));
            let mut is_needed = entry.lease.has_news(now);
            for waiting in &entry.waiting {
                let Some(demand) = self.demands.get_mut(waiting).filter(|it| it.progress == Progress::Queued)
                else {
                    continue;
                };
                let (least, total) = wanted.unwrap_or((u32::MAX, 0u32));
                match demand.owner {
                    Owner::Operator(_, action) => action.add_to(&mut actions),
                    _ => wanted = Some((least.min(demand.cost), total.saturating_add(demand.cost))),
                }
                (demand.progress, is_needed) = (Progress::Sent(trip), true);
            }
            if is_needed {
                let (ask, spare) = entry.lease.ask(now, wanted, self.nodes);
                if spare > 0 {
                    entry.batch = (trip, spare);
                }
                let ask = Ask { resets: actions.resets, block_for: actions.block_for, ..ask };
                let sender = Sender { lease: id, known_debt: entry.lease.debt_known_after(&ask) };
                return Some((sender, entry.lease.name.clone(), ask));
            }
            self.review(now, id);
        }
    }

    /// Takes the store's answer to a lease's request in this trip, and shares it out in order.
    pub fn receive(
        &mut self,
        now: Instant,
        (id, trip): (u64, u64),
        asked: (&Ask, Instant),
        grant: Grant,
        is_fresh: bool,
    ) {
        let Some(lease) = self.get(id) else { return };
        lease.receive(now, asked, grant, is_fresh);
        self.resolve(now, id, Progress::Sent(trip), Some(grant).filter(|_| is_fresh));
    }

    /// Gives up on the demands that went in this trip.
    pub fn time_out(&mut self, now: Instant, id: u64, trip: u64) {
        self.resolve(now, id, Progress::Sent(trip), None);
    }

    /// Notes whether the store is down. When it goes down, the demands that have yet to be sent give up.
    pub fn set_down(&mut self, now: Instant, is_down: bool) {
        if core::mem::replace(&mut self.is_down, is_down) || !is_down {
            return;
        }
        for position in 0..self.ready.len() {
            self.resolve(now, self.ready[position], Progress::Queued, None);
        }
    }

    /// Ends the wait of a lease's demands that have come this far, with the store's answer if there is one.
    fn resolve(&mut self, now: Instant, id: u64, stage: Progress, answer: Option<Grant>) {
        let Some(Entry { lease, waiting, batch, users, .. }) = self.entries.get_mut(&id) else { return };
        if stage == Progress::Sent(batch.0) {
            *batch = (0, 0);
        }
        waiting.retain(|id| {
            let Some(demand) = self.demands.get_mut(id) else { return false };
            if demand.progress != stage {
                return true;
            }
            demand.progress = match (answer, demand.owner) {
                (Some(grant), Owner::Call(_) | Owner::DryRun { .. }) => {
                    lease.share_out(now, grant, demand.cost).map_or(Progress::Refused, Progress::Granted)
                }
                _ => Progress::Unanswered,
            };
            let is_over = match demand.owner {
                Owner::Call(waiter) => {
                    self.resolved.push_back(Resolved::Wake(waiter));
                    false
                }
                Owner::Operator(operation, _) => {
                    self.resolved.push_back(Resolved::Operation(operation, answer.map(|_| lease.usage(now))));
                    true
                }
                Owner::DryRun { resource, due, has_ended } => {
                    if let Progress::Granted(mark) = demand.progress {
                        lease.count_use(demand.cost);
                        lease.settle(now, mark, demand.cost, due);
                    } else if demand.progress == Progress::Refused {
                        let refusal = lease.refuse(now, demand.cost, true);
                        self.resolved.push_back(Resolved::WouldRefuse(resource, refusal.reason()));
                    }
                    has_ended
                }
            };
            if is_over {
                self.demands.remove(id);
                *users -= 1;
            }
            false
        });
        self.review(now, id);
    }

    /// When a lease next needs a [sweep](Self::sweep).
    pub fn next_sweep(&self) -> Instant {
        self.watched.front().map_or(Instant::MAX, |(due, _)| *due)
    }

    /// Gives back the tokens that have expired, and drops the leases that are no longer needed.
    pub fn sweep(&mut self, now: Instant) {
        while self.next_sweep() <= now
            && let Some((_, id)) = self.watched.pop_front()
        {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.is_watched = false;
            }
            self.review(now, id);
        }
        // The tables keep their size after a flood, until the flood is over.
        if self.entries.is_empty() && self.entries.capacity() > 1_024 {
            (self.entries, self.demands, self.ready, self.watched) = Default::default();
        }
    }

    /// In an outage, drops some of the leases whose spending has aged away, to make room for others.
    pub fn prune(&mut self, now: Instant) {
        for _ in 0..self.ready.len().min(MAX_UNREPORTED / 50) {
            let Some(id) = self.ready.pop_front() else { return };
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.is_ready = false;
                entry.lease.forget_aged(now);
            }
            self.review(now, id);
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
