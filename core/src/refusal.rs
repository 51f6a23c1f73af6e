//! Refusals: why, from which policy, and when to come back.

use core::fmt;

use crate::Duration;

/// Why a call was not admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
#[repr(u32)]
pub enum Reason {
    /// A limiter has too little left.
    RateLimited,
    /// The caller exhausted a limiter that has `block_for` and is locked out, or an operator has blocked it.
    Blocked,
    /// The cost is more than the limiter can ever hold, as any is under a rate of zero.
    TooCostly,
    /// The breaker is open, or all its probes are out.
    BreakerOpen,
    /// The bulkhead or pool is full, and so is its queue, if it has one.
    BulkheadFull,
    /// The call waited in a bulkhead's queue for as long as it may.
    QueueTimeout,
    /// System protection is shedding calls of this priority.
    Shed,
    /// An operator switched off the resource, or this priority.
    SwitchedOff,
    /// An access list does not let this caller in.
    Denied,
    /// The other side asked for a pause, as with `Retry-After`.
    Paused,
    /// Shared state stayed busy, or out of reach, for too long to decide.
    Contended,
}

impl Reason {
    /// Every reason that ends a call.
    pub const REFUSALS: &'static [Self] = &[
        Self::RateLimited,
        Self::Blocked,
        Self::TooCostly,
        Self::BreakerOpen,
        Self::BulkheadFull,
        Self::QueueTimeout,
        Self::Shed,
        Self::SwitchedOff,
        Self::Denied,
        Self::Paused,
        Self::Contended,
    ];

    /// The name that metrics and `weir replay` use, such as `rate_limited`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::Blocked => "blocked",
            Self::TooCostly => "too_costly",
            Self::BreakerOpen => "breaker_open",
            Self::BulkheadFull => "bulkhead_full",
            Self::QueueTimeout => "queue_timeout",
            Self::Shed => "shed",
            Self::SwitchedOff => "switched_off",
            Self::Denied => "denied",
            Self::Paused => "paused",
            Self::Contended => "contended",
        }
    }

    /// Which reason a call gets when several policies refuse it: the highest, and the first among equals.
    /// A full bulkhead is lowest, so it is the reason only when waiting would be of use.
    #[inline]
    const fn rank(self) -> u8 {
        match self {
            Self::Denied => 5,
            Self::SwitchedOff => 4,
            Self::TooCostly => 3,
            Self::BulkheadFull => 1,
            _ => 2,
        }
    }

    /// Whether waiting cannot help, so that no time is given.
    #[inline]
    pub(crate) const fn is_final(self) -> bool {
        self.rank() > 2
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// A call that was not admitted. It spent nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Zero where it is not known.
    retry_after: Duration,
    reason: Reason,
    /// Its low byte is the position, and the flags below follow. It is wide enough to leave no padding, which would be
    /// copied in odd pieces that stall the processor.
    policy: u32,
}

/// It holds for the call's key alone, whatever its reason.
const IS_FOR_KEY: u32 = 1 << 8;
/// The bulkhead's queue is of no use to the call.
const CANNOT_QUEUE: u32 = 1 << 9;

impl Refusal {
    pub(crate) const CONTENDED: Self = Self::new(Reason::Contended);

    /// A refusal that cannot say when to come back.
    #[inline]
    pub const fn new(reason: Reason) -> Self {
        Self::after(reason, Duration::ZERO)
    }

    /// A refusal that holds for `retry_after`.
    #[inline]
    pub const fn after(reason: Reason, retry_after: Duration) -> Self {
        Self { retry_after, reason, policy: 0 }
    }

    /// Why.
    #[inline]
    pub const fn reason(&self) -> Reason {
        self.reason
    }

    /// When to come back, where that can be known: the latest time among all refusing policies, rounded
    /// up.
    #[inline]
    pub const fn retry_after(&self) -> Option<Duration> {
        if self.retry_after.is_zero() { None } else { Some(self.retry_after) }
    }

    /// Which policy gave the reason: its position in the guard's tuple or, for a limit in a rule file, in
    /// the resource's `limits` followed by the `global` ones. An engine gives 0 for a reason that is not a limit's.
    #[inline]
    pub const fn policy(&self) -> usize {
        self.policy as u8 as usize
    }

    #[inline]
    pub(crate) const fn by_policy(self, policy: u8) -> Self {
        Self { policy: policy as u32, ..self }
    }

    pub(crate) const fn for_key(self) -> Self {
        Self { policy: self.policy | IS_FOR_KEY, ..self }
    }

    pub(crate) const fn without_queue(self) -> Self {
        Self { policy: self.policy | CANNOT_QUEUE, ..self }
    }

    /// Whether calls with other keys may be admitted while it lasts.
    #[inline]
    pub(crate) const fn is_for_key(&self) -> bool {
        matches!(self.reason, Reason::RateLimited | Reason::Blocked) || self.policy & IS_FOR_KEY != 0
    }

    /// Whether waiting in the bulkhead's queue would end it.
    #[inline]
    pub(crate) const fn can_queue(&self) -> bool {
        matches!(self.reason, Reason::BulkheadFull) && self.policy & CANNOT_QUEUE == 0
    }

    /// This refusal and a later policy's, as one.
    #[inline]
    pub(crate) fn and(self, later: Self) -> Self {
        let chief = if later.reason.rank() > self.reason.rank() { later } else { self };
        if chief.reason.is_final() {
            return chief;
        }
        Self { retry_after: self.retry_after.max(later.retry_after), ..chief }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "refused: {}", self.reason.name())?;
        self.retry_after().map_or(Ok(()), |wait| write!(out, ", retry after {wait}"))
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Refusal {
    fn format(&self, out: defmt::Formatter<'_>) {
        match self.retry_after() {
            Some(wait) => {
                defmt::write!(out, "{} by policy {=u8}, retry after {}", self.reason, self.policy as u8, wait)
            }
            None => defmt::write!(out, "{} by policy {=u8}", self.reason, self.policy as u8),
        }
    }
}

impl core::error::Error for Refusal {}

/// A policy's answer: how long the call must wait before it starts, or a refusal.
pub type Verdict = Result<Duration, Refusal>;

/// The answer of two policies together: the longer wait, or all that is known about the refusal.
#[inline(always)]
pub(crate) fn both(first: Verdict, second: Verdict) -> Verdict {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok(first.max(second)),
        (Err(first), Err(second)) => Err(first.and(second)),
        (Err(refusal), Ok(_)) | (Ok(_), Err(refusal)) => Err(refusal),
    }
}

/// Whether a verdict settles the matter, so that later policies are not asked and do not lock anyone out.
#[inline]
pub(crate) fn is_barred(verdict: &Verdict) -> bool {
    matches!(verdict, Err(refusal) if matches!(refusal.reason, Reason::Denied | Reason::SwitchedOff))
}
