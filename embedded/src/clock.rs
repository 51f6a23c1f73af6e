//! Clocks that a task can sleep on.

use weir_core::{Clock, ConstClock, Instant, Sleep};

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
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct EmbassyClock;

impl Clock for EmbassyClock {
    #[inline]
    fn now(&self) -> Instant {
        Instant::from_micros(embassy_time::Instant::now().as_micros())
    }
}

impl ConstClock for EmbassyClock {
    const NEW: Self = Self;
}

/// It spins, as embassy's blocking delay does.
impl Sleep for EmbassyClock {}

impl AsyncSleep for EmbassyClock {
    fn wait_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        use embassy_time::{Duration, Instant, Timer};

        let tick = Instant::try_from_micros(deadline.as_micros()).unwrap_or(Instant::MAX);
        // The conversion rounds down, and a task that woke a tick early would spin until the next.
        let is_early = tick < Instant::MAX && tick.as_micros() < deadline.as_micros();
        Timer::at(tick + Duration::from_ticks(is_early.into()))
    }
}
