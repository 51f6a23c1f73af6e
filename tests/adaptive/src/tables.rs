//! The results, as Markdown.

use weir_adaptive_tests::cases::{Judged, Scenario, Service};

use crate::{Contender, FIXED_GUESS, FIXED_IDEAL, GRADIENT2_PER_CALL, GRADIENT2_WINDOWED, WEIR};

const SEEDS: u64 = 5;
/// The smallest service is cheap to simulate, so its rare misses can be counted.
const SEEDS_OF_SMALLEST: u64 = 500;

/// Every run of one case.
type Row = Vec<Judged>;

pub fn print() {
    let contenders = [WEIR, FIXED_GUESS, FIXED_IDEAL, GRADIENT2_WINDOWED, GRADIENT2_PER_CALL];
    let results = contenders.map(|contender| run(contender, &Service::grid(SEEDS), &Service::grid(1)));

    print_header(&contenders.map(|(name, _)| name));
    for (index, row) in results[0].iter().enumerate() {
        print_row(row[0].case, &results.each_ref().map(|rows| summary(&rows[index])));
    }

    println!("\nWeir, on all the services:\n");
    print_details(&results[0]);

    println!("\nWeir, on 10 workers that take 200 ms:\n");
    let smallest = |seeds| Service::grid(seeds).into_iter().filter(Service::is_smallest).collect::<Vec<_>>();
    print_details(&run(WEIR, &smallest(SEEDS_OF_SMALLEST), &smallest(SEEDS)));
}

fn run((_, new_limit): Contender, services: &[Service], services_for_an_hour: &[Service]) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for (scenario, services) in [
        (Scenario::HalvesThenDoubles, services),
        (Scenario::GetsSlower, services),
        (Scenario::Hour, services_for_an_hour),
        (Scenario::HalfLoad, services),
    ] {
        for judged in services.iter().flat_map(|service| service.judge(scenario, &mut *new_limit(service))) {
            match rows.iter_mut().find(|row| row[0].case == judged.case) {
                Some(row) => row.push(judged),
                None => rows.push(vec![judged]),
            }
        }
    }
    rows
}

/// How many runs met the targets, and their means.
fn summary(row: &Row) -> String {
    let met = format!("**{}**/{}", row.iter().filter(|run| run.is_met()).count(), row.len());
    if row[0].phase.is_overload() {
        let (goodput, latency) = (mean(row, |run| run.whole.goodput), mean(row, |run| run.whole.latency));
        format!("{met}: {:.0}%, {latency:.1}×", 100.0 * goodput)
    } else {
        format!("{met}: {:.2}% refused", 100.0 * mean(row, |run| run.whole.refused))
    }
}

fn print_details(rows: &[Row]) {
    print_header(&["Runs", "Missed", "Lowest goodput", "Highest latency", "Missed in the first 15 s judged"]);
    for row in rows.iter().filter(|row| row[0].phase.is_overload()) {
        let cells = [
            row.len().to_string(),
            row.iter().filter(|run| !run.is_met()).count().to_string(),
            format!("{:.1}%", -100.0 * highest(row, |run| -run.whole.goodput)),
            format!("{:.2}×", highest(row, |run| run.whole.latency)),
            row.iter().filter(|run| !run.early.meets_targets(&run.phase)).count().to_string(),
        ];
        print_row(row[0].case, &cells);
    }
    for row in rows.iter().filter(|row| !row[0].phase.is_overload()) {
        println!(
            "\nAt half load, the worst of {} runs refused {:.2}%. In the 15 s after a cold start, the worst refused {:.0}%.",
            row.len(),
            100.0 * highest(row, |run| run.whole.refused),
            100.0 * highest(row, |run| run.adapting.refused),
        );
    }
}

fn mean(row: &Row, part: fn(&Judged) -> f64) -> f64 {
    row.iter().map(part).sum::<f64>() / row.len() as f64
}

fn highest(row: &Row, part: fn(&Judged) -> f64) -> f64 {
    row.iter().map(part).fold(f64::MIN, f64::max)
}

fn print_header(columns: &[&str]) {
    println!("| Case | {} |\n|---{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

fn print_row(case: &str, cells: &[String]) {
    println!("| {case} | {} |", cells.join(" | "));
}
