//! Prints what each policy costs on the emulated chips, and fails if one has outgrown its budget.
//! With `--record`, it makes today's figures the budget.

mod measure;

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;

use weir_firmware_tests::{Chip, M0, M4, repository};

use crate::measure::{Cost, measure};

/// Another compiler gives slightly different code.
const SLACK_PERCENT: u64 = 5;
const FIGURES: [&str; 6] = ["flash", "RAM", "stack", "admit", "refuse", "section"];

type Costs = BTreeMap<String, Cost>;

fn measure_all(chip: Chip) -> Costs {
    let built = chip.build("tests/firmware/chip");
    let empty = measure(chip, &built.join("empty"));
    let sources = fs::read_dir(repository().join("tests/firmware/chip/src/bin")).unwrap();
    let names =
        sources.map(|source| source.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
    let probes = names.filter(|name| name != "empty");
    probes.map(|name| (name.clone(), measure(chip, &built.join(name)).beyond(empty))).collect()
}

fn print_targets(m0: &Costs) {
    let (bucket, guard) = (m0["bucket_alone"], m0["three_policies"]);
    let (owned, shared) = (m0["guarded_i2c"], m0["shared_i2c"]);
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
            let budget = budgets[*chip].get(probe).map_or([0; 6], Cost::figures);
            for ((name, figure), budget) in FIGURES.iter().zip(cost.figures()).zip(budget) {
                if figure * 100 > budget * (100 + SLACK_PERCENT) {
                    println!("  {name} is over its budget of {budget}; if that is meant, run `make budget`");
                    status = ExitCode::FAILURE;
                }
            }
        }
        println!();
    }
    print_targets(&measured[M0.name]);
    status
}
