//! Sharing between threads, which park while they wait.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use super::blocking::BlockingLock;
use super::lock::Lock;
use super::{Locked, constructors};
use crate::wait::heap::HeapWaitList;
use crate::wait::list::Root;
use crate::{ConstClock, Instant, Sleep, StdClock};

/// A guard that threads can share and wait on, behind a mutex.
///
/// ```
/// use weir_core::{Call, CountBreaker, Duration, Retry, Threaded, Timeout};
///
/// # fn fetch_price(_: Duration) -> Result<u32, std::io::Error> { Err(std::io::ErrorKind::TimedOut.into()) }
/// static PRICES: Threaded<(Retry, CountBreaker<20>, Timeout)> = Threaded::new((
///     Retry::new(3).backoff(Duration::from_millis(10)),
///     CountBreaker::new(),
///     Timeout::new(Duration::from_secs(2)),
/// ));
///
/// let price = PRICES.run_or(Call::new(), |attempt| Ok(fetch_price(attempt.time_left())?), |_| Some(250));
/// assert_eq!(price.unwrap(), 250);
/// ```
pub type Threaded<P, C = StdClock, O = ()> = Locked<ThreadLock<P>, C, O>;

constructors!(ThreadLock, new for <> StdClock, policy => ThreadLock {
    guard: Mutex::new((policy, HeapWaitList::new(Root::NEW))),
    sleepers: Mutex::new(BTreeMap::new()),
});

/// A mutex, and the threads that wait.
#[derive(Debug)]
pub struct ThreadLock<T> {
    guard: Mutex<(T, HeapWaitList)>,
    /// By their waiters' numbers. A thread is put here before it lets go of `guard`, so no wake-up can miss it.
    sleepers: Mutex<BTreeMap<u64, Thread>>,
}

/// Decisions never panic, so a poisoned lock still holds sound state.
#[inline]
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> ThreadLock<T> {
    #[cold]
    fn wake(&self, list: &mut HeapWaitList) {
        let sleepers = locked(&self.sleepers);
        core::iter::from_fn(|| list.poll_woken())
            .filter_map(|waiter| sleepers.get(&waiter))
            .for_each(Thread::unpark);
    }
}

impl<T> Lock for ThreadLock<T> {
    type Value = T;
    type List<'a> = HeapWaitList;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T, &mut HeapWaitList) -> R) -> Option<R> {
        let (value, list) = &mut *locked(&self.guard);
        let result = action(value, list);
        if list.has_woken() {
            self.wake(list);
        }
        Some(result)
    }
}

impl<T> BlockingLock for ThreadLock<T> {
    type Waiter = u64;

    fn new_waiter() -> u64 {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        NEXT_NUMBER.fetch_add(1, Ordering::Relaxed)
    }

    fn will_sleep(&self, waiter: u64) {
        locked(&self.sleepers).insert(waiter, thread::current());
    }

    fn sleep(&self, waiter: u64, clock: &impl Sleep, until: Instant, is_queued: bool) {
        if is_queued || clock.is_system_clock() {
            thread::park_timeout((until - clock.now()).into());
        } else {
            // Another clock, such as a test's, may have its own way to pass time.
            clock.sleep_until(until);
        }
        locked(&self.sleepers).remove(&waiter);
    }
}
