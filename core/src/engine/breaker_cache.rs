//! Spares a busy worker two visits to the shared store for each call through a healthy breaker.
//!
//! The worker remembers that a resource's cell is *healthy*, admits calls without reading it, and counts their
//! successes to write later. Anything else goes to the cell at once. Whoever finds a cell no longer healthy raises the
//! *alarm*, which is one counter for all resources. A busy worker reads it once a millisecond, and when it has risen,
//! writes all that it holds and forgets what it knew. A worker that is not busy remembers nothing.

use super::Engine;
use super::cell::{CellRef, Header, Layout, split};
use super::context::Context;
use super::lists::Lists;
use super::step::BreakerStep;
use super::store::{Address, Edit, Store, Target};
use crate::breaker::circuit::{Circuit, Pass};
use crate::saved::{Bytes, Handover, Kind};
use crate::{Duration, Instant};

/// How often a busy worker reads the alarm.
const ALARM_INTERVAL: Duration = Duration::from_millis(1);
/// A worker is busy if its calls are closer than this on average. Below that, reading the alarm would save little.
const BUSY_GAP_MICROS: u64 = 500;
/// The time over which that average is taken.
const BUSY_PERIOD: Duration = Duration::from_millis(50);
/// The longest that a cell goes unread, in case a worker stops between changing it and raising the alarm.
const LIFETIME: Duration = Duration::from_secs(1);
/// Successes are written by the first call after their entry expires. If none has come in this long, they are
/// written anyway.
const GRACE: Duration = Duration::from_millis(250);

/// Whether an engine is busy, and what it last read of the alarm.
#[derive(Debug, Default)]
pub(super) struct Watch {
    period_start: Instant,
    calls: u64,
    /// `None` unless it is busy.
    alarm: Option<u64>,
    next_look: Instant,
}

/// What an engine remembers of one resource's cell. The default has expired.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    read_at: Instant,
    expires: Instant,
    /// The [`Pass::epoch`] of the closed breaker.
    epoch: u32,
    successes: u32,
}

impl Entry {
    /// The entry for a healthy cell. It ends with the window's bucket, so all its successes belong to one.
    pub fn of(circuit: &Circuit<'_>, now: Instant) -> Option<Self> {
        let (epoch, expires) = (circuit.head.free_pass()?.epoch(), circuit.bucket_end().min(now + LIFETIME));
        Some(Self { read_at: now, expires, epoch, successes: 0 })
    }

    /// Adds the successes to the cell, and says whether there were any.
    pub fn write_to(&self, circuit: &mut Circuit<'_>) -> bool {
        if self.successes > 0 {
            circuit.record_late_successes(Pass::free(self.epoch), self.read_at, self.successes);
        }
        self.successes > 0
    }
}

