//! The circuit breaker: stop calling something that is failing, and test it now and then.

pub(crate) mod circuit;
pub(crate) mod convert;
pub(crate) mod history;
mod late;
pub(crate) mod rule;
pub(crate) mod slot;

use bytemuck::{bytes_of, must_cast_slice, must_cast_slice_mut};

use self::circuit::{Circuit, CircuitHead, Pass};
use self::convert::OldCircuit;
use self::history::{Tally, Window};
use self::rule::BreakerRule;
use crate::error::or_panic;
use crate::policy::Terms;
use crate::saved::{Bytes, Handover, Kind, Persist, Reader, Writer};
use crate::{
    Call, Change, ConfigError, Duration, Event, Instant, Outcome, Policy, Refusal, Setting, Share, Snapshot,
    Tuning, Update, Verdict,
};

/// Whether a breaker lets calls through. No release will add another state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum BreakerState {
    /// All of them.
    Closed,
    /// None, until the first call after its wait, which is a probe.
    Open,
    /// Only its probes.
    HalfOpen,
}

impl BreakerState {
    /// The name that statistics and `weir replay` use, such as `half_open`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

/// An operator's say over a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Force {
    /// It decides for itself. One that was forced starts closed, with an empty window.
    Auto,
    /// It refuses every call.
    Open,
    /// It admits every call, and records nothing.
    Closed,
}

/// Storage for a breaker's window.
pub trait History: Window + Copy {
    const EMPTY: Self;

    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

macro_rules! history {
    ($item:ty, $empty:expr, $is_timed:literal) => {
        impl<const N: usize> Window for [$item; N] {
            #[inline]
            fn is_timed(_: &BreakerRule) -> bool {
                $is_timed
            }
        }

        impl<const N: usize> History for [$item; N] {
            const EMPTY: Self = [$empty; N];

            fn bytes(&self) -> &[u8] {
                must_cast_slice(self)
            }

            #[inline]
            fn bytes_mut(&mut self) -> &mut [u8] {
                must_cast_slice_mut(self)
            }
        }
    };
}

history!(u8, 0, false);
history!(Tally, Tally::EMPTY, true);

/// A breaker that judges the last `CALLS` results, at one byte each, and tests with `PROBES` calls.
///
/// ```
/// use weir_core::{BreakerState, Call, CountBreaker, Duration, Guard, Instant, Outcome};
///
/// let mut breaker = CountBreaker::<10>::new().consecutive_failures(2).open_for(Duration::from_secs(1));
/// for _ in 0..2 {
///     let mut ticket = breaker.admit(Instant::ZERO, &Call::new())?;
///     breaker.finish(Instant::ZERO, &mut ticket, Outcome::Failure);
/// }
/// assert!(breaker.admit(Instant::from_millis(999), &Call::new()).is_err());
///
/// let later = Instant::from_millis(1000);
/// let mut probe = breaker.admit(later, &Call::new())?;
/// breaker.finish(later, &mut probe, Outcome::Success);
/// assert_eq!(breaker.state(later), BreakerState::Closed);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
pub type CountBreaker<const CALLS: usize, const PROBES: usize = 1> = Breaker<[u8; CALLS], PROBES>;

/// A breaker that judges the results of a span of time, in `BUCKETS` aligned buckets of 12 bytes, and
/// tests with `PROBES` calls.
pub type TimeBreaker<const BUCKETS: usize = 10, const PROBES: usize = 1> = Breaker<[Tally; BUCKETS], PROBES>;

/// A circuit breaker. Name one through its alias: [`CountBreaker`] or [`TimeBreaker`].
///
/// After each result it opens if any criterion that is set is reached. With none set, that is a failure
/// rate of 50%. When all its probes have reported, the rates are applied to them alone (under a count
/// criterion, any failure is enough), and it opens again or closes with an empty window.
///
/// # Panics
/// The builder methods panic on zero, on a count over 65,535, and on a duration over 3,000 days.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Breaker<H, const PROBES: usize> {
    head: CircuitHead,
    rule: BreakerRule,
    timers: [Instant; PROBES],
    history: H,
}

impl<const CALLS: usize, const PROBES: usize> CountBreaker<CALLS, PROBES> {
    /// A breaker with the default settings.
    pub const fn new() -> Self {
        Self::from_rule(or_panic!(BreakerRule::count_window(CALLS as u32)))
    }
}

impl<const CALLS: usize, const PROBES: usize> Default for CountBreaker<CALLS, PROBES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BUCKETS: usize, const PROBES: usize> TimeBreaker<BUCKETS, PROBES> {
    /// A breaker that judges the last `window`, with the default settings.
    pub const fn new(window: Duration) -> Self {
        Self::from_rule(or_panic!(BreakerRule::time_window(window, BUCKETS as u32)))
    }
}

/// Defines builder methods that pass a setting on to the rule.
macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident: $type:ty,)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub const fn $name(self, $name: $type) -> Self {
            Self::from_rule(or_panic!(self.rule.$name($name)))
        }
    )+};
}

impl<H: History, const PROBES: usize> Breaker<H, PROBES> {
    const fn from_rule(rule: BreakerRule) -> Self {
        Self::with_rule(or_panic!(rule.probes(PROBES as u32)))
    }

    const fn with_rule(rule: BreakerRule) -> Self {
        Self { rule, head: CircuitHead::NEW, timers: [Instant::ZERO; PROBES], history: H::EMPTY }
    }

