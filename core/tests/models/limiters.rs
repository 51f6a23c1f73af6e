use fastrand::Rng;
use weir_core::*;

use crate::{for_seeds, spread};

const LONGEST: u64 = Duration::LONGEST_SETTING.as_micros();

/// A wait, or a refusal with its retry time, in microseconds.
type Answer = Result<u64, Option<u64>>;

fn answer<C>(admitted: &Result<Ticket<C>, Refusal>) -> Answer {
    admitted
        .as_ref()
        .map(|ticket| ticket.wait().as_micros())
        .map_err(|no| no.retry_after().map(Duration::as_micros))
}

fn any_rate(rng: &mut Rng) -> Rate {
    Rate::new(spread(rng, 1, u32::MAX.into()) as u32, Duration::from_micros(spread(rng, 1, LONGEST)))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// How many tokens the core can count exactly at this rate.
fn most_tokens(rate: Rate) -> u64 {
    let period = rate.period().as_micros();
    ((1 << 62) / (period / gcd(period, rate.count().into()))).min(u32::MAX.into())
}

/// Times that creep, leap and step back, from anywhere on the clock.
struct Traffic {
    now: u64,
    latest: u64,
    pace: u64,
}

impl Traffic {
    fn new(rng: &mut Rng, pace: u64) -> Self {
        Self { now: spread(rng, 0, 1 << 63), latest: 0, pace: pace.clamp(1, 1 << 52) }
    }

    /// The time to give the limiter, and the time that it counts as.
    fn next(&mut self, rng: &mut Rng, retry_after: Option<u64>) -> (Instant, u64) {
        self.now = match (rng.u8(..20), retry_after.filter(|wait| *wait < 1 << 52)) {
            (0, _) => self.now.saturating_sub(spread(rng, 0, self.pace)),
            (1, _) => self.latest.max(self.now) + spread(rng, 0, 1 << 54),
            (2..6, Some(wait)) => self.latest + wait - rng.u64(..=1),
            (6..10, _) => self.now,
            _ => self.now + spread(rng, 0, self.pace),
        };
        self.latest = self.latest.max(self.now);
        (Instant::from_micros(self.now), self.latest)
    }
}

#[derive(Clone, Copy)]
struct Delay {
    max_wait: Option<u64>,
    queue: Option<u32>,
}

impl Delay {
    fn any(rng: &mut Rng, rate: Rate) -> Self {
        let longest = ((1 << 61) / u64::from(rate.count())).min(LONGEST);
        Self {
            max_wait: rng.bool().then(|| spread(rng, 0, longest)),
            queue: rng.bool().then(|| spread(rng, 0, most_tokens(rate)) as u32),
        }
    }

    /// `backlog` is in microseconds times the rate's count.
    fn answer(self, rate: Rate, backlog: i128) -> Answer {
        let (count, period) = (i128::from(rate.count()), i128::from(rate.period().as_micros()));
        let bounds = [
            self.max_wait.map(|wait| i128::from(wait) * count),
            self.queue.map(|queue| i128::from(queue) * period),
        ];
        let allowed = bounds.into_iter().flatten().min().unwrap_or(0);
        let micros = |backlog: i128| ((backlog.max(0) + count - 1) / count) as u64;
        if backlog <= allowed { Ok(micros(backlog)) } else { Err(Some(micros(backlog - allowed))) }
    }
}

macro_rules! delayed {
    ($limiter:expr, $delay:expr) => {{
        let limiter = $delay.max_wait.map_or($limiter, |wait| $limiter.max_wait(Duration::from_micros(wait)));
        $delay.queue.map_or(limiter.clone(), |queue| limiter.queue(queue))
    }};
}

#[test]
fn the_token_bucket_matches_its_model() {
    for_seeds(1_000, |rng| {
        let rate = any_rate(rng);
        let (count, period) = (i128::from(rate.count()), i128::from(rate.period().as_micros()));
        let burst = spread(rng, 1, most_tokens(rate)) as u32;
        let reserve = if rng.bool() { 0 } else { spread(rng, 0, burst.into()) as u32 };
        let delay = Delay::any(rng, rate);
        let mut bucket = delayed!(TokenBucket::new(rate, burst).reserve(reserve), delay);

        // Tokens times the period.
        let full = i128::from(burst) * period;
        let (mut tokens, mut then, mut retry) = (full, 0, None);
        let mut traffic = Traffic::new(rng, (full / count).min(1 << 52) as u64);
        for _ in 0..100 {
            let (now, counts_as) = traffic.next(rng, retry);
            tokens =
                full.min(tokens + i128::from(counts_as - std::mem::replace(&mut then, counts_as)) * count);
            let (cost, is_critical) =
                (spread(rng, 0, (u64::from(burst) + 1).min(u32::MAX.into())) as u32, rng.bool());
            let needed = (i128::from(cost) + if is_critical { 0 } else { reserve.into() }) * period;
            let expected = if needed > full { Err(None) } else { delay.answer(rate, needed - tokens) };

            let admitted = bucket.admit(
                now,
                &Call::new().cost(cost).priority(if is_critical {
                    Priority::Critical
                } else {
                    Priority::Low
                }),
            );
            assert_eq!(answer(&admitted), expected);
            retry = expected.err().flatten();
            if let Ok(mut ticket) = admitted {
                let real_cost = if rng.u8(..4) == 0 { spread(rng, 0, burst.into()) as u32 } else { cost };
                bucket.settle(now, &mut ticket, real_cost);
                tokens -= i128::from(real_cost) * period;
            }
            assert_eq!(i128::from(bucket.usage(now).remaining()), tokens.max(0) / period);
        }
    });
}

#[test]
fn the_short_way_and_the_lock_free_bucket_decide_as_the_full_one_does() {
    for_seeds(1_000, |rng| {
        let rate = any_rate(rng);
        let burst = spread(rng, 1, most_tokens(rate)) as u32;
        let (mut full, mut short, atomic) = (
            TokenBucket::new(rate, burst),
            TokenBucket::new(rate, burst),
            AtomicTokenBucket::new(rate, burst),
        );
        let fill_time = u128::from(burst) * u128::from(rate.period().as_micros()) / u128::from(rate.count());
        let (mut traffic, mut retry) = (Traffic::new(rng, fill_time.min(1 << 52) as u64), None);
        for _ in 0..100 {
            let (now, cost) = (
                traffic.next(rng, retry).0,
                spread(rng, 0, (u64::from(burst) + 1).min(u32::MAX.into())) as u32,
            );
            let expected = full.admit(now, &Call::new().cost(cost)).map(drop);
            assert_eq!((short.try_acquire(now, cost), atomic.try_acquire(now, cost)), (expected, expected));
            retry = expected.err().and_then(|no| no.retry_after()).map(Duration::as_micros);
        }
    });
}

#[test]
fn the_leaky_bucket_matches_its_model() {
    for_seeds(1_000, |rng| {
        let rate = any_rate(rng);
        let (count, period) = (i128::from(rate.count()), i128::from(rate.period().as_micros()));
        let delay = Delay::any(rng, rate);
        let mut pacer = delayed!(LeakyBucket::new(rate), delay);

        let largest = spread(rng, 1, most_tokens(rate));
        let (mut free_at, mut retry) = (0, None);
        let mut traffic = Traffic::new(rng, (i128::from(largest) * period / count).min(1 << 52) as u64);
        for _ in 0..100 {
            let (now, counts_as) = traffic.next(rng, retry);
            let (cost, arrival) = (spread(rng, 0, largest) as u32, i128::from(counts_as) * count);
            let expected = delay.answer(rate, free_at - arrival);
            let admitted = pacer.admit(now, &Call::new().cost(cost));
            assert_eq!(answer(&admitted), expected);
            retry = expected.err().flatten();
            match admitted {
                Ok(mut ticket) if rng.u8(..4) == 0 => pacer.refund(now, &mut ticket),
                Ok(_) => free_at = free_at.max(arrival) + i128::from(cost) * period,
                Err(_) => {}
            }
        }
    });
}

#[test]
fn warm_up_matches_its_model_to_a_microsecond_or_a_millionth() {
    for_seeds(1_000, |rng| {
        let rate =
            Rate::new(spread(rng, 1, 1_000_000) as u32, Duration::from_micros(spread(rng, 1, 3_600_000_000)));
        let (warm_up, factor) = (spread(rng, 1, 3_600_000_000), spread(rng, 1, 100) as u32);
        let mut pacer =
            WarmUp::new(rate, Duration::from_micros(warm_up), factor).max_wait(Duration::LONGEST_SETTING);

        let (gap, time) = (rate.period().as_micros() as f64 / f64::from(rate.count()), warm_up as f64);
        let knee = time / (2.0 * gap);
        let most = knee + 2.0 * time / (gap + gap * f64::from(factor));
        let price_at =
            |stored: f64| gap + (stored - knee).max(0.0) / (most - knee) * gap * f64::from(factor - 1);
        let (mut stored, mut backlog, mut now) = (most, 0.0_f64, 0);
        for _ in 0..100 {
            let step = if rng.u8(..10) == 0 {
                spread(rng, 0, warm_up)
            } else {
                spread(rng, 0, (gap * 8.0) as u64 + 1)
            };
            now += step;
            stored = most.min(stored + (step as f64 - backlog).max(0.0) * most / time);
            backlog = (backlog - step as f64).max(0.0);

            let cost = spread(rng, 0, 5) as u32;
            let mut ticket = pacer.admit(Instant::from_micros(now), &Call::new().cost(cost)).unwrap();
            let wait = ticket.wait().as_micros() as f64;
            assert!((wait - backlog - 0.5).abs() <= 1.0 + backlog * 1e-6, "{wait} is not {backlog}");
            if rng.u8(..4) == 0 {
                pacer.refund(Instant::from_micros(now), &mut ticket);
                continue;
            }
            let left = (stored - f64::from(cost)).max(0.0);
            let sloping = (stored - left.max(knee)).max(0.0);
            backlog += sloping * (price_at(stored) + price_at(stored - sloping)) / 2.0
                + (f64::from(cost) - sloping) * gap;
            stored = left;
        }
    });
}

/// Compares a window with a list of every charge. `expiry` gives the time at which a charge stops counting.
fn matches_a_list<W: Policy>(
    rng: &mut Rng,
    mut window: W,
    usage: fn(&mut W, Instant) -> Usage,
    rate: Rate,
    expiry: impl Fn(u64) -> u64,
) {
    let count = u64::from(rate.count());
    let (mut charges, mut retry) = (Vec::<(u64, u64, _)>::new(), None);
    let mut traffic = Traffic::new(rng, rate.period().as_micros());
    for _ in 0..100 {
        let (now, counts_as) = traffic.next(rng, retry);
        let cost = spread(rng, 0, (count + 1).min(u32::MAX.into()));
        let fits_at = |time| {
            charges.iter().filter(|(expires, ..)| *expires > time).map(|(_, cost, _)| cost).sum::<u64>()
                + cost
                <= count
        };
        let expected = match charges.iter().map(|(expires, ..)| *expires).find(|time| fits_at(*time)) {
            _ if fits_at(counts_as) => Ok(0),
            time => Err(time.map(|time| time - counts_as)),
        };

        let admitted = window.admit(now, &Call::new().cost(cost as u32));
        assert_eq!(answer(&admitted), expected);
        retry = expected.err().flatten();
        charges.extend(admitted.map(|ticket| (expiry(counts_as), cost, Some(ticket))));
        if rng.u8(..5) == 0 && !charges.is_empty() {
            let index = rng.usize(..charges.len());
            let (_, cost, ticket) = &mut charges[index];
            if let Some(mut ticket) = ticket.take() {
                *cost = spread(rng, 0, *cost);
                if *cost == 0 {
                    window.refund(now, &mut ticket)
                } else {
                    window.settle(now, &mut ticket, *cost as u32)
                }
            }
        }

        charges.retain(|(expires, _, ticket)| *expires > counts_as || (ticket.is_some() && rng.u8(..10) > 0));
        let counted = || charges.iter().filter(|(expires, cost, _)| *expires > counts_as && *cost > 0);
        let usage = usage(&mut window, now);
        assert_eq!(usage.limit(), rate.count());
        assert_eq!(u64::from(usage.remaining()), count - counted().map(|(_, cost, _)| cost).sum::<u64>());
        assert_eq!(
            usage.reset_after().as_micros(),
            counted().next_back().map_or(0, |last| last.0 - counts_as)
        );
    }
}

#[test]
fn the_fixed_window_matches_its_model() {
    for_seeds(500, |rng| {
        let (rate, offset) = (any_rate(rng), spread(rng, 0, 1 << 52));
        let (window, period) =
            (FixedWindow::new(rate).aligned_to_utc(Duration::from_micros(offset)), rate.period().as_micros());
        matches_a_list(rng, window, Limiter::usage, rate, |at| {
            ((at + offset) / period + 1) * period - offset
        });
    });
}

#[test]
fn the_sliding_window_matches_its_model() {
    fn with_buckets<const BUCKETS: usize>(rng: &mut Rng) {
        let rate = any_rate(rng);
        let rate = Rate::new(rate.count(), rate.period().max(Duration::from_micros(BUCKETS as u64)));
        let (buckets, period) = (BUCKETS as u128, u128::from(rate.period().as_micros()));
        let expiry = |at| ((u128::from(at) * buckets / period + buckets) * period).div_ceil(buckets) as u64;
        matches_a_list(rng, SlidingWindow::<BUCKETS>::new(rate), Limiter::usage, rate, expiry);
    }
    for with_buckets in
        [with_buckets::<1>, with_buckets::<2>, with_buckets::<7>, with_buckets::<10>, with_buckets::<1024>]
    {
        for_seeds(100, with_buckets);
    }
}

#[test]
fn the_sliding_log_matches_its_model() {
    for_seeds(500, |rng| {
        let rate = any_rate(rng);
        matches_a_list(rng, SlidingLog::<100>::new(rate), Limiter::usage, rate, |at| {
            at + rate.period().as_micros()
        });
    });
}

#[test]
fn a_small_log_never_admits_too_much_and_is_at_most_two_entries_late() {
    const ENTRIES: u64 = 8;
    for_seeds(300, |rng| {
        let (count, period) = (spread(rng, 1, 200), spread(rng, 100, 1 << 40));
        let mut log =
            SlidingLog::<{ ENTRIES as usize }>::new(Rate::new(count as u32, Duration::from_micros(period)));
        let (mut admitted, mut now) = (Vec::new(), 0);
        for _ in 0..500 {
            now += spread(rng, 0, 4 * period / count);
            let within = |span| admitted.iter().filter(|at| *at + span > now).count() as u64;
            if log.try_acquire(Instant::from_micros(now), 1).is_ok() {
                assert!(within(period) < count);
                admitted.push(now);
            } else {
                assert!(within(period + 2 * period / ENTRIES) >= count);
            }
        }
    });
}

#[test]
fn the_paced_queue_loses_nothing_to_rounding() {
    for_seeds(300, |rng| {
        let rate =
            Rate::new(spread(rng, 1, u32::MAX.into()) as u32, Duration::from_micros(spread(rng, 1, 1 << 40)));
        let (mut queue, mut drained) = (PacedQueue::<u32, 1>::new(rate), 0u128);
        for _ in 0..100 {
            let cost = spread(rng, 0, 1_000) as u32;
            queue.push_with_cost(cost, cost).unwrap();
            let due = (drained * u128::from(rate.period().as_micros())).div_ceil(rate.count().into()) as u64;
            assert_eq!(queue.next_at(), Some(Instant::from_micros(due)));
            assert_eq!(queue.pop(Instant::from_micros(due)), Some(cost));
            drained += u128::from(cost);
        }
    });
}
