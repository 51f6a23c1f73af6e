//! An engine's cluster limits. Until it [joins](Engine::join) a fleet, they are ordinary limits.
//!
//! A call that lacks tokens is told that it is [queued](Reason::Queued), and spends nothing. The host then
//! [asks](Engine::ask_for_lease) the store, hands the [answer](Engine::receive_lease) in, and has the call ask again.

use super::Engine;
use super::cells::Cells;
use super::claim::{Claim, Held};
use super::plan::{Limit, LimitRef, Lists};
use super::store::Store;
use crate::cluster::{Ask, Grant, StoreKey};
use crate::keyed::table::Tag;
use crate::{Call, Duration, Instant, Key, Reason, Update, Verdict};

/// How long a store that has failed is left alone.
const REST: Duration = Duration::from_secs(1);

/// What an engine knows of its fleet.
#[derive(Debug, Default)]
pub(super) struct Link {
    /// Zero until it joins one.
    pub nodes: u32,
    /// Zero while the store answers.
    pub down_until: Instant,
}

/// Says which lease an answer is for. It is plain words, so that a host can keep it anywhere.
pub type LeaseTicket = [u64; 3];

impl<'a, L: Lists, S: Store> Cells<'a, L, S> {
    pub fn ask_lease(
        &mut self,
        (reference, limit, tag): (LimitRef, &'a Limit<L>, Tag),
        call: &Call<'_>,
        place: usize,
        claim: Option<&mut Claim>,
    ) -> Verdict {
        let (now, cost, mut verdict, mut usage) =
            (self.now, limit.rule.price(call.cost), Ok(Duration::ZERO), None);
        let charges = claim.is_some();
        self.lease(limit, tag, &mut |lease| {
            verdict = lease.check(&limit.rule, now, cost);
            let is_spent = charges && verdict.is_ok();
            if is_spent {
                lease.spend(now, cost);
            }
            usage = Some(lease.usage(&limit.rule, now));
            is_spent
        })
        .ok_or(crate::Refusal::CONTENDED)?;

        let notes = &mut self.outbox.notes;
        match (verdict, claim) {
            (Err(no), _) if no.reason() == Reason::Queued => {
                notes.lease = notes.lease.or(Some(place));
                return verdict;
            }
            (Ok(_), Some(claim)) => claim.hold(place, Held::leased(reference, tag)),
            _ => {}
        }
        if let Some(usage) = usage.filter(|_| notes.wants_quota && !limit.is_dry_run) {
            notes.note_quota(limit.site.id, usage, verdict.is_err());
        }
        verdict
    }

    pub fn update_lease(&mut self, limit: &Limit<L>, tag: Tag, charged: u32, update: Update) {
        let (now, charged) = (self.now, limit.rule.price(charged));
        let due = if let Update::Settled(cost) = update { limit.rule.price(cost) } else { 0 };
        self.lease(limit, tag, &mut |lease| {
            lease.spend(now, due.saturating_sub(charged));
            lease.refund(charged.saturating_sub(due));
            true
        });
    }
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// Makes its cluster limits draw on a store, and says how many nodes were last known to.
    #[doc(hidden)]
    pub fn join(&mut self, nodes: u32) {
        self.outbox.link.nodes = nodes.max(1);
    }

    /// The position of the limit that the latest decision wanted a lease for, once. A dry run wants one without waiting.
    #[doc(hidden)]
    #[inline]
    pub fn wanted_lease(&mut self) -> Option<usize> {
        self.outbox.notes.lease.take()
    }

    /// The allowance in the store that a call draws on through the limit at this position, and what it costs there.
    #[doc(hidden)]
    pub fn store_key<'k>(&mut self, call: &Call<'k>, position: usize) -> Option<(StoreKey<'k>, u32)> {
        let (_, limit, _) = self.cells(Instant::ZERO, false).allowance_at(call, position)?;
        let key = match limit.key.and_then(|(name, _)| super::decide::key_of(call, name, limit.missing_key)) {
            Some(Key::Bytes(key)) => key,
            _ => &[],
        };
        Some((StoreKey { limit: limit.site.id, key }, limit.rule.price(call.cost)))
    }

    /// What to ask the store for. After a failure one call tries it, and the others do not wait for that.
    #[doc(hidden)]
    pub fn ask_for_lease(
        &mut self,
        now: Instant,
        call: &Call<'_>,
        position: usize,
    ) -> Option<(Ask, LeaseTicket)> {
        let mut cells = self.cells(now, true);
        let ((_, limit, tag), now, mut ask) = (cells.allowance_at(call, position)?, cells.now, None);
        cells.lease(limit, tag, &mut |lease| {
            ask = Some(lease.ask(&limit.rule, now, limit.rule.price(call.cost)));
            true
        });
        if cells.outbox.link.down_until != Instant::ZERO {
            cells.outbox.link.down_until = now + REST;
        }
        Some((ask?, [limit.site.id, bytemuck::must_cast(tag), now.as_micros()]))
    }

    /// Takes the store's answer or, with `None`, the news that it gave none in time.
    #[doc(hidden)]
    pub fn receive_lease(&mut self, now: Instant, [limit, tag, asked_at]: LeaseTicket, grant: Option<Grant>) {
        let mut cells = self.cells(now, true);
        let now = cells.now;
        cells.outbox.link.down_until = if grant.is_some() { Instant::ZERO } else { now + REST };
        if let Some((limit, grant)) = cells.plan.limit(LimitRef::new(limit)).zip(grant) {
            cells.lease(limit, bytemuck::must_cast(tag), &mut |lease| {
                lease.receive(&limit.rule, now, Instant::from_micros(asked_at), grant);
                true
            });
        }
    }
}
