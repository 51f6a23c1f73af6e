//! Builds the engine's plan from a parsed file, giving each allowance the identity that its state is kept under.

use std::collections::{BTreeSet, BinaryHeap};

use weir_core::internal::{
    Access, BreakerRule, Limit, LimitRef, LimitRule, Lists, Plan, Queue, Resource, RetryRule, Site, System,
    identify,
};
use weir_core::{Duration, Stats};

use crate::error::{At, Problem, suggestion};
use crate::file::{
    AccessSection, BulkheadSection, LimitMode, LimitSection, ResourceSection, RuleFile, SystemSection,
};
use crate::settings::{check_named_key, max_keys};
use crate::values::{KeySource, LimitUse, first_repeat};
use crate::{MAX_KEY_SOURCES, MAX_STATE_BYTES};

// Saved state is found by identities that are built from these, so they never change.
const RESOURCES: u64 = 0;
const NAMED_LIMITS: u64 = 1;

/// A plan's lists, on the heap.
#[derive(Debug)]
pub struct Heap;

impl Lists for Heap {
    type List<T> = Vec<T>;
}

pub(crate) struct Compiled {
    pub plan: Plan<Heap>,
    pub key_sources: Vec<KeySource>,
}

struct Compiler<'a> {
    file: &'a RuleFile,
    /// The Unix time at which the clock read zero.
    utc_offset: Option<Duration>,
    limits: Vec<Limit<Heap>>,
    named_limits: BTreeSet<&'a str>,
    key_sources: Vec<KeySource>,
    /// The path of the allowance that takes the most memory, and its bytes.
    largest: (String, u64),
}

/// One heapsort serves every type: the standard sort adds 5 KB to a wasm module for each.
fn sorted<T>(items: Vec<T>, key: impl Fn(&T) -> Vec<u8>) -> Vec<T> {
    let order: BinaryHeap<_> = items.iter().map(key).zip(0..).collect();
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    order.into_sorted_vec().into_iter().filter_map(|(_, index): (_, usize)| items[index].take()).collect()
}

pub(crate) fn compile(file: &RuleFile, utc_offset: Option<Duration>) -> Result<Compiled, Problem> {
    let mut compiler = Compiler {
        file,
        utc_offset,
        limits: Vec::new(),
        named_limits: BTreeSet::new(),
        key_sources: Vec::new(),
        largest: (String::new(), 0),
    };
    for (name, limit) in file.limits.iter() {
        compiler.limit(At(&format!("limits.{name}")), identify(NAMED_LIMITS, name.as_bytes()), limit)?;
        compiler.named_limits.insert(name);
    }
    let resources = file.resources.iter().map(|(name, section)| compiler.resource(name, section));
    let resources = resources.collect::<Result<Vec<_>, _>>()?;
    check_matches_differ(file)?;

    let (at, no_system) = (At("system"), SystemSection::default());
    let section = file.system.as_ref().unwrap_or(&no_system);
    let system = System { site: Site::new(0), rule: section.rule(at)?, gauges: section.gauges(at)? };

    let resources = sorted(resources, |resource| resource.site.id().to_be_bytes().into());
    let limits = sorted(compiler.limits, |limit| limit.site.id().to_be_bytes().into());
    let plan = Plan::new(system, resources, limits);
    let (bytes, (path, largest)) = (plan.words().saturating_mul(8), compiler.largest);
    if bytes > MAX_STATE_BYTES {
        let [bytes, largest, limit] = [bytes, largest, MAX_STATE_BYTES].map(|bytes| bytes.div_ceil(1 << 20));
        let message = format!(
            "the rules need {bytes} MiB of memory, and the limit is {limit} MiB; this takes the most ({largest} MiB), so lower its max_keys"
        );
        return Err(Problem::new(path, message));
    }
    Ok(Compiled { plan, key_sources: compiler.key_sources })
}

fn check_matches_differ(file: &RuleFile) -> Result<(), Problem> {
    let mut routes = Vec::new();
    for (name, section) in file.resources.iter() {
        let Some(matches) = &section.matches else { continue };
        let any_method = ["*".to_owned()];
        for method in if matches.methods.is_empty() { &any_method[..] } else { &matches.methods } {
            let host = matches.host.as_deref().unwrap_or_default().to_ascii_lowercase();
            let path = matches
                .path
                .clone()
                .unwrap_or_else(|| format!("{}*", matches.path_prefix.as_deref().unwrap_or("/")));
            routes.push((name, format!("{method} {host}{path}")));
        }
    }
    let Some((index, route)) = first_repeat(&mut routes.iter().map(|(_, route)| route.as_str())) else {
        return Ok(());
    };
    let first = routes.iter().find(|(_, other)| other == route).map_or("", |(name, _)| name);
    Err(Problem::new(
        format!("resources.{}.match", routes[index].0),
        format!("\"{first}\" already matches {route}"),
    ))
}

