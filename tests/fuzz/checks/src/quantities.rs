//! Durations, rates and shares are read exactly, and are written as text that reads back the same.

use serde_json::{Value, json};
use weir_core::{Duration, Rate, Share};
use weir_rules::RuleFile;

use crate::input::Input;

const NUMBER: &str = "0 1 2 3 5 9 . . 00 000 00000 25 125 3000 4294967295 18446744073709551615";
const UNIT: &str = "us ms s min h d m u M Sec hours µs \t";
const UNITS: [(u128, &str); 6] = [
    (1, "us µs"),
    (1_000, "ms"),
    (1_000_000, "s sec secs second seconds"),
    (60_000_000, "m min mins minute minutes"),
    (3_600_000_000, "h hr hour hours"),
    (86_400_000_000, "d day days"),
];

/// `number` times `unit`, if that is whole.
fn exactly(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let scaled = format!("0{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit)?;
    let scale = 10u128.checked_pow(fraction.len() as u32)?;
    scaled.is_multiple_of(scale).then_some(scaled / scale)
}

fn duration(text: &str) -> Option<Duration> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = Some(&text.trim()[number.len()..]).filter(|unit| *unit != "M")?.to_ascii_lowercase();
    let (length, _) = UNITS.iter().find(|(_, names)| names.split(' ').any(|name| name == unit))?;
    let span = Duration::from_micros(exactly(number.trim_end(), *length)?.try_into().ok()?);
    (span <= Duration::LONGEST_SETTING).then_some(span)
}

fn rate(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/')?;
    let one = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
    Rate::try_new(count.trim().parse().ok()?, duration(&format!("{one}{period}"))?).ok()
}

/// In millionths of a percent, which is a hundred times as fine as a share.
fn percentage(text: &str) -> Option<u32> {
    let fine = exactly(text.trim().strip_suffix('%')?.trim_end(), 1_000_000)?;
    (50..=100_000_000).contains(&fine).then_some(fine as u32)
}

/// A share is only read as part of a rule file, and shown in its explanation.
fn explained(share: Value) -> Option<String> {
    let file = json!({ "resources": { "api": { "breaker": { "failure_rate": share } } } });
    Some(RuleFile::from_json(&file.to_string()).ok()?.explain().to_string())
}

/// Compares each reader with one that has arithmetic to spare.
pub fn check(data: &[u8]) {
    let input = &mut Input::new(data);
    let (number, unit) = (input.text(7, NUMBER), input.text(2, UNIT));
    let text = format!("{number}{unit}");
    assert_eq!(text.parse().ok(), duration(&text), "{text:?}");
    let text = format!("{}/{text}", input.text(2, NUMBER));
    assert_eq!(text.parse().ok(), rate(&text), "{text:?}");

    let span = Duration::from_micros(input.any::<u64>() >> input.below(48) >> 17);
    assert_eq!(span.to_string().parse(), Ok(span));
    if let Ok(rate) = Rate::try_new(input.any(), span) {
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }

    let share = Share::millionths(input.below(1_000_000) as u32 + 1);
    let text = format!("{number}{unit}%");
    // A tie may be rounded either way.
    if percentage(&text).is_some_and(|fine| fine % 100 == 50) {
        return;
    }
    for (written, expected) in [
        (json!(text), percentage(&text).map(|fine| Share::millionths((fine + 50) / 100))),
        (json!(share.to_string()), Some(share)),
        (json!(f64::from(share.as_millionths()) / 1e6), Some(share)),
    ] {
        match (explained(written.clone()), expected) {
            (Some(words), Some(share)) => {
                assert!(words.contains(&format!(" {share} fail")), "{written}: {words}")
            }
            (words, share) => assert_eq!((words, share), (None, None), "{written}"),
        }
    }
}
