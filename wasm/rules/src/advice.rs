//! What is allowed in a rule file but probably not meant, and what a host cannot honour.

use std::collections::BTreeSet;

use weir_core::Duration;

use crate::error::Problem;
use crate::file::{LimitSection, ResourceSection, RuleFile};
use crate::values::LimitUse;

/// A part of the rule file that not every host can honour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// `http`, `match`, `failure_statuses`, `refund_on` and `fallback`.
    Http,
    /// `retry`.
    Retry,
    /// `cluster: true`.
    Cluster,
    /// `system.gauges`.
    Gauges,
}

impl LimitSection {
    pub fn delays(&self) -> bool {
        (self.max_wait.is_some() || self.queue.is_some())
            && self.max_wait != Some(Duration::ZERO)
            && self.queue != Some(0)
    }
}

impl RuleFile {
    pub fn limit<'a>(&'a self, used: &'a LimitUse) -> Option<&'a LimitSection> {
        match used {
            LimitUse::Named(name) => self.limits.get(name),
            LimitUse::Inline(section) => Some(section),
        }
    }

    /// Each limit's settings, once, with their path.
    fn limit_sections(&self) -> impl Iterator<Item = (String, &LimitSection)> {
        let named = self.limits.iter().map(|(name, section)| (format!("limits.{name}"), section));
        named.chain(self.resources.iter().flat_map(|(name, resource)| {
            resource.limits.0.iter().enumerate().filter_map(move |(index, used)| match used {
                LimitUse::Inline(section) => Some((format!("resources.{name}.limits[{index}]"), &**section)),
                LimitUse::Named(_) => None,
            })
        }))
    }

    pub fn settings_that_need(&self, feature: Feature) -> Vec<String> {
        let mut paths = Vec::new();
        let mut note = |parent: &str, settings: &[(&str, Feature, bool)]| {
            let needing = settings.iter().filter(|(_, needs, is_given)| *needs == feature && *is_given);
            paths.extend(needing.map(|(field, ..)| format!("{parent}{field}")));
        };
        let has_gauges = self.system.as_ref().is_some_and(|system| !system.gauges.is_empty());
        note(
            "",
            &[("http", Feature::Http, self.http.is_some()), ("system.gauges", Feature::Gauges, has_gauges)],
        );
        for (name, resource) in self.resources.iter() {
            let settings = [
                (".match", Feature::Http, resource.matches.is_some()),
                (".failure_statuses", Feature::Http, resource.failure_statuses.is_some()),
                (".fallback", Feature::Http, resource.fallback.is_some()),
                (".retry", Feature::Retry, resource.retry.is_some()),
            ];
            note(&format!("resources.{name}"), &settings);
        }
        for (path, limit) in self.limit_sections() {
            note(
                &path,
                &[
                    (".refund_on", Feature::Http, !limit.refund_on.is_empty()),
                    (".cluster", Feature::Cluster, limit.cluster),
                ],
            );
        }
        paths
    }

    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        let mut used_names = BTreeSet::new();
        for (name, resource) in self.resources.iter() {
            self.advise(resource, &mut |field, message| {
                warnings.push(Problem::new(format!("resources.{name}.{field}"), message))
            });
            used_names.extend(resource.limits.0.iter().filter_map(|used| match used {
                LimitUse::Named(name) => Some(name.as_str()),
                LimitUse::Inline(_) => None,
            }));
        }
        let unused = self.limits.names().filter(|name| !used_names.contains(name));
        warnings
            .extend(unused.map(|name| Problem::new(format!("limits.{name}"), "no resource uses this limit")));
        warnings
    }

    fn advise(&self, resource: &ResourceSection, warn: &mut dyn FnMut(&str, &str)) {
        let limits = &resource.limits.0;
        for (index, used) in limits.iter().enumerate().filter(|_| limits.len() > 1) {
            if self.limit(used).is_some_and(LimitSection::delays) {
                warn(
                    &format!("limits[{index}]"),
                    "this limit delays calls, and the resource's other limits count them when they are admitted, not when they start",
                );
            }
        }
        let Some(breaker) = &resource.breaker else { return };
        if breaker.slow_call.is_some() && breaker.slow_rate.is_none() {
            warn("breaker.slow_call", "without slow_rate, slow calls are counted but never open the breaker");
        }
        if breaker.slow_call.zip(resource.timeout).is_some_and(|(slow_call, timeout)| slow_call >= timeout) {
            warn("breaker.slow_call", "calls time out before they can be slow");
        }
        if breaker.min_calls.zip(breaker.window_calls).is_some_and(|(min_calls, window)| min_calls > window) {
            warn("breaker.min_calls", "this is more than window_calls, so window_calls is the minimum");
        }
    }
}
