//! What each function returns.

use core::ffi::c_char;
use core::mem::MaybeUninit;

use weir_core::{Reason, Refusal, RestoreError};

/// Zero is success, a positive status is a refusal, and a negative one is an error. Later releases may add more.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
#[allow(non_camel_case_types, reason = "these are the names in C")]
pub enum Status {
    WEIR_OK = 0,
    /// A limit has too little left.
    WEIR_RATE_LIMITED = 1,
    /// The caller is locked out, under `block_for_us`.
    WEIR_BLOCKED = 2,
    /// The cost is more than a limit can ever hold.
    WEIR_TOO_COSTLY = 3,
    WEIR_BREAKER_OPEN = 4,
    WEIR_BULKHEAD_FULL = 5,
    /// There is to be no further attempt.
    WEIR_GIVE_UP = 6,
    /// For a reason that has no status of its own.
    WEIR_REFUSED = 7,
    WEIR_NULL_POINTER = -1,
    /// The object was never initialised, or has been moved or copied since.
    WEIR_NOT_INITIALISED = -2,
    WEIR_STORAGE_TOO_SMALL = -3,
    /// The ticket's call was refused.
    WEIR_NOT_ADMITTED = -4,
    /// A priority, an outcome or a way of forcing is not one of its constants, a key has no length, or a part is two things.
    WEIR_BAD_ARGUMENT = -5,
    WEIR_BUFFER_TOO_SMALL = -10,
    /// The bytes are something else, as on the first boot.
    WEIR_NOT_SAVED_STATE = -11,
    /// The bytes were cut short or changed.
    WEIR_CORRUPT = -12,
    /// A later release wrote the bytes.
    WEIR_UNKNOWN_VERSION = -13,
    /// The snapshot is of other parts, or of these under other settings.
    WEIR_SETTINGS_CHANGED = -14,
    /// Each of the rest names a setting that is out of range, or that the algorithm does not have.
    WEIR_BAD_RATE = -20,
    WEIR_BAD_BURST = -21,
    WEIR_BAD_WARM_UP = -22,
    WEIR_BAD_BUCKETS = -23,
    WEIR_BAD_ENTRIES = -24,
    WEIR_BAD_MAX_WAIT = -25,
    WEIR_BAD_QUEUE = -26,
    WEIR_BAD_RESERVE = -27,
    WEIR_BAD_BLOCK_FOR = -28,
    WEIR_BAD_START_EMPTY = -29,
    WEIR_BAD_MAX_KEYS = -30,
    WEIR_BAD_WINDOW = -40,
    WEIR_BAD_MIN_CALLS = -41,
    WEIR_BAD_FAILURE_RATE = -42,
    WEIR_BAD_SLOW_CALL = -43,
    WEIR_BAD_SLOW_RATE = -44,
    WEIR_BAD_FAILURE_COUNT = -45,
    WEIR_BAD_CONSECUTIVE_FAILURES = -46,
    WEIR_BAD_OPEN_FOR = -47,
    WEIR_BAD_MAX_OPEN_FOR = -48,
    WEIR_BAD_PROBES = -49,
    WEIR_BAD_PROBE_TIMEOUT = -50,
    WEIR_BAD_MAX_CONCURRENT = -60,
    WEIR_BAD_TIMEOUT = -61,
    WEIR_BAD_BACKOFF = -70,
    WEIR_BAD_FACTOR = -71,
    WEIR_BAD_MAX_BACKOFF = -72,
    WEIR_BAD_JITTER = -73,
    WEIR_BAD_BUDGET = -74,
    WEIR_BAD_DEADLINE = -75,
}

impl Status {
    /// Runs a function's body, so that it can use `?`.
    #[inline(always)]
    pub(crate) fn of(body: impl FnOnce() -> Result<(), Self>) -> Self {
        body().err().unwrap_or(Self::WEIR_OK)
    }

    /// Passes a decision on, with the time to come back if the caller wants that.
    #[inline(always)]
    pub(crate) fn tell(
        decision: Result<(), Refusal>,
        retry_after_us: Option<&mut MaybeUninit<u64>>,
    ) -> Result<(), Self> {
        if let Some(retry_after_us) = retry_after_us {
            retry_after_us
                .write(decision.err().and_then(|no| no.retry_after()).unwrap_or_default().as_micros());
        }
        Ok(decision?)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal.reason() {
            Reason::RateLimited => Self::WEIR_RATE_LIMITED,
            Reason::Blocked => Self::WEIR_BLOCKED,
            Reason::TooCostly => Self::WEIR_TOO_COSTLY,
            Reason::BreakerOpen => Self::WEIR_BREAKER_OPEN,
            Reason::BulkheadFull => Self::WEIR_BULKHEAD_FULL,
            _ => Self::WEIR_REFUSED,
        }
    }
}

impl From<RestoreError> for Status {
    fn from(error: RestoreError) -> Self {
        match error {
            RestoreError::NotSavedState => Self::WEIR_NOT_SAVED_STATE,
            RestoreError::UnknownVersion(_) => Self::WEIR_UNKNOWN_VERSION,
            RestoreError::SettingsChanged => Self::WEIR_SETTINGS_CHANGED,
            _ => Self::WEIR_CORRUPT,
        }
    }
}

/// A word for a log, such as "rate_limited". Each `WEIR_BAD_` setting is "bad_setting", so log its number too.
#[unsafe(no_mangle)]
pub extern "C" fn weir_status_name(status: i32) -> *const c_char {
    use Status::*;
    const NAMES: [(Status, &core::ffi::CStr); 18] = [
        (WEIR_OK, c"ok"),
        (WEIR_RATE_LIMITED, c"rate_limited"),
        (WEIR_BLOCKED, c"blocked"),
        (WEIR_TOO_COSTLY, c"too_costly"),
        (WEIR_BREAKER_OPEN, c"breaker_open"),
        (WEIR_BULKHEAD_FULL, c"bulkhead_full"),
        (WEIR_GIVE_UP, c"give_up"),
        (WEIR_REFUSED, c"refused"),
        (WEIR_NULL_POINTER, c"null_pointer"),
        (WEIR_NOT_INITIALISED, c"not_initialised"),
        (WEIR_STORAGE_TOO_SMALL, c"storage_too_small"),
        (WEIR_NOT_ADMITTED, c"not_admitted"),
        (WEIR_BAD_ARGUMENT, c"bad_argument"),
        (WEIR_BUFFER_TOO_SMALL, c"buffer_too_small"),
        (WEIR_NOT_SAVED_STATE, c"not_saved_state"),
        (WEIR_CORRUPT, c"corrupt"),
        (WEIR_UNKNOWN_VERSION, c"unknown_version"),
        (WEIR_SETTINGS_CHANGED, c"settings_changed"),
    ];
    let otherwise = if status <= WEIR_BAD_RATE as i32 { c"bad_setting" } else { c"unknown" };
    NAMES.iter().find(|(known, _)| *known as i32 == status).map_or(otherwise, |(_, name)| name).as_ptr()
}
