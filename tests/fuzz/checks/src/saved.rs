//! Damaged state is refused and changes nothing. State that was forged, checksum and all, may hold any spending,
//! but the settings in force still bound what is admitted.

use weir_core::*;

use crate::engine::World;
use crate::engine::settings::{Settings, time};
use crate::engine::stores::{HOST, Owned};
use crate::input::Input;

const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
const HEADER: usize = 24;

pub(crate) fn save(policy: &impl Persist, now: Instant) -> Vec<u8> {
    let mut bytes = vec![0; policy.saved_len()];
    assert_eq!(policy.save(now, &mut bytes), Ok(bytes.len()));
    bytes
}

fn number(input: &mut Input) -> u64 {
    match input.below(4) {
        0 => input.below(9) as u64,
        1 => u64::MAX - input.below(9) as u64,
        2 => 1 << input.below(64),
        _ => input.any(),
    }
}

/// Overwrites fields, or cuts or repeats whole words, and then makes the length and the checksum right.
fn forge(input: &mut Input, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound[..sound.len() - 4].to_vec();
    input.several(8, |input| {
        let width = input.pick(&[8, 4, 2, 1]);
        // The time saved is the header's last word.
        let start = HEADER - 8 + input.below((bytes.len() - HEADER + 8) / width) * width;
        let words = start.max(HEADER)..bytes.len().min(start.max(HEADER) + 8 * input.below(32));
        match input.below(16) {
            15 => _ = bytes.drain(words),
            14 => bytes.extend_from_within(words),
            _ => bytes[start..start + width].copy_from_slice(&number(input).to_le_bytes()[..width]),
        }
    });
    let length = (bytes.len() - HEADER) as u64;
    bytes[8..16].copy_from_slice(&length.to_le_bytes());
    bytes.extend(CRC.checksum(&bytes).to_le_bytes());
    bytes
}

/// Restores a forgery of `sound`, and then checks that no key starts more than `most` calls at any one instant.
fn restore_and_use(input: &mut Input, sound: &[u8], policy: &mut (impl Policy + Persist), most: usize) {
    let mut now = Instant::from_micros(number(input));
    let (elapsed, forged, before) =
        (Duration::from_micros(number(input)), forge(input, sound), save(policy, now));

    let (mut damaged, place) = (forged.clone(), input.below(forged.len()));
    match input.any() {
        0 => damaged.truncate(place),
        bits => damaged[place] ^= bits,
    }
    let expected = if place < 4 { RestoreError::NotSavedState } else { RestoreError::Corrupt };
    assert_eq!(policy.restore(now, elapsed, &damaged), Err(expected));
    assert_eq!(save(policy, now), before);

    policy.restore(now, elapsed, &forged).unwrap();
    for _ in 0..4 {
        let call = Call::new().key(input.below(4) as u64).max_wait(Duration::ZERO);
        let mut tickets: Vec<_> = (0..=most).flat_map(|_| policy.admit(now, &call)).collect();
        assert!(tickets.len() <= most, "{} calls started at {now:?}", tickets.len());
        now = now + Duration::from_micros(if input.one_in(4) { number(input) } else { time(input) });
        for ticket in &mut tickets {
            policy.settle(now, ticket, input.pick(&[1, 0, u32::MAX]));
            policy.finish(now, ticket, input.pick(&[Outcome::Success, Outcome::Failure, Outcome::Ignored]));
        }
        assert!(std::iter::from_fn(|| policy.poll_event()).nth(32).is_none(), "the events never end");
    }
    let again = save(policy, now);
    assert_eq!(
        (again.len(), policy.restore(now, Duration::ZERO, &again).unwrap().dropped()),
        (before.len(), 0)
    );
}

/// Restores an engine's state under the same rules, or others.
pub fn check_engines(data: &[u8]) {
    let input = &mut Input::new(data);
    let steps = input.below(16);
    let World { engine, mut settings, .. } = World::<Owned>::play(input, steps);
    input.several(2, |input| settings.change(input));

    let Settings { limits, bulkhead, cap, .. } = settings;
    let limits = limits.iter().flatten().map(|limit| limit.most_at_once() as usize);
    let Some(most) = limits.chain(bulkhead.into_iter().chain(cap).map(|slots| slots.most)).min() else {
        return;
    };
    restore_and_use(input, &save(&engine, engine.latest()), &mut settings.rules().engine(HOST), most);
}

fn used(input: &mut Input, mut guard: impl Policy + Persist) -> Vec<u8> {
    let mut now = Instant::ZERO;
    input.several(8, |input| {
        now = now + Duration::from_micros(time(input) % 5_000);
        if let Ok(mut ticket) = guard.admit(now, &Call::new().key(input.below(4) as u64)) {
            input.maybe(2, |input| {
                guard.finish(now, &mut ticket, input.pick(&[Outcome::Failure, Outcome::Success]))
            });
        }
    });
    save(&guard, now)
}

/// Restores one guard's state into another, which may have other algorithms and sizes.
pub fn check_guards(data: &[u8]) {
    /// Runs `$then` with one of the guards, each of which starts at most `$most` calls at once.
    macro_rules! with_a_guard {
        ($input:ident, |$guard:pat_param, $most:pat_param| $then:expr) => {{
            let (count, span) = ($input.pick(&[3, 1, 7]), Duration::from_micros(time($input)));
            let rate = Rate::new(count, span);
            let counted = CountBreaker::<4>::new().min_calls(1).open_for(span);
            let timed = TimeBreaker::<3>::new(span).min_calls(1).open_for(span);
            let retry = Retry::new(2).budget(Share::percent(10), 2);
            with_a_guard!($input.below(10), $guard, $most, $then;
                0 => (Switch::new(), retry, TokenBucket::new(rate, count).block_for(span)), count;
                1 => (counted, FixedWindow::new(rate).start_empty()), count;
                2 => (timed, SlidingWindow::<3>::new(rate)), count;
                3 => (SlidingLog::<3>::new(rate), TokenBucket::new(rate, count)), count;
                4 => (WarmUp::new(rate, span, 3),), 1;
                5 => (LeakyBucket::new(rate), counted), 1;
                6 => (ExpiringBulkhead::new(count).max_hold(span), timed), count;
                7 => Keyed::<_, 3>::new(SlidingLog::<2>::new(rate), 1), count;
                8 => Keyed::<_, 64>::new(TokenBucket::new(rate, count), 2), count;
                _ => Keyed::<_, 2>::new(SlidingWindow::<2>::new(rate), 3), count;
            )
        }};
        ($which:expr, $guard:pat_param, $most:pat_param, $then:expr; $($case:pat => $new:expr, $bound:expr;)+) => {
            match $which {$(
                $case => {
                    let ($guard, $most) = ($new, $bound as usize);
                    $then
                }
            )+}
        };
    }
    let input = &mut Input::new(data);
    let sound = with_a_guard!(input, |guard, _| used(input, guard));
    with_a_guard!(input, |mut guard, most| restore_and_use(input, &sound, &mut guard, most));
}
