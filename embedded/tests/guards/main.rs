//! Tasks and devices on a clock that jumps to the next deadline. `tests/firmware` runs them on emulated chips.

mod chip_select;
mod clock;
mod devices;
mod field;
mod flash;
mod mocks;
mod shared_bus;
mod shared_policy;
mod tasks;
mod transparency;
mod writer;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use weir_embedded::*;

#[derive(Clone, Copy)]
struct Virtual(tokio::time::Instant);

impl Clock for Virtual {
    fn now(&self) -> Instant {
        Instant::ZERO + self.0.elapsed().into()
    }
}

impl AsyncSleep for Virtual {
    fn wait_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        tokio::time::sleep_until(self.0 + (deadline - Instant::ZERO).into())
    }
}

impl Virtual {
    fn new() -> Self {
        Self(tokio::time::Instant::now())
    }

    fn millis(&self) -> u64 {
        self.now().as_micros() / 1_000
    }
}

fn shared<P>(policy: P) -> AsyncShared<P, Virtual> {
    AsyncShared::with_clock(policy, Virtual::new())
}

fn blocking<P>(policy: P) -> Shared<P, ManualClock> {
    Shared::with_clock(policy, ManualClock::new())
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn sleep(millis: u64) {
    tokio::time::sleep(ms(millis).into()).await;
}

fn retry(attempts: u32) -> Retry {
    Retry::new(attempts).backoff(ms(5)).factor(1).jitter(Share::percent(0))
}

/// Polls a future at most this often, and drops it when it is next woken.
async fn polled_at_most<T>(mut polls: u32, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| match polls.checked_sub(1) {
        Some(left) => {
            polls = left;
            future.as_mut().poll(context).map(Some)
        }
        None => Poll::Ready(None),
    })
    .await
}

/// Runs each future as a task of its own, so that one that misses its wake-up is not saved by another's.
async fn tasks<T>(futures: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    use futures_util::{StreamExt, stream::FuturesOrdered};
    let all = futures.into_iter().collect::<FuturesOrdered<_>>().collect();
    tokio::time::timeout(ms(100_000_000).into(), all).await.expect("a task was never woken")
}
