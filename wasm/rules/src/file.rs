//! The rule file's shape. The doc comments here are the descriptions in its JSON Schema.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use weir_core::internal::Mode;
use weir_core::{Duration, Priority, Rate};

#[cfg(feature = "schema")]
use crate::schema as shape;
use crate::values::{Fraction, KeySource, LimitList, Named, Network, Status, Version, deserialize};

pub(crate) const DEFAULT_BUCKETS: u32 = 10;
pub(crate) const DEFAULT_COLD_FACTOR: u32 = 3;
pub(crate) const DEFAULT_MAX_KEYS: u32 = 4_096;
pub(crate) const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
pub(crate) const DEFAULT_ATTEMPTS: u32 = 3;
pub(crate) const DEFAULT_BUDGET_BURST: u32 = 10;

/// Defines sections in which every field is optional, and an unknown one is an error.
macro_rules! sections {
    ($(#[doc = $doc:literal] $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty $(as $shape:literal)?,)+ })+) => {$(
        #[doc = $doc]
        #[derive(Clone, Debug, Default, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(!remote))]
        #[serde(default, deny_unknown_fields, remote = "Self")]
        pub(crate) struct $name {$(
            $(#[$meta])*
            $(#[cfg_attr(feature = "schema", schemars(with = $shape))])?
            pub $field: $type,
        )+}

        // The derived reader would also take a list, as the fields in order.
        deserialize! { $name, deserialize_map, "a mapping of settings",
            fn visit_map<A: MapAccess<'de>>(self, settings: A) -> Result<$name, A::Error> {
                $name::deserialize(MapAccessDeserializer::new(settings))
            }
        }
    )+};
}

/// Defines settings that are one of a few words. The first is the default.
macro_rules! choices {
    ($($name:ident { $($(#[$meta:meta])* $variant:ident,)+ })+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name {
            #[default]
            $($(#[$meta])* $variant,)+
        }
    )+};
}

choices! {
    Algorithm {
        /// A burst, then a steady rate.
        TokenBucket,
        /// Evenly spaced calls, with no burst.
        LeakyBucket,
        /// Evenly spaced calls that speed up with use.
        WarmUp,
        /// A quota for each aligned period.
        FixedWindow,
        /// An approximate count over the last period.
        SlidingWindow,
        /// A strict count over the last period.
        SlidingLog,
    }
    Counts { Cost, Calls, }
    Start { Full, Empty, }
    LimitMode { Enforce, DryRun, }
    Sheds { Normal, Low, }
}

impl Algorithm {
    /// A limit's identity, and so its saved state, depends on these.
    pub fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::WarmUp => "warm_up",
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindow => "sliding_window",
            Self::SlidingLog => "sliding_log",
        }
    }
}

sections! {
    /// A Weir rule file.
    RuleFile {
        /// Lets an editor find this schema. Weir ignores it.
        #[serde(rename = "$schema")]
        _schema: Option<String>,
        /// The file's format version: 1.
        version: Version,
        /// How an HTTP host tells who a client is.
        http: Option<HttpSection>,
        /// Limits with names. Each is one allowance, wherever it is used.
        limits: Named<LimitSection>,
        /// The things that are protected, by name.
        resources: Named<ResourceSection>,
        /// Sheds the least important calls when the whole host is under pressure.
        system: Option<SystemSection>,
    }

    /// How an HTTP host tells who a client is.
    HttpSection {
        /// How many proxies in front of this one add to X-Forwarded-For. With none, that header is ignored.
        trusted_hops: u8,
        /// Clients that no limit applies to.
        exempt: Vec<Network>,
    }

    /// The rules for one protected thing.
    ResourceSection {
        /// Which HTTP requests are calls to it. The most specific match wins.
        #[serde(rename = "match")]
        matches: Option<MatchSection>,
        /// The priority of calls that give none. Default: normal.
        priority: Priority as "shape::Priority",
        /// `dry_run` counts what would be refused, and admits it. `disabled` refuses every call.
        mode: Mode as "shape::Mode",
        /// Who may call.
        access: Option<AccessSection>,
        /// Up to 8 limits, all of which a call must pass.
        limits: LimitList,
        /// Bounds the calls in flight.
        bulkhead: Option<BulkheadSection>,
        /// Stops calls while they are failing or slow.
        breaker: Option<BreakerSection>,
        /// The HTTP statuses that count as failures.
        failure_statuses: Option<Vec<Status>>,
        /// A call that takes this long has failed.
        timeout: Option<Duration> as "shape::Duration",
        /// Tries a failed call again.
        retry: Option<RetrySection>,
        /// The HTTP response for a call that is refused or fails.
        fallback: Option<FallbackSection>,
    }

    /// Which HTTP requests are calls to a resource. All that is given must match.
    MatchSection {
        /// The host name.
        host: Option<String>,
        /// The whole path.
        path: Option<String>,
        /// The start of the path.
        path_prefix: Option<String>,
        /// The methods, such as GET.
        methods: Vec<String>,
    }

    /// An access list: `allow` or `deny`.
    AccessSection {
        /// What callers are told apart by. Default: key.
        key: KeySource,
        /// Only these are let in. A call with no key is refused.
        allow: Option<Vec<String>>,
        /// These are kept out.
        deny: Option<Vec<String>>,
    }

    /// A rate limit.
    LimitSection {
        /// How it counts. Default: token_bucket.
        algorithm: Algorithm,
        /// How many, in how long. Required.
        rate: Option<Rate> as "shape::Rate",
        /// token_bucket: how many can be spent at once. Default: the rate's count.
        burst: Option<u32>,
        /// warm_up: how long steady use takes to reach the full rate. Required.
        warm_up: Option<Duration> as "shape::Duration",
        /// warm_up: how many times slower it is when cold. Default: 3.
        cold_factor: Option<u32>,
        /// sliding_window: how many buckets the period is cut into. Default: 10.
        buckets: Option<u32>,
        /// sliding_log: how many calls it remembers one by one. Default: the rate's count, up to 1024, or 32 for each key.
        entries: Option<u32>,
        /// token_bucket, leaky_bucket, warm_up: delays a call by up to this long, instead of refusing it.
        max_wait: Option<Duration> as "shape::Duration",
        /// token_bucket, leaky_bucket, warm_up: delays a call by up to the time that this many take to drain.
        queue: Option<u32>,
        /// `calls` charges 1 for each call, whatever its cost.
        counts: Counts,
        /// token_bucket and windows: how much is kept for critical calls.
        reserve: Option<u32>,
        /// token_bucket and windows: `empty` begins with nothing to spend.
        start: Start,
        /// token_bucket and windows: locks out a caller who is refused, for this long.
        block_for: Option<Duration> as "shape::Duration",
        /// Gives each key an allowance of its own.
        key: Option<KeySource>,
        /// How many keys can be active at one time before some must share. Default: 4096.
        max_keys: Option<u32>,
        /// Other settings for these keys.
        overrides: Named<OverrideSection>,
        /// Gives the charge back when the response has one of these HTTP statuses.
        refund_on: Vec<Status>,
        /// token_bucket and fixed_window: one allowance across all machines.
        cluster: bool,
        /// `dry_run` counts what it would refuse, and admits it.
        mode: LimitMode,
    }

    /// One key's own settings. What is not given is as in the limit.
    OverrideSection {
        /// Its rate.
        rate: Option<Rate> as "shape::Rate",
        /// Its burst.
        burst: Option<u32>,
    }

    /// A bound on the calls in flight.
    BulkheadSection {
        /// How many. Required.
        max_concurrent: Option<u32>,
        /// How many more may wait, first in first out.
        queue: u16,
        /// How long they may wait. Default: as long as it takes.
        max_wait: Option<Duration> as "shape::Duration",
        /// Frees a slot whose holder has said nothing for this long, or up to a third longer. Default: never.
        max_hold: Option<Duration> as "shape::Duration",
        /// Gives each key a bulkhead of its own, with no queue.
        key: Option<KeySource>,
        /// How many keys can have calls in flight before some must share. Default: 4096.
        max_keys: Option<u32>,
    }

    /// A circuit breaker. It opens when any criterion that is set is reached.
    BreakerSection {
        /// Judges the results of this much time. Default: 10s.
        window: Option<Duration> as "shape::Duration",
        /// How many buckets `window` is cut into. Default: 10.
        buckets: Option<u32>,
        /// Judges this many of the last results, instead of a `window` of time.
        window_calls: Option<u32>,
        /// Criteria other than `consecutive_failures` wait for this many results. Default: 20, or `window_calls` if less.
        min_calls: Option<u32>,
        /// Opens at this share of failures. With no criterion set: 0.5.
        failure_rate: Option<Fraction>,
        /// A call that takes longer than this is slow.
        slow_call: Option<Duration> as "shape::Duration",
        /// Opens at this share of slow calls.
        slow_rate: Option<Fraction>,
        /// Opens at this many failures in the window.
        failure_count: Option<u32>,
        /// Opens at this many failures in a row.
        consecutive_failures: Option<u32>,
        /// How long it stays open before the first probe. Default: 5s.
        open_for: Option<Duration> as "shape::Duration",
        /// Doubles that wait after each failed probing, up to this.
        max_open_for: Option<Duration> as "shape::Duration",
        /// How many calls test the other side before it closes. Default: 1.
        probes: Option<u32>,
        /// A probe that has not reported after this long has failed. Default: 60s.
        probe_timeout: Option<Duration> as "shape::Duration",
    }

    /// Retries, with capped exponential backoff.
    RetrySection {
        /// How many attempts, the first included. Default: 3.
        attempts: Option<u32>,
        /// The pause before the first retry. Default: 100ms.
        backoff: Option<Duration> as "shape::Duration",
        /// Each pause is this many times the last. Default: 2.
        factor: Option<u32>,
        /// The pauses stop growing here. Default: 30s.
        max_backoff: Option<Duration> as "shape::Duration",
        /// Shortens each pause at random, by up to this share. Default: 0.5.
        jitter: Option<Fraction>,
        /// Holds retries to this share of first attempts. Default: no budget.
        budget: Option<Fraction>,
        /// How many retries the budget can save up. Default: 10.
        budget_burst: Option<u32>,
        /// Ends a call this long after it began, waits and attempts included.
        deadline: Option<Duration> as "shape::Duration",
        /// The longest that a Retry-After may pause the resource. Default: 60s.
        max_retry_after: Option<Duration> as "shape::Duration",
        /// Also retries a call that Weir refused.
        on_refusal: bool,
    }

    /// A fixed HTTP response.
    FallbackSection {
        /// Its status. Default: 200.
        status: Option<u16>,
        /// Its headers.
        headers: Named<String>,
        /// Its body.
        body: String,
    }

    /// System protection. It sheds low calls, then normal ones, and never critical ones.
    SystemSection {
        /// Caps the calls in flight, over all resources.
        max_concurrent: Option<u32>,
        /// Stops counting a call that has said nothing for this long, or up to a third longer. Default: never.
        max_hold: Option<Duration> as "shape::Duration",
        /// Caps the calls admitted, over all resources.
        max_rate: Option<Rate> as "shape::Rate",
        /// Sheds while the mean latency is above this.
        max_latency: Option<Duration> as "shape::Duration",
        /// Sheds while a reading that the host feeds in is past its threshold.
        gauges: Named<GaugeSection>,
        /// The time between one level of shedding and the next. Default: 1s.
        step: Option<Duration> as "shape::Duration",
    }

    /// A threshold on a reading: `above` or `below`.
    GaugeSection {
        /// There is pressure while the reading is above this.
        above: Option<f64>,
        /// There is pressure while the reading is below this.
        below: Option<f64>,
        /// The highest priority that it may shed. Default: normal.
        sheds: Sheds,
    }
}
