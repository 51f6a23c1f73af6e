//! `weir replay` against what governor, Guava, nginx, resilience4j and Sentinel decided.

mod command;

use std::fs;

use command::{Folder, repository};
use serde_json::{Map, Value};

#[test]
fn every_reference_trace_matches_decision_for_decision() {
    let traces = repository().join("tests/traces");
    let cases: Map<String, Value> =
        serde_json::from_slice(&fs::read(traces.join("cases.json")).unwrap()).unwrap();
    let recorded = fs::read_dir(&traces)
        .unwrap()
        .filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "jsonl");
    assert_eq!((cases.len(), recorded.count()), (37, 37));

    for (name, case) in cases {
        let trace = fs::read_to_string(traces.join(&name)).unwrap();
        let decisions = Folder::new()
            .with("rules.json", case["rules"].to_string())
            .with("trace", &trace)
            .replay("rules.json");
        assert_eq!(decisions.len(), trace.lines().count(), "{name}");

        for (number, (line, decision)) in (1..).zip(trace.lines().zip(decisions)) {
            let line: Value = serde_json::from_str(line).unwrap();
            for (field, expected) in line["expect"].as_object().unwrap() {
                let agrees = match (expected.as_u64(), decision[field].as_u64()) {
                    (Some(expected), Some(actual)) => {
                        expected.abs_diff(actual) <= case["tolerance_us"].as_u64().unwrap()
                    }
                    _ => *expected == decision[field],
                };
                assert!(agrees, "{name}, line {number}: {line} was decided as {decision}");
            }
        }
    }
}
