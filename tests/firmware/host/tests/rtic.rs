//! The RTIC example: what it prints, and what it depends on.

use weir_firmware_tests::{M0, repository};

const EXAMPLE: &str = "examples/firmware/rtic";

#[test]
fn one_limit_holds_over_an_interrupt_and_a_task_and_the_task_is_not_starved() {
    let log = M0.run(EXAMPLE, "rtic-uplink");
    let sent: Vec<(u64, &str)> = log
        .lines()
        .map(|line| line.trim().split_once(" sent ").unwrap_or_else(|| panic!("{log}")))
        .map(|(seconds, what)| (seconds.replace('.', "").parse().unwrap(), what))
        .collect();

    // A burst of two, and then one in each 100 ms.
    let allowed = |millis: u64| 2 + millis as usize / 100;
    for (index, (from, _)) in sent.iter().enumerate() {
        assert!(sent[index..].iter().zip(1..).all(|((to, _), count)| count <= allowed(to - from)), "{log}");
    }
    assert_eq!(sent.len(), allowed(sent[sent.len() - 1].0 - sent[0].0), "none of it goes unused:\n{log}");

    let count = |kind| sent.iter().filter(|(_, what)| what.starts_with(kind)).count();
    assert_eq!((count("report"), count("alarm")), (8, 18), "{log}");
}

#[test]
fn it_needs_no_embassy_time() {
    let lock = std::fs::read_to_string(repository().join(EXAMPLE).join("Cargo.lock")).unwrap();
    assert!(lock.contains("weir-embedded") && !lock.contains("embassy-time"));
}
