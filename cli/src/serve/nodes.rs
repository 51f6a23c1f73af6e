//! What the nodes report, and the last two minutes of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use anyhow::{Result, ensure};
use weir_core::{BreakerState, Reason};
use weir_rules::RuleFile;
use weir_rules::fleet::wire;

use super::rules::Version;
use super::unix_millis;

/// A Node process is one reporter, and a proxy has one for each worker.
const MAX_REPORTERS: usize = 16_384;
/// Over all reporters.
const MAX_ROWS: usize = 200_000;
/// In one report, to questions about keys.
const MAX_ANSWERS: usize = 1_000;
const SILENCE_MILLIS: u64 = 4_000;
pub const HISTORY_SECONDS: usize = 120;

type Counts = wire::Counts<BTreeMap<String, u64>>;
pub type Report = wire::Report<BTreeMap<String, Counts>>;

/// One resource's traffic, for each second.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    pub admitted: f32,
    pub failed: f32,
    pub degraded: f32,
    pub refused: [f32; Reason::REFUSALS.len()],
    ended: f32,
    latency_ms: f32,
}

impl Rates {
    pub fn mean_latency_ms(&self) -> f32 {
        if self.ended > 0.0 { self.latency_ms / self.ended } else { 0.0 }
    }

    fn add(&mut self, before: &Counts, after: &Counts, seconds: f32) {
        let rate =
            |count: &dyn Fn(&Counts) -> u64| count(after).saturating_sub(count(before)) as f32 / seconds;
        self.admitted += rate(&|counts| counts.admitted);
        self.failed += rate(&|counts| counts.failed);
        self.degraded += rate(&|counts| counts.degraded);
        self.ended += rate(&|counts| counts.succeeded.saturating_add(counts.failed));
        self.latency_ms += rate(&|counts| counts.latency_sum_us) / 1e3;
        for (total, reason) in self.refused.iter_mut().zip(Reason::REFUSALS) {
            *total += rate(&|counts| counts.refused.get(reason.name()).copied().unwrap_or(0));
        }
    }
}

/// All of one node's workers together.
#[derive(Default)]
pub struct Node<'a> {
    pub versions: BTreeSet<&'a str>,
    pub problem: Option<&'a str>,
    pub breakers: BTreeMap<&'a str, BreakerState>,
}

#[derive(Default)]
pub struct Nodes {
    /// Each reporter's latest report, and the one before.
    reports: BTreeMap<(String, u32), (Report, Option<Report>)>,
    /// How many nodes those are from, and how many rows of counts their latest reports have.
    nodes: u32,
    rows: usize,
    /// The reporters that have reported here since the other copies were last told.
    unshared: BTreeSet<(String, u32)>,
    /// How many nodes Redis last knew of. Some may report to other copies, or to none.
    pub known_to_redis: Option<u32>,
    pub history: HashMap<String, VecDeque<Rates>>,
}

pub fn is_stale(report: &Report) -> bool {
    report.at.saturating_add(SILENCE_MILLIS) < unix_millis()
}

/// Bounds what is kept of a report that has just come, and notes its time.
pub fn trim(report: &mut Report, version: &Version) -> Result<()> {
    ensure!((1..=512).contains(&report.node.len()), "node: a name has from 1 to 512 bytes");
    for text in [&mut report.rules, &mut report.problem].into_iter().flatten() {
        *text = format!("{text:.300}");
    }
    report.resources.retain(|name, _| version.plan().resource_named(name).is_some());
    for counts in report.resources.values_mut() {
        counts
            .refused
            .retain(|name, count| *count > 0 && Reason::REFUSALS.iter().any(|known| known.name() == name));
    }
    report.usage.drain(..report.usage.len().saturating_sub(MAX_ANSWERS));
    report.at = unix_millis();
    Ok(())
}

impl Nodes {
    /// Takes a report that came here, or with `is_shared`, one that came to another copy.
    pub fn take(&mut self, mut report: Report, is_shared: bool) -> Result<()> {
        let reporter = (report.node.clone(), report.worker);
        let earlier = self.reports.get(&reporter).map(|(latest, _)| latest.at);
        ensure!(
            earlier.is_some() || self.reports.len() < MAX_REPORTERS,
            "at most {MAX_REPORTERS} processes and workers can report"
        );
        if earlier.is_some_and(|at| at >= report.at) {
            return Ok(());
        }
        let mut workers = self.reports.range((report.node.clone(), 0)..=(report.node.clone(), u32::MAX));
        self.nodes += u32::from(workers.next().is_none());
        let before = self.reports.remove(&reporter).map(|(latest, _)| latest);
        self.rows -= before.as_ref().map_or(0, |before| before.resources.len());
        if self.rows + report.resources.len() > MAX_ROWS {
            report.resources.clear();
            report.problem = Some("the server has no room for its statistics".into());
        }
        self.rows += report.resources.len();
        if !is_shared {
            self.unshared.insert(reporter.clone());
        }
        self.reports.insert(reporter, (report, before));
        Ok(())
    }

