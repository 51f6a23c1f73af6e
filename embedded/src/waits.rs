//! The two ways to wait. Blocking code runs the same futures as a task does, and they are never pending.

use core::future::pending;
use core::pin::Pin;

use embassy_futures::select::{Either, select};
use weir_core::internal::Lock;
use weir_core::{Call, Duration, Instant, Listener, Locked, Policy, Sleep};

use crate::seats::Seat;
use crate::{AsyncShared, AsyncSleep};

/// A guard, and a way to wait on it.
pub trait Waits {
    type Policy: Policy;

    /// Whether others can run meanwhile, so that it is of use to wait for what they hold.
    const YIELDS: bool;

    fn with<T>(&self, action: impl FnOnce(&mut Self::Policy, Instant) -> T) -> T;

    /// The call, able to queue if this caller is.
    fn seated<'c>(&self, call: Call<'c>) -> Call<'c>;

    /// Sleeps until then or, if it is queued, until its turn.
    fn until(&self, until: Instant, is_queued: bool) -> impl Future<Output = ()>;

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

    const YIELDS: bool = false;

    fn with<T>(&self, action: impl FnOnce(&mut L::Value, Instant) -> T) -> T {
        Locked::with(self, action)
    }

    fn seated<'c>(&self, call: Call<'c>) -> Call<'c> {
        call
    }

    async fn until(&self, until: Instant, _: bool) {
        self.clock().sleep_until(until);
    }

    fn alarm(&self, _: Instant) -> impl Future<Output = ()> {
        pending()
    }
}

/// A task, with its seat at a guard.
pub struct Task<'a, P, C, O> {
    pub guard: &'a AsyncShared<P, C, O>,
    pub seat: Pin<&'a Seat<'a>>,
}

impl<P: Policy, C: AsyncSleep, O: Listener> Waits for Task<'_, P, C, O> {
    type Policy = P;

    const YIELDS: bool = true;

    fn with<T>(&self, action: impl FnOnce(&mut P, Instant) -> T) -> T {
        self.guard.with(action)
    }

    fn seated<'c>(&self, call: Call<'c>) -> Call<'c> {
        call.waiter(self.seat.waiter())
    }

    async fn until(&self, until: Instant, is_queued: bool) {
        if is_queued {
            select(self.seat.called(), self.alarm(until)).await;
        } else {
            self.alarm(until).await;
        }
    }

    async fn alarm(&self, deadline: Instant) {
        if deadline == Instant::MAX {
            pending::<()>().await;
        }
        self.guard.clock().wait_until(deadline).await;
    }
}
