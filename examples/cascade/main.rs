//! A slow dependency takes down three healthy services, and then Weir stops it doing so.
//!
//! Four services, A → B → C → D, talk over loopback sockets. Each has a fixed number of workers. Half of
//! A's requests need a price from D, and half need nothing but A. For a few seconds D is slow.

mod client;
mod dependency;
mod service;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use client::Second;
use dependency::Dependency;
use service::{Answer, Service};

const SECONDS: usize = 10;
const SLOW_SECONDS: std::ops::Range<usize> = 2..7;

/// Runs the whole story once, and gives each second's results to `watch` as they come in.
fn run(with_weir: bool, watch: impl FnMut(usize, &Second)) -> io::Result<Vec<Second>> {
    let is_slow = Arc::new(AtomicBool::new(false));
    let d = Service::start({
        let is_slow = is_slow.clone();
        move || {
            std::thread::sleep(Duration::from_millis(if is_slow.load(Ordering::Relaxed) {
                2_000
            } else {
                5
            }));
            Answer::Fresh
        }
    })?;

    // Each timeout leaves room for the one below it, so that the service nearest the fault acts first.
    let in_front_of = |next: &Service, timeout_ms| {
        let next = Dependency::new(next.address(), with_weir.then_some(timeout_ms));
        Service::start(move || next.price())
    };
    let c = in_front_of(&d, 150)?;
    let b = in_front_of(&c, 250)?;
    let a = in_front_of(&b, 350)?;

    let at_each_second = |second| is_slow.store(SLOW_SECONDS.contains(&second), Ordering::Relaxed);
    Ok(client::offer_load(a.address(), SECONDS, at_each_second, watch))
}

fn print_second(number: usize, second: &Second) {
    let d = if SLOW_SECONDS.contains(&number) { "slow" } else { "well" };
    let (fresh, stale, failed) =
        (second.percent(Answer::Fresh), second.percent(Answer::Stale), second.percent(Answer::Failed));
    let bar = [
        "█".repeat(fresh / 5),
        "▒".repeat((fresh + stale) / 5 - fresh / 5),
        "·".repeat(20 - (fresh + stale) / 5),
    ]
    .concat();
    let [median, worst] = [50, 99].map(|percentile| second.latency(percentile).as_millis());
    println!("{number:>6}  {d}  {:>7}%  {stale:>8}%  {median:>4} ms  {worst:>4} ms  {bar}", 100 - failed);
}

fn main() -> io::Result<()> {
    println!(
        "A → B → C → D, {} workers each. A gets {} requests a second, and half need D.",
        service::WORKERS,
        client::RATE
    );
    println!(
        "A request fails after {} ms.   █ fresh   ▒ last good value   · failed",
        client::PATIENCE.as_millis()
    );
    for (title, with_weir) in [
        ("Without Weir", false),
        ("With Weir: a pool, a timeout, a breaker and a fallback for each dependency", true),
    ] {
        println!("\n{title}\nsecond  D     answered  fell back      p50      p99");
        run(with_weir, print_second)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_weir_even_the_requests_that_do_not_need_d_fail() {
        let seconds = run(false, |_, _| {}).unwrap();
        assert!(seconds[0].percent(Answer::Fresh) >= 90, "{:?}", seconds[0]);
        for second in &seconds[SLOW_SECONDS.start + 1..SLOW_SECONDS.end] {
            assert!(second.percent(Answer::Failed) >= 90, "{second:?}");
        }
    }

    #[test]
    fn with_weir_a_falls_back_and_then_recovers() {
        let seconds = run(true, |_, _| {}).unwrap();
        for second in &seconds {
            assert!(second.percent(Answer::Failed) <= 10, "{second:?}");
        }
        for second in &seconds[SLOW_SECONDS.start + 1..SLOW_SECONDS.end] {
            assert!(second.percent(Answer::Stale) >= 40, "{second:?}");
        }
        assert!(seconds[SECONDS - 1].percent(Answer::Fresh) >= 90, "{:?}", seconds[SECONDS - 1]);
    }
}
