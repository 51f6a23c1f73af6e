//! Which leases go in the next trip, and what comes of their requests.

use std::string::String;

use super::demands::{Owner, Progress};
use super::{Leases, MAX_UNREPORTED};
use crate::Instant;
use crate::fleet::message::{Ask, Grant};

/// Which lease a request is from, and how much of its debt the answer will allow for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender {
    pub lease: u64,
    pub known_debt: u64,
}

impl Leases {
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Since when a lease may have been held back.
    pub fn held_back_since(&self) -> Option<Instant> {
        self.held_back.front().map(|(since, _)| *since)
    }

    /// Makes the leases ready that have been held back since a time for which this is true.
    pub fn stop_holding_back(&mut self, is_overdue: &dyn Fn(Instant) -> bool) {
        while let Some(&(since, id)) = self.held_back.front() {
            let is_held = self.entries.get(&id).is_some_and(|entry| entry.held_since == Some(since));
            if is_held && !is_overdue(since) {
                return;
            }
            self.held_back.pop_front();
            if is_held {
                self.let_go(id);
            }
        }
    }

    fn let_go(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if let Some(since) = entry.held_since.filter(|_| !entry.is_ready) {
            entry.is_ready = true;
            self.ready.push_back(id);
            self.waiting_since = Some(self.waiting_since.map_or(since, |oldest| oldest.min(since)));
        }
    }

    /// The next lease's request, for the trip with this number. The ready leases have waited `since` then.
    pub fn next_ask(&mut self, now: Instant, trip: u64, since: Instant) -> Option<(Sender, String, Ask)> {
        loop {
            let id = self.ready.pop_front()?;
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            entry.is_ready = false;
            if entry.held_since.take().is_none() && entry.lease.in_flight > 0 {
                entry.held_since = Some(since);
                self.held_back.push_back((since, id));
                continue;
            }
            entry.has_queued = false;
            let (mut wanted, mut actions) = (None, Ask::new(entry.lease.subject.rule));
            let mut is_needed = entry.lease.has_news(now);
            for waiting in &entry.waiting {
                let demand = self.demands.get_mut(waiting).filter(|it| it.lease == id);
                let Some(demand) = demand.filter(|it| it.progress == Progress::Queued) else { continue };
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
        self.let_go(id);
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
        self.stop_holding_back(&|_| true);
        for position in 0..self.ready.len() {
            self.resolve(now, self.ready[position], Progress::Queued, None);
        }
    }

    /// In an outage, drops some of the leases whose spending has aged away, to make room for others.
    pub fn prune(&mut self, now: Instant) {
        for _ in 0..self.ready.len().min(MAX_UNREPORTED / 50) {
            let Some(id) = self.ready.pop_front() else { return };
            if let Some(entry) = self.entries.get_mut(&id) {
                (entry.is_ready, entry.held_since) = (false, None);
                entry.lease.forget_aged(now);
            }
            self.review(now, id);
        }
    }
}
