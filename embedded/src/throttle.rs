//! A log that cannot flood.

use core::cell::RefCell;

use critical_section::Mutex;
use weir_core::{Clock, ConstClock, Rate, TokenBucket};

use crate::{EmbassyClock, shown_by_name};

/// An allowance of log lines, with a count of those that it dropped. See [`throttled!`](crate::throttled).
pub struct Throttle<C = EmbassyClock> {
    state: Mutex<RefCell<(TokenBucket, u32)>>,
    clock: C,
}

impl<C: ConstClock> Throttle<C> {
    /// Lets through `burst` lines at once, and then `rate`.
    ///
    /// # Panics
    /// Where [`TokenBucket::new`] does.
    pub const fn new(rate: Rate, burst: u32) -> Self {
        Self::with_clock(rate, burst, C::NEW)
    }
}

impl<C: Clock> Throttle<C> {
    /// Like [`new`](Self::new), on this clock.
    pub const fn with_clock(rate: Rate, burst: u32, clock: C) -> Self {
        Self { state: Mutex::new(RefCell::new((TokenBucket::new(rate, burst), 0))), clock }
    }

    /// Asks to write a line. If it may, this gives how many were dropped since the last.
    pub fn pass(&self) -> Option<u32> {
        critical_section::with(|section| {
            let (bucket, dropped) = &mut *self.state.borrow_ref_mut(section);
            if bucket.try_acquire(self.clock.now(), 1).is_ok() {
                return Some(core::mem::take(dropped));
            }
            *dropped = dropped.saturating_add(1);
            None
        })
    }

    /// Takes the count of dropped lines that no later line has reported, as when a flood has ended.
    pub fn take_dropped(&self) -> u32 {
        critical_section::with(|section| core::mem::take(&mut self.state.borrow_ref_mut(section).1))
    }
}

shown_by_name!(Throttle<C>, C);

/// Logs a line if a [`Throttle`] allows it, after saying how many lines were dropped since the last.
/// The arguments of a dropped line are not evaluated. Any logging macro will do, defmt's among them.
///
/// ```
/// use weir_embedded::{Rate, Throttle, throttled};
/// # mod defmt { pub use std::println as warn; }
///
/// static BAD_FRAMES: Throttle = Throttle::new(Rate::per_second(1), 3);
///
/// fn on_bad_frame(id: u16) {
///     throttled!(BAD_FRAMES, defmt::warn!("bad frame {}", id));
/// }
/// ```
#[macro_export]
macro_rules! throttled {
    ($throttle:expr, $($log:ident)::+!($($line:tt)+) $(,)?) => {
        if let ::core::option::Option::Some(dropped) = $throttle.pass() {
            if dropped > 0 {
                $($log)::+!("lines dropped: {}", dropped);
            }
            $($log)::+!($($line)+);
        }
    };
}
