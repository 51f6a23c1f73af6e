//! Circuit breakers.

use core::mem::MaybeUninit;

use weir_core::internal::{BorrowedBreaker, BreakerKind, BreakerRule};
use weir_core::{BreakerState, CountBreaker, Duration, Force, Instant, TimeBreaker};

use crate::object::{Object, array_mut, required};
use crate::status::Status::{self, *};
use crate::{apply, share};

/// A breaker's states. It can also be forced to be closed or open.
pub const WEIR_CLOSED: u32 = 0;
pub const WEIR_OPEN: u32 = 1;
pub const WEIR_HALF_OPEN: u32 = 2;
/// Ends the forcing of a breaker.
pub const WEIR_AUTO: u32 = 3;

/// A circuit breaker.
#[repr(C)]
pub struct Breaker {
    private_words: [u64; 10],
    private_pointers: [usize; 5],
}

impl Object for Breaker {
    type Value = BorrowedBreaker<'static>;
}

/// It opens when any criterion that is set is reached. With none set, that is a failure rate of a half.
#[repr(C)]
pub struct BreakerSettings {
    /// A count breaker judges this many of the last results. Required for one.
    pub window_calls: u32,
    /// A time breaker judges the results of the last `window_us`, in this many buckets. Both are required for one.
    pub buckets: u32,
    pub window_us: u64,
    /// The criteria, other than `consecutive_failures`, wait for this many results: 20, or `window_calls` if that is less.
    pub min_calls: u32,
    /// Opens at this share of failures, in parts per million.
    pub failure_rate_ppm: u32,
    /// A call that takes longer than this is slow, and it opens at `slow_rate_ppm` of those.
    pub slow_call_us: u64,
    pub slow_rate_ppm: u32,
    /// Opens at this many failures in the window.
    pub failure_count: u32,
    /// Opens at this many failures in a row.
    pub consecutive_failures: u32,
    /// How many calls test the other side before it closes: 1 by default.
    pub probes: u32,
    /// How long it stays open before the first probe: 5 seconds by default.
    pub open_for_us: u64,
    /// Doubles that wait after each failed probing, up to this.
    pub max_open_for_us: u64,
    /// A probe that has not reported after this long has failed: 60 seconds by default.
    pub probe_timeout_us: u64,
}

impl BreakerSettings {
    fn rule(&self, window: Option<BreakerRule>) -> Result<BreakerRule, Status> {
        let mut rule = window.ok_or(WEIR_BAD_WINDOW)?;
        apply!(rule:
            min_calls(self.min_calls) else WEIR_BAD_MIN_CALLS,
            slow_call(self.slow_call_us, Duration::from_micros) else WEIR_BAD_SLOW_CALL,
            failure_count(self.failure_count) else WEIR_BAD_FAILURE_COUNT,
            consecutive_failures(self.consecutive_failures) else WEIR_BAD_CONSECUTIVE_FAILURES,
            probes(self.probes) else WEIR_BAD_PROBES,
            open_for(self.open_for_us, Duration::from_micros) else WEIR_BAD_OPEN_FOR,
            max_open_for(self.max_open_for_us, Duration::from_micros) else WEIR_BAD_MAX_OPEN_FOR,
            probe_timeout(self.probe_timeout_us, Duration::from_micros) else WEIR_BAD_PROBE_TIMEOUT,
        );
        if self.failure_rate_ppm != 0 {
            rule = rule
                .failure_rate(share(self.failure_rate_ppm, WEIR_BAD_FAILURE_RATE)?)
                .or(Err(WEIR_BAD_FAILURE_RATE))?;
        }
        if self.slow_rate_ppm != 0 {
            rule =
                rule.slow_rate(share(self.slow_rate_ppm, WEIR_BAD_SLOW_RATE)?).or(Err(WEIR_BAD_SLOW_RATE))?;
        }
        let can_grow = self.max_open_for_us == 0 || self.max_open_for_us >= rule.first_wait().as_micros();
        if can_grow { Ok(rule) } else { Err(WEIR_BAD_MAX_OPEN_FOR) }
    }
}

/// # Safety
/// The pointers are null or valid, and the storage is this breaker's alone.
unsafe fn init(
    breaker: *mut Breaker,
    (kind, window): (&'static BreakerKind, impl FnOnce(&BreakerSettings) -> Option<BreakerRule>),
    settings: Option<&BreakerSettings>,
    (storage, words): (*mut u64, usize),
) -> Status {
    // SAFETY: as above.
    unsafe {
        Breaker::init(breaker, || {
            let rule = required(settings).and_then(|settings| settings.rule(window(settings)))?;
            BorrowedBreaker::new(kind, rule, array_mut(storage, words)?).ok_or(WEIR_STORAGE_TOO_SMALL)
        })
    }
}

/// `storage` is an array of `words`, sized by `WEIR_COUNT_BREAKER_WORDS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_count_breaker_init(
    breaker: *mut Breaker,
    settings: Option<&BreakerSettings>,
    storage: *mut u64,
    words: usize,
) -> Status {
    let window = |given: &BreakerSettings| {
        BreakerRule::count_window(given.window_calls)
            .ok()
            .filter(|_| given.buckets == 0 && given.window_us == 0)
    };
    // SAFETY: the pointers are valid, and the storage is this breaker's alone.
    unsafe { init(breaker, (&CountBreaker::<0>::KIND, window), settings, (storage, words)) }
}

/// `storage` is an array of `words`, sized by `WEIR_TIME_BREAKER_WORDS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_time_breaker_init(
    breaker: *mut Breaker,
    settings: Option<&BreakerSettings>,
    storage: *mut u64,
    words: usize,
) -> Status {
    let window = |given: &BreakerSettings| {
        BreakerRule::time_window(Duration::from_micros(given.window_us), given.buckets)
            .ok()
            .filter(|_| given.window_calls == 0)
    };
    // SAFETY: the pointers are valid, and the storage is this breaker's alone.
    unsafe { init(breaker, (&TimeBreaker::<0>::KIND, window), settings, (storage, words)) }
}

/// Gives `WEIR_CLOSED`, `WEIR_OPEN` or `WEIR_HALF_OPEN`. An open breaker stays open until a call comes to be its probe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_breaker_state(
    breaker: *mut Breaker,
    now_us: u64,
    state: Option<&mut MaybeUninit<u32>>,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointer is valid, and the caller holds the lock.
        required(state)?.write(
            match unsafe { Breaker::value(breaker) }?.state(Instant::from_micros(now_us)) {
                BreakerState::Closed => WEIR_CLOSED,
                BreakerState::Open => WEIR_OPEN,
                BreakerState::HalfOpen => WEIR_HALF_OPEN,
            },
        );
        Ok(())
    })
}

/// Holds it `WEIR_OPEN` or `WEIR_CLOSED`, or with `WEIR_AUTO` lets it decide again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_breaker_force(breaker: *mut Breaker, force: u32) -> Status {
    let force = match force {
        WEIR_CLOSED => Force::Closed,
        WEIR_OPEN => Force::Open,
        WEIR_AUTO => Force::Auto,
        _ => return WEIR_BAD_ARGUMENT,
    };
    // SAFETY: the pointer is valid, and the caller holds the lock.
    Status::of(|| unsafe { Breaker::value(breaker) }.map(|breaker| breaker.force(force)))
}
