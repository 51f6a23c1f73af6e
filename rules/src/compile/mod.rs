//! Builds the engine's plan from a parsed file, giving each allowance the identity that its state is kept under.

mod access;
mod limits;
mod tiers;

use std::ops::Range;
use std::sync::Arc;

use weir_core::internal::step::{
    AdaptiveStep, BreakerStep, BulkheadStep, KeyedBreakerStep, Step, SwitchStep,
};
use weir_core::internal::{
    BreakerRule, Limit, LimitRef, LimitRule, MissingKey, Mode, Plan, Resource, RetryRule, identify,
};
use weir_core::{Duration, NamedKey, Priority, Switch};

use self::limits::Use;
use crate::error::{At, Problem, suggestion};
use crate::file::{BreakerSection, BulkheadSection, Document, LimitSection, ResourceSection, SystemSection};
use crate::http::responses::Responses;
use crate::http::route::Router;
use crate::http::{Endpoint, Index};
use crate::key::{KeyPart, KeySource};
use crate::order::sort;
use crate::settings::max_keys;
use crate::{Heap, Host, MAX_KEY_SOURCES, MAX_LAST_GOOD_BYTES, MAX_STATE_BYTES, UNMATCHED, network};

// Saved state is found by identities that are built from these, so they never change.
const RESOURCES: u64 = 0;
const NAMED_LIMITS: u64 = 1;
const GLOBAL: u64 = 2;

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
    global_limits: Vec<Use<'a>>,
    /// The keys of the global access list, and of `http.responses`, as in an [`Endpoint`].
    global_access_key: u64,
    response_keys: u64,
    /// Where the steps that all resources share are: the global access list, and then system protection.
    shared_steps: (Range<usize>, Range<usize>),
    key_sources: Vec<(u64, KeySource)>,
    index: Index,
    first_cluster_limit: Option<String>,
    /// That of the resource being compiled.
    endpoint: Endpoint,
    /// The path of the allowance that takes the most memory, and its bytes.
    largest: (String, u64),
    last_good_bytes: u64,
}

