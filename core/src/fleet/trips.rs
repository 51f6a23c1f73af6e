//! Taking an engine's requests to the store, and knowing when the store is down.
//!
//! A trip that gets no answer is *in doubt*: the store may or may not have carried it out. It is sent again, under the
//! same number, until the store says. The store counts as down from then until no trip is in doubt, and one has come
//! back in time. No call waits for it meanwhile.

use std::vec::Vec;

use super::leases::Sender;
use super::message::{Grant, LANES, Trip};
use super::watchdog::Watchdog;
use crate::engine::lists::Lists;
use crate::engine::store::Store;
use crate::{Duration, Engine, Instant};

/// The most requests in one trip. Redis does nothing else while it carries one out.
pub const MAX_ASKS: usize = 250;
/// With fewer trips than this under way, another leaves at once. Otherwise requests gather,
const EAGER_TRIPS: usize = 2;
/// until they fill a trip and there are fewer than this, or until an eighth of the timeout has passed.
const FULL_TRIPS: usize = 6;
/// More requests than this go in two trips, so that the node works on one while the store works on the other.
const SPLIT_ABOVE: usize = 16;
/// How long a store that has failed is left alone: the first time, and after that.
const RESTS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

#[derive(Debug)]
struct Lane {
    trip: Trip,
    /// Who each request is from, and when they were made, on the engine's clock.
    senders: Vec<Sender>,
    asked_at: Instant,
    /// The attempt that is under way, unless the trip is in doubt and resting.
    attempt: Option<(u64, Watchdog)>,
    is_in_doubt: bool,
}

/// A node's trips to the store. Its times are on a steady clock, which need not be the engine's.
#[derive(Debug)]
pub struct Trips {
    timeout: Duration,
    lanes: [Option<Lane>; LANES as usize],
    attempts: u64,
    last_sent: Instant,
    /// Since when requests have been gathering.
    gathering_since: Option<Instant>,
    held_back_since: Option<Instant>,
    /// Set while the store is down: when to try it again.
    retry_at: Option<Instant>,
    is_peer_down: bool,
}

impl Trips {
    /// `timeout` is how long a call may wait for a store that is silent.
    pub const fn new(timeout: Duration) -> Self {
        let lanes = [const { None }; _];
        Self {
            timeout,
            lanes,
            attempts: 0,
            last_sent: Instant::ZERO,
            gathering_since: None,
            held_back_since: None,
            retry_at: None,
            is_peer_down: false,
        }
    }

    /// Whether the store counts as down.
    pub const fn is_down(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Says whether the store is down for another worker of the same node. Calls then do without it here too.
    pub fn follow_peers<L: Lists, S: Store>(&mut self, engine: &mut Engine<L, S>, is_peer_down: bool) {
        self.is_peer_down = is_peer_down;
        if let Some((leases, now)) = engine.leases() {
            leases.set_down(now, is_peer_down || self.is_down());
        }
    }

    /// Whether every trip has been answered.
    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(Option::is_none)
    }

    fn under_way(&self) -> impl Iterator<Item = &(u64, Watchdog)> {
        self.lanes.iter().flatten().filter_map(|lane| lane.attempt.as_ref())
    }

    fn part_of_timeout(&self, eighths: u64) -> Duration {
        Duration::from_micros(self.timeout.as_micros() / 8 * eighths)
    }

    /// When [`poll`](Self::poll) or [`expire`](Self::expire) next has something to do, unless more is asked before then.
    pub fn due(&self) -> Instant {
        let watched = self.under_way().map(|(_, watchdog)| watchdog.due()).min();
        if let Some(retry_at) = self.retry_at {
            return watched.unwrap_or(retry_at);
        }
        let has_free_lane = self.lanes.iter().any(Option::is_none);
        let gathering = self.gathering_since.filter(|_| has_free_lane).map(|_| self.last_sent);
        let waiting =
            gathering.into_iter().chain(self.held_back_since).map(|since| since + self.part_of_timeout(1));
        waiting.chain(watched).min().unwrap_or(Instant::MAX)
    }

