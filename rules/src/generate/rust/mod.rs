//! Rust for `weir-embedded`: the guards that one would write by hand.

use weir_core::internal::{AdaptiveRule, LimitRule, Mode};
use weir_core::{Duration, Priority, Rate};

use super::names::{Names, camel_case, constant};
use super::{Firmware, Limit, Resource, access_keys, require_max_keys};
use crate::error::{At, Problem};
use crate::file::*;
use crate::settings::Terms;
use crate::values::Fraction;

/// The most policies in one tuple.
const TUPLE: usize = 8;

/// How [`RuleFile::to_rust`](crate::RuleFile::to_rust) shares its guards. By default each is an `AsyncShared`, on embassy's clock.
#[derive(Clone, Debug, Default)]
pub struct RustOptions {
    clock: Option<String>,
    is_blocking: bool,
}

impl RustOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses another clock: the path of a type that implements `ConstClock`, such as `crate::Uptime`.
    #[must_use]
    pub fn clock(self, path: &str) -> Self {
        Self { clock: Some(path.into()), ..self }
    }

    /// Makes each guard a `Shared`, which is smaller, and which no task can await.
    #[must_use]
    pub fn blocking(self) -> Self {
        Self { is_blocking: true, ..self }
    }
}

/// A value, as Rust writes it.
trait Literal {
    fn literal(&self) -> String;
}

impl Literal for u32 {
    fn literal(&self) -> String {
        self.to_string()
    }
}

impl Literal for Duration {
    fn literal(&self) -> String {
        match self.as_micros() {
            micros if micros % 1_000_000 == 0 => format!("Duration::from_secs({})", micros / 1_000_000),
            micros if micros % 1_000 == 0 => format!("Duration::from_millis({})", micros / 1_000),
            micros => format!("Duration::from_micros({micros})"),
        }
    }
}

impl Literal for Rate {
    fn literal(&self) -> String {
        format!("Rate::new({}, {})", self.count(), self.period().literal())
    }
}

impl Literal for Fraction {
    fn literal(&self) -> String {
        format!("Share::millionths({})", self.0.as_millionths())
    }
}

/// A call of the builder method of the same name, for each listed setting that the section gives.
macro_rules! builders {
    ($section:ident: $($setting:ident),+) => {
        [$($section.$setting.map(|value| format!(".{}({})", stringify!($setting), value.literal()))),+]
            .into_iter()
            .flatten()
            .collect::<String>()
    };
}

/// Some code with a flag's method after it, if the flag is set.
fn with_flag(code: String, is_set: bool, method: &str) -> String {
    if is_set { format!("{code}.{method}()") } else { code }
}

/// A policy: its type, its value, and what has to be reached inside it.
#[derive(Default)]
struct Code {
    type_name: String,
    value: String,
    /// Each with the way to it from this policy, such as `.inner().1`.
    inside: Vec<(String, Reached)>,
}

enum Reached {
    /// A policy whose state is saved, with its name and its type.
    State(String, String),
    Retry,
    Table,
}

impl Code {
    fn new(type_name: impl Into<String>, value: String) -> Self {
        Self { type_name: type_name.into(), value, inside: Vec::new() }
    }

    fn reached(mut self, what: Reached) -> Self {
        self.inside.push((String::new(), what));
        self
    }

    fn saved_as(self, name: String) -> Self {
        let type_name = self.type_name.clone();
        self.reached(Reached::State(name, type_name))
    }

    /// Puts it inside `WRAPPER<_, PARAMETERS>`, made by `WRAPPER::new(_, ARGUMENTS)`, whose `way` leads back to it.
    fn wrap(self, wrapper: &str, (parameters, arguments): (&str, &str), way: &str) -> Self {
        Self {
            type_name: format!("{wrapper}<{}{parameters}>", self.type_name),
            value: format!("{wrapper}::new({}{arguments})", self.value),
            inside: self.inside.into_iter().map(|(rest, what)| (format!("{way}{rest}"), what)).collect(),
        }
    }

