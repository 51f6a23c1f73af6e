//! What a limit and a bulkhead have in common: finding a call's part of a table, charging it, and giving that back.

use bytemuck::{Pod, Zeroable};

use crate::engine::context::Context;
use crate::engine::limit::{Limit, LimitRef, MissingKey, find_key};
use crate::engine::lists::Lists;
use crate::engine::store::{Edit, Store};
use crate::engine::tiers::{Allows, Tier};
use crate::keyed::table::{KeyedReceipt, OwnRule, Place, Table, Tag};
use crate::limiter::meter::{Any, Demand, Receipt};
use crate::limiter::rule::LimitRule;
use crate::wait::Line;
use crate::{Call, Instant, Key, Refusal, Update, Usage, Verdict};

/// The state that one call draws on: a key's part of a limit, or the key's override.
pub(in crate::engine) struct Allowance<'a, L: Lists> {
    pub limit: &'a Limit<L>,
    pub tag: Tag,
    /// Under a limit with tiers, `None` stands for whichever the key last had.
    pub tier: Option<&'a Tier>,
}

/// A charge to an allowance. It names the limit by identity, so it stays good when the rules change.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(in crate::engine) struct Charge {
    pub limit: u64,
    pub tag: Tag,
    /// How the limit's algorithm finds the charge again.
    pub mark: u64,
}

impl Charge {
    pub fn line(&self) -> Line {
        Line(self.limit).for_key(self.tag)
    }
}

/// An allowance's answer.
pub(super) struct Drawn {
    pub verdict: Verdict,
    /// The charge, if one was made, and the generation that its table was created in.
    pub charge: Option<(Charge, u32)>,
    /// What is left, if that was asked for.
    pub usage: Option<Usage>,
    /// Whether other keys' calls count against this one, since the table is full.
    pub is_shared: bool,
}

impl<'a, L: Lists> Allowance<'a, L> {
    /// The call's allowance under a limit. A call without the limit's key has none, unless such calls share one.
    #[inline(always)]
    pub fn find(cx: &Context<'a, L, impl Store>, limit: &'a Limit<L>, call: &Call<'_>) -> Option<Self> {
        match limit.key {
            None => Some(Self { limit, tag: Tag::VACANT, tier: None }),
            Some((name, _)) => Self::of_key(cx, limit, (call, limit.missing_key.key_of(call, name)), true),
        }
    }

    /// The same, for reading. A call that gives no tier is told of the one that its key last had.
    pub fn to_read(cx: &Context<'a, L, impl Store>, limit: &'a Limit<L>, call: &Call<'_>) -> Option<Self> {
        match limit.key {
            None => Self::find(cx, limit, call),
            Some((name, _)) => Self::of_key(cx, limit, (call, limit.missing_key.key_of(call, name)), false),
        }
    }

    #[inline(never)]
    fn of_key(
        cx: &Context<'a, L, impl Store>,
        limit: &'a Limit<L>,
        (call, key): (&Call<'_>, Option<Key<'_>>),
        needs_tier: bool,
    ) -> Option<Self> {
        if key.is_none() && limit.missing_key != MissingKey::Share {
            return None;
        }
        if let Some((_, own)) = find_key(&limit.overrides, key, |(name, _)| name) {
            return Some(Self { limit: cx.plan.limit(*own)?, tag: Tag::VACANT, tier: None });
        }
        let tier = limit.tiers.as_ref().and_then(|tiers| {
            tiers.get(limit.id(), tiers.of_call(limit.id(), call, key).or(needs_tier.then_some(limit.id()))?)
        });
        Some(Self { limit, tag: cx.placement.tag(limit, key.unwrap_or(Key::MISSING))?, tier })
    }

    /// A key's allowance under the limit with this identity.
    pub fn named(cx: &Context<'a, L, impl Store>, limit: u64, key: Key<'_>) -> Option<Self> {
        Self::to_read(cx, cx.plan.limit(LimitRef::new(limit))?, &Call::new().key(key))
    }

