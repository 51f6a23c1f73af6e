//! Clocks that a task can sleep on.

use weir_core::{Clock, Instant};

/// A clock that a task can sleep on. Implement it to wait on a timer other than embassy's, such as RTIC's.
pub trait AsyncSleep: Clock {
    /// Ends once [`now`](Clock::now) has reached `deadline`.
    fn wait_until(&self, deadline: Instant) -> impl Future<Output = ()>;
}

impl<C: AsyncSleep> AsyncSleep for &C {
    fn wait_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        C::wait_until(self, deadline)
    }
}

/// embassy-time's clock, at whatever tick rate the application chose.
///
/// Without the `embassy-time` feature it is no [`Clock`], so name your own: `AsyncShared<P, MyClock>`.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct EmbassyClock;
