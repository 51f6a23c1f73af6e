//! One limit that several guards have, under load.

use futures_util::future::join_all;

use crate::*;

#[tokio::test(start_paused = true)]
async fn the_waiters_of_two_guards_start_no_faster_than_their_one_limit_whoever_leaves() {
    let pacer = &SharedPolicy::new(LeakyBucket::new(Rate::per_second(100)).max_wait(ms(1_000_000)));
    let clock = Virtual::new();
    let guards = &[0, 1].map(|_| AsyncShared::with_clock((Switch::new(), pacer), clock));
    let call = |number: u64| async move {
        let patience = if number % 10 < 2 { 7 * number } else { 1_000_000 };
        let start =
            tokio::time::timeout(ms(patience).into(), guards[number as usize % 2].acquire(Call::new()));
        start.await.ok().map(|permit| permit.map(|_| clock.millis()).unwrap())
    };
    let starts = join_all((0..10_000).map(call)).await;

    for guard in 0..2 {
        assert!(starts.iter().skip(guard).step_by(2).flatten().is_sorted());
    }
    let mut all: Vec<_> = starts.into_iter().flatten().collect();
    all.sort_unstable();
    assert!(all.len() >= 8_000 && all.iter().zip(0..).all(|(at, place)| *at == place * 10), "{all:?}");
}

#[test]
fn a_call_that_its_own_guard_refuses_spends_none_of_it() {
    let daily = &SharedPolicy::new(FixedWindow::new(Rate::per_day(3)));
    let bands = [1, 5].map(|burst| blocking((daily, TokenBucket::new(Rate::per_day(1), burst))));
    assert_eq!(bands.each_ref().map(|band| (0..9).filter(|_| band.try_acquire().is_ok()).count()), [1, 2]);
    assert_eq!(bands[1].with(|guard, now| guard.1.usage(now).remaining()), 3);
}
