//! Prints what each policy costs on the emulated chips, and fails if one has outgrown its budget.
//! With `--record`, it makes today's figures the budget.

mod measure;

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;

use weir_firmware_tests::{Chip, M0, M4, c, repository};

use crate::measure::{Cost, measure};

/// Another compiler gives slightly different code.
const SLACK_PERCENT: u64 = 5;
const FIGURES: [&str; 7] = ["flash", "RAM", "stack", "kept", "admit", "refuse", "section"];

type Costs = BTreeMap<String, Cost>;

fn measure_all(chip: Chip) -> Costs {
    let built = chip.build("tests/firmware/chip");
    let empty = measure(chip, &built.join("empty"));
    let sources = fs::read_dir(repository().join("tests/firmware/chip/src/bin")).unwrap();
    let names =
        sources.map(|source| source.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
    let probes = names.filter(|name| name != "empty");
    probes
        .map(|name| (name.clone(), measure(chip, &built.join(name)).beyond(empty)))
        .chain(measure_c(chip))
        .collect()
}

fn measure_c(chip: Chip) -> [(String, Cost); 4] {
    let program = tempfile::NamedTempFile::new().unwrap();
    let cost = |name: &str| {
        c::build(Some(chip), &["tests/firmware/c/probes.c", &format!("-DPROBE={name}")], program.path());
        measure(chip, program.path())
    };
    let empty = cost("empty");
    ["c_bucket_alone", "c_limiter", "c_limiter_snapshot", "c_three_policies"]
        .map(|name| (name.into(), cost(name).beyond(empty)))
}

fn print_targets(m0: &Costs) {
    let (bucket, guard) = (m0["bucket_alone"], m0["three_policies"]);
    let (owned, shared) = (m0["guarded_i2c"], m0["shared_i2c"]);
    let (snapshot, generated, written) = (m0["snapshot_bucket"], m0["generated_guard"], m0["written_guard"]);
    for (name, figure, target) in [
        ("token bucket, instructions to admit", bucket.admit, 100),
        ("token bucket, flash", bucket.flash, 1_024),
        ("three policies, flash", guard.flash, 4_096),
        ("three policies, RAM", guard.ram, 192),
        ("three policies, longest critical section", guard.section, 400),
        ("warm-up, longest critical section", m0["warm_up"].section, 2_000),
        ("breaker on an I2C bus, flash", owned.flash, 5_120),
        ("breaker on an I2C bus, stack", owned.stack, 512),
        ("breaker on a shared I2C bus, flash", shared.flash, 8_192),
        ("breaker on a shared I2C bus, stack", shared.stack, 1_024),
        ("a bucket's snapshot, flash", snapshot.flash, 1_536),
        ("a bucket's snapshot, bytes kept", snapshot.kept, 24),
        ("a bucket's snapshot, stack", snapshot.stack, 200),
        ("three bands and a budget, bytes kept", m0["snapshot_radio"].kept, 192),
        ("generated over written, flash", generated.flash.saturating_sub(written.flash), 0),
        ("token bucket from C, flash", m0["c_bucket_alone"].flash, 2_048),
        ("the same as a weir_limiter, flash", m0["c_limiter"].flash, 2_048),
    ] {
        println!(
            "M0 {name:<42}{figure:>6}  target {target:<5} {}",
            if figure <= target { "met" } else { "missed" }
        );
    }
}

fn main() -> ExitCode {
    let path = repository().join("tests/firmware/budget.toml");
    let measured = BTreeMap::from([M0, M4].map(|chip| (chip.name, measure_all(chip))));
    if std::env::args().any(|argument| argument == "--record") {
        fs::write(&path, toml::to_string(&measured).unwrap()).unwrap();
    }
    let budgets: BTreeMap<String, Costs> = toml::from_str(&fs::read_to_string(path).unwrap()).unwrap();

    let mut status = ExitCode::SUCCESS;
    for (chip, costs) in &measured {
        println!("{:<20}{}", format!("{chip}, emulated"), FIGURES.map(|name| format!("{name:>9}")).concat());
        for (probe, cost) in costs {
            println!("{probe:<20}{}", cost.figures().map(|figure| format!("{figure:>9}")).concat());
            let budget = budgets[*chip].get(probe).map_or([0; 7], Cost::figures);
            for ((name, figure), budget) in FIGURES.iter().zip(cost.figures()).zip(budget) {
                if figure * 100 > budget * (100 + SLACK_PERCENT) {
                    println!("  {name} is over its budget of {budget}; if that is meant, run `make budget`");
                    status = ExitCode::FAILURE;
                }
            }
        }
        if costs["generated_guard"] != costs["written_guard"] {
            println!("  a generated guard does not cost just what one that is written by hand does");
            status = ExitCode::FAILURE;
        }
        println!();
    }
    print_targets(&measured[M0.name]);
    status
}
