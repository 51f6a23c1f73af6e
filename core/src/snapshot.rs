//! State alone, in few bytes and with little code, for a chip that sleeps.
//!
//! The bytes are `w`, a version, a fingerprint of the settings (4 bytes), the state, and a check (4 bytes) that is the state's
//! CRC-32 mixed with the fingerprint. A limiter's times count from the moment of the snapshot. A breaker and a retry keep theirs
//! on the old clock, with that moment. All numbers are little-endian.

use crate::saved::CRC;
use crate::time::Span;
use crate::{Duration, Instant, RestoreError, SaveError, Wrapper};

const MAGIC: u8 = b'w';
const VERSION: u8 = 1;
const HEADER_LEN: usize = 6;
/// What a snapshot has besides the state.
pub const FRAME_LEN: usize = HEADER_LEN + 4;

/// State that can outlive sleep or a reset in a constant number of bytes, as long as the settings stay the same.
///
/// It takes a tenth of the code that [`Persist`](crate::Persist) does, because it converts nothing. A tuple or an
/// array is one snapshot. Calls in flight and statistics are left out.
///
/// ```
/// use weir_core::{Duration, Instant, Rate, RestoreError, Snapshot, TokenBucket};
///
/// let mut before = TokenBucket::new(Rate::per_minute(1), 3);
/// before.try_acquire(Instant::from_millis(5_000), 3)?;
/// let mut retained = [0; TokenBucket::SNAPSHOT_LEN];
/// before.snapshot(Instant::from_millis(5_000), &mut retained)?;
///
/// // After a minute asleep, the clock starts again from zero.
/// let mut after = TokenBucket::new(Rate::per_minute(1), 3);
/// after.resume(Instant::ZERO, Duration::from_secs(60), &retained)?;
/// assert_eq!(after.usage(Instant::ZERO).remaining(), 1);
///
/// let mut faster = TokenBucket::new(Rate::per_minute(2), 3);
/// assert_eq!(faster.resume(Instant::ZERO, Duration::ZERO, &retained), Err(RestoreError::SettingsChanged));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A policy of your own, or anything else that should be kept with the guard, takes part like this:
///
/// ```
/// use weir_core::{Duration, Instant, Rate, Snapshot, TokenBucket};
///
/// struct FrameCounter(u32);
///
/// impl Snapshot for FrameCounter {
///     const STATE_LEN: usize = 4;
///
///     fn pack(&mut self, _: Instant, state: &mut [u8]) {
///         state.copy_from_slice(&self.0.to_le_bytes());
///     }
///
///     fn unpack(&mut self, _: Instant, _: Duration, state: &[u8]) {
///         self.0 = u32::from_le_bytes(state.try_into().unwrap());
///     }
/// }
///
/// assert_eq!(<([TokenBucket; 2], FrameCounter)>::SNAPSHOT_LEN, 42);
/// ```
#[allow(unused_variables)]
pub trait Snapshot {
    /// How many bytes [`pack`](Self::pack) and [`unpack`](Self::unpack) are given. With no state, it is zero.
    const STATE_LEN: usize;

    /// How many bytes a snapshot takes: 10 more than the state. Do not override it.
    const SNAPSHOT_LEN: usize = Self::STATE_LEN + FRAME_LEN;

    /// Shows `visit` the settings that give the state its meaning. Under any others, a snapshot is refused.
    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {}

    /// Writes the state as it is `now`. The clock may start again, so write times as durations from now.
    fn pack(&mut self, now: Instant, state: &mut [u8]);

    /// Takes on the state that [`pack`](Self::pack) wrote `elapsed` ago. It has passed the check. If the clock has
    /// started again, `now` may be earlier than times that the policy has seen.
    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]);

    /// Writes a snapshot at the start of `buffer`, and returns its length.
    fn snapshot(&mut self, now: Instant, buffer: &mut [u8]) -> Result<usize, SaveError> {
        let frame = Frame::new(Self::STATE_LEN, |visit| self.settings(visit));
        frame.write(buffer, |state| self.pack(now, state))
    }

    /// Takes on a snapshot that was made `elapsed` ago. Whatever follows it in `bytes` is ignored.
    ///
    /// An error changes nothing, so a new limiter is left with its whole allowance.
    fn resume(&mut self, now: Instant, elapsed: Duration, bytes: &[u8]) -> Result<(), RestoreError> {
        let state = Frame::new(Self::STATE_LEN, |visit| self.settings(visit)).open(bytes)?;
        self.unpack(now, elapsed, state);
        Ok(())
    }
}

/// What goes around the state, for settings and a length that are known.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    state_len: usize,
    fingerprint: u32,
}

/// Adds some bytes to a fingerprint. The multiplication makes their order matter.
#[inline(never)]
fn mix(fingerprint: u32, bytes: &[u8]) -> u32 {
    fingerprint.wrapping_mul(0x9e37_79b5).wrapping_add(CRC.checksum(bytes))
}

