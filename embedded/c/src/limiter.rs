//! Rate limiters.

#![allow(non_upper_case_globals, reason = "the algorithms have their names in C")]

use core::ffi::c_char;
use core::mem::MaybeUninit;

use weir_core::internal::{BorrowedLimiter, LimitRule, LimiterKind};
use weir_core::{
    Duration, FixedWindow, Instant, Key, LeakyBucket, Policy, Rate, SlidingLog, SlidingWindow, TokenBucket,
    WarmUp,
};

use crate::apply;
use crate::guard::Call;
use crate::object::{Object, array, array_mut, required, text};
use crate::status::Status::{self, *};

/// A rate limiter, or a table with one for each key.
#[repr(C)]
pub struct Limiter {
    private_words: [u64; 9],
    private_pointers: [usize; 7],
}

/// cbindgen:ignore
pub(crate) struct Inside {
    pub limiter: BorrowedLimiter<'static>,
    overrides: &'static [Override],
}

impl Object for Limiter {
    type Value = Inside;
}

/// A way of counting. Only those that a program names are linked.
pub struct Algorithm {
    kind: LimiterKind,
    rule: fn(Rate, &LimiterSettings) -> Result<LimitRule, Status>,
}

/// A key that has a limiter of its own.
#[repr(C)]
pub struct Override {
    pub key: *const c_char,
    pub limiter: *mut Limiter,
}

#[repr(C)]
pub struct LimiterSettings {
    /// Required, such as `&weir_token_bucket`.
    pub algorithm: Option<&'static Algorithm>,
    /// The rate is `count` in each `period_us`. Both are required.
    pub count: u32,
    pub period_us: u64,
    /// Token bucket: how many can be spent at once. By default, `count`.
    pub burst: u32,
    /// Warm-up: how many times slower it is when cold (3 by default), and how long it takes to warm (required).
    pub cold_factor: u32,
    pub warm_up_us: u64,
    /// Sliding window: how many buckets the period is cut into. Required.
    pub buckets: u32,
    /// Sliding log: how many calls it remembers one by one. Required.
    pub entries: u32,
    /// Buckets and warm-up: delays a call that can wait by up to this long, or the time that `queue` take to drain.
    pub max_wait_us: u64,
    pub queue: u32,
    /// Token bucket and windows: how much is kept for critical calls.
    pub reserve: u32,
    /// Token bucket and windows: locks out a caller who is refused, for this long.
    pub block_for_us: u64,
    /// Token bucket and windows: has nothing to spend at its first call or snapshot, and fills from then.
    pub start_empty: bool,
    /// Charges 1 for each call, whatever its cost.
    pub count_calls: bool,
    /// A keyed algorithm: how many keys can be active at one time before some must share. Required.
    pub max_keys: u32,
    /// Keys that go to other limiters. The array must last as long as this limiter.
    pub overrides: *const Override,
    pub override_count: usize,
}

impl LimiterSettings {
    /// Refuses what only another algorithm has. `own` is the status for what this one has.
    fn check_own(&self, own: Status) -> Result<(), Status> {
        let has_warm_up = self.warm_up_us != 0 || self.cold_factor != 0;
        match () {
            () if self.burst != 0 && own != WEIR_BAD_BURST => Err(WEIR_BAD_BURST),
            () if has_warm_up && own != WEIR_BAD_WARM_UP => Err(WEIR_BAD_WARM_UP),
            () if self.buckets != 0 && own != WEIR_BAD_BUCKETS => Err(WEIR_BAD_BUCKETS),
            () if self.entries != 0 && own != WEIR_BAD_ENTRIES => Err(WEIR_BAD_ENTRIES),
            () => Ok(()),
        }
    }

    #[inline(always)]
    fn base<E>(&self, own: Status, rule: Result<LimitRule, E>) -> Result<LimitRule, Status> {
        self.check_own(own).and(rule.or(Err(own)))
    }

