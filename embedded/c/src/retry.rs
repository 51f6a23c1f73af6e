//! The pauses between attempts. The caller does the sleeping.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use weir_core::internal::RetryRule;
use weir_core::{Duration, Instant};

use crate::object::{Object, required};
use crate::status::Status::{self, *};
use crate::{apply, share};

/// The settings for retries, and their budget.
#[repr(C)]
pub struct Retry {
    private_words: [u64; 10],
}

impl Object for Retry {
    type Value = weir_core::Retry;
}

#[repr(C)]
pub struct RetrySettings {
    /// How many attempts, the first included: 3 by default.
    pub attempts: u32,
    /// Each pause is this many times the last: 2 by default.
    pub factor: u32,
    /// The pause before the first retry: 100 ms by default, or none with `no_backoff`.
    pub backoff_us: u64,
    /// The pauses stop growing here: 30 seconds by default.
    pub max_backoff_us: u64,
    /// Gives up this long after the first failure.
    pub deadline_us: u64,
    /// Shortens each pause at random by up to this share, in parts per million: a half by default, or none with `no_jitter`.
    pub jitter_ppm: u32,
    /// Holds retries to this share of the first attempts that a guard admits, after a burst: 10 by default.
    pub budget_ppm: u32,
    pub budget_burst: u32,
    pub no_backoff: bool,
    pub no_jitter: bool,
}

impl RetrySettings {
    fn rule(&self) -> Result<RetryRule, Status> {
        let or = |given, default| if given == 0 { default } else { given };
        let mut rule = RetryRule::new(or(self.attempts, 3)).or(Err(WEIR_BAD_ARGUMENT))?;
        apply!(rule:
            factor(self.factor) else WEIR_BAD_FACTOR,
            max_backoff(self.max_backoff_us, Duration::from_micros) else WEIR_BAD_MAX_BACKOFF,
            deadline(self.deadline_us, Duration::from_micros) else WEIR_BAD_DEADLINE,
        );
        rule = match (self.no_backoff, self.backoff_us) {
            (false, 0) => rule,
            (true, 1..) => return Err(WEIR_BAD_BACKOFF),
            (_, backoff) => rule.backoff(Duration::from_micros(backoff)).or(Err(WEIR_BAD_BACKOFF))?,
        };
        rule = match (self.no_jitter, self.jitter_ppm) {
            (false, 0) => rule,
            (true, 1..) => return Err(WEIR_BAD_JITTER),
            (_, jitter) => rule.jitter(share(jitter, WEIR_BAD_JITTER)?),
        };
        if self.budget_ppm == 0 && self.budget_burst == 0 {
            return Ok(rule);
        }
        rule.budget(share(self.budget_ppm, WEIR_BAD_BUDGET)?, or(self.budget_burst, 10))
            .or(Err(WEIR_BAD_BUDGET))
    }
}

/// Give each device its own `seed`, such as its serial number, or they will all retry in step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_retry_init(
    retry: *mut Retry,
    settings: Option<&RetrySettings>,
    seed: u64,
) -> Status {
    // SAFETY: the pointer is valid.
    unsafe { Retry::init(retry, || Ok(weir_core::Retry::from_rule(required(settings)?.rule()?).seed(seed))) }
}

/// How far one call's retries have got. It is a plain value, which may be copied. Initialise it again after a success.
/// A guard admits calls during its pause, so keeping to that is up to you.
#[repr(C)]
pub struct Backoff {
    private_words: [u64; 3],
}

impl Backoff {
    /// # Safety
    /// `this` is null or valid, and nothing else refers to it while the result is in use.
    pub(crate) unsafe fn value<'a>(this: *mut Self) -> Result<&'a mut weir_core::Backoff, Status> {
        const { assert!(size_of::<weir_core::Backoff>() <= size_of::<Self>()) }
        // SAFETY: as above. It is only integers, of no greater alignment, and so any bytes are one.
        required(unsafe { this.cast::<weir_core::Backoff>().as_mut() })
    }
}

/// Makes it that of a call that has not failed yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_backoff_init(backoff: *mut Backoff) -> Status {
    let Some(backoff) = NonNull::new(backoff) else { return WEIR_NULL_POINTER };
    // SAFETY: the pointer is valid, and there is room, as `Backoff::value` checks.
    unsafe { backoff.cast().write(weir_core::Backoff::new()) };
    WEIR_OK
}

/// Counts a failure, and gives the pause before the next attempt. With `WEIR_GIVE_UP`, `backoff` is as new again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_next_pause(
    retry: *mut Retry,
    backoff: *mut Backoff,
    now_us: u64,
    pause_us: Option<&mut MaybeUninit<u64>>,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointers are valid, and the caller holds the lock.
        let (retry, backoff, pause_us) =
            unsafe { (Retry::value(retry)?, Backoff::value(backoff)?, required(pause_us)?) };
        let pause = backoff.next_pause(retry, Instant::from_micros(now_us));
        pause_us.write(pause.unwrap_or_default().as_micros());
        pause.map(drop).ok_or(WEIR_GIVE_UP)
    })
}

/// Gives what is left of the last pause, for a device that has woken early.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pause_left(
    backoff: *mut Backoff,
    now_us: u64,
    pause_us: Option<&mut MaybeUninit<u64>>,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointer is valid.
        required(pause_us)?
            .write(unsafe { Backoff::value(backoff) }?.pause_left(Instant::from_micros(now_us)).as_micros());
        Ok(())
    })
}
