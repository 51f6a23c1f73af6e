//! What makes [`EmbassyClock`] a clock.

use weir_core::{Clock, ConstClock, Instant, Sleep};

use crate::{AsyncSleep, EmbassyClock};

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