    fn rule(&self, algorithm: &Algorithm) -> Result<LimitRule, Status> {
        let rate = Rate::try_new(self.count, Duration::from_micros(self.period_us)).or(Err(WEIR_BAD_RATE))?;
        let mut rule = (algorithm.rule)(rate, self)?;
        apply!(rule:
            max_wait(self.max_wait_us, Duration::from_micros) else WEIR_BAD_MAX_WAIT,
            queue(self.queue) else WEIR_BAD_QUEUE,
            reserve(self.reserve) else WEIR_BAD_RESERVE,
            block_for(self.block_for_us, Duration::from_micros) else WEIR_BAD_BLOCK_FOR,
        );
        if self.start_empty {
            rule = rule.start_empty().or(Err(WEIR_BAD_START_EMPTY))?;
        }
        if algorithm.kind.is_keyed() == (self.max_keys == 0) {
            return Err(WEIR_BAD_MAX_KEYS);
        }
        Ok(if self.count_calls { rule.count_calls() } else { rule })
    }
}

fn token_bucket(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    given.base(
        WEIR_BAD_BURST,
        LimitRule::token_bucket(rate, if given.burst == 0 { given.count } else { given.burst }),
    )
}

fn leaky_bucket(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    given.check_own(WEIR_OK).map(|()| LimitRule::leaky_bucket(rate))
}

fn warm_up(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    let cold_factor = if given.cold_factor == 0 { 3 } else { given.cold_factor };
    given.base(
        WEIR_BAD_WARM_UP,
        LimitRule::warm_up(rate, Duration::from_micros(given.warm_up_us), cold_factor),
    )
}

fn fixed_window(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    given.check_own(WEIR_OK).map(|()| LimitRule::fixed_window(rate))
}

fn sliding_window(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    given.base(WEIR_BAD_BUCKETS, LimitRule::sliding_window(rate, given.buckets))
}

fn sliding_log(rate: Rate, given: &LimiterSettings) -> Result<LimitRule, Status> {
    given.base(WEIR_BAD_ENTRIES, LimitRule::sliding_log(rate, given.entries))
}

/// A burst, then a steady rate.
#[unsafe(no_mangle)]
pub static weir_token_bucket: Algorithm = Algorithm { kind: TokenBucket::PLAIN, rule: token_bucket };
/// Evenly spaced calls, with no burst.
#[unsafe(no_mangle)]
pub static weir_leaky_bucket: Algorithm = Algorithm { kind: LeakyBucket::PLAIN, rule: leaky_bucket };
/// Evenly spaced calls that speed up with use.
#[unsafe(no_mangle)]
pub static weir_warm_up: Algorithm = Algorithm { kind: WarmUp::PLAIN, rule: warm_up };
/// A quota for each period, counted from the clock's zero.
#[unsafe(no_mangle)]
pub static weir_fixed_window: Algorithm = Algorithm { kind: FixedWindow::PLAIN, rule: fixed_window };
/// An approximate count over the last period.
#[unsafe(no_mangle)]
pub static weir_sliding_window: Algorithm =
    Algorithm { kind: SlidingWindow::<0>::PLAIN, rule: sliding_window };
/// A strict count over the last period.
#[unsafe(no_mangle)]
pub static weir_sliding_log: Algorithm = Algorithm { kind: SlidingLog::<0>::PLAIN, rule: sliding_log };

/// These give each key an allowance of its own.
#[unsafe(no_mangle)]
pub static weir_keyed_token_bucket: Algorithm = Algorithm { kind: TokenBucket::KEYED, rule: token_bucket };
#[unsafe(no_mangle)]
pub static weir_keyed_leaky_bucket: Algorithm = Algorithm { kind: LeakyBucket::KEYED, rule: leaky_bucket };
#[unsafe(no_mangle)]
pub static weir_keyed_warm_up: Algorithm = Algorithm { kind: WarmUp::KEYED, rule: warm_up };
#[unsafe(no_mangle)]
pub static weir_keyed_fixed_window: Algorithm = Algorithm { kind: FixedWindow::KEYED, rule: fixed_window };
#[unsafe(no_mangle)]
pub static weir_keyed_sliding_window: Algorithm =
    Algorithm { kind: SlidingWindow::<0>::KEYED, rule: sliding_window };
