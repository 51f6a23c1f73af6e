//! Builds the engine's plan from a parsed file, giving each allowance the identity that its state is kept under.

use std::ops::Range;

use weir_core::internal::step::{
    AccessStep, AdaptiveStep, BreakerStep, BulkheadStep, LimitStep, Step, SwitchStep,
};
use weir_core::internal::{
    BreakerRule, Limit, LimitRef, LimitRule, MissingKey, Mode, Plan, Resource, RetryRule, identify,
};
use weir_core::{Duration, NamedKey, Priority, Switch};

use crate::error::{At, Problem, suggestion};
use crate::file::{
    AccessSection, BulkheadSection, Document, LimitMode, LimitSection, ResourceSection, SystemSection,
};
use crate::http::reply::Policy;
use crate::http::route::Router;
use crate::http::{Endpoint, Index};
use crate::key::{KeyPart, KeySource};
use crate::order::sort;
use crate::settings::{listed_key, max_keys};
use crate::values::LimitUse;
use crate::{Heap, Host, MAX_KEY_SOURCES, MAX_STATE_BYTES};

// Saved state is found by identities that are built from these, so they never change.
const RESOURCES: u64 = 0;
const NAMED_LIMITS: u64 = 1;

pub(crate) struct Compiled {
    pub plan: Plan<Heap>,
    pub key_sources: Vec<(u64, KeySource)>,
    pub index: Index,
    pub first_cluster_limit: Option<String>,
}

struct Compiler<'a> {
    file: &'a Document,
    host: &'a Host,
    steps: Vec<Step<Heap>>,
    limits: Vec<Limit<Heap>>,
    /// Sorted by name.
    named_limits: Vec<&'a (String, LimitSection)>,
    key_sources: Vec<(u64, KeySource)>,
    index: Index,
    first_cluster_limit: Option<String>,
    /// That of the resource being compiled.
    endpoint: Endpoint,
    /// The path of the allowance that takes the most memory, and its bytes.
    largest: (String, u64),
}

pub(crate) fn compile(file: &Document, host: &Host) -> Result<Compiled, Problem> {
    let mut compiler = Compiler {
        file,
        host,
        steps: Vec::new(),
        limits: Vec::new(),
        named_limits: file.limits.iter().collect(),
        index: Index::default(),
        first_cluster_limit: None,
        endpoint: Endpoint::default(),
        key_sources: Vec::new(),
        largest: (String::new(), 0),
    };
    sort(&mut compiler.named_limits, |(name, _)| name.as_bytes().into());
    for (name, limit) in file.limits.iter() {
        compiler.limit(
            At(&format!("limits.{name}")),
            identify(NAMED_LIMITS, name.as_bytes()),
            name,
            limit,
        )?;
    }
    let mut resources = Vec::with_capacity(file.resources.len());
    for (name, section) in file.resources.iter() {
        compiler.endpoint = Endpoint::default();
        resources.push(compiler.resource(name, section)?);
        compiler.index.endpoints.push(std::mem::take(&mut compiler.endpoint));
    }
    let is_prefix =
        file.http.as_ref().and_then(|http| http.ipv6_prefix).is_none_or(|bits| (1..=128).contains(&bits));
    At("http").require(is_prefix, "ipv6_prefix", "ipv6_prefix must be from 1 to 128")?;
    let router = Router::new(file)?;
    let global = compiler.global_steps()?;
    let mut index = Index { router, ..compiler.index };
    sort(&mut index.policies, |policy| policy.limit.to_be_bytes().into());
    sort(&mut index.listed_clients, Vec::clone);

    sort(&mut resources, |resource| resource.id().to_be_bytes().into());
    sort(&mut compiler.limits, |limit| limit.id().to_be_bytes().into());
    let mut plan = Plan::new(compiler.steps, global, resources, compiler.limits).expect("out of memory");
    let (bytes, (path, largest)) = (plan.needed_bytes(), compiler.largest);
    if bytes > MAX_STATE_BYTES {
        let [bytes, largest, limit] = [bytes, largest, MAX_STATE_BYTES].map(|bytes| bytes.div_ceil(1 << 20));
        let message = format!(
            "the rules need {bytes} MiB of memory, and the limit is {limit} MiB; this takes the most ({largest} MiB), so lower its max_keys"
        );
        return Err(Problem::new(&path, &message));
    }
    plan.share_out(MAX_STATE_BYTES, host.preallocates);
    Ok(Compiled {
        plan,
        key_sources: compiler.key_sources,
        index,
        first_cluster_limit: compiler.first_cluster_limit,
    })
}

