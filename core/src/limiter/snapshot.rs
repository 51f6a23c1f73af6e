//! A limiter's state in a [snapshot](crate::Snapshot).
//!
//! A window begins with how far its period has gone (6 bytes). Then come the limiter's own numbers and, for the
//! algorithms that have lock-outs, what is left of that (6 bytes).
//!
//! | Algorithm | Its own numbers |
//! |---|---|
//! | token or leaky bucket | the level (8) |
//! | warm-up | the level (8), and the warmth (8) |
//! | fixed window | what is spent (4) |
//! | sliding window | what each bucket has spent (4) |
//! | sliding log | each entry's life left (4), and its amount (4) |

use bytemuck::bytes_of;

use super::meter::{Algorithm, Meter};
use super::rule::{LimitRule, Method};
use super::sliding_log::Log;
use super::{Limiter, RingStorage, fixed_window, leaky_bucket, sliding_window, slots, token_bucket, warm_up};
use crate::math::clamp_u32;
use crate::saved::Handover;
use crate::snapshot::{DURATION_LEN, Packer, Unpacker};
use crate::{Duration, Instant, Snapshot};

/// An algorithm that is known when the program is compiled, so that only its own part of this file is linked.
pub trait Known: Algorithm {
    const METHOD: Method;
}

macro_rules! known {
    ($($algorithm:ty => $method:ident,)+) => {$(
        impl Known for $algorithm {
            const METHOD: Method = Method::$method;
        }
    )+};
}

known! {
    token_bucket::Tokens => TokenBucket,
    leaky_bucket::Leak => LeakyBucket,
    warm_up::Warming => WarmUp,
    fixed_window::Fixed => FixedWindow,
    sliding_window::Sliding => SlidingWindow,
    Log => SlidingLog,
    slots::Slots => Slots,
}

impl Method {
    /// The bytes of state in a rule.
    pub(crate) const fn phase_len(self) -> usize {
        if matches!(self, Self::FixedWindow | Self::SlidingWindow) { DURATION_LEN } else { 0 }
    }

    /// The bytes of state in a head and its ring. Calls in flight are not kept, so a bulkhead has none.
    pub(crate) const fn meter_len(self, ring_words: usize) -> usize {
        match self {
            Self::TokenBucket => 8 + DURATION_LEN,
            Self::LeakyBucket => 8,
            Self::WarmUp => 16,
            Self::FixedWindow => 4 + DURATION_LEN,
            Self::SlidingWindow | Self::SlidingLog => ring_words.wrapping_mul(4).wrapping_add(DURATION_LEN),
            Self::Slots | Self::Breakers | Self::Monthly => 0,
        }
    }

    const fn has_lock_outs(self) -> bool {
        matches!(self, Self::TokenBucket | Self::FixedWindow | Self::SlidingWindow | Self::SlidingLog)
    }
}

impl LimitRule {
    /// Leaves out a window's offset, which moves with the clock.
    #[inline(always)]
    pub(crate) fn visit_settings(&self, method: Method, visit: &mut dyn FnMut(&[u8])) {
        match method {
            Method::Slots => {}
            _ if method.phase_len() == 0 => visit(bytes_of(self)),
            _ => {
                let mut rule = *self;
                rule.extent = 0;
                visit(bytes_of(&rule));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn pack_phase<A: Known>(&self, now: Instant, state: &mut Packer<'_>) {
        if A::METHOD.phase_len() > 0 {
            state.number(DURATION_LEN, self.grid().phase_of(now));
        }
    }

    /// Keeps the windows' boundaries where they were, unless they follow UTC.
    #[inline(always)]
    pub(crate) fn unpack_phase<A: Known>(
        &mut self,
        now: Instant,
        elapsed: Duration,
        state: &mut Unpacker<'_>,
    ) {
        if A::METHOD.phase_len() > 0 {
            let phase = state.number(DURATION_LEN);
            if self.follows_clock_zero() {
                self.move_grid(phase, Handover::wake(Instant::ZERO, elapsed, now));
            }
        }
    }
}

impl Meter<'_> {
    /// Writes the state as it is at `head.seen`.
    #[inline(always)]
    pub(crate) fn pack<A: Known>(&mut self, state: &mut Packer<'_>) {
        let method = A::METHOD;
        // A window that has spent more than any limit can be decides as one that has spent just that.
        let spent = |state: &mut Packer<'_>, spent| state.number(4, clamp_u32(spent).into());
        match method {
            Method::TokenBucket | Method::LeakyBucket | Method::WarmUp => state.number(8, self.head.level),
            Method::FixedWindow => spent(state, self.head.level),
            Method::SlidingWindow => self.ring.iter().for_each(|bucket| spent(state, *bucket)),
            Method::SlidingLog => Log::pack(self, state),
            Method::Slots | Method::Breakers | Method::Monthly => {}
        }
        if method == Method::WarmUp {
            state.number(8, self.head.extra);
        } else if method.has_lock_outs() {
            state.duration(self.lock_out_left());
        }
    }

    /// The same with the rule's part first, for a limiter that is in no table.
    #[inline(always)]
    pub(crate) fn pack_alone<A: Known>(&mut self, state: &mut Packer<'_>) {
        self.rule.pack_phase::<A>(self.head.seen, state);
        self.pack::<A>(state);
    }

    #[inline(always)]
    pub(crate) fn unpack<A: Known>(&mut self, now: Instant, elapsed: Duration, state: &mut Unpacker<'_>) {
        let method = A::METHOD;
        self.head.seen = now;
        match method {
            Method::TokenBucket | Method::LeakyBucket | Method::WarmUp => self.head.level = state.number(8),
            Method::FixedWindow => self.head.level = state.number(4),
            Method::SlidingWindow => {
                self.ring.fill_with(|| state.number(4));
                self.head.level = self.ring.iter().fold(0, |sum, bucket| sum.wrapping_add(*bucket));
            }
            Method::SlidingLog => Log::unpack(self, elapsed, state),
            Method::Slots | Method::Breakers | Method::Monthly => return,
        }
        if method == Method::WarmUp {
            self.head.extra = state.number(8);
        } else if method.has_lock_outs() {
            self.head.extra = (now + (state.duration() - elapsed)).as_micros();
        }
        A::pass_time(self, elapsed);
        self.mark_as_used();
    }
}

impl<A: Known, R: RingStorage> Snapshot for Limiter<A, R> {
    const STATE_LEN: usize = A::METHOD.phase_len() + A::METHOD.meter_len(size_of::<R>() / 8);

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.rule.visit_settings(A::METHOD, visit);
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.meter_at(now).pack_alone::<A>(&mut Packer(state));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let state = &mut Unpacker(state);
        self.rule.unpack_phase::<A>(now, elapsed, state);
        self.meter().unpack::<A>(now, elapsed, state);
    }
}