    /// The identity by which a client is told of it.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.tier.map_or(self.limit.id(), |tier| tier.id)
    }

    #[inline(always)]
    pub fn rule(&self) -> &'a LimitRule {
        self.tier.map_or(&self.limit.rule, |tier| &tier.rule)
    }

    #[inline(always)]
    pub fn allows(&self) -> Allows {
        self.tier.map_or(self.limit.allows, |tier| tier.allows)
    }

    /// Finds its state in a table, under its tier's rule. Also says whether that was a change of tier.
    #[inline(always)]
    pub fn place(&self, table: &mut Table<'_>, now: Instant) -> (Place, bool) {
        let place = table.place::<Any>(now, self.tag);
        (place, self.limit.tiers.is_some() && self.follow_tier(table, place) == Some(true))
    }

    #[inline(never)]
    fn follow_tier(&self, table: &mut Table<'_>, place: Place) -> Option<bool> {
        let tiers = self.limit.tiers.as_ref()?;
        let tier = self.tier.or_else(|| tiers.get(self.limit.id(), table.tier_at(place)))?;
        let own = match place.is_overflow() {
            true => OwnRule { tier: 0, rule: tiers.strictest },
            false => OwnRule { tier: tier.id, rule: tier.rule },
        };
        table.change_tier(place.index, own)
    }

    /// What is left, unless there is no limit.
    pub fn usage(&self, cx: &mut Context<'_, L, impl Store>) -> Option<Usage> {
        let (now, tiers) = (cx.now, self.limit.tiers.as_ref());
        let (allows, usage) = cx.update_table(self.limit, self.tag, |table, _| {
            let (place, _) = self.place(table, now);
            let tier = self.tier.or_else(|| tiers?.get(self.limit.id(), table.tier_at(place)));
            Edit::read((tier.map_or(self.limit.allows, |tier| tier.allows), table.usage::<Any>(place)))
        })?;
        match allows {
            Allows::Rate => Some(usage),
            Allows::Everything => None,
            Allows::Nothing => Some(Usage::NOTHING),
        }
    }

    /// Asks for what `demand` makes of the stored rule. With `charges`, it is taken if it is there.
    #[inline(always)]
    pub(super) fn draw(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        demand: impl Fn(&LimitRule) -> Demand,
        charges: bool,
        wants_usage: bool,
    ) -> Drawn {
        let (now, id) = (cx.now, self.limit.id());
        let answer = cx.update_table(
            self.limit,
            self.tag,
            #[inline(always)]
            |table, created_in| {
                let (place, has_new_tier) = self.place(table, now);
                let demand = demand(self.tier.map_or(table.rule, |tier| &tier.rule));
                let verdict = table.check::<Any>(place, demand);
                let charge = (charges && verdict.is_ok()).then(|| {
                    let KeyedReceipt { tag, receipt } = table.charge::<Any>(place, demand.cost);
                    (Charge { limit: id, tag, mark: receipt.mark }, created_in)
                });
                let usage = wants_usage.then(|| table.usage::<Any>(place));
                let must_write = charge.is_some() || has_new_tier || table.rule.remembers_refusals();
                Edit::write_if(
                    must_write,
                    (Drawn { verdict, charge, usage, is_shared: place.is_shared() }, place.is_overflow()),
                )
            },
        );
        let contended =
            Drawn { verdict: Err(Refusal::CONTENDED), charge: None, usage: None, is_shared: false };
        let (drawn, is_overflow) = answer.unwrap_or((contended, false));
        cx.findings.has_overflowed |= is_overflow;
        drawn
    }
}

impl Charge {
    /// Settles, refunds, renews or releases a charge of this cost. A table that was created after the generation
    /// `made_in` is not the one that was charged, so it is left alone.
    pub(super) fn update<L: Lists>(
        &mut self,
        cx: &mut Context<'_, L, impl Store>,
        limit: LimitRef,
        (cost, made_in): (u32, u32),
        update: Update,
    ) {
        let (Some(limit), now, Self { tag, mark, .. }) = (cx.plan.limit(limit), cx.now, *self) else {
            return;
        };
        let new_mark = cx.update_table(limit, tag, |table, created_in| {
            let mut charge = KeyedReceipt { tag, receipt: Receipt { mark, cost } };
            if created_in <= made_in {
                table.update::<Any>(now, &mut charge, update);
            }
            Edit::write_if(created_in <= made_in, charge.receipt.mark)
        });
        self.mark = new_mark.unwrap_or(mark);
    }

    /// Changes a charge from one amount to another, whatever the rule's price for a call.
    #[cfg(feature = "std")]
    pub fn adjust<L: Lists>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        limit: LimitRef,
        made_in: u32,
        (charged, due): (u32, u32),
    ) {
        use crate::limiter::meter::Algorithm;
        let (Some(limit), now, tag) = (cx.plan.limit(limit), cx.now, self.tag.flagged(false)) else { return };
        cx.update_table(limit, tag, |table, created_in| {
            let place = table.place::<Any>(now, tag);
            table.charge::<Any>(place, due.saturating_sub(charged));
            if let Some(mut meter) = table.own_meter(place).filter(|_| created_in <= made_in) {
                Any::refund(&mut meter, self.mark, charged.saturating_sub(due));
            }
            Edit::write(())
        });
    }
}