#[unsafe(no_mangle)]
pub static weir_keyed_sliding_log: Algorithm = Algorithm { kind: SlidingLog::<0>::KEYED, rule: sliding_log };

/// `storage` is an array of `words`, sized by the `WEIR_..._WORDS` macros. Where none is needed, pass NULL and 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limiter_init(
    limiter: *mut Limiter,
    settings: Option<&LimiterSettings>,
    storage: *mut u64,
    words: usize,
) -> Status {
    // SAFETY: the pointers are valid, the storage is this limiter's alone, and the overrides last.
    unsafe {
        Limiter::init(limiter, || {
            let settings = required(settings)?;
            let algorithm = required(settings.algorithm)?;
            let (rule, overrides) =
                (settings.rule(algorithm)?, array(settings.overrides, settings.override_count)?);
            let limiter =
                BorrowedLimiter::new(&algorithm.kind, rule, settings.max_keys, array_mut(storage, words)?);
            Ok(Inside { limiter: limiter.ok_or(WEIR_STORAGE_TOO_SMALL)?, overrides })
        })
    }
}

/// Where strangers choose the keys, give a keyed limiter a random seed. Once it has seen a key, this does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limiter_seed(limiter: *mut Limiter, seed: u64) -> Status {
    // SAFETY: the pointer is valid, and the caller holds the lock.
    Status::of(|| unsafe { Limiter::value(limiter) }.map(|inside| inside.limiter.reseed(seed)))
}

/// Spends `cost` from a limiter alone, if it can be had at once. For keys, priorities and delays, use `weir_admit`.
/// `retry_after_us` may be NULL. It is given the time to come back, or 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limiter_try_acquire(
    limiter: *mut Limiter,
    now_us: u64,
    cost: u32,
    retry_after_us: Option<&mut MaybeUninit<u64>>,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointer is valid, and the caller holds the lock.
        let limiter = &mut unsafe { Limiter::value(limiter) }?.limiter;
        let call = weir_core::Call::new().cost(cost).max_wait(Duration::ZERO);
        Status::tell(limiter.check_and_commit(Instant::from_micros(now_us), &call).map(drop), retry_after_us)
    })
}

/// How much of a limit is left.
#[repr(C)]
pub struct Usage {
    /// The most that can be admitted at once.
    pub limit: u32,
    pub remaining: u32,
    /// The time until all of it is back.
    pub reset_after_us: u64,
}

/// What is left to the key of `call`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limiter_usage(
    limiter: *mut Limiter,
    now_us: u64,
    call: Option<&Call>,
    usage: Option<&mut MaybeUninit<Usage>>,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointers are valid, and the caller holds the lock.
        let (usage, key) = (required(usage)?, unsafe { required(call)?.key() }?);
        // SAFETY: as above.
        let left = unsafe { for_key(limiter, key) }?.usage(Instant::from_micros(now_us), key);
        usage.write(Usage {
            limit: left.limit(),
            remaining: left.remaining(),
            reset_after_us: left.reset_after().as_micros(),
        });
        Ok(())
    })
}

/// The limiter that this key goes to.
///
/// # Safety
/// As for [`Object::value`], of the limiter and of its overrides.
pub(crate) unsafe fn for_key<'a>(
    mut limiter: *mut Limiter,
    key: Option<Key<'_>>,
) -> Result<&'a mut BorrowedLimiter<'static>, Status> {
    // SAFETY: as above.
    unsafe {
        for named in Limiter::value(limiter)?.overrides {
            if key == Some(Key::Bytes(text(named.key)?)) {
                limiter = named.limiter;
                break;
            }
        }
        Ok(&mut Limiter::value(limiter)?.limiter)
    }
}