    pub fn take_unshared(&mut self) -> Vec<Report> {
        let reporters = std::mem::take(&mut self.unshared);
        reporters.iter().filter_map(|reporter| Some(self.reports.get(reporter)?.0.clone())).collect()
    }

    pub fn by_name(&self) -> BTreeMap<&str, Node<'_>> {
        let mut reports: Vec<_> = self.reports.values().map(|(latest, _)| latest).collect();
        reports.sort_by_key(|report| report.at);
        let mut nodes = BTreeMap::<_, Node<'_>>::new();
        for report in reports {
            let node = nodes.entry(report.node.as_str()).or_default();
            node.versions.insert(
                report
                    .rules
                    .as_deref()
                    .map_or("its own", |tag| tag.trim_start_matches("W/").trim_matches('"')),
            );
            node.problem = node.problem.or(report.problem.as_deref());
            node.breakers.extend(
                report.resources.iter().filter_map(|(name, counts)| Some((name.as_str(), counts.breaker?))),
            );
        }
        nodes
    }

    pub fn count(&self) -> u32 {
        self.nodes.max(self.known_to_redis.unwrap_or(0))
    }

    /// The answers to a question about a key, each with its node.
    pub fn answers(&self, question: u32) -> impl Iterator<Item = (&str, [u64; 4])> {
        self.reports.values().filter_map(move |(latest, _)| {
            Some((
                latest.node.as_str(),
                *latest.usage.iter().find(|answer| answer[0] == u64::from(question))?,
            ))
        })
    }

    /// A proxy's workers share their state, so any one of them answers for all.
    pub fn have_all_answered(&self, question: u32) -> bool {
        let answered = self.answers(question).map(|(node, _)| node).collect::<BTreeSet<_>>().len();
        answered as u32 >= self.nodes.max(1)
    }

    /// Adds a second to the history. Each reporter counts at its latest rate, since reports and seconds do not line up.
    pub fn sample(&mut self, rules: &RuleFile) {
        self.reports.retain(|_, (latest, _)| !is_stale(latest));
        self.nodes = self.reports.keys().map(|(node, _)| node).collect::<BTreeSet<_>>().len() as u32;
        self.rows = self.reports.values().map(|(latest, _)| latest.resources.len()).sum();
        self.unshared.retain(|reporter| self.reports.contains_key(reporter));
        let mut rates = HashMap::<&str, Rates>::new();
        for (latest, before) in
            self.reports.values().filter_map(|(latest, before)| Some((latest, before.as_ref()?)))
        {
            let seconds = (latest.at - before.at).max(100) as f32 / 1e3;
            for (name, counts) in &latest.resources {
                rates.entry(name).or_default().add(
                    before.resources.get(name).unwrap_or(&Counts::default()),
                    counts,
                    seconds,
                );
            }
        }

        let mut old = std::mem::take(&mut self.history);
        for name in rules.resources() {
            let Some(mut history) = old.remove(name).or(rates.contains_key(name).then(VecDeque::new)) else {
                continue;
            };
            history.truncate(HISTORY_SECONDS - 1);
            history.push_front(rates.get(name).copied().unwrap_or_default());
            self.history.insert(name.into(), history);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(worker: usize, millis_ago: u64, admitted: u64) -> Report {
        let at = unix_millis() + 60_000 - millis_ago;
        let resources = json!({ "api": { "admitted": admitted } });
        serde_json::from_value(json!({ "node": "n", "worker": worker, "at": at, "resources": resources }))
            .unwrap()
    }

    #[test]
    fn reporters_and_history_are_bounded() {
        let (mut nodes, rules) =
            (Nodes::default(), RuleFile::from_json(r#"{"resources": {"api": {}}}"#).unwrap());
        let taken =
            (0..MAX_REPORTERS + 9).filter(|worker| nodes.take(report(*worker, 30_000, 0), false).is_ok());
        assert_eq!((taken.count(), nodes.count()), (MAX_REPORTERS, 1));

        nodes.take(report(0, 0, 1_000), false).unwrap();
        (0..HISTORY_SECONDS + 9).for_each(|_| nodes.sample(&rules));
        assert_eq!(nodes.history["api"].len(), HISTORY_SECONDS);
        assert!(nodes.history["api"][0].admitted > 0.0);
    }
}