    settings! {
        /// Opens when at least this share of the window's calls failed.
        failure_rate: Share,
        /// A call that takes longer than this is slow.
        slow_call: Duration,
        /// Opens when at least this share of the window's calls were slow. Set `slow_call` first.
        slow_rate: Share,
        /// Opens when at least this many of the window's calls failed.
        failure_count: u32,
        /// Opens after this many failures in a row, however few calls there have been.
        consecutive_failures: u32,
        /// The other criteria wait for this many calls in the window: 20 by default, and at most all it holds.
        min_calls: u32,
        /// How long it stays open before the first probe: 5 seconds by default.
        open_for: Duration,
        /// Doubles the wait after each failed probing, up to this.
        max_open_for: Duration,
        /// A probe that has not reported after this long has failed: 60 seconds by default.
        probe_timeout: Duration,
    }

    #[inline]
    fn circuit(&mut self) -> Circuit<'_> {
        Circuit {
            rule: &self.rule,
            head: &mut self.head,
            timers: &mut self.timers,
            history: self.history.bytes_mut(),
        }
    }

    #[inline]
    fn circuit_at(&mut self, now: Instant) -> Circuit<'_> {
        let mut circuit = self.circuit();
        circuit.advance(now);
        circuit
    }

    #[inline]
    fn check_while_tripped(&mut self) -> Verdict {
        self.circuit_at(Instant::ZERO).check()
    }

    /// Its state. An open breaker stays open until a call comes to be its probe.
    pub fn state(&mut self, now: Instant) -> BreakerState {
        self.circuit_at(now).head.state()
    }

    /// Holds it open or closed, or lets it decide again.
    pub fn force(&mut self, force: Force) {
        self.circuit().force(force);
    }

    /// Takes on the settings of `new`, and keeps its state and its window.
    pub fn reconfigure(&mut self, now: Instant, new: Self) {
        let Self { rule, head, timers, history } = core::mem::replace(self, new);
        let old = OldCircuit {
            rule,
            head,
            timers: Bytes(must_cast_slice(&timers)),
            history: Bytes(history.bytes()),
        };
        self.adopt(&old, Handover::reload(now));
    }

    fn adopt(&mut self, old: &OldCircuit<'_>, handover: Handover) {
        self.circuit().clear();
        self.circuit().adopt(old, handover);
    }
}

impl<H: History, const PROBES: usize> Policy for Breaker<H, PROBES> {
    type Claim = Pass;

    const ONLY_REFUSES: bool = true;

    #[inline]
    fn check(&mut self, now: Instant, _: &Call<'_>) -> Verdict {
        self.head.see(now);
        if self.head.free_pass().is_some() { Ok(Duration::ZERO) } else { self.check_while_tripped() }
    }

    #[inline]
    fn commit(&mut self, _: Instant, _: &Call<'_>, wait: Duration) -> Result<Pass, Refusal> {
        Ok(self.head.free_pass().unwrap_or_else(|| self.circuit().commit(wait)))
    }

    #[inline]
    fn check_and_commit(&mut self, now: Instant, _: &Call<'_>) -> Result<(Pass, Duration), Refusal> {
        self.head.see(now);
        let pass = match self.head.free_pass() {
            Some(pass) => pass,
            None => self.check_while_tripped().map(|wait| self.circuit().commit(wait))?,
        };
        Ok((pass, Duration::ZERO))
    }

    fn recheck(&mut self, now: Instant, _: &Call<'_>, pass: &mut Pass) -> Result<(), Refusal> {
        self.circuit_at(now).recheck(pass)
    }

    #[inline(always)]
    fn update(&mut self, now: Instant, pass: &mut Pass, update: Update) {
        let Update::Ended(outcome, latency) = update else { return };
        if self.head.is_unmoved_by::<H>(&self.rule, outcome) {
            self.head.see(now);
        } else {
            self.circuit_at(now).record::<H>(*pass, outcome, latency);
        }
    }

    #[inline]
    fn terms(&self, pass: &Pass) -> Terms {
        pass.terms(&self.rule)
    }

    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let Tuning { policy: 0, setting: Setting::OpenFor(wait) } = tuning else {
            return Err(Tuning::MISPLACED);
        };
        self.reconfigure(now, Self::with_rule(self.rule.open_for(wait)?));
        Ok(())
    }

    #[inline]
    fn latest(&self) -> Instant {
        self.head.seen
    }

    #[inline]
    fn needs_time(&self, ending: Option<Outcome>) -> bool {
        circuit::needs_time::<H>(&self.rule, &self.head, ending)
    }

    #[inline]
    fn poll_event(&mut self) -> Option<Event> {
        self.head.unreported.poll().map(|state| Event::new(Change::Breaker(state)))
    }
}

impl<H: History, const PROBES: usize> Persist for Breaker<H, PROBES> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let parts =
            [bytes_of(&self.rule), bytes_of(&self.head), must_cast_slice(&self.timers), self.history.bytes()];
        writer.record(Kind::Breaker, 0, &parts);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some(old) = reader.next(Kind::Breaker).and_then(OldCircuit::read) {
            self.adopt(&old, reader.handover);
        }
    }
}

impl<H: History, const PROBES: usize> Snapshot for Breaker<H, PROBES> {
    const STATE_LEN: usize = size_of::<CircuitHead>() + size_of::<[Instant; PROBES]>() + size_of::<H>();

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        visit(bytes_of(&self.rule));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.circuit().pack(now, state);
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        self.circuit().unpack::<H>(now, elapsed, state);
    }
}
