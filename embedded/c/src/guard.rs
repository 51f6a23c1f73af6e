//! A guard: the policies that a call faces, as one of the core's tuples.

use core::ffi::c_void;
use core::ptr::NonNull;

use weir_core::internal::{BorrowedBreaker, BorrowedLimiter};
use weir_core::{Duration, Instant, Key, Policy, Priority, Refusal, Timeout, Update, Verdict};

use crate::breaker::Breaker;
use crate::bulkhead::Bulkhead;
use crate::limiter::{Limiter, for_key};
use crate::object::{Object, array};
use crate::retry::{Backoff, Retry};
use crate::status::Status;

pub const WEIR_MAX_LIMITS: usize = 4;

/// Priorities. Only a critical call can spend a limit's reserve.
pub const WEIR_LOW: u32 = 1;
pub const WEIR_NORMAL: u32 = 2;
pub const WEIR_CRITICAL: u32 = 3;

/// The policies that a call must pass. It is charged to all of them, or to none. Any can be NULL, and several guards can
/// have the same one. A guard has no state of its own, so it can be `const`.
#[repr(C)]
pub struct Guard {
    pub limits: [*mut Limiter; WEIR_MAX_LIMITS],
    pub breaker: *mut Breaker,
    pub bulkhead: *mut Bulkhead,
    /// The first attempts that the guard admits earn this one's budget.
    pub retry: *mut Retry,
    /// For the calls that give none. By default, `WEIR_NORMAL`.
    pub priority: u32,
    /// Gives each ticket a deadline, which is yours to keep.
    pub timeout_us: u64,
}

/// What is asked of a guard. All zeros is a call of cost 1, with no key, that will not wait.
#[repr(C)]
pub struct Call {
    /// Zero counts as 1.
    pub cost: u32,
    pub priority: u32,
    /// Any bytes, for keyed limiters. Calls with no key share one allowance. A key needs its length, even if it is a string.
    pub key: *const c_void,
    pub key_length: usize,
    /// Whether a limiter may delay it, instead of refusing it. See `weir_wake`.
    pub can_wait: bool,
    /// That of its earlier attempts, if it has had any.
    pub backoff: *mut Backoff,
}

impl Call {
    /// # Safety
    /// Its pointers are null or valid.
    pub(crate) unsafe fn key(&self) -> Result<Option<Key<'_>>, Status> {
        if !self.key.is_null() && self.key_length == 0 {
            return Err(Status::WEIR_BAD_ARGUMENT);
        }
        // SAFETY: as above.
        let bytes = unsafe { array(self.key.cast(), self.key_length) }?;
        Ok((!self.key.is_null()).then_some(Key::Bytes(bytes)))
    }

    /// # Safety
    /// Its pointers are null or valid.
    pub(crate) unsafe fn to(&self, guard: &Guard) -> Result<weir_core::Call<'_>, Status> {
        let priority = match if self.priority == 0 { guard.priority } else { self.priority } {
            WEIR_LOW => Priority::Low,
            0 | WEIR_NORMAL => Priority::Normal,
            WEIR_CRITICAL => Priority::Critical,
            _ => return Err(Status::WEIR_BAD_ARGUMENT),
        };
        let max_wait = if self.can_wait { Duration::MAX } else { Duration::ZERO };
        let call = weir_core::Call::new().cost(self.cost.max(1)).priority(priority).max_wait(max_wait);
        // SAFETY: as above.
        let (key, backoff) = unsafe { (self.key()?, Backoff::value(self.backoff)) };
        let call = key.map_or(call, |key| call.key(key));
        Ok(backoff.map_or(call, |backoff| backoff.mark(call)))
    }
}

/// One of a guard's policies, if it has that. It is a pointer because the caller may name one policy twice.
/// cbindgen:ignore
pub(crate) struct Member<P>(Option<NonNull<P>>);

impl<P> Member<P> {
    fn of<T>(object: *mut T, value: impl FnOnce(*mut T) -> Result<*mut P, Status>) -> Result<Self, Status> {
        Ok(Self(if object.is_null() { None } else { NonNull::new(value(object)?) }))
    }

    #[inline(always)]
    fn policy(&mut self) -> Option<&mut P> {
        // SAFETY: the object has not moved since `members` checked it, the caller holds the lock, and the core's tuple
        // uses one member at a time.
        self.0.map(|mut policy| unsafe { policy.as_mut() })
    }
}

impl<P: Policy> Policy for Member<P> {
    type Claim = Option<P::Claim>;

    fn check(&mut self, now: Instant, call: &weir_core::Call<'_>) -> Verdict {
        self.policy().map_or(Ok(Duration::ZERO), |policy| policy.check(now, call))
    }

    fn commit(
        &mut self,
        now: Instant,
        call: &weir_core::Call<'_>,
        wait: Duration,
    ) -> Result<Self::Claim, Refusal> {
        self.policy().map(|policy| policy.commit(now, call, wait)).transpose()
    }

    fn recheck(
        &mut self,
        now: Instant,
        call: &weir_core::Call<'_>,
        claim: &mut Self::Claim,
    ) -> Result<(), Refusal> {
        self.policy().zip(claim.as_mut()).map_or(Ok(()), |(policy, claim)| policy.recheck(now, call, claim))
    }

    fn update(&mut self, now: Instant, claim: &mut Self::Claim, update: Update) {
        if let Some((policy, claim)) = self.policy().zip(claim.as_mut()) {
            policy.update(now, claim, update);
        }
    }

    fn latest(&self) -> Instant {
        Self(self.0).policy().map_or(Instant::ZERO, |policy| policy.latest())
    }
}

/// cbindgen:ignore
type Limit = Member<BorrowedLimiter<'static>>;

/// In the order in which the engine asks.
/// cbindgen:ignore
pub(crate) type Members = (
    Member<weir_core::Retry>,
    Member<BorrowedBreaker<'static>>,
    Member<weir_core::Bulkhead>,
    Limit,
    Limit,
    Limit,
    Limit,
    Timeout,
);

impl Guard {
    /// The policies that a call with this key faces.
    ///
    /// # Safety
    /// Its pointers are null or valid, and the caller holds the lock whenever the result is used.
    pub(crate) unsafe fn members(&self, key: Option<Key<'_>>) -> Result<Members, Status> {
        let timeout = if self.timeout_us == 0 {
            Duration::LONGEST_SETTING
        } else {
            Duration::from_micros(self.timeout_us)
        };
        let timeout = Timeout::try_new(timeout).or(Err(Status::WEIR_BAD_TIMEOUT))?;
        let [first, second, third, fourth] = self.limits;
        // SAFETY: as above.
        unsafe {
            let limit = |limiter| Member::of(limiter, |limiter| Ok(for_key(limiter, key)?));
            Ok((
                Member::of(self.retry, |retry| Ok(Retry::value(retry)?))?,
                Member::of(self.breaker, |breaker| Ok(Breaker::value(breaker)?))?,
                Member::of(self.bulkhead, |bulkhead| Ok(Bulkhead::value(bulkhead)?))?,
                limit(first)?,
                limit(second)?,
                limit(third)?,
                limit(fourth)?,
                timeout,
            ))
        }
    }
}
