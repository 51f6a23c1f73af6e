//! A demand is one call's need of one allowance. What the store grants for it is kept for that call, until the call
//! spends it or gives up.

use core::cmp::Reverse;

use super::{Entry, Leases};
use crate::fleet::message::{Action, Grant};
use crate::wait::Line;
use crate::{Instant, Refusal, ResourceId, Usage};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    /// A call that waits, and is woken by this number.
    Call(u64),
    /// A call that did not wait, since the limit is a dry run. `due` is its real cost.
    DryRun { resource: ResourceId, position: u8, due: u32, has_ended: bool },
    /// The operation with this number.
    Operator(u64, Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Queued,
    /// In the trip with this number.
    Sent(u64),
    /// With this mark.
    Granted(u64),
    Refused,
    Unanswered,
}

impl Progress {
    pub const fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Sent(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub lease: u64,
    pub cost: u32,
    pub owner: Owner,
    pub progress: Progress,
}

/// What has come of a demand.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resolved {
    WakeFirst(Line),
    WouldRefuse(ResourceId, Refusal),
    /// `None` if the store did not answer.
    Operation(u64, Option<Usage>),
}

impl Leases {
    /// A number for a call's demands. The id of each is that plus its limit's position.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1 << u8::BITS;
        self.serial
    }

    /// The demand with this id, if it is on this lease and for this cost. New rules may have changed either.
    pub fn demand(&mut self, id: u64, lease: u64, cost: u32) -> Option<&mut Demand> {
        self.demands.get_mut(&id).filter(|demand| (demand.lease, demand.cost) == (lease, cost))
    }

    /// Adds a demand to a lease that has just been [held](Self::hold) for it.
    pub fn add_demand(&mut self, now: Instant, (id, lease): (u64, u64), cost: u32, owner: Owner) {
        let Some(entry) = self.entries.get_mut(&lease) else { return };
        let progress = match (owner, &mut entry.batch) {
            (Owner::Operator(..), _) => Progress::Queued,
            _ if entry.lease.covers(now, cost) => Progress::Granted(entry.lease.take(cost)),
            (_, (trip, spare)) if *spare >= cost.max(1) => {
                *spare -= cost;
                Progress::Sent(*trip)
            }
            _ => Progress::Queued,
        };
        if !matches!(progress, Progress::Granted(_)) {
            entry.waiting.push(id);
        }
        entry.has_queued |= progress == Progress::Queued;
        self.demands.insert(id, Demand { lease, cost, owner, progress });
        self.review(now, lease);
    }

    /// Ends a demand whose call has spent its tokens. The call holds the lease in its place.
    pub fn consume(&mut self, id: u64) {
        self.demands.remove(&id);
    }

    /// Ends a demand, and takes back what was kept for it.
    pub fn withdraw(&mut self, now: Instant, id: u64) {
        let Some(demand) = self.demands.remove(&id) else { return };
        if let (Progress::Granted(mark), Owner::Call(_), Some(lease)) =
            (demand.progress, demand.owner, self.get(demand.lease))
        {
            lease.give_back(mark, demand.cost);
        }
        self.release(now, demand.lease);
    }

    /// Notes that the call of a dry run's demand has ended. The store's verdict on it may still be to come.
    pub fn end_dry_run(&mut self, now: Instant, id: u64) {
        match self.demands.get_mut(&id) {
            Some(Demand { owner: Owner::DryRun { has_ended, .. }, progress, .. })
                if progress.is_waiting() =>
            {
                *has_ended = true
            }
            _ => self.withdraw(now, id),
        }
    }

    /// Ends the wait of a lease's demands that have come this far, with the store's answer if there is one.
    pub(super) fn resolve(&mut self, now: Instant, id: u64, stage: Progress, answer: Option<Grant>) {
        let Some(Entry { lease, waiting, batch, users, .. }) = self.entries.get_mut(&id) else { return };
        if stage == Progress::Sent(batch.0) {
            *batch = (0, 0);
        }
        waiting.retain(|waiting| {
            let Some(demand) = self.demands.get_mut(waiting).filter(|it| it.lease == id) else {
                return false;
            };
            if demand.progress != stage {
                return true;
            }
            demand.progress = match (answer, demand.owner) {
                (Some(grant), Owner::Call(_) | Owner::DryRun { .. }) => {
                    lease.share_out(now, grant, demand.cost).map_or(Progress::Refused, Progress::Granted)
                }
                _ => Progress::Unanswered,
            };
            let is_over = match demand.owner {
                Owner::Call(waiter) => {
                    self.woken.push(Reverse((*waiting, waiter)));
                    false
                }
                Owner::Operator(operation, _) => {
                    self.resolved.push_back(Resolved::Operation(operation, answer.map(|_| lease.usage(now))));
                    true
                }
                Owner::DryRun { resource, position, due, has_ended } => {
                    if let Progress::Granted(mark) = demand.progress {
                        lease.count_use(demand.cost);
                        lease.settle(now, mark, demand.cost, due);
                    } else if demand.progress == Progress::Refused {
                        let refusal = lease.refuse(now, demand.cost, true);
                        self.resolved.push_back(Resolved::WouldRefuse(resource, refusal.by_policy(position)));
                    }
                    has_ended
                }
            };
            if is_over {
                self.demands.remove(waiting);
                *users -= 1;
            }
            false
        });
        self.review(now, id);
    }
}
