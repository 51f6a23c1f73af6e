//! Source code for firmware. This file finds what each resource needs, and refuses what no chip can honour.
//!
//! The source uses only the public interface of `weir-embedded` or of `weir.h`, so it builds against later releases too.

mod c;
mod names;
mod rust;

use std::collections::HashMap;

use weir_core::internal::{Allows, LimitRule, MissingKey, Mode};

pub use self::rust::RustOptions;
use crate::error::{At, Problem};
use crate::file::{AccessSection, Algorithm, Document, LimitSection, ResourceSection};
use crate::key::{KeyPart, KeySource};
use crate::network::Network;
use crate::rate::Period;
use crate::settings::Terms;
use crate::values::LimitUse;
use crate::{Feature, RuleFile};

/// A log with no `entries` gets as many as its rate's count, but on a chip only up to this.
const MOST_DEFAULT_ENTRIES: u32 = 64;

impl RuleFile {
    /// Rust for firmware, with a `static` guard for each resource. It needs `weir-embedded` alone.
    /// A setting that a chip cannot honour is a problem.
    ///
    /// ```
    /// use weir_rules::{RuleFile, RustOptions};
    ///
    /// let rules = RuleFile::from_json(r#"{"resources": {"radio": {"limits": [{"rate": "3/min"}]}}}"#)?;
    /// assert!(rules.to_rust(&RustOptions::new())?.contains("pub static RADIO"));
    /// # Ok::<(), weir_rules::Problem>(())
    /// ```
    pub fn to_rust(&self, options: &RustOptions) -> Result<String, Problem> {
        rust::source(&Firmware::of(&self.file)?, options)
    }

    /// The same in C, for Weir's C library.
    pub fn to_c(&self) -> Result<String, Problem> {
        Ok(c::Source::of(&Firmware::of(&self.file)?)?.definitions())
    }

    /// The header that goes with [`to_c`](Self::to_c).
    pub fn to_c_header(&self) -> Result<String, Problem> {
        Ok(c::Source::of(&Firmware::of(&self.file)?)?.header())
    }
}

/// Rules that a chip can honour.
struct Firmware<'a> {
    file: &'a Document,
    resources: Vec<Resource<'a>>,
    /// Only those that a resource has.
    limits: Vec<Limit<'a>>,
}

struct Resource<'a> {
    name: &'a str,
    path: String,
    section: &'a ResourceSection,
    /// Its own list, and then the global one.
    access: Vec<(String, &'a AccessSection)>,
    /// Positions in [`Firmware::limits`]: its own, and then the global ones.
    limits: Vec<usize>,
}

struct Limit<'a> {
    path: String,
    /// The words that its identifier is made from.
    label: String,
    /// Its state is found by this, so the way that it is built never changes.
    saved_as: String,
    section: &'a LimitSection,
    terms: Terms,
    /// For a sliding log. A limit and its overrides are of one type, so they have the same.
    entries: u32,
    overrides: Vec<(String, Terms)>,
    /// How many resources have it.
    users: usize,
}

impl Resource<'_> {
    /// What the state of its `breaker` or its `retry` is found by.
    fn saved_as(&self, policy: &str) -> String {
        format!("{policy}:{}", self.name)
    }
}

impl<'a> Limit<'a> {
    fn new(
        path: String,
        label: String,
        saved_as: String,
        section: &'a LimitSection,
    ) -> Result<Self, Problem> {
        let at = At(&path);
        at.require(!section.cluster, "cluster", "a chip cannot join a fleet")?;
        at.require(section.tiers.is_empty(), "tiers", "a chip has no tiers; give the keys overrides")?;
        at.require(
            section.utc_offset.is_none(),
            "utc_offset",
            "a chip's windows count from its clock's zero",
        )?;
        let shares = section.missing_key == MissingKey::Share;
        at.require(shares, "missing_key", "on a chip, calls with no key share one allowance")?;
        require_max_keys(at, section.key.as_ref(), section.max_keys)?;

        let terms = section.terms(at, None)?;
        check_terms(at, section, terms)?;
        let mut overrides = Vec::new();
        for (key, own) in section.overrides.iter() {
            let at = At(&format!("{path}.overrides.{key}"));
            let terms = section.terms(at, Some(own))?;
            check_terms(at, section, terms)?;
            overrides.push((listed_key(at.0, section.key.as_ref(), key)?, terms));
        }
        let all_terms = overrides.iter().map(|(_, terms)| terms).chain([&terms]);
        let entries = all_terms.map(|terms| section.entries(terms.rate)).max().unwrap_or_default();
        at.require(
            section.algorithm != Algorithm::SlidingLog || section.entries.is_some() || entries <= MOST_DEFAULT_ENTRIES,
            "entries",
            &format!("by default this log has {entries} entries of 16 bytes each; on a chip say how many, such as entries: 16"),
        )?;
        Ok(Self { path, label, saved_as, section, terms, entries, overrides, users: 0 })
    }

    fn rule(&self, terms: Terms) -> Result<LimitRule, Problem> {
        self.section.rule(At(&self.path), terms, Some(self.entries))
    }
}

fn check_terms(at: At<'_>, section: &LimitSection, terms: Terms) -> Result<(), Problem> {
    if terms.allows == Allows::Everything {
        return Err(Problem::new(at.0, "on a chip a key cannot be unlimited; give it a high rate"));
    }
    at.require(terms.allows == Allows::Rate, "rate", "on a chip a rate cannot be zero")?;
    let follows_calendar =
        section.algorithm == Algorithm::FixedWindow && !matches!(terms.rate.period, Period::Of(_));
    at.require(
        !follows_calendar,
        "rate",
        "a chip has no calendar; write /7d or /30d, which count from its clock's zero",
    )
}

