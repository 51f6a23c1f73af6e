//! The policy for each section of a rule file.

use weir_core::Rate;
use weir_core::internal::AdaptiveRule;

use super::RustOptions;
use super::code::{Code, Literal, Reached, builders, with_flag};
use crate::error::{At, Problem};
use crate::file::*;
use crate::generate::{Limit, require_max_keys};
use crate::settings::Terms;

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

pub(super) fn limit(limit: &Limit<'_>) -> Code {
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

pub fn breaker(section: &BreakerSection) -> Code {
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

pub fn retry(section: &RetrySection) -> Code {
    let settings = builders!(section: backoff, factor, max_backoff, jitter, deadline, max_retry_after);
    let burst = section.budget_burst.unwrap_or(DEFAULT_BUDGET_BURST);
    let budget =
        section.budget.map_or(String::new(), |budget| format!(".budget({}, {burst})", budget.literal()));
    let value = format!("Retry::new({}){settings}{budget}", section.attempts.unwrap_or(DEFAULT_ATTEMPTS));
    Code::new("Retry", with_flag(value, section.on_refusal, "on_refusal")).reached(Reached::Retry)
}

pub fn bulkhead(at: At<'_>, section: &BulkheadSection, options: &RustOptions) -> Result<Code, Problem> {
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

pub fn switch(throw: &str) -> Code {
    Code::new("Switch", format!("{{ let mut switch = Switch::new(); switch.{throw}; switch }}"))
}