impl Compiler<'_> {
    fn key_index(&mut self, at: At<'_>, source: &KeySource) -> Result<usize, Problem> {
        if let Some(index) = self.key_sources.iter().position(|known| known == source) {
            return Ok(index);
        }
        if self.key_sources.len() == MAX_KEY_SOURCES {
            return Err(at.fault("key", format!("a file can use at most {MAX_KEY_SOURCES} different keys")));
        }
        self.key_sources.push(source.clone());
        Ok(self.key_sources.len() - 1)
    }

    fn allowance(
        &mut self,
        at: At<'_>,
        id: u64,
        rule: LimitRule,
        key: Option<&KeySource>,
        keys: Option<u32>,
    ) -> Result<Limit<Heap>, Problem> {
        let key = key.map(|source| self.key_index(at, source)).transpose()?.zip(max_keys(at, key, keys)?);
        let rule = self.utc_offset.map_or(rule, |offset| rule.aligned(offset));
        let limit = Limit { site: Site::new(id), rule, key, is_dry_run: false, overrides: Vec::new() };
        if limit.state_bytes() > self.largest.1 {
            self.largest = (at.0.into(), limit.state_bytes());
        }
        Ok(limit)
    }

    fn limit(&mut self, at: At<'_>, id: u64, section: &LimitSection) -> Result<(), Problem> {
        let rate = section.rate(at)?;
        let rule = section.rule(at, rate, section.burst)?;
        let mut limit = self.allowance(at, id, rule, section.key.as_ref(), section.max_keys)?;
        limit.is_dry_run = section.mode == LimitMode::DryRun;

        for (key, own) in section.overrides.iter() {
            let source = section
                .key
                .as_ref()
                .ok_or_else(|| at.fault("overrides", "overrides need a key, such as key: ip"))?;
            check_named_key(at, "overrides", source, key)?;
            let (at, id) = (At(&format!("{}.overrides.{key}", at.0)), identify(id, key.as_bytes()));
            let rule = section.rule(at, own.rate.unwrap_or(rate), own.burst.or(section.burst))?;
            let own = self.allowance(at, id, rule, None, None)?;
            self.limits.push(own);
            limit.overrides.push((key.as_bytes().to_vec(), LimitRef::new(id)));
        }
        limit.overrides = sorted(limit.overrides, |(key, _)| key.clone());
        self.limits.push(limit);
        Ok(())
    }

    /// A limit is known by its name, or else by its resource, algorithm, key and order among equals.
    fn limits(&mut self, at: At<'_>, resource: u64, uses: &[LimitUse]) -> Result<Vec<LimitRef>, Problem> {
        let mut ids = Vec::new();
        for (index, used) in uses.iter().enumerate() {
            let at = At(&format!("{}.limits[{index}]", at.0));
            ids.push(match used {
                LimitUse::Named(name) => {
                    let id = identify(NAMED_LIMITS, name.as_bytes());
                    if !self.named_limits.contains(name.as_str()) {
                        let hint = suggestion(name, self.file.limits.names());
                        return Err(Problem::new(
                            at.0,
                            format!("there is no \"{name}\" under the top-level `limits`{hint}"),
                        ));
                    }
                    if ids.contains(&id) {
                        return Err(Problem::new(at.0, format!("\"{name}\" is here twice")));
                    }
                    id
                }
                LimitUse::Inline(section) => {
                    let key = section.key.as_ref().map(ToString::to_string).unwrap_or_default();
                    let mut id =
                        identify(identify(resource, section.algorithm.name().as_bytes()), key.as_bytes());
                    while ids.contains(&id) {
                        id = id.wrapping_add(1);
                    }
                    self.limit(at, id, section)?;
                    id
                }
            });
        }
        Ok(ids.into_iter().map(LimitRef::new).collect())
    }

    fn bulkhead(
        &mut self,
        at: At<'_>,
        resource: u64,
        section: &BulkheadSection,
    ) -> Result<LimitRef, Problem> {
        let key = section.key.as_ref().map(ToString::to_string).unwrap_or_default();
        let id = identify(identify(resource, b"bulkhead"), key.as_bytes());
        let slots = self.allowance(at, id, section.rule(at)?, section.key.as_ref(), section.max_keys)?;
        self.limits.push(slots);
        Ok(LimitRef::new(id))
    }

    fn access(&mut self, at: At<'_>, section: &AccessSection) -> Result<Access<Heap>, Problem> {
        let (field, names) = match (&section.allow, &section.deny) {
            (Some(names), None) => ("allow", names),
            (None, Some(names)) => ("deny", names),
            _ => return Err(Problem::new(at.0, "an access list has either allow or deny")),
        };
        names.iter().try_for_each(|name| check_named_key(at, field, &section.key, name))?;
        let keys = sorted(names.iter().map(|name| name.as_bytes().to_vec()).collect(), Vec::clone);
        Ok(Access { key: self.key_index(at, &section.key)?, allows: section.allow.is_some(), keys })
    }

    fn resource(&mut self, name: &str, section: &ResourceSection) -> Result<Resource<Heap>, Problem> {
        let (path, id) = (format!("resources.{name}"), identify(RESOURCES, name.as_bytes()));
        let (at, under) = (At(&path), |part| format!("{path}.{part}"));
        section.check_http(at)?;

        let queue = section.bulkhead.as_ref().filter(|bulkhead| bulkhead.queue > 0).map(|bulkhead| Queue {
            site: Site::new(id),
            capacity: bulkhead.queue,
            max_wait: bulkhead.max_wait.unwrap_or(Duration::MAX),
        });
        Ok(Resource {
            site: Site::new(id),
            mode: section.mode,
            priority: section.priority,
            access: section
                .access
                .as_ref()
                .map(|access| self.access(At(&under("access")), access))
                .transpose()?,
            breaker: section
                .breaker
                .as_ref()
                .map_or(Ok(BreakerRule::NONE), |breaker| breaker.rule(At(&under("breaker"))))?,
            bulkhead: section
                .bulkhead
                .as_ref()
                .map(|slots| self.bulkhead(At(&under("bulkhead")), id, slots))
                .transpose()?,
            queue,
            limits: self.limits(at, id, &section.limits.0)?,
            retry: section
                .retry
                .as_ref()
                .map_or(Ok(RetryRule::NONE), |retry| retry.rule(At(&under("retry"))))?,
            timeout: section.timeout(at)?,
            stats: Stats::new(),
        })
    }
}
