//! Retrying with no loop, for a device that sleeps through the pauses.

use super::fault::Cause;
use super::retry::RetryRequest;
use crate::saved::{Kind, Reader, Writer};
use crate::snapshot::{DURATION_LEN, Packer, Unpacker};
use crate::{Call, Duration, Instant, Persist, Policy, Snapshot};

/// How far a call's retries have got. It is a plain value, so it can outlive sleep in a [`Snapshot`] beside its guard.
///
/// ```
/// use weir_core::{Backoff, Duration, Instant, Retry, Share, Snapshot};
///
/// let new = || (Retry::new(3).backoff(Duration::from_secs(10)).jitter(Share::percent(0)), Backoff::new());
/// let (mut join, mut retained) = (new(), [0; <(Retry, Backoff)>::SNAPSHOT_LEN]);
/// assert_eq!(join.1.next_pause(&mut join.0, Instant::ZERO), Some(Duration::from_secs(10)));
/// join.snapshot(Instant::ZERO, &mut retained)?;
///
/// // Something else wakes the device early.
/// let mut join = new();
/// join.resume(Instant::ZERO, Duration::from_secs(4), &retained)?;
/// assert_eq!(join.1.pause_left(Instant::ZERO), Duration::from_secs(6));
///
/// let later = Instant::from_millis(6_000);
/// assert_eq!(join.1.next_pause(&mut join.0, later), Some(Duration::from_secs(20)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Backoff {
    /// When the pause ends.
    due: Instant,
    /// The time from the first failure to the end of the pause.
    length: Duration,
    failures: u32,
}

impl Backoff {
    /// That of a call that has not failed yet. Go back to this after a success.
    pub const fn new() -> Self {
        Self { due: Instant::ZERO, length: Duration::ZERO, failures: 0 }
    }

    /// Counts a failure, and asks the guard's [`Retry`](crate::Retry) how long to pause before the next attempt.
    /// `None` means give up, and makes this new again. The retry's deadline counts from the first failure.
    pub fn next_pause(&mut self, guard: &mut impl Policy, now: Instant) -> Option<Duration> {
        let (call, now) = (Call::new(), now.max(guard.latest()));
        let so_far = match self.failures {
            0 => Duration::ZERO,
            _ => self.length + (now - self.due) - (self.due - now),
        };
        let (attempts, time_left) = (self.failures.saturating_add(1), guard.run_deadline(&call) - so_far);
        let request = RetryRequest { attempts, cause: Cause::Failed, retry_after: Duration::ZERO, time_left };
        let pause = guard.grant_retry(now, &call, &request);
        *self = pause.map_or(Self::new(), |pause| Self {
            due: now + pause,
            length: so_far + pause,
            failures: attempts,
        });
        pause
    }

    /// What is left of the last pause.
    pub fn pause_left(&self, now: Instant) -> Duration {
        self.due - now
    }

    /// How many attempts have failed so far.
    pub const fn failures(&self) -> u32 {
        self.failures
    }

    /// Marks the call as a retry, if it is one. Only first attempts earn a retry [budget](crate::Retry::budget).
    pub const fn mark<'a>(&self, call: Call<'a>) -> Call<'a> {
        Call { is_retry: self.failures > 0, ..call }
    }

    /// On a new clock, where it is `now`. On its own, it would be `then`.
    fn carried(self, then: Instant, now: Instant) -> Self {
        Self { due: now + self.pause_left(then), length: self.length + (then - self.due), ..self }
    }
}

impl Persist for Backoff {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let words = [self.due.as_micros(), self.length.as_micros(), self.failures.into()];
        writer.record(Kind::Backoff, 0, &[bytemuck::bytes_of(&words)]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some([due, length, failures]) =
            reader.next(Kind::Backoff).and_then(|mut bytes| bytes.read::<[u64; 3]>())
        {
            let old = Self {
                due: Instant::from_micros(due),
                length: Duration::from_micros(length),
                failures: failures as u32,
            };
            *self = old.carried(reader.handover.then, reader.handover.now);
        }
    }
}

impl Snapshot for Backoff {
    const STATE_LEN: usize = 4 + DURATION_LEN + 8;

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        let (Self { due, length, failures }, mut state) = (self.carried(now, Instant::ZERO), Packer(state));
        state.number(4, failures.into());
        state.number(DURATION_LEN, due.as_micros());
        state.number(8, length.as_micros());
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let mut state = Unpacker(state);
        let (failures, due) = (state.number(4) as u32, Instant::ZERO + state.duration());
        *self = Self { due, length: Duration::from_micros(state.number(8)), failures }
            .carried(Instant::ZERO + elapsed, now);
    }
}