impl Compiler<'_> {
    /// Finds or adds a key source, and notes that the current resource uses it. Returns the identity of its name.
    fn key_name(&mut self, at: At<'_>, source: &KeySource) -> Result<u64, Problem> {
        at.require((1..=8).contains(&source.parts().len()), "key", "a key has from 1 to 8 parts")?;
        let name =
            source.parts().iter().fold(0, |name, part| NamedKey::identify_part(name, &part.to_string()));
        let index = self.key_sources.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            self.key_sources.push((name, source.clone()));
            self.key_sources.len() - 1
        });
        if index == MAX_KEY_SOURCES {
            return Err(at.fault("key", &format!("a file can use at most {MAX_KEY_SOURCES} different keys")));
        }
        self.endpoint.key_sources |= 1 << index;
        Ok(name)
    }

    fn listed_key(
        &mut self,
        at: At<'_>,
        field: &str,
        source: &KeySource,
        name: &str,
    ) -> Result<Vec<u8>, Problem> {
        let key = listed_key(at, field, source, name)?;
        if source.parts() == [KeyPart::Ip] {
            self.index.listed_clients.push(key.clone());
        }
        Ok(key)
    }

    fn allowance(
        &mut self,
        at: At<'_>,
        id: u64,
        rule: LimitRule,
        key: Option<&KeySource>,
        (keys, missing_key): (Option<u32>, MissingKey),
    ) -> Result<Limit<Heap>, Problem> {
        let key =
            key.map(|source| self.key_name(at, source)).transpose()?.zip(Some(max_keys(at, key, keys)?));
        at.require(
            key.is_some() || missing_key == MissingKey::Share,
            "missing_key",
            "missing_key needs a key, such as key: ip",
        )?;
        let rule = self.host.utc_offset.map_or(rule, |offset| rule.aligned(offset));
        let mut limit = Limit::new(id, rule);
        (limit.key, limit.missing_key) = (key, missing_key);
        if limit.needed_bytes() > self.largest.1 {
            self.largest = (at.0.into(), limit.needed_bytes());
        }
        Ok(limit)
    }

    fn limit(&mut self, at: At<'_>, id: u64, name: &str, section: &LimitSection) -> Result<(), Problem> {
        let rate = section.rate(at)?;
        let rule = section.rule(at, rate, section.burst)?;
        let mut limit =
            self.allowance(at, id, rule, section.key.as_ref(), (section.max_keys, section.missing_key))?;
        limit.cluster = section.cluster.then_some(section.when_down);
        if section.cluster && self.first_cluster_limit.is_none() {
            self.first_cluster_limit = Some(at.0.into());
        }
        limit.is_named = id == identify(NAMED_LIMITS, name.as_bytes());
        self.index.policies.push(Policy::new(id, name, rate));

        for (key, own) in section.overrides.iter() {
            let source = section
                .key
                .as_ref()
                .ok_or_else(|| at.fault("overrides", "overrides need a key, such as key: ip"))?;
            let listed = self.listed_key(at, "overrides", source, key)?;
            let (at, id) = (At(&format!("{}.overrides.{key}", at.0)), identify(id, &listed));
            let rate = own.rate.unwrap_or(rate);
            let rule = section.rule(at, rate, own.burst.or(section.burst))?;
            let mut own = self.allowance(at, id, rule, None, Default::default())?;
            own.cluster = limit.cluster;
            self.limits.push(own);
            self.index.policies.push(Policy::new(id, name, rate));
            limit.overrides.push((listed, LimitRef::new(id)));
        }
        sort(&mut limit.overrides, |(key, _)| key.clone());
        let are_distinct = limit.overrides.windows(2).all(|pair| pair[0].0 != pair[1].0);
        at.require(are_distinct, "overrides", "two of these are the same address")?;
        self.limits.push(limit);
        Ok(())
    }

    /// A limit is known by its name, or else by its resource, algorithm, key and order among equals.
    fn limits(
        &mut self,
        at: At<'_>,
        (name, resource): (&str, u64),
        uses: &[LimitUse],
    ) -> Result<(), Problem> {
        let mut ids = Vec::new();
        for (index, used) in uses.iter().enumerate() {
            let at = At(&format!("{}.limits[{index}]", at.0));
            let (id, section) = match used {
                LimitUse::Named(name) => {
                    let id = identify(NAMED_LIMITS, name.as_bytes());
                    let Ok(found) = self.named_limits.binary_search_by(|(known, _)| known.cmp(name)) else {
                        let hint = suggestion(name, &mut self.file.limits.names());
                        return Err(Problem::new(
                            at.0,
                            &format!("there is no \"{name}\" under the top-level `limits`{hint}"),
                        ));
                    };
                    if ids.contains(&id) {
                        return Err(Problem::new(at.0, &format!("\"{name}\" is here twice")));
                    }
                    (id, &self.named_limits[found].1)
                }
                LimitUse::Inline(section) => {
                    let key = section.key.as_ref().map(ToString::to_string).unwrap_or_default();
                    let mut id =
                        identify(identify(resource, section.algorithm.name().as_bytes()), key.as_bytes());
                    while ids.contains(&id) {
                        id = id.wrapping_add(1);
                    }
                    self.limit(at, id, name, section)?;
                    (id, &**section)
                }
            };
            if let Some(source) = &section.key {
                self.key_name(at, source)?;
            }
            self.endpoint.refunds.extend(section.refund_on.iter().map(|status| (*status, index)));
            ids.push(id);
            let (limit, is_dry_run) = (LimitRef::new(id), section.mode == LimitMode::DryRun);
            self.steps.push(Step::Limit(LimitStep { limit, position: index as u8, is_dry_run }));
        }
        Ok(())
    }

    fn bulkhead(&mut self, at: At<'_>, resource: u64, section: &BulkheadSection) -> Result<(), Problem> {
        let key = section.key.as_ref().map(ToString::to_string).unwrap_or_default();
        let id = identify(identify(resource, b"bulkhead"), key.as_bytes());
        let slots = self.allowance(
            at,
            id,
            section.rule(at, self.host)?,
            section.key.as_ref(),
            (section.max_keys, MissingKey::Share),
        )?;
        self.limits.push(slots);
        self.steps
            .extend(section.adaptive_rule(at)?.map(|rule| Step::Adaptive(AdaptiveStep::new(resource, rule))));
        self.steps.push(Step::Bulkhead(BulkheadStep {
            slots: LimitRef::new(id),
            renews_slots: section.max_hold.is_none(),
            queue: section.queue,
            max_wait: section.max_wait.unwrap_or(Duration::MAX),
        }));
        Ok(())
    }

    fn access(&mut self, at: At<'_>, section: &AccessSection) -> Result<(), Problem> {
        let (field, names) = match (&section.allow, &section.deny) {
            (Some(names), None) => ("allow", names),
            (None, Some(names)) => ("deny", names),
            _ => return Err(Problem::new(at.0, "an access list has either allow or deny")),
        };
        let mut keys = Vec::new();
        for name in names {
            keys.push(self.listed_key(at, field, &section.key, name)?);
        }
        sort(&mut keys, Vec::clone);
        let key = self.key_name(at, &section.key)?;
        self.steps.push(Step::Access(AccessStep { key, allows: section.allow.is_some(), keys }));
        Ok(())
    }

    /// Adds a resource's steps. Within each stage of a decision, they are asked in this order.
    fn resource(&mut self, name: &str, section: &ResourceSection) -> Result<Resource<Heap>, Problem> {
        let (path, id) = (format!("resources.{name}"), identify(RESOURCES, name.as_bytes()));
        let (at, under) = (At(&path), |part| format!("{path}.{part}"));
        section.check_http(at)?;

        let first_step = self.steps.len();
        if let Some(access) = &section.access {
            self.access(At(&under("access")), access)?;
        }
        if section.mode == Mode::Disabled {
            self.switch(Switch::switch_off);
        }
        let breaker = section.breaker.as_ref().map(|breaker| breaker.rule(At(&under("breaker"))));
        let breaker = breaker.unwrap_or(Ok(BreakerRule::NONE))?;
        if let Some(bulkhead) = &section.bulkhead {
            self.bulkhead(At(&under("bulkhead")), id, bulkhead)?;
        }
        self.limits(at, (name, id), &section.limits.0)?;
        let retry =
            section.retry.as_ref().map_or(Ok(RetryRule::NONE), |retry| retry.rule(At(&under("retry"))))?;
        self.steps.push(Step::Breaker(BreakerStep::new(id, breaker, retry)));

        let mut resource = Resource::new(id, first_step..self.steps.len());
        (resource.mode, resource.priority) = (section.mode, section.priority);
        (resource.timeout, resource.position) = (section.timeout(at)?, self.index.endpoints.len());
        Ok(resource)
    }

    /// Adds the steps that every call faces, and says where they are.
    fn global_steps(&mut self) -> Result<Range<usize>, Problem> {
        let (first_step, no_system) = (self.steps.len(), SystemSection::default());
        let section = self.file.system.as_ref().unwrap_or(&no_system);
        if let Some(floor) = section.switch_off_below.filter(|floor| *floor > Priority::Low) {
            self.switch(|switch| switch.switch_off_below(floor));
        }
        self.steps.push(Step::System(section.step(At("system"), self.host)?));
        Ok(first_step..self.steps.len())
    }

    fn switch(&mut self, throw: impl FnOnce(&mut Switch)) {
        let mut switch = Switch::new();
        throw(&mut switch);
        self.steps.push(Step::Switch(SwitchStep(switch)));
    }
}