    fn keyed(self, max_keys: u32) -> Self {
        self.wrap("Keyed", (&format!(", {}", LimitRule::slots_for(max_keys)), ", 0"), "")
            .reached(Reached::Table)
    }

    /// One policy stays as it is, and too many are nested.
    fn tuple(mut all: Vec<Self>) -> Self {
        while all.len() > TUPLE {
            let mut rest = all.into_iter().peekable();
            all = std::iter::from_fn(|| {
                rest.peek().is_some().then(|| Self::tuple(rest.by_ref().take(TUPLE).collect()))
            })
            .collect();
        }
        if all.len() == 1 {
            return all.remove(0);
        }
        let types: Vec<_> = all.iter().map(|one| one.type_name.as_str()).collect();
        let lines: String =
            all.iter().map(|one| format!("\n    {},", one.value.replace('\n', "\n    "))).collect();
        let mut tuple = Self::new(format!("({})", types.join(", ")), format!("({lines}\n)"));
        for (index, one) in all.into_iter().enumerate() {
            tuple.inside.extend(one.inside.into_iter().map(|(rest, what)| (format!(".{index}{rest}"), what)));
        }
        tuple
    }
}

fn limiter(limit: &Limit<'_>, terms: Terms) -> Code {
    let (section, rate) = (limit.section, Rate::new(terms.rate.count, terms.rate.length()).literal());
    let (name, parameter, arguments) = match section.algorithm {
        Algorithm::TokenBucket => {
            ("TokenBucket", None, format!(", {}", terms.burst.unwrap_or(terms.rate.count)))
        }
        Algorithm::LeakyBucket => ("LeakyBucket", None, String::new()),
        Algorithm::WarmUp => {
            let (warm_up, cold_factor) =
                (section.warm_up.unwrap_or_default(), section.cold_factor.unwrap_or(DEFAULT_COLD_FACTOR));
            ("WarmUp", None, format!(", {}, {cold_factor}", warm_up.literal()))
        }
        Algorithm::FixedWindow => ("FixedWindow", None, String::new()),
        Algorithm::SlidingWindow => {
            ("SlidingWindow", Some(section.buckets.unwrap_or(DEFAULT_BUCKETS)), String::new())
        }
        Algorithm::SlidingLog => ("SlidingLog", Some(limit.entries), String::new()),
    };
    let value =
        format!("{name}::new({rate}{arguments}){}", builders!(section: max_wait, queue, reserve, block_for));
    let value = with_flag(value, section.start == Start::Empty, "start_empty");
    let value = with_flag(value, section.counts == Counts::Calls, "count_calls");
    Code::new(parameter.map_or(name.into(), |size| format!("{name}<{size}>")), value)
}

fn limit(limit: &Limit<'_>) -> Code {
    let mut code = limiter(limit, limit.terms);
    let named_type = code.type_name.clone();
    if let Some(max_keys) = limit.section.max_keys {
        code = code.keyed(max_keys);
    }
    if !limit.overrides.is_empty() {
        let line = |(key, terms): &(String, Terms)| {
            format!("\n    (Key::text({key:?}), {}),", limiter(limit, *terms).value)
        };
        let list = format!(", [{}\n]", limit.overrides.iter().map(line).collect::<String>());
        code = code.wrap(
            "Overrides",
            (&format!(", {named_type}, {}", limit.overrides.len()), &list),
            ".everyone()",
        );
    }
    code = code.saved_as(limit.saved_as.clone());
    if limit.section.mode == LimitMode::DryRun { code.wrap("DryRun", ("", ""), ".inner()") } else { code }
}