fn require_max_keys(at: At<'_>, key: Option<&KeySource>, max_keys: Option<u32>) -> Result<(), Problem> {
    let message =
        "a chip's table cannot grow, so say how many keys can be active at one time, such as max_keys: 16";
    at.require(key.is_none() || max_keys.is_some(), "max_keys", message)
}

/// The text that a call must give to be this key of a list. An address is written as the engine writes it.
fn listed_key(path: &str, source: Option<&KeySource>, key: &str) -> Result<String, Problem> {
    if source.is_none_or(|source| source.parts() != [KeyPart::Ip]) {
        return Ok(key.into());
    }
    let address = Network::read(key).ok().and_then(|network| network.only_address());
    address
        .map(|address| address.to_string())
        .ok_or_else(|| Problem::new(path, "a chip matches whole keys, and not networks"))
}

/// Whether an access list allows its keys or denies them, and those keys.
fn access_keys(path: &str, section: &AccessSection) -> Result<(&'static str, Vec<String>), Problem> {
    let (field, keys) = section.allow.as_ref().map_or(("deny", &section.deny), |_| ("allow", &section.allow));
    let key =
        |(index, key): (_, &String)| listed_key(&format!("{path}.{field}[{index}]"), Some(&section.key), key);
    Ok((field, keys.iter().flatten().enumerate().map(key).collect::<Result<_, _>>()?))
}

impl<'a> Firmware<'a> {
    fn of(file: &'a Document) -> Result<Self, Problem> {
        if let Some(path) = file.settings_that_need(Feature::Http).first() {
            return Err(Problem::new(path, "this is for HTTP, which a chip's guards do not see"));
        }
        if file.fleet.is_some() {
            return Err(Problem::new("fleet", "a chip cannot join a fleet"));
        }
        let mut firmware = Self { file, resources: Vec::new(), limits: Vec::new() };
        let mut known = HashMap::new();
        for (name, section) in file.resources.iter() {
            let mut resource = Resource {
                name,
                path: format!("resources.{name}"),
                section,
                access: Vec::new(),
                limits: Vec::new(),
            };
            resource
                .access
                .extend(section.access.iter().map(|list| (format!("{}.access", resource.path), list)));
            firmware.add_limits(&mut known, &mut resource.limits, Some(name), &section.limits.0)?;
            if let Some(global) = file.global.as_ref().filter(|_| section.has_global()) {
                resource.access.extend(global.access.iter().map(|list| ("global.access".into(), list)));
                firmware.add_limits(&mut known, &mut resource.limits, None, &global.limits.0)?;
            }
            firmware.check(&resource)?;
            firmware.resources.push(resource);
        }
        Ok(firmware)
    }

    /// Finds or adds the limits of a resource, or with no name the global ones. As in the engine, a limit's state is known by
    /// its name, or else by its resource, algorithm, key and order among equals.
    fn add_limits(
        &mut self,
        known: &mut HashMap<String, usize>,
        positions: &mut Vec<usize>,
        resource: Option<&str>,
        list: &'a [LimitUse],
    ) -> Result<(), Problem> {
        let mut kinds = Vec::new();
        for (index, used) in list.iter().enumerate() {
            let Some(section) = self.file.limit(used) else { continue };
            let (path, label, saved_as) = if let LimitUse::Named(name) = used {
                (format!("limits.{name}"), format!("{name} limit"), format!("limit:{name}"))
            } else {
                let kind = (
                    section.algorithm.name(),
                    section.key.as_ref().map(ToString::to_string).unwrap_or_default(),
                );
                let saved_as =
                    format!("{}/{}/{}", kind.0, kind.1, kinds.iter().filter(|other| **other == kind).count());
                kinds.push(kind);
                match resource {
                    Some(name) => (
                        format!("resources.{name}.limits[{index}]"),
                        format!("{name} limit {index}"),
                        format!("{saved_as}:{name}"),
                    ),
                    None => (format!("global.limits[{index}]"), format!("global limit {index}"), saved_as),
                }
            };
            let position = *known.entry(saved_as.clone()).or_insert(self.limits.len());
            if position == self.limits.len() {
                self.limits.push(Limit::new(path, label, saved_as, section)?);
            }
            if !positions.contains(&position) {
                positions.push(position);
                self.limits[position].users += 1;
            }
        }
        Ok(())
    }

    fn check(&self, resource: &Resource<'a>) -> Result<(), Problem> {
        let (at, section) = (At(&resource.path), resource.section);
        at.require(section.mode != Mode::DryRun, "mode", "on a chip, only a limit can be a dry run")?;
        let has_keyed_breaker = section.breaker.as_ref().is_some_and(|breaker| breaker.key.is_some());
        at.require(
            !has_keyed_breaker,
            "breaker.key",
            "a chip has one breaker for each resource; make each key a resource",
        )?;

        let limits = resource.limits.iter().map(|position| &self.limits[*position]);
        let bulkhead = format!("{}.bulkhead", resource.path);
        let keys = (resource.access.iter().map(|(path, list)| (path, Some(&list.key))))
            .chain(section.bulkhead.iter().map(|slots| (&bulkhead, slots.key.as_ref())))
            .chain(limits.map(|limit| (&limit.path, limit.section.key.as_ref())));
        let mut first = None;
        for (path, key) in keys.filter_map(|(path, key)| Some((path, key?))) {
            let is_given = matches!(key.parts(), [KeyPart::Given | KeyPart::Ip]);
            At(path).require(is_given, "key", "on a chip the caller passes the key, so write key: key")?;
            let first = *first.get_or_insert(key);
            let message =
                format!("on a chip a call has one key, and {} already uses `{first}`", resource.path);
            At(path).require(key == first, "key", &message)?;
        }
        Ok(())
    }
}
