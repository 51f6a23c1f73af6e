//! Wording for what a replay could not do as written.

use indicatif::HumanCount;
use weir_rules::{Feature, RuleFile};

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Names the first of some things, and counts the rest.
pub fn first_of(mut things: impl Iterator<Item = String>, noun: &str) -> Option<String> {
    let first = things.next()?;
    Some(match things.count() {
        0 => first,
        rest => format!("{first} and {}", counted(rest as u64, &format!("other {noun}"))),
    })
}

pub fn left_out(rules: &RuleFile, feature: Feature, why: &str) -> Option<String> {
    let settings = first_of(rules.settings_that_need(feature).into_iter(), "setting")?;
    Some(format!("{why}, so replay leaves out {settings}"))
}

pub fn left_out_of_any_replay(rules: &RuleFile) -> impl Iterator<Item = String> {
    [
        (Feature::Retry, "a trace has one outcome for each call"),
        (Feature::Cluster, "the trace stands for the whole cluster"),
        (Feature::Gauges, "a trace has no readings"),
    ]
    .into_iter()
    .filter_map(|(feature, why)| left_out(rules, feature, why))
}