fn breaker(section: &BreakerSection) -> Code {
    let probes =
        section.probes.filter(|probes| *probes != 1).map_or(String::new(), |probes| format!(", {probes}"));
    let (name, size, window) = match section.window_calls {
        Some(calls) => ("CountBreaker", calls, String::new()),
        None => (
            "TimeBreaker",
            section.buckets.unwrap_or(DEFAULT_BUCKETS),
            section.window.unwrap_or(DEFAULT_WINDOW).literal(),
        ),
    };
    let criteria = builders!(section: min_calls, failure_rate, slow_call, slow_rate, failure_count, consecutive_failures);
    let waits = builders!(section: open_for, max_open_for, probe_timeout);
    Code::new(
        format!("{name}<{size}{probes}>"),
        format!("{name}::<{size}{probes}>::new({window}){criteria}{waits}"),
    )
}

fn retry(section: &RetrySection) -> Code {
    let settings = builders!(section: backoff, factor, max_backoff, jitter, deadline, max_retry_after);
    let burst = section.budget_burst.unwrap_or(DEFAULT_BUDGET_BURST);
    let budget =
        section.budget.map_or(String::new(), |budget| format!(".budget({}, {burst})", budget.literal()));
    let value = format!("Retry::new({}){settings}{budget}", section.attempts.unwrap_or(DEFAULT_ATTEMPTS));
    Code::new("Retry", with_flag(value, section.on_refusal, "on_refusal")).reached(Reached::Retry)
}

fn bulkhead(at: At<'_>, section: &BulkheadSection, options: &RustOptions) -> Result<Code, Problem> {
    let calls = section.max_concurrent.unwrap_or_default();
    require_max_keys(at, section.key.as_ref(), section.max_keys)?;
    at.require(
        section.queue == 0 || !options.is_blocking,
        "queue",
        "no call can wait in the queue of a blocking guard",
    )?;
    at.require(
        section.queue == 0 || section.key.is_none(),
        "queue",
        "on a chip, a bulkhead with a key has no queue",
    )?;
    if section.adaptive {
        at.require(
            section.max_hold.is_none(),
            "max_hold",
            "on a chip, an adaptive bulkhead's slots cannot expire",
        )?;
        let least = section.min_concurrent.unwrap_or(AdaptiveRule::DEFAULT_MIN_CONCURRENT.min(calls));
        return Ok(Code::new("AdaptiveBulkhead", format!("AdaptiveBulkhead::new({least}, {calls})")));
    }
    if section.max_hold.is_none() && section.key.is_none() {
        at.check(weir_core::Bulkhead::try_new(calls))?;
        return Ok(Code::new("Bulkhead", format!("Bulkhead::new({calls})")));
    }
    let slots = Code::new(
        "ExpiringBulkhead",
        format!("ExpiringBulkhead::new({calls}){}", builders!(section: max_hold)),
    );
    Ok(section.max_keys.into_iter().fold(slots, Code::keyed))
}

fn switch(throw: &str) -> Code {
    Code::new("Switch", format!("{{ let mut switch = Switch::new(); switch.{throw}; switch }}"))
}

/// The source so far.
struct Source<'a> {
    options: &'a RustOptions,
    names: Names,
    items: Vec<String>,
    /// Each with its name.
    states: Vec<(String, Code)>,
    seeding: Vec<String>,
}

