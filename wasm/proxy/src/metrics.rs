//! Copies the engine's counts to the proxy's metrics. Host calls are dear, so it does so in batches.

use std::fmt::Write;

use foldhash::HashMap;
use weir_core::{BreakerState, Duration, Instant, Reason, ResourceId, Stats};
use weir_rules::RuleFile;

use crate::filter::Engine;
use crate::open_keys::OpenKeys;
use crate::{Metric, Proxy};

/// A metric's number, once it has one, and how much it has been given.
type Counter = (Option<u32>, u64);

struct Published {
    /// The end of each metric's name. Envoy's `stats_tags` can make labels of such parts.
    suffix: String,
    /// In the order of [`counts`].
    metrics: Vec<Counter>,
    breaker: Option<u32>,
    concurrency_limit: Option<u32>,
    open_keys: Option<u32>,
    /// For each limit that has refused a call, or would have: its name, and those two metrics.
    limits: Vec<(String, [Counter; 2])>,
    is_behind: bool,
}

#[derive(Default)]
pub struct Metrics {
    resources: HashMap<ResourceId, Published>,
    behind: Vec<ResourceId>,
    published_at: Instant,
    open_keys: OpenKeys,
}

/// One of a resource's numbers.
enum Count {
    InFlight,
    Total(&'static str),
    /// The start of its name, and its label's value.
    Labelled(&'static str, &'static str),
}

impl Count {
    fn define(&self, proxy: &impl Proxy, suffix: &str) -> u32 {
        match self {
            Self::InFlight => proxy.define_metric(Metric::Gauge, &format!("weir_in_flight{suffix}")),
            Self::Total(name) => proxy.define_metric(Metric::Counter, &format!("weir_{name}_total{suffix}")),
            Self::Labelled(name, label) => {
                proxy.define_metric(Metric::Counter, &format!("weir_{name}.{label}{suffix}"))
            }
        }
    }
}

fn counts(stats: &Stats) -> impl Iterator<Item = (Count, u64)> {
    let totals = stats.totals().map(|(name, count)| (Count::Total(name), count));
    let refusals = Reason::REFUSALS.iter().flat_map(|&reason| {
        [
            (Count::Labelled("refused_total.reason", reason.name()), stats.refused(reason)),
            (Count::Labelled("would_refuse_total.reason", reason.name()), stats.would_refuse(reason)),
        ]
    });
    let fallbacks =
        stats.fallbacks().map(|(cause, count)| (Count::Labelled("fallbacks_total.cause", cause), count));
    [(Count::InFlight, stats.in_flight())].into_iter().chain(totals).chain(refusals).chain(fallbacks)
}

/// A label, as a part of a name. Anything but a letter, a digit, `_` and `-` is written as `_` and its bytes in hexadecimal.
fn label(name: &str, value: &str) -> String {
    value.bytes().fold(format!(".{name}."), |mut name, byte| {
        _ = match byte {
            b'_' | b'-' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => name.write_char(byte.into()),
            _ => write!(name, "_{byte:02x}"),
        };
        name
    })
}

impl Metrics {
    /// The least time between batches.
    pub const DELAY: Duration = Duration::from_millis(50);

    pub fn add(&mut self, resource: ResourceId, name: &str) {
        let blank = || Published {
            suffix: label("resource", name),
            metrics: Vec::new(),
            breaker: None,
            concurrency_limit: None,
            open_keys: None,
            limits: Vec::new(),
            is_behind: false,
        };
        self.resources.entry(resource).or_insert_with(blank);
    }

