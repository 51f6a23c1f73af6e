//! Counts the keys whose breakers are open. Keys that nobody calls any longer age away unseen, so a running count would
//! drift. The table is read instead, a few pages at a time.

use super::Engine;
use super::lists::Lists;
use super::step::KeyedBreakerStep;
use super::store::Store;
use crate::breaker::slot::KeyBreaker;
use crate::{Instant, ResourceId};

/// A count that is under way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// Where the next page is.
    cursor: u64,
    /// How many open keys it has found.
    pub open: u32,
    /// Whether it has read every page.
    pub is_over: bool,
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// How many keys' breakers are open or probing, if the resource has one for each key. It reads all of them.
    pub fn open_keys(&mut self, now: Instant, resource: ResourceId) -> Option<u32> {
        let mut census = Census::default();
        while !census.is_over {
            self.count_open_keys(now, resource, &mut census)?;
        }
        Some(census.open)
    }

    /// Adds one page of the resource's breakers to a count.
    #[doc(hidden)]
    pub fn count_open_keys(&mut self, now: Instant, resource: ResourceId, census: &mut Census) -> Option<()> {
        let cx = self.context(now, resource);
        let limit = cx.plan.limit(cx.step::<KeyedBreakerStep>()?.table)?;
        let next = cx.store.read_page((limit.id(), cx.placement.table(limit)?), census.cursor, &mut |page| {
            for index in 0..page.slots.len() {
                let is_open = page.meter(index).is_some_and(|slot| KeyBreaker::is_open(&slot, now));
                census.open = census.open.saturating_add(is_open.into());
            }
        });
        (census.cursor, census.is_over) = (next.unwrap_or(0), next.is_none());
        Some(())
    }
}