impl Source<'_> {
    /// Notes what must be saved or seeded in a `static`, whose `with` takes a closure with these parameters.
    fn reach(&mut self, name: &str, parameters: &str, inside: Vec<(String, Reached)>) {
        for (way, what) in inside {
            let policy = if way.is_empty() || way.ends_with(')') {
                format!("guard{way}")
            } else {
                format!("&mut guard{way}")
            };
            let with = |action: &str| format!("{name}.with(|{parameters}| {action})");
            match what {
                Reached::State(name, type_name) => {
                    let value =
                        format!("Named::new({name:?}, |visit| {})", with(&format!("visit({policy})")));
                    self.states.push((name, Code::new(format!("Named<{type_name}>"), value)));
                }
                Reached::Retry => self
                    .seeding
                    .push(with(&format!("{{ let retry = {policy}; *retry = retry.clone().seed(seed) }}"))),
                Reached::Table => self.seeding.push(with(&format!("guard{way}.reseed(seed)"))),
            }
        }
    }

    /// Puts a policy in a `static` of its own, and returns the type and the value of a reference to that.
    fn share(&mut self, path: &str, label: &str, doc: &str, code: Code) -> Result<(String, String), Problem> {
        let (name, type_name) =
            (self.names.take(path, label, constant)?, format!("SharedPolicy<{}>", code.type_name));
        self.items
            .push(format!("/// {doc}\npub static {name}: {type_name} = SharedPolicy::new({});", code.value));
        self.reach(&name, "guard", code.inside);
        Ok((format!("&'static {type_name}"), format!("&{name}")))
    }

    fn system(&mut self, section: &SystemSection) -> Result<Option<(String, String)>, Problem> {
        At("system").require(
            section.max_hold.is_none(),
            "max_hold",
            "on a chip, these slots cannot expire",
        )?;
        let mut gauges = Vec::new();
        for (index, (name, gauge)) in section.gauges.iter().enumerate() {
            let (path, (side, threshold)) = (
                format!("system.gauges.{name}"),
                gauge.above.map_or(("below", gauge.below), |_| ("above", gauge.above)),
            );
            let threshold = threshold.unwrap_or_default();
            At(&path).require(
                threshold.fract() == 0.0,
                side,
                "a chip's readings are whole numbers, such as millivolts",
            )?;
            let name = self.names.take(&path, &format!("{name} gauge"), constant)?;
            self.items.push(format!(
                "/// The index to give `set_gauge`, on `SYSTEM`.\npub const {name}: usize = {index};"
            ));
            gauges.push(with_flag(
                format!("Gauge::{side}({threshold})"),
                gauge.sheds == Sheds::Low,
                "sheds_only_low",
            ));
        }
        let caps = builders!(section: max_concurrent, max_rate, max_latency);
        if caps.is_empty() && gauges.is_empty() {
            return Ok(None);
        }
        let value =
            format!("SystemProtection::new([{}]){caps}{}", gauges.join(", "), builders!(section: step));
        let code = Code::new(format!("SystemProtection<{}>", gauges.len()), value);
        self.share("system", "system", "System protection, which every guard has.", code).map(Some)
    }

    /// The order of its policies is the engine's.
    fn resource(
        &mut self,
        resource: &Resource<'_>,
        system: Vec<Code>,
        limits: Vec<Code>,
    ) -> Result<(), Problem> {
        let (section, mut all) = (resource.section, Vec::new());
        for (path, list) in &resource.access {
            let (kind, keys) = access_keys(path, list)?;
            let keys: Vec<_> = keys.iter().map(|key| format!("Key::text({key:?})")).collect();
            all.push(Code::new("AccessList<'static>", format!("AccessList::{kind}(&[{}])", keys.join(", "))));
        }
        all.extend((section.mode == Mode::Disabled).then(|| switch("switch_off()")));
        all.extend(system);
        all.extend(section.retry.iter().map(|section| retry(section).saved_as(resource.saved_as("retry"))));
        all.extend(
            section.breaker.iter().map(|section| breaker(section).saved_as(resource.saved_as("breaker"))),
        );
        if let Some(section) = &section.bulkhead {
            all.push(bulkhead(At(&format!("{}.bulkhead", resource.path)), section, self.options)?);
        }
        all.extend(limits);
        all.extend(
            section
                .timeout
                .map(|timeout| Code::new("Timeout", format!("Timeout::new({})", timeout.literal()))),
        );

        let mut code =
            if all.is_empty() { Code::new("Switch", "Switch::new()".into()) } else { Code::tuple(all) };
        if let Some(section) = section.bulkhead.as_ref().filter(|section| section.queue > 0) {
            code = code.wrap("Queued", (&format!(", {}", section.queue), ""), ".inner()");
            code.value += &builders!(section: max_wait);
        }
        if section.priority != Priority::Normal {
            code = code.wrap(
                "DefaultPriority",
                ("", &format!(", Priority::{:?}", section.priority)),
                ".inner()",
            );
        }

        let name = self.names.take(&resource.path, resource.name, constant)?;
        let alias = self.names.take(&resource.path, &format!("{} guard", resource.name), camel_case)?;
        let shared = if self.options.is_blocking { "Shared" } else { "AsyncShared" };
        let clock = self.options.clock.as_deref().unwrap_or("EmbassyClock");
        self.items.push(format!(
            "/// The type of [`{name}`].\npub type {alias} = {shared}<{}, {clock}>;\n\
             /// A resource's guard.\npub static {name}: {alias} = {shared}::new({});",
            code.type_name, code.value
        ));
        self.reach(&name, "guard, _", code.inside);
        Ok(())
    }

    fn finish(mut self) -> String {
        // By name, so that moving a resource in the file leaves the snapshot as it was.
        self.states.sort_by(|first, second| first.0.cmp(&second.0));
        let Code { type_name, value, .. } =
            Code::tuple(self.states.into_iter().map(|(_, code)| code).collect());
        let (value, seeding) = (
            value.replace('\n', "\n    "),
            self.seeding.iter().map(|line| format!("\n    {line};")).collect::<String>(),
        );
        self.items.push(format!(
            "/// All that outlives sleep.\npub type State = {type_name};\n\n\
             /// How many bytes a snapshot of [`state`] takes.\npub const SNAPSHOT_LEN: usize = <State as Snapshot>::SNAPSHOT_LEN;\n\n\
             /// Every guard's state, to `snapshot` and `resume`, or to `save` and `restore` by name.\n\
             pub const fn state() -> State {{\n    {value}\n}}\n\n\
             /// Seeds retries and tables of keys. Call it first, with a number of this device's own.\n\
             pub fn seed(seed: u64) {{{seeding}\n}}"
        ));
        format!(
            "// Generated by Weir from a rule file. Change that, and not this.\n\n\
             #[allow(unused_imports)]\npub use self::generated::*;\n\n\
             #[rustfmt::skip]\n#[allow(unused, clippy::all, clippy::pedantic)]\nmod generated {{\n\nuse weir_embedded::*;\n\n{}\n\n}}\n",
            self.items.join("\n\n")
        )
    }
}