    /// Notes that a resource's counts have changed.
    pub fn touch(&mut self, resource: ResourceId) {
        if let Some(published) = self.resources.get_mut(&resource).filter(|published| !published.is_behind) {
            published.is_behind = true;
            self.behind.push(resource);
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    /// A batch of many resources waits longer, for up to two seconds.
    pub fn is_due(&self, now: Instant) -> bool {
        let wait = Duration::from_millis(4 * self.behind.len().min(500) as u64);
        self.is_behind() && now >= self.published_at + wait.max(Self::DELAY)
    }

    pub fn publish<P: Proxy>(&mut self, proxy: &P, rules: &RuleFile, engine: &mut Engine<P>, now: Instant) {
        self.published_at = now;
        for resource in std::mem::take(&mut self.behind) {
            let Some(published) = self.resources.get_mut(&resource) else { continue };
            published.is_behind = false;
            if published.metrics.is_empty() {
                published.metrics.resize(counts(&Stats::new()).count(), (None, 0));
                if let Some(state) = engine.breaker_state(now, resource) {
                    published.set_breaker(proxy, state);
                }
            }
            if let Some(limit) = engine.concurrency_limit(now, resource) {
                let define = || {
                    proxy.define_metric(Metric::Gauge, &format!("weir_concurrency_limit{}", published.suffix))
                };
                proxy.set_metric(*published.concurrency_limit.get_or_insert_with(define), limit.into());
            }
            if rules.has_keyed_breaker(engine.position(Some(resource))) {
                self.open_keys.touch(resource);
            }
            for (name, limit) in rules.limit_stats(engine, resource) {
                published.count_limit(proxy, name, [limit.refused(), limit.would_refuse()]);
            }
            let Some(stats) = engine.stats(resource) else { continue };
            for ((kind, count), (metric, given)) in counts(stats).zip(&mut published.metrics) {
                // Those with a label appear when they first rise, since most never do.
                if count == *given && (metric.is_some() || matches!(kind, Count::Labelled(..))) {
                    continue;
                }
                let define = || kind.define(proxy, &published.suffix);
                let (metric, change) = (*metric.get_or_insert_with(define), count as i64 - *given as i64);
                if change > 0 || change < 0 && matches!(kind, Count::InFlight) {
                    proxy.add_to_metric(metric, change);
                }
                *given = count;
            }
        }
    }

    pub fn count_open_keys<P: Proxy>(&mut self, proxy: &P, engine: &mut Engine<P>, now: Instant) {
        self.open_keys.count(engine, now, &mut |resource, keys| {
            let Some(Published { open_keys, suffix, .. }) = self.resources.get_mut(&resource) else { return };
            let define = || proxy.define_metric(Metric::Gauge, &format!("weir_open_keys{suffix}"));
            proxy.set_metric(*open_keys.get_or_insert_with(define), keys.into());
        });
    }

    pub fn set_breaker(&mut self, proxy: &impl Proxy, resource: ResourceId, state: BreakerState) {
        if let Some(published) = self.resources.get_mut(&resource) {
            published.set_breaker(proxy, state);
        }
    }
}

impl Published {
    fn count_limit(&mut self, proxy: &impl Proxy, name: &str, counts: [u64; 2]) {
        if counts != [0; 2] && !self.limits.iter().any(|(known, _)| known == name) {
            self.limits.push((name.into(), Default::default()));
        }
        let Some((_, metrics)) = self.limits.iter_mut().find(|(known, _)| known == name) else { return };
        for ((kind, count), (metric, given)) in
            ["refused", "would_refuse"].into_iter().zip(counts).zip(metrics)
        {
            if count > *given {
                let name = || format!("weir_limit_{kind}_total{}{}", label("limit", name), self.suffix);
                let metric = *metric.get_or_insert_with(|| proxy.define_metric(Metric::Counter, &name()));
                proxy.add_to_metric(metric, (count - *given) as i64);
            }
            *given = count;
        }
    }

    fn set_breaker(&mut self, proxy: &impl Proxy, state: BreakerState) {
        let define = || proxy.define_metric(Metric::Gauge, &format!("weir_breaker_state{}", self.suffix));
        proxy.set_metric(*self.breaker.get_or_insert_with(define), state as u64);
    }
}