    /// The next trip to send, with the number by which to [`receive`](Self::receive) its answer.
    pub fn poll<L: Lists, S: Store>(
        &mut self,
        now: Instant,
        engine: &mut Engine<L, S>,
    ) -> Option<(u64, &Trip)> {
        let (leases, engine_now) = engine.leases()?;
        leases.wants_poll = false;
        let patience = self.part_of_timeout(1);
        leases.stop_holding_back(&|since| now >= since + patience);
        self.gathering_since = self.gathering_since.into_iter().chain(leases.waiting_since.take()).min();
        self.held_back_since = leases.held_back_since();
        let (ready, under_way) = (leases.ready(), self.under_way().count());
        let mut timeout = self.timeout;
        if let Some(retry_at) = self.retry_at {
            if now < retry_at || under_way > 0 {
                return None;
            }
        } else if ready == 0 {
            self.gathering_since = None;
            return None;
        } else {
            let since = *self.gathering_since.get_or_insert(now);
            let most = if ready >= MAX_ASKS { FULL_TRIPS } else { EAGER_TRIPS };
            if under_way >= most && now < self.last_sent + patience {
                return None;
            }
            // The time spent gathering counts, but a backlog of the node's own is not held against the store.
            timeout = (timeout - (now - since)).max(self.part_of_timeout(6));
        }

        let in_doubt = self.lanes.iter().position(|lane| lane.as_ref().is_some_and(|lane| lane.is_in_doubt));
        let index = in_doubt.or_else(|| self.lanes.iter().position(Option::is_none))?;
        self.attempts += 1;
        let number = self.attempts * LANES + index as u64;
        if in_doubt.is_none() {
            let size =
                if under_way == 0 && ready > SPLIT_ABOVE { ready.div_ceil(2) } else { ready }.min(MAX_ASKS);
            let (mut trip, mut senders) =
                (Trip { number, asks: Vec::with_capacity(size) }, Vec::with_capacity(size));
            while senders.len() < size
                && let Some((sender, name, ask)) =
                    leases.next_ask(engine_now, number, self.gathering_since.unwrap_or(now))
            {
                senders.push(sender);
                trip.asks.push((name, ask));
            }
            self.held_back_since = leases.held_back_since();
            if leases.ready() == 0 {
                self.gathering_since = None;
            }
            if senders.is_empty() && !self.is_down() {
                return None;
            }
            self.lanes[index] =
                Some(Lane { trip, senders, asked_at: engine_now, attempt: None, is_in_doubt: false });
        }
        self.last_sent = now;
        let lane = self.lanes[index].as_mut()?;
        lane.attempt = Some((number, Watchdog::new(now, timeout)));
        Some((number, &lane.trip))
    }

    /// From a timer: the next attempt that the store has been silent about for too long. [`fail`](Self::fail) it.
    pub fn expire(&mut self, now: Instant) -> Option<u64> {
        let mut attempts = self.lanes.iter_mut().flatten().filter_map(|lane| lane.attempt.as_mut());
        attempts.find_map(|(number, watchdog)| watchdog.has_expired(now).then_some(*number))
    }

    /// Notes that an attempt has failed. Returns whether it was still under way.
    pub fn fail<L: Lists, S: Store>(
        &mut self,
        now: Instant,
        engine: &mut Engine<L, S>,
        attempt: u64,
    ) -> bool {
        let lane = self.lanes[(attempt % LANES) as usize].as_mut();
        let Some((lane, (leases, engine_now))) = lane.zip(engine.leases()) else { return false };
        if lane.attempt.take_if(|(number, _)| *number == attempt).is_none() {
            return false;
        }
        if !core::mem::replace(&mut lane.is_in_doubt, true) {
            lane.senders
                .iter()
                .for_each(|sender| leases.time_out(engine_now, sender.lease, lane.trip.number));
            lane.trip.asks.iter_mut().for_each(|(_, ask)| *ask = ask.only_accounts());
        }
        leases.set_down(engine_now, true);
        leases.prune(engine_now);
        self.retry_at = Some(now + RESTS[usize::from(self.retry_at.is_some())]);
        true
    }

    /// Takes the numbers of an attempt's [`Grant`]s, however late. Returns false if there are not as many as it asked for.
    pub fn receive<L: Lists, S: Store>(
        &mut self,
        now: Instant,
        engine: &mut Engine<L, S>,
        attempt: u64,
        numbers: &[u64],
    ) -> bool {
        let slot = &mut self.lanes[(attempt % LANES) as usize];
        if slot.as_ref().is_none_or(|lane| attempt < lane.trip.number) {
            return true;
        }
        let Some(lane) = slot.take_if(|lane| lane.senders.len() * 6 == numbers.len()) else { return false };
        let answers = lane.senders.iter().zip(&lane.trip.asks).zip(numbers.as_chunks().0);
        for ((sender, (_, ask)), numbers) in answers {
            // The answer to a second attempt may be the store's memory of the first.
            let (grant, is_fresh) = (Grant::from_numbers(*numbers), !lane.is_in_doubt);
            engine.take_grant((*sender, lane.trip.number), (ask, lane.asked_at), grant, is_fresh);
        }
        if self.is_down() && lane.attempt.is_some_and(|(number, _)| number == attempt) {
            let is_in_doubt = self.lanes.iter().flatten().any(|lane| lane.is_in_doubt);
            self.retry_at = is_in_doubt.then_some(now);
            self.gathering_since = None;
            self.follow_peers(engine, self.is_peer_down);
        }
        true
    }
}
