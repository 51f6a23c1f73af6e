//! What the firmware examples print.

use weir_firmware_tests::{Chip, M0, M4};

/// Each line's time and text.
fn log(chip: Chip, example: &str) -> Vec<(String, String)> {
    let text = chip.run("examples/firmware/qemu", example);
    text.lines()
        .map(|line| line.trim().split_once(' ').unwrap())
        .map(|(at, text)| (at.into(), text.into()))
        .collect()
}

fn numbers(text: &str) -> Vec<u64> {
    text.split([' ', ',']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn a_hung_sensor_opens_its_breaker_and_holds_up_no_other_task() {
    let mut log = log(M4, "sensor");
    let (_, summary) = log.pop().unwrap();
    let mut story: Vec<_> = log.iter().map(|(_, text)| text.split(" by policy").next().unwrap()).collect();
    story.dedup();
    assert_eq!(
        story,
        [
            "21.5 C",
            "the sensor hangs",
            "21.5 C, the last good value: TimedOut",
            "Breaker(Open)",
            "21.5 C, the last good value: TimedOut",
            "21.5 C, the last good value: Refused(BreakerOpen",
            "Breaker(HalfOpen)",
            "Breaker(Open)",
            "21.5 C, the last good value: Refused(BreakerOpen",
            "the sensor is back",
            "21.5 C, the last good value: Refused(BreakerOpen",
            "Breaker(HalfOpen)",
            "Breaker(Closed)",
            "21.5 C",
        ]
    );
    // The time is the emulator's own, and so the same on every run.
    assert!(matches!(numbers(&summary)[..], [1_000, ..1_000]), "{summary}");
}

#[test]
fn an_interrupt_storm_is_held_to_its_rates_and_every_edge_is_accounted_for() {
    let log = log(M0, "storm");
    let lines = |part: &'static str| log.iter().filter(move |(_, text)| text.contains(part));
    let first = |part| numbers(&lines(part).next().unwrap().1);
    let [raised, 3, handled] = first("interrupts in")[..] else { panic!("{log:?}") };
    assert!(raised > 29_900 && (309..=310).contains(&handled), "{log:?}");

    let reports: Vec<f64> = lines("reporting").map(|(at, _)| at.parse().unwrap()).collect();
    assert_eq!(reports.len(), 12);
    assert!(reports.windows(2).all(|pair| (0.2495..0.2525).contains(&(pair[1] - pair[0]))), "{reports:?}");

    let [dropped_reports, unreported_lines] = first("reports dropped")[..] else { panic!("{log:?}") };
    assert_eq!(reports.len() as u64 + 4 + dropped_reports, handled);
    let dropped_lines: u64 = lines("lines dropped:").map(|(_, text)| numbers(text)[0]).sum();
    assert_eq!(lines("ignored").count(), 3);
    assert_eq!(handled + 3 + dropped_lines + unreported_lines, raised);
}

#[test]
fn a_radio_keeps_to_its_airtime_in_every_hour_through_a_reset_and_a_wrap_of_its_counter() {
    let log = log(M0, "radio");
    assert_eq!(log.iter().filter(|(_, text)| text == "restored, with 210 ms of airtime left").count(), 1);

    let seconds = |at: &str| at.split(':').fold(0, |sum, part| sum * 60 + part.parse::<u64>().unwrap());
    let frames: Vec<_> = log
        .iter()
        .filter(|(_, text)| text.starts_with("sent"))
        .map(|(at, text)| (seconds(at), numbers(text)[0]))
        .collect();
    let airtime = |from| {
        frames.iter().filter(|(at, _)| (from..from + 3_600).contains(at)).map(|frame| frame.1).sum::<u64>()
    };
    assert!(frames.iter().all(|(at, _)| airtime(*at) <= 36_000), "{frames:?}");
    assert!([0, 3_600, 7_200].into_iter().all(|hour| airtime(hour) > 35_000), "{frames:?}");
}