pub(crate) fn compile(file: &Document, host: &Host) -> Result<Compiled, Problem> {
    let mut compiler = Compiler {
        file,
        host,
        steps: Vec::new(),
        limits: Vec::new(),
        named_limits: file.limits.iter().collect(),
        global_limits: Vec::new(),
        global_access_key: 0,
        response_keys: 0,
        shared_steps: (0..0, 0..0),
        index: Index::default(),
        first_cluster_limit: None,
        endpoint: Endpoint::default(),
        key_sources: Vec::new(),
        largest: (String::new(), 0),
        last_good_bytes: 0,
    };
    sort(&mut compiler.named_limits, |(name, _)| name.as_bytes().into());
    for (name, limit) in file.limits.iter() {
        let id = identify(NAMED_LIMITS, name.as_bytes());
        compiler.limit(At(&format!("limits.{name}")), id, (name, name), limit)?;
    }
    compiler.http()?;
    let (global, unmatched) = compiler.global()?;
    let mut resources = Vec::with_capacity(file.resources.len());
    for (name, section) in file.resources.iter() {
        resources.push(compiler.resource(name, section)?);
    }
    let mut index = Index { router: Router::new(file)?, ..compiler.index };
    index.endpoints.push(unmatched);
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

impl<'a> Compiler<'a> {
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
        let mut limit = Limit::new(id, self.host.align(rule));
        (limit.key, limit.missing_key) = (key, missing_key);
        if limit.needed_bytes() > self.largest.1 {
            self.largest = (at.0.into(), limit.needed_bytes());
        }
        Ok(limit)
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

    /// Returns the resource's one breaker, if it has that, and the step for one that has a key.
    fn breaker(
        &mut self,
        at: At<'_>,
        resource: u64,
        section: Option<&BreakerSection>,
    ) -> Result<(BreakerRule, Option<KeyedBreakerStep>), Problem> {
        let Some(section) = section else { return Ok((BreakerRule::NONE, None)) };
        let breaker = section.rule(at)?;
        max_keys(at, section.key.as_ref(), section.max_keys)?;
        let Some(key) = &section.key else { return Ok((breaker, None)) };
        let id = identify(identify(resource, b"breaker"), key.to_string().as_bytes());
        let table =
            self.allowance(at, id, breaker.table(), Some(key), (section.max_keys, MissingKey::Share))?;
        self.limits.push(table);
        Ok((BreakerRule::NONE, Some(KeyedBreakerStep { table: LimitRef::new(id), breaker })))
    }

    /// Adds a resource's steps. Within each stage of a decision, they are asked in this order.
    fn resource(&mut self, name: &str, section: &'a ResourceSection) -> Result<Resource<Heap>, Problem> {
        let (path, id) = (format!("resources.{name}"), identify(RESOURCES, name.as_bytes()));
        let (at, under) = (At(&path), |part| format!("{path}.{part}"));
        section.check_http(at)?;
        if name == UNMATCHED && self.file.global.is_some() {
            return Err(Problem::new(
                &path,
                "with `global`, this name is for the calls that match no resource",
            ));
        }

        let first_step = self.steps.len();
        if let Some(access) = &section.access {
            self.access(At(&under("access")), access, false)?;
        }
        if section.mode == Mode::Disabled {
            self.switch(Switch::switch_off);
        }
        let (breaker, keyed_breaker) = self.breaker(At(&under("breaker")), id, section.breaker.as_ref())?;
        if let Some(bulkhead) = &section.bulkhead {
            self.bulkhead(At(&under("bulkhead")), id, bulkhead)?;
        }
        let own_limits = self.uses(at, (name, id), &section.limits.0)?;
        self.limit_steps(at, &own_limits, section.has_global())?;
        let retry =
            section.retry.as_ref().map_or(Ok(RetryRule::NONE), |retry| retry.rule(At(&under("retry"))))?;
        let mut step = BreakerStep::new(id, breaker, retry);
        step.is_keyed = keyed_breaker.is_some();
        self.steps.push(Step::Breaker(step));
        self.steps.extend(keyed_breaker.map(Step::KeyedBreaker));

        let mut resource = Resource::new(id, first_step..self.steps.len());
        let (access, system) = self.shared_steps.clone();
        resource.shared_steps = if section.has_global() { access.start..system.end } else { system };
        (resource.mode, resource.priority) = (section.mode, section.priority);
        (resource.timeout, resource.position) = (section.timeout(at)?, self.index.endpoints.len());
        self.finish_endpoint(at, id, section)?;
        Ok(resource)
    }

    /// Works out what a request to the resource needs, once its steps have been added.
    fn finish_endpoint(&mut self, at: At<'_>, id: u64, section: &ResourceSection) -> Result<(), Problem> {
        if let Some(part) = &section.priority_from {
            self.endpoint.priority_from = Some(self.key_name(at, &part.clone().into())?);
        }
        self.check_params(at, section, self.endpoint.key_sources)?;
        self.endpoint.key_sources |= self.endpoint.global_keys;
        self.endpoint.policy_keys = self.endpoint.key_sources;
        self.endpoint.responses =
            Responses::new(at, &section.responses, &mut |part| self.key_name(at, &part.into()))?;
        self.endpoint.key_sources |= self.response_keys;

        if let Some(last_good) = section.fallback.as_ref().and_then(|fallback| fallback.last_good.as_ref()) {
            let bounds = last_good.bounds(At(&format!("{}.fallback.last_good", at.0)), id)?;
            self.last_good_bytes += u64::from(bounds.max_bytes) * u64::from(bounds.max_entries);
            at.require(
                self.last_good_bytes <= MAX_LAST_GOOD_BYTES,
                "fallback.last_good",
                "all the last good responses could take more than 1 GiB; lower max_bytes or max_entries",
            )?;
            self.endpoint.last_good = Some(bounds);
        }
        self.index.endpoints.push(std::mem::take(&mut self.endpoint));
        Ok(())
    }

    /// A key from a parameter that none of the resource's paths has would always be missing.
    fn check_params(&self, at: At<'_>, section: &ResourceSection, keys: u64) -> Result<(), Problem> {
        let Some(matches) = &section.matches else { return Ok(()) };
        let used = self.key_sources.iter().enumerate().filter(|(bit, _)| keys >> bit & 1 != 0);
        for part in used.flat_map(|(_, (_, source))| source.parts()) {
            let known = || matches.iter().flat_map(|one| one.params());
            if let KeyPart::Param(name) = part
                && !known().any(|known| known == name)
            {
                let hint = suggestion(name, &mut known());
                return Err(
                    at.fault("match", &format!("a key is `{part}`, but no path here has {{{name}}}{hint}"))
                );
            }
        }
        Ok(())
    }

    fn http(&mut self) -> Result<(), Problem> {
        let (Some(http), at) = (&self.file.http, At("http")) else { return Ok(()) };
        let is_prefix = http.ipv6_prefix.is_none_or(|bits| (1..=128).contains(&bits));
        at.require(is_prefix, "ipv6_prefix", "ipv6_prefix must be from 1 to 128")?;
        self.index.exempt =
            Arc::new(network::table(http.exempt.iter().map(|network| (*network, 0)).collect()));
        self.endpoint = Endpoint::default();
        self.index.responses =
            Responses::new(at, &http.responses, &mut |part| self.key_name(at, &part.into()))?;
        self.response_keys = self.endpoint.key_sources;
        Ok(())
    }

    /// Adds the steps that a call to no resource faces. Returns where they are, and what such a request needs.
    fn global(&mut self) -> Result<(Range<usize>, Endpoint), Problem> {
        let (file, at, no_system) = (self.file, At("global"), SystemSection::default());
        self.global_limits =
            self.uses(at, ("global", GLOBAL), file.global.as_ref().map_or(&[], |it| &it.limits.0))?;
        self.endpoint = Endpoint::default();
        self.limit_steps(at, &[], true)?;

        let (access_step, mut unmatched) = (self.steps.len(), std::mem::take(&mut self.endpoint));
        if let Some(access) = file.global.as_ref().and_then(|global| global.access.as_ref()) {
            self.access(At("global.access"), access, true)?;
        }
        self.global_access_key = std::mem::take(&mut self.endpoint).key_sources;
        unmatched.key_sources = unmatched.global_keys | self.global_access_key | self.response_keys;

        let (system_step, section) = (self.steps.len(), file.system.as_ref().unwrap_or(&no_system));
        if let Some(floor) = section.switch_off_below.filter(|floor| *floor > Priority::Low) {
            self.switch(|switch| switch.switch_off_below(floor));
        }
        self.steps.push(Step::System(section.step(At("system"), self.host)?));
        self.shared_steps = (access_step..system_step, system_step..self.steps.len());
        Ok((0..self.steps.len(), unmatched))
    }

    fn switch(&mut self, throw: impl FnOnce(&mut Switch)) {
        let mut switch = Switch::new();
        throw(&mut switch);
        self.steps.push(Step::Switch(SwitchStep(switch)));
    }
}
