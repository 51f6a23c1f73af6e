//! The minimum off time.

use crate::saved::{Kind, Reader, Writer};
use crate::snapshot::{DURATION_LEN, Packer, Unpacker};
use crate::{Call, Duration, Instant, Outcome, Persist, Policy, Reason, Refusal, Snapshot, Update, Verdict};

/// Keeps a relay, a compressor or a pump off for a time after each use. The load is on for as long as its permit is held.
///
/// While it is on, another call is refused as [`BulkheadFull`](Reason::BulkheadFull), and during the off time as
/// [`RateLimited`](Reason::RateLimited). A call that is [withdrawn](crate::Guard::withdraw) never switched on, and starts no off time.
/// If the state is saved while the load is on, the whole off time runs from when it is restored.
///
/// ```
/// use weir_core::{Call, Duration, Guard, Instant, MinOffTime, Outcome};
///
/// let mut compressor = MinOffTime::new(Duration::from_secs(180));
/// let mut on = compressor.admit(Instant::ZERO, &Call::new())?;
/// compressor.finish(Instant::from_millis(600_000), &mut on, Outcome::Success);
///
/// let refusal = compressor.admit(Instant::from_millis(660_000), &Call::new()).unwrap_err();
/// assert_eq!(refusal.retry_after(), Some(Duration::from_secs(120)));
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MinOffTime {
    off_time: Duration,
    seen: Instant,
    off_until: Instant,
    is_on: bool,
}

impl MinOffTime {
    /// The load stays off for at least this long.
    ///
    /// # Panics
    /// If that is zero or over 3,000 days.
    pub const fn new(off_time: Duration) -> Self {
        assert!(off_time.is_setting(), "the off time must be from 1us to 3000d");
        Self { off_time, seen: Instant::ZERO, off_until: Instant::ZERO, is_on: false }
    }

    /// Counts the clock's zero as a switching off, since a power cut may have stopped the load a moment before.
    #[must_use]
    pub const fn start_off(self) -> Self {
        Self { off_until: Instant::from_micros(self.off_time.as_micros()), ..self }
    }

    fn off_time_left(&mut self, now: Instant) -> Duration {
        self.seen = self.seen.max(now);
        self.off_until - self.seen
    }

    fn carry_over(&mut self, now: Instant, was_on: bool, left: Duration) {
        self.seen = now;
        self.off_until = now + if was_on { self.off_time } else { left.min(self.off_time) };
    }
}

/// What is known of an admitted call. A refund alone proves nothing, since it may be meant for another limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Use {
    SwitchedOn,
    Refunded,
    Withdrawn,
}

impl Policy for MinOffTime {
    type Claim = Use;

    fn check(&mut self, now: Instant, _: &Call<'_>) -> Verdict {
        match self.off_time_left(now) {
            _ if self.is_on => Err(Refusal::new(Reason::BulkheadFull)),
            Duration::ZERO => Ok(Duration::ZERO),
            left => Err(Refusal::after(Reason::RateLimited, left)),
        }
    }

    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<Use, Refusal> {
        self.is_on = true;
        Ok(Use::SwitchedOn)
    }

    fn update(&mut self, now: Instant, used: &mut Use, update: Update) {
        self.seen = self.seen.max(now);
        match (update, *used) {
            (Update::Refunded, _) => *used = Use::Refunded,
            (Update::Ended(Outcome::Ignored, _), Use::Refunded) => *used = Use::Withdrawn,
            (Update::Released, Use::Withdrawn) => self.is_on = false,
            (Update::Released, _) => (self.is_on, self.off_until) = (false, self.seen + self.off_time),
            _ => {}
        }
    }

    fn latest(&self) -> Instant {
        self.seen
    }
}

impl Persist for MinOffTime {
    fn write_state(&self, writer: &mut Writer<'_>) {
        writer.record(
            Kind::OffTime,
            0,
            &[bytemuck::bytes_of(&[self.off_until.as_micros(), self.is_on.into()])],
        );
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some([off_until, is_on]) =
            reader.next(Kind::OffTime).and_then(|mut bytes| bytes.read::<[u64; 2]>())
        {
            self.carry_over(
                reader.handover.now,
                is_on != 0,
                Instant::from_micros(off_until) - reader.handover.then,
            );
        }
    }
}

impl Snapshot for MinOffTime {
    const STATE_LEN: usize = 1 + DURATION_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        visit(bytemuck::bytes_of(&self.off_time));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        let mut state = Packer(state);
        state.number(1, self.is_on.into());
        state.duration(self.off_time_left(now));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let mut state = Unpacker(state);
        self.carry_over(now, state.number(1) != 0, state.duration() - elapsed);
    }
}
