//! How a service calls the one behind it. All of Weir's part in the story is here.

use std::net::SocketAddr;
use std::sync::Mutex;

use weir_core::{
    Bulkhead, Call, Clock, CountBreaker, Duration, LastGood, Share, StdClock, Threaded, Timeout,
};

use crate::service::{Answer, Request, WORKERS, ask};

pub struct Dependency {
    address: SocketAddr,
    guard: Option<Threaded<(CountBreaker<10>, Bulkhead, Timeout)>>,
    last_price: Mutex<LastGood<(), Answer, 1>>,
}

impl Dependency {
    /// With no timeout there is no guard either, and a call waits for as long as it takes.
    pub fn new(address: SocketAddr, timeout_ms: Option<u64>) -> Self {
        let guard = timeout_ms.map(|timeout_ms| {
            Threaded::new((
                CountBreaker::new().failure_rate(Share::percent(50)).open_for(Duration::from_millis(500)),
                // This dependency's pool: it can tie up half of the workers, and never the rest.
                Bulkhead::new(WORKERS / 2),
                Timeout::new(Duration::from_millis(timeout_ms)),
            ))
        });
        Self { address, guard, last_price: Mutex::new(LastGood::new(Duration::from_secs(60))) }
    }

    pub fn price(&self) -> Answer {
        let Some(guard) = &self.guard else {
            return ask(self.address, Request::Price, None).unwrap_or(Answer::Failed);
        };
        let last_price = || self.last_price.lock().unwrap();
        let price = guard.run_or(
            Call::new(),
            |attempt| {
                let price = ask(self.address, Request::Price, Some(attempt.time_left().into()))?;
                last_price().remember(StdClock.now(), (), price);
                Ok(price)
            },
            |_| last_price().recall(StdClock.now(), &()).map(|_| Answer::Stale),
        );
        price.unwrap_or(Answer::Failed)
    }
}
