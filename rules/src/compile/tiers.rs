//! A limit's tiers. An override for a network is one too, since each address there has an allowance of its own.

use weir_core::internal::{Allows, LimitRule, Tier, Tiers};

use super::Compiler;
use crate::Heap;
use crate::error::{At, Problem};
use crate::file::{Algorithm, LimitSection, Start};
use crate::http::quota::Policy;
use crate::network::{self, Network};
use crate::order::sort;
use crate::rate::LimitRate;
use crate::settings::Terms;
use crate::values::OwnRate;

impl Compiler<'_> {
    /// The rule of the limit's table and its tiers, if it has any.
    pub(super) fn tiers(
        &mut self,
        at: At<'_>,
        (limit, name): (u64, &str),
        section: &LimitSection,
        networks: &[(Network, &String, &OwnRate)],
    ) -> Result<Option<(LimitRule, Tiers<Heap>)>, Problem> {
        let lacks_tiers = section.tier.is_some() && section.tiers.is_empty();
        at.require(!lacks_tiers, "tier", "tier needs tiers, such as tiers: { pro: { rate: 100/s } }")?;
        if section.tiers.is_empty() && networks.is_empty() {
            return Ok(None);
        }
        at.require(
            section.key.is_some(),
            "tiers",
            "a tier is a rate for each key, so this needs one, such as key: ip",
        )?;
        at.require(
            section.start == Start::Full,
            "start",
            "a limit with tiers or networks cannot start empty",
        )?;

        let own = section.terms(at, None)?;
        let mut all = vec![(limit, at.0.to_owned(), own)];
        for (name, rate) in section.tiers.iter() {
            at.require(!name.is_empty(), "tiers", "a tier needs a name")?;
            let path = format!("{}.tiers.{name}", at.0);
            let terms = section.terms(At(&path), Some(rate))?;
            all.push((Tier::identify(limit, name.as_bytes()), path, terms));
        }
        let (mut by_network, mut known) = (Vec::new(), Vec::<(Terms, u64)>::new());
        for (network, listed, rate) in networks {
            let terms = section.terms(at, Some(rate))?;
            // Networks with the same settings are one tier. A long list has few, which are found again here.
            let id = known.iter().take(64).find(|(seen, _)| *seen == terms).map(|(_, id)| *id);
            let id = id.unwrap_or_else(|| {
                let settings =
                    format!("\0{} {} {}", terms.rate, terms.burst.unwrap_or(0), terms.allows as u8);
                let id = Tier::identify(limit, settings.as_bytes());
                all.push((id, format!("{}.overrides.{listed}", at.0), terms));
                known.push((terms, id));
                id
            });
            by_network.push((*network, id));
        }
        network::sort(&mut by_network);
        let are_distinct = by_network.windows(2).all(|pair| pair[0].0 != pair[1].0);
        at.require(are_distinct, "overrides", "two of these are the same network")?;
        sort(&mut all, |(id, ..)| id.to_be_bytes().into());
        all.dedup_by_key(|(id, ..)| *id);

        // Every slot of a table has a ring of one shape.
        let entries = all.iter().map(|(.., terms)| section.entries(terms.rate)).max();
        let rule = |at, terms| Ok(self.host.align(section.rule(at, terms, entries)?.tiered()));
        let has_ring = matches!(section.algorithm, Algorithm::SlidingWindow | Algorithm::SlidingLog);
        let (mut list, mut strictest) = (Vec::new(), None);
        for &(id, ref path, mut terms) in &all {
            if terms.allows != Allows::Rate {
                terms.rate.period = own.rate.period;
            } else {
                strictest = Some(strictest.map_or(terms, |other| stricter(section.algorithm, terms, other)));
            }
            At(path).require(
                !has_ring || terms.rate.length() == own.rate.length(),
                "rate",
                "under a sliding algorithm, this must have the same period as the limit's own rate",
            )?;
            list.push(Tier { id, rule: rule(At(path), terms)?, allows: terms.allows });
            self.index.policies.extend((id != limit).then(|| Policy::new(id, name, terms.rate)));
        }
        let (own_rule, strictest) = (rule(at, own)?, rule(at, strictest.unwrap_or(own))?);
        let source = section.tier.clone().map(|part| self.key_name(at, &part.into())).transpose()?;
        Ok(Some((
            own_rule,
            Tiers { list, source, networks: network::table_of_sorted(by_network), strictest },
        )))
    }
}

/// Terms that allow no more than either of these.
fn stricter(algorithm: Algorithm, first: Terms, second: Terms) -> Terms {
    let burst = |terms: Terms| terms.burst.unwrap_or(terms.rate.count);
    let slower = if first.rate.is_slower_than(second.rate) { first } else { second };
    let longer = if first.rate.length() > second.rate.length() { first } else { second };
    match algorithm {
        Algorithm::TokenBucket => Terms { burst: Some(burst(first).min(burst(second))), ..slower },
        Algorithm::LeakyBucket | Algorithm::WarmUp => slower,
        _ => Terms {
            rate: LimitRate { count: first.rate.count.min(second.rate.count), ..longer.rate },
            ..longer
        },
    }
}
