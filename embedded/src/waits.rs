//! The two ways to wait. Blocking code runs the same futures as a task does, and they are never pending.

use core::future::pending;
use core::pin::Pin;

use embassy_futures::select::{Either, select};
use weir_core::internal::{Keeper, Lock, WaitList, Waiting};
use weir_core::{Duration, Instant, Listener, Locked, Policy, Sleep};

use crate::wait_list::{PinnedList, Waiter};
use crate::{AsyncShared, AsyncSleep};

/// A guard, and a way to wait on it.
pub trait Waits {
    type Policy: Policy;
    type List<'a>: WaitList;

    fn with<T>(&self, action: impl FnOnce(&mut Waiting<'_, Self::Policy, Self::List<'_>>, Instant) -> T)
    -> T;

    /// Sleeps until then, or until the wait list wakes the caller.
    fn until(&self, until: Instant) -> impl Future<Output = ()>;

    /// Ends at `deadline`, if this caller can cut work short.
    fn alarm(&self, deadline: Instant) -> impl Future<Output = ()>;

    fn after(&self, duration: Duration) -> Instant {
        self.with(|_, now| now + duration)
    }
}

/// The work's result, unless the deadline comes first. A result that is there wins, however late.
/// It is a macro because a function would hold the work's future twice.
macro_rules! within {
    ($waits:expr, $deadline:expr, $work:expr) => {
        $crate::waits::first(embassy_futures::select::select($work, $waits.alarm($deadline)).await)
    };
}

pub(crate) use within;

pub fn first<T>(either: Either<T, ()>) -> Option<T> {
    match either {
        Either::First(result) => Some(result),
        Either::Second(()) => None,
    }
}

impl<L: Lock<Value: Policy>, C: Sleep, O: Listener> Waits for &Locked<L, C, O> {
    type Policy = L::Value;
    type List<'a> = L::List<'a>;

    fn with<T>(&self, action: impl FnOnce(&mut Waiting<'_, L::Value, L::List<'_>>, Instant) -> T) -> T {
        self.step(None, action)
    }

    async fn until(&self, until: Instant) {
        self.clock().sleep_until(until);
    }

    fn alarm(&self, _: Instant) -> impl Future<Output = ()> {
        pending()
    }
}

/// A task, with its room in a guard's wait list.
pub struct Task<'a, P, C, O> {
    pub guard: &'a AsyncShared<P, C, O>,
    pub waiter: Pin<&'a Waiter<'a>>,
}

impl<P: Policy, C: AsyncSleep, O: Listener> Waits for Task<'_, P, C, O> {
    type Policy = P;
    type List<'a> = PinnedList<'a>;

    fn with<T>(&self, action: impl FnOnce(&mut Waiting<'_, P, PinnedList<'_>>, Instant) -> T) -> T {
        self.guard.step(Some(self.waiter.number()), action)
    }

    async fn until(&self, until: Instant) {
        select(self.waiter.woken(), self.alarm(until)).await;
    }

    async fn alarm(&self, deadline: Instant) {
        if deadline == Instant::MAX {
            pending::<()>().await;
        }
        self.guard.clock().wait_until(deadline).await;
    }
}
