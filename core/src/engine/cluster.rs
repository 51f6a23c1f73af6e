//! An engine's cluster limits. Until it [joins](Engine::join) a fleet, they are ordinary limits.
//!
//! A call that lacks tokens is [pending](super::decide::Answer::Pending), and spends nothing. The host then
//! [asks](Engine::ask_for_lease) the store, hands the [answer](Engine::receive_lease) in, and has the call ask again.

use super::Engine;
use super::context::Context;
use super::limit::{LeaseLayout, Limit, LimitRef};
use super::lists::Lists;
use super::store::{Edit, Store, Target};
use crate::cluster::lease::{Lease, WAYS};
use crate::cluster::{Ask, Grant, StoreKey};
use crate::keyed::table::Tag;
use crate::{Call, Duration, Instant, Key, ResourceId, Update};

/// How long a store that has failed is left alone.
const REST: Duration = Duration::from_secs(1);

/// What an engine knows of its fleet.
#[derive(Debug, Default)]
pub(super) struct Link {
    /// Zero until it joins one.
    pub nodes: u32,
    /// Zero while the store answers.
    down_until: Instant,
}

impl Link {
    #[inline]
    pub const fn has_joined(&self) -> bool {
        self.nodes > 0
    }

    pub fn is_up(&self, now: Instant) -> bool {
        now >= self.down_until
    }
}

/// The tokens that a call lacks.
#[derive(Clone, Copy, Debug)]
pub struct LeaseRequest {
    pub(super) limit: LimitRef,
    pub(super) tag: Tag,
    /// How many it needs.
    pub cost: u32,
}

/// Says which lease an answer is for. It is plain words, so that a host can keep it anywhere.
pub type LeaseTicket = [u64; 3];

/// Edits the lease that this node has on a key's tokens.
pub(super) fn edit_lease<L: Lists, T>(
    cx: &mut Context<'_, L, impl Store>,
    limit: &Limit<L>,
    tag: Tag,
    mut edit: impl FnMut(&mut Lease) -> Edit<T>,
) -> Option<T> {
    let (address, whole) = (cx.placement.leases.get(limit.reference.index as usize)?, limit.leases()?);
    let layout = if address.shards > 1 { LeaseLayout { count: WAYS, ..whole } } else { whole };
    let target = Target { address, shard: tag.shard(address.shards), must_commit: cx.must_commit };
    let result = cx.store.update(target, &layout, |body| {
        Some(edit(Lease::find(bytemuck::try_cast_slice_mut(body).ok()?, tag)?))
    });
    cx.count_if_lost(result)
}

/// Settles or refunds a call of cost `charged` that drew on a lease.
pub(super) fn update_lease<L: Lists>(
    cx: &mut Context<'_, L, impl Store>,
    (limit, tag): (LimitRef, Tag),
    charged: u32,
    update: Update,
) {
    let Some(limit) = cx.plan.limit(limit) else { return };
    let (now, charged) = (cx.now, limit.rule.price(charged));
    let due = if let Update::Settled(cost) = update { limit.rule.price(cost) } else { 0 };
    edit_lease(cx, limit, tag, |lease| {
        lease.spend(now, due.saturating_sub(charged));
        lease.refund(charged.saturating_sub(due));
        Edit::write(())
    });
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// Makes its cluster limits draw on a store, and says how many nodes were last known to.
    #[doc(hidden)]
    pub fn join(&mut self, nodes: u32) {
        self.local.link.nodes = nodes.max(1);
    }

    /// The allowance in the store that this call's request is for.
    #[doc(hidden)]
    pub fn store_key<'k>(&self, call: &Call<'k>, request: &LeaseRequest) -> Option<StoreKey<'k>> {
        let limit = self.plan.limit(request.limit)?;
        let key = match limit.key.and_then(|(name, _)| limit.missing_key.key_of(call, name)) {
            Some(Key::Bytes(key)) => key,
            _ => &[],
        };
        Some(StoreKey { limit: limit.id(), key })
    }

    /// What to ask the store for. After a failure one call tries it, and the others do not wait for that.
    #[doc(hidden)]
    pub fn ask_for_lease(&mut self, now: Instant, request: &LeaseRequest) -> Option<(Ask, LeaseTicket)> {
        let cx = &mut self.context(now, ResourceId::UNMATCHED).committing();
        let (limit, now) = (cx.plan.limit(request.limit)?, cx.now);
        let ask = edit_lease(cx, limit, request.tag, |lease| {
            Edit::write(lease.ask(&limit.rule, now, request.cost))
        });
        if cx.local.link.down_until != Instant::ZERO {
            cx.local.link.down_until = now + REST;
        }
        Some((ask?, [limit.id(), bytemuck::must_cast(request.tag), now.as_micros()]))
    }

    /// Takes the store's answer or, with `None`, the news that it gave none in time.
    #[doc(hidden)]
    pub fn receive_lease(&mut self, now: Instant, [limit, tag, asked_at]: LeaseTicket, grant: Option<Grant>) {
        let cx = &mut self.context(now, ResourceId::UNMATCHED).committing();
        let (now, asked_at) = (cx.now, Instant::from_micros(asked_at));
        cx.local.link.down_until = if grant.is_some() { Instant::ZERO } else { now + REST };
        if let Some((limit, grant)) = cx.plan.limit(LimitRef::new(limit)).zip(grant) {
            edit_lease(cx, limit, bytemuck::must_cast(tag), |lease| {
                lease.receive(&limit.rule, now, asked_at, grant);
                Edit::write(())
            });
        }
    }
}
