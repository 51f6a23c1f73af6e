//! What is allowed in a rule file but probably not meant, and what a host cannot honour.

use std::collections::BTreeSet;

use weir_core::Duration;

use crate::error::{At, Problem};
use crate::file::{DEFAULT_WINDOW, Document, LimitMode, LimitSection, ResourceSection};
use crate::key::{KeyPart, KeySource};
use crate::values::LimitUse;

/// A part of the rule file that not every host can honour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// `http`, `match`, `cost`, `cost_header`, `failure_statuses`, `refund_on` and `fallback`.
    Http,
    /// `retry`.
    Retry,
    /// `cluster: true`.
    Cluster,
    /// `system.gauges`.
    Gauges,
    /// `key: key`, which the caller supplies.
    GivenKeys,
}

fn has_given_part(source: Option<&KeySource>) -> bool {
    source.is_some_and(|source| source.parts().iter().any(|part| matches!(part, KeyPart::Given)))
}

impl LimitSection {
    /// A bound on the calls that it admits in this time, from all callers together.
    fn most_calls_in(&self, time: Duration) -> Option<u64> {
        let rate = self.rate.filter(|_| self.key.is_none() && self.mode == LimitMode::Enforce)?;
        let periods = time.as_micros().div_ceil(rate.period().as_micros());
        Some(
            periods
                .saturating_mul(rate.count().into())
                .saturating_add(self.burst.unwrap_or(rate.count()).into()),
        )
    }

    pub fn delays(&self) -> bool {
        (self.max_wait.is_some() || self.queue.is_some())
            && self.max_wait != Some(Duration::ZERO)
            && self.queue != Some(0)
    }
}

impl Document {
    pub fn limit<'a>(&'a self, used: &'a LimitUse) -> Option<&'a LimitSection> {
        match used {
            LimitUse::Named(name) => self.limits.named(name),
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
            let access_key = resource.access.as_ref().map(|access| &access.key);
            let bulkhead_key = resource.bulkhead.as_ref().and_then(|slots| slots.key.as_ref());
            let settings = [
                (".match", Feature::Http, resource.matches.is_some()),
                (".cost", Feature::Http, resource.cost.is_some()),
                (".cost_header", Feature::Http, resource.cost_header.is_some()),
                (".access.key", Feature::GivenKeys, has_given_part(access_key)),
                (".bulkhead.key", Feature::GivenKeys, has_given_part(bulkhead_key)),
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
                    (".key", Feature::GivenKeys, has_given_part(limit.key.as_ref())),
                    (".cluster", Feature::Cluster, limit.cluster),
                ],
            );
        }
        paths
    }

    /// Finds paths that are written as a router's templates, such as `/users/:id` or `/users/{id}`.
    pub fn route_warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (name, resource) in self.resources.iter() {
            let Some(matches) = &resource.matches else { continue };
            let field = if matches.path.is_some() { "path" } else { "path_prefix" };
            let path = matches.path.as_deref().or(matches.path_prefix.as_deref()).unwrap_or_default();
            let is_parameter =
                |part: &&str| matches!(part.as_bytes(), [b':' | b'{' | b'<' | b'[' | b'(', _, ..]);
            if let Some(parameter) = path.split('/').find(is_parameter) {
                warnings.push(Problem::new(
                    &format!("resources.{name}.match.{field}"),
                    &format!(
                        "`{parameter}` matches only that very text, since a path has no parameters; end a path_prefix before it"
                    ),
                ));
            }
        }
        warnings
    }

    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = self.route_warnings();
        let mut used_names = BTreeSet::new();
        for (name, resource) in self.resources.iter() {
            self.advise(resource, &mut |field, message| {
                warnings.push(Problem::new(&format!("resources.{name}.{field}"), message))
            });
            used_names.extend(resource.limits.0.iter().filter_map(|used| match used {
                LimitUse::Named(name) => Some(name.as_str()),
                LimitUse::Inline(_) => None,
            }));
        }
        let unused = self.limits.names().filter(|name| !used_names.contains(name));
        warnings.extend(
            unused.map(|name| Problem::new(&format!("limits.{name}"), "no resource uses this limit")),
        );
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
        let fewest = breaker.rule(At("")).map_or(0, |rule| u64::from(rule.fewest_calls()));
        if breaker.min_calls.is_none() && breaker.failure_count.is_some_and(|count| u64::from(count) < fewest)
        {
            warn(
                "breaker.failure_count",
                &format!("failures count only once there are {fewest} calls; set min_calls"),
            );
        }
        let window = breaker.window.unwrap_or(DEFAULT_WINDOW);
        let starves = |limit: &LimitSection| limit.most_calls_in(window).is_some_and(|most| most < fewest);
        let needs_minimum = breaker.window_calls.is_none() && breaker.consecutive_failures.is_none();
        if needs_minimum && limits.iter().filter_map(|used| self.limit(used)).any(starves) {
            warn(
                "breaker.min_calls",
                &format!("the limits let fewer than {fewest} calls into a window, so it never opens"),
            );
        }
        if breaker.min_calls.zip(breaker.window_calls).is_some_and(|(min_calls, window)| min_calls > window) {
            warn("breaker.min_calls", "this is more than window_calls, so window_calls is the minimum");
        }
    }
}