pub(super) fn source(firmware: &Firmware<'_>, options: &RustOptions) -> Result<String, Problem> {
    let mut source = Source {
        options,
        names: Names::default(),
        items: Vec::new(),
        states: Vec::new(),
        seeding: Vec::new(),
    };
    source.names.take("the snapshot's length", "snapshot len", constant)?;
    let section = firmware.file.system.as_ref();
    let protection = section.map(|section| source.system(section)).transpose()?.flatten();
    let floor = section.and_then(|section| section.switch_off_below).filter(|floor| *floor > Priority::Low);

    // A limit that only one resource has is in its tuple, and needs no lock of its own.
    let mut shared = Vec::new();
    for one in &firmware.limits {
        let doc = "One allowance, which several guards have.";
        shared
            .push((one.users > 1).then(|| source.share(&one.path, &one.label, doc, limit(one))).transpose()?);
    }
    let refer = |(type_name, value): &(String, String)| Code::new(type_name, value.clone());
    for resource in &firmware.resources {
        let switch = floor.map(|floor| switch(&format!("switch_off_below(Priority::{floor:?})")));
        let system = switch.into_iter().chain(protection.iter().map(refer)).collect();
        let limit = |position: &usize| {
            shared[*position].as_ref().map_or_else(|| limit(&firmware.limits[*position]), refer)
        };
        source.resource(resource, system, resource.limits.iter().map(limit).collect())?;
    }
    Ok(source.finish())
}