impl Frame {
    /// The frame for this many bytes of state, under the settings that `visit_settings` shows.
    #[inline]
    pub fn new(state_len: usize, visit_settings: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Self {
        let mut fingerprint = state_len as u32;
        visit_settings(&mut |bytes| fingerprint = mix(fingerprint, bytes));
        Self { state_len, fingerprint }
    }

    /// See [`Snapshot::snapshot`].
    #[inline]
    pub fn write(&self, buffer: &mut [u8], pack: impl FnOnce(&mut [u8])) -> Result<usize, SaveError> {
        let needed = self.state_len.saturating_add(FRAME_LEN);
        let mut rest = Packer(buffer.get_mut(..needed).ok_or(SaveError { needed })?);
        rest.number(2, u16::from_le_bytes([MAGIC, VERSION]).into());
        rest.number(4, self.fingerprint.into());
        let state = rest.take(self.state_len);
        pack(state);
        rest.number(4, mix(self.fingerprint, state).into());
        Ok(needed)
    }

    /// The state in these bytes, if they are whole and were written under the same settings.
    #[inline]
    pub fn open<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], RestoreError> {
        let (settings, rest) = match bytes {
            [MAGIC, VERSION, rest @ ..] => rest.split_first_chunk().ok_or(RestoreError::Corrupt)?,
            [MAGIC, version, ..] => return Err(RestoreError::UnknownVersion((*version).into())),
            _ => return Err(RestoreError::NotSavedState),
        };
        let is_whole = |(state, rest): &(&[u8], &[u8])| {
            rest.first_chunk().is_some_and(|check| u32::from_le_bytes(*check) == mix(self.fingerprint, state))
        };
        let is_same = u32::from_le_bytes(*settings) == self.fingerprint;
        match (is_same, rest.split_at_checked(self.state_len).filter(is_whole)) {
            (true, Some((state, _))) => Ok(state),
            (false, None) => Err(RestoreError::SettingsChanged),
            // Other settings would have changed both the fingerprint and the check.
            _ => Err(RestoreError::Corrupt),
        }
    }
}

/// Room for state, filled from the front.
pub(crate) struct Packer<'a>(pub &'a mut [u8]);

impl<'a> Packer<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> &'a mut [u8] {
        let (taken, rest) = core::mem::take(&mut self.0).split_at_mut_checked(length).unwrap_or_default();
        self.0 = rest;
        taken
    }

    #[inline(never)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.take(bytes.len()).iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    }

    /// Writes the lowest `length` bytes of a number.
    #[inline(never)]
    pub fn number(&mut self, length: usize, mut number: u64) {
        for byte in self.take(length) {
            (*byte, number) = (number as u8, number >> 8);
        }
    }

    /// Writes a time that is no longer than a setting can be.
    #[inline]
    pub fn duration(&mut self, duration: Duration) {
        self.number(DURATION_LEN, duration.as_micros());
    }
}

pub(crate) const DURATION_LEN: usize = size_of::<Span>();

/// State, read from the front.
pub(crate) struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at_checked(length).unwrap_or_default();
        self.0 = rest;
        taken
    }

    #[inline(never)]
    pub fn number(&mut self, length: usize) -> u64 {
        self.take(length).iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    #[inline]
    pub fn duration(&mut self) -> Duration {
        Duration::from_micros(self.number(DURATION_LEN))
    }
}

impl<P: Snapshot, const N: usize> Snapshot for [P; N] {
    const STATE_LEN: usize = N * P::STATE_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.iter().for_each(|policy| policy.settings(visit));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        let mut rest = Packer(state);
        self.iter_mut().for_each(|policy| policy.pack(now, rest.take(P::STATE_LEN)));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let mut rest = Unpacker(state);
        self.iter_mut().for_each(|policy| policy.unpack(now, elapsed, rest.take(P::STATE_LEN)));
    }
}

#[diagnostic::do_not_recommend]
impl<W: Wrapper<Inner: Snapshot>> Snapshot for W {
    const STATE_LEN: usize = W::Inner::STATE_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.wrapped().settings(visit);
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.wrapped_mut().pack(now, state);
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        self.wrapped_mut().unpack(now, elapsed, state);
    }
}

/// Implements [`Persist`](crate::Persist) and [`Snapshot`] for a policy that has no state to outlive a restart.
macro_rules! no_state {
    ($policy:ty $(, $($parameters:tt)+)?) => {
        impl$(<$($parameters)+>)? $crate::Persist for $policy {}

        impl$(<$($parameters)+>)? $crate::Snapshot for $policy {
            const STATE_LEN: usize = 0;

            fn pack(&mut self, _: $crate::Instant, _: &mut [u8]) {}

            fn unpack(&mut self, _: $crate::Instant, _: $crate::Duration, _: &[u8]) {}
        }
    };
}

pub(crate) use no_state;

no_state!(());
