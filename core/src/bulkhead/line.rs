//! The order of the calls that wait for a bulkhead, over storage that may be kept anywhere.

use bytemuck::{Pod, Zeroable};

use crate::ring::{Cursor, Ring};
use crate::saved::Bytes;
use crate::{Call, Duration, Instant, Reason, Refusal};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Spot {
    waiter: u64,
    deadline: Instant,
}

impl Spot {
    pub const EMPTY: Self = Self { waiter: 0, deadline: Instant::ZERO };
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LineHead {
    pub max_wait: Duration,
    pub cursor: Cursor,
    /// Not zero while the first waiter has yet to be told to ask again.
    has_turn: u32,
}

impl LineHead {
    pub const fn new(max_wait: Duration) -> Self {
        Self { max_wait, cursor: Cursor::EMPTY, has_turn: 0 }
    }
}

/// Where a call stands before the chain is asked about it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Nobody is ahead of it.
    First,
    /// It has just arrived, and others are waiting.
    Behind,
}

pub(crate) struct Line<'a> {
    max_wait: Duration,
    has_turn: &'a mut u32,
    ring: Ring<'a, Spot>,
}

impl<'a> Line<'a> {
    pub fn new(head: &'a mut LineHead, spots: &'a mut [Spot]) -> Self {
        Self {
            max_wait: head.max_wait,
            has_turn: &mut head.has_turn,
            ring: Ring { cursor: &mut head.cursor, items: spots },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ring.len() == 0
    }

    fn find(&self, call: &Call<'_>) -> Option<(usize, Spot)> {
        let waiter = call.waiter?.id;
        (0..self.ring.len()).zip(self.ring.iter()).find(|(_, spot)| spot.waiter == waiter)
    }

    fn remove(&mut self, index: usize) {
        self.ring.remove(index);
        if index == 0 {
            self.offer_turn();
        }
    }

    /// Fails for a call that is already waiting and is not yet first.
    pub fn standing(&mut self, now: Instant, call: &Call<'_>) -> Result<Standing, Refusal> {
        // A waiter that vanished must not hold up the others.
        while self.ring.get(0).is_some_and(|first| first.deadline < now) {
            self.remove(0);
        }
        match self.find(call) {
            Some((0, _)) => Ok(Standing::First),
            Some(_) => Err(self.refuse(now, call, Refusal::new(Reason::BulkheadFull))),
            None if self.is_empty() => Ok(Standing::First),
            None => Ok(Standing::Behind),
        }
    }

    /// Turns a full bulkhead into a wait, where it can. Any other refusal ends the call's wait.
    pub fn refuse(&mut self, now: Instant, call: &Call<'_>, refusal: Refusal) -> Refusal {
        let Some(waiter) = call.waiter.filter(|_| refusal.reason() == Reason::BulkheadFull) else {
            self.leave(call);
            return refusal;
        };
        let waiting = self.find(call).map(|(_, spot)| spot);
        let deadline = (waiter.since + self.max_wait).min(now + call.max_wait);
        let spot = waiting.unwrap_or(Spot { waiter: waiter.id, deadline });
        if now >= spot.deadline {
            self.leave(call);
            return if spot.deadline > waiter.since { Refusal::new(Reason::QueueTimeout) } else { refusal };
        }
        if waiting.is_none() && !self.ring.push(spot) {
            return refusal;
        }
        let wait = if spot.deadline == Instant::MAX { Duration::ZERO } else { spot.deadline - now };
        Refusal::after(Reason::Queued, wait)
    }

    /// Runs `step` for a waiter whose place lasts only `patience` from each time that it asks.
    pub fn on_lease<T>(
        &mut self,
        now: Instant,
        call: &Call<'_>,
        patience: Duration,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.set_deadline(now, call, patience, Duration::MAX);
        let result = step(self);
        self.set_deadline(now, call, patience, patience);
        result
    }

    fn set_deadline(&mut self, now: Instant, call: &Call<'_>, patience: Duration, within: Duration) {
        if let Some(((index, spot), waiter)) =
            self.find(call).zip(call.waiter).filter(|_| patience != Duration::MAX)
        {
            let deadline = (waiter.since + self.max_wait).min(now + call.max_wait.min(within));
            self.ring.set(index, Spot { deadline, ..spot });
        }
    }

    pub fn leave(&mut self, call: &Call<'_>) {
        if let Some((index, _)) = self.find(call) {
            self.remove(index);
        }
    }

    /// Notes that the first waiter's chances have changed.
    pub fn offer_turn(&mut self) {
        *self.has_turn = (!self.is_empty()).into();
    }

    /// The waiter to wake.
    pub fn poll_turn(&mut self) -> Option<u64> {
        self.ring.get(0).filter(|_| core::mem::take(self.has_turn) != 0).map(|first| first.waiter)
    }

    /// Takes over the waiters of an old line, as many as fit. The rest arrive afresh when they next ask.
    pub fn adopt(&mut self, mut old: Bytes<'_>) {
        let Some(LineHead { cursor, .. }) = old.read() else { return };
        let capacity = old.0.len() / size_of::<Spot>();
        for spot in (0..cursor.len()).map_while(|index| old.at(cursor.place(index, capacity))) {
            self.ring.push(spot);
        }
        self.offer_turn();
    }
}
