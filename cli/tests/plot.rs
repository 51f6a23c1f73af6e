//! `weir replay --plot`.

mod command;

use command::Folder;
use serde_json::{Map, Value, json};

fn folder(resources: Value, calls: impl IntoIterator<Item = Value>) -> Folder {
    let trace: String = calls.into_iter().map(|call| format!("{call}\n")).collect();
    Folder::new().with("rules.yaml", json!({ "resources": resources }).to_string()).with("trace", trace)
}

/// What a viewer would show as text. It fails for a file that is not sound XML.
fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let texts = document.descendants().filter(|node| node.has_tag_name("text"));
    texts.map(|node| node.text().unwrap().trim().into()).collect()
}

#[track_caller]
fn assert_shows(svg: &str, expected: &[&str]) {
    let texts = texts(svg);
    assert!(expected.iter().all(|text| texts.iter().any(|shown| shown == text)), "{texts:?}");
}

#[test]
fn a_resources_name_stays_text() {
    let name = "</text><script>a & b</script>\u{1}";
    let svg = folder(json!({ name: {} }), [json!({ "at_us": 0 })]).plot(&[]);
    assert_shows(&svg, &["</text><script>a & b</script>\\u{1}"]);
}

#[test]
fn the_eight_busiest_resources_get_a_panel_and_the_rest_are_counted() {
    let names: Vec<_> = (0..10).map(|index| format!("r{index}")).collect();
    let resources: Map<_, _> = names.iter().map(|name| (name.clone(), json!({}))).collect();
    let calls = names.iter().chain(&names[2..]).map(|name| json!({ "at_us": 0, "resource": name }));
    let svg = folder(resources.into(), calls).plot(&[]);
    assert_eq!(texts(&svg).into_iter().filter(|text| names.contains(text)).collect::<Vec<_>>(), names[2..]);
    assert_shows(&svg, &["Not shown: 2 quieter resources."]);
}

#[test]
fn a_breaker_that_flaps_for_days_makes_a_small_picture() {
    let calls = (0..20_000_u64).map(|call| json!({ "at_us": call * 30_000_000, "outcome": "error" }));
    let svg = folder(json!({ "api": { "breaker": { "window_calls": 1 } } }), calls).plot(&[]);
    assert_shows(&svg, &["breaker open", "breaker half open", "calls/min", "6 d"]);
    assert!(svg.len() < 10_000, "{} bytes", svg.len());
}

#[test]
fn a_trace_with_no_calls_or_with_the_longest_span_is_drawn() {
    assert_shows(&folder(json!({}), []).plot(&[]), &["The trace has no calls."]);
    let ends = [0, u64::MAX].map(|at| json!({ "at_us": at }));
    assert_shows(&folder(json!({}), ends).plot(&[]), &["all calls", "calls/d"]);
}

#[test]
fn a_log_is_drawn_against_the_time_of_day() {
    let log = ["00:50", "01:30"]
        .map(|time| format!("192.0.2.1 - - [01/Mar/2026:{time}:00 +0100] \"GET / HTTP/1.1\" 200 1\n"));
    let svg = folder(json!({ "api": {} }), []).with("trace", log.concat()).plot(&["--format", "nginx"]);
    assert_shows(&svg, &["(no resource)", "23:50:00", "00:30:00", "UTC, from 2026-02-28, in steps of 5min"]);
}

#[test]
fn a_file_that_cannot_be_written_fails_before_any_call_is_played() {
    let folder = folder(json!({}), [json!({ "at_us": 0 })]);
    for file in ["missing/plot.svg", "trace/plot.svg", "rules.yaml"] {
        let ran = folder.run(&["replay", "--json", "--plot", file, "rules.yaml", "trace"]);
        assert!(
            ran.stdout.is_empty() && ran.stderr.starts_with(&format!("error: {file}: ")),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_failed_replay_leaves_the_file_as_it_was() {
    let folder = folder(json!({}), [json!({ "at_us": 0 }), json!({})]).with("old.svg", "old");
    for (file, content) in [("old.svg", Some("old")), ("new.svg", None)] {
        assert!(!folder.run(&["replay", "--plot", file, "rules.yaml", "trace"]).succeeded);
        assert_eq!(folder.read(file).as_deref(), content);
    }
}