impl<L: Lists, S: Store> Context<'_, L, S> {
    #[inline(always)]
    fn fresh_entry(&mut self) -> Option<&mut Entry> {
        let entry = &mut self.counts.as_mut().filter(|_| S::IS_SHARED)?.breaker;
        (self.now < entry.expires).then_some(entry)
    }

    /// The pass for a call, if the resource's cell need not be read.
    #[inline(always)]
    pub fn cached_pass(&mut self) -> Option<Pass> {
        self.fresh_entry().map(|entry| Pass::free(entry.epoch))
    }

    /// Keeps a success to write later, unless it must be written now.
    #[inline(always)]
    pub fn hold_success(&mut self, pass: Pass) -> bool {
        let entry = self.fresh_entry().filter(|entry| entry.epoch == pass.epoch());
        entry.map(|entry| entry.successes = entry.successes.saturating_add(1)).is_some()
    }

    /// The entry whose successes go with the next visit to the resource's cell.
    #[inline(always)]
    pub fn cache_entry(&self) -> Option<Entry> {
        self.counts.as_ref().filter(|_| S::IS_SHARED).map(|counts| counts.breaker)
    }

    /// Takes what a visit to the resource's cell found: whether it was healthy before, and its entry if it is now.
    pub fn update_cache(&mut self, was_healthy: bool, entry: Option<Entry>) {
        if let Some(counts) = &mut self.counts {
            counts.breaker = entry.filter(|_| self.local.watch.alarm.is_some()).unwrap_or_default();
        }
        if was_healthy && entry.is_none() {
            Alarm::add(self.store, 1);
        }
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// Counts a call towards being busy.
    #[inline(always)]
    pub(super) fn note_call(&mut self, now: Instant) {
        if S::IS_SHARED {
            self.local.watch.calls = self.local.watch.calls.saturating_add(1);
            self.tick(now);
        }
    }

    /// Reads the alarm and writes held successes, if it is time to. A host with a shared store calls this from a timer
    /// too, for when the calls stop.
    #[doc(hidden)]
    #[inline(always)]
    pub fn tick(&mut self, now: Instant) {
        if S::IS_SHARED && now >= self.local.watch.next_look {
            self.look(now);
        }
    }

    #[inline(never)]
    fn look(&mut self, now: Instant) {
        let watch = &mut self.local.watch;
        let (old_alarm, elapsed) = (watch.alarm, now - watch.period_start);
        let mut is_busy = old_alarm.is_some();
        if elapsed >= BUSY_PERIOD {
            is_busy = watch.calls.saturating_mul(BUSY_GAP_MICROS) >= elapsed.as_micros();
            (watch.period_start, watch.calls) = (now, 0);
        }
        watch.alarm = is_busy.then(|| Alarm::add(&mut self.store, 0)).flatten();
        watch.next_look = if is_busy { now + ALARM_INTERVAL } else { watch.period_start + BUSY_PERIOD };

        if old_alarm.is_some() && old_alarm != watch.alarm {
            self.flush(now);
        } else if is_busy && elapsed >= BUSY_PERIOD {
            self.drop_entries(now, |entry| entry.expires + GRACE <= now);
        }
    }

    /// Writes every held success, and forgets which cells were healthy.
    #[doc(hidden)]
    pub fn flush(&mut self, now: Instant) {
        if S::IS_SHARED {
            self.drop_entries(now, |_| true);
        }
    }

    fn drop_entries(&mut self, now: Instant, is_due: impl Fn(&Entry) -> bool) {
        for index in 0..self.counts.len() {
            let Some((resource, counts)) = self.plan.resources.get(index).zip(self.counts.get_mut(index))
            else {
                return;
            };
            if !is_due(&counts.breaker) {
                continue;
            }
            counts.breaker.expires = Instant::ZERO;
            if counts.breaker.successes > 0 {
                let cx = &mut self.context(now, resource.id).committing();
                cx.step::<BreakerStep>().and_then(|step| step.edit(cx, |_| Edit::read(())));
            }
        }
    }
}

/// The cell that counts how often any resource's cell has stopped being healthy.
struct Alarm;

impl Alarm {
    /// Adds to the count, and returns it.
    fn add(store: &mut impl Store, amount: u64) -> Option<u64> {
        let target = Target { address: &Address::default(), must_commit: true };
        store.update(target, &Self, |body| {
            let count = body.first_mut()?;
            *count = count.wrapping_add(amount);
            Some(Edit::write_if(amount > 0, *count))
        })
    }
}

impl Layout for Alarm {
    fn name(&self) -> (Kind, CellRef) {
        (Kind::Alarm, CellRef::new(0))
    }

    fn body_words(&self) -> u64 {
        1
    }

    fn lay_out(&self, _: &mut [u64], _: Header, _: u64) -> Option<()> {
        Some(())
    }

    fn adopt(&self, body: &mut [u64], mut old: Bytes<'_>, _: Handover) -> Option<()> {
        *split::<u64>(body)?.0 = old.read()?;
        Some(())
    }
}
