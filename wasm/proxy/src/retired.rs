//! What a filter leaves behind when Envoy replaces its configuration: accounts that the fleet's store has yet to hear of.
//!
//! A root context that is being deleted can make no more calls. Its successor is in the same VM, and makes them for it.

use std::sync::Arc;

use weir_core::Instant;
use weir_core::internal::{HeapWaitList, Root};
use weir_rules::RuleFile;

use crate::filter::Engine;
use crate::fleet::{Fleet, Worker};
use crate::{Answer, Proxy};

/// A fleet client that has left, with its engine.
pub struct Retired<P: Proxy> {
    pub(crate) fleet: Fleet<P>,
    pub(crate) engine: Engine<P>,
    pub(crate) rules: Arc<RuleFile>,
}

impl<P: Proxy> Retired<P> {
    pub(crate) fn with_fleet(&mut self, now: Instant, action: impl FnOnce(&mut Fleet<P>, Worker<'_, P>)) {
        let waiters = &mut HeapWaitList::new(Root::NEW);
        action(&mut self.fleet, Worker { now, engine: Some(&mut self.engine), rules: &self.rules, waiters });
    }

    /// Sends what is due. Returns whether there is more to come.
    pub(crate) fn tick(&mut self, proxy: &P, now: Instant) -> bool {
        self.with_fleet(now, |fleet, worker| {
            fleet.with_client(worker, |client, node| client.handle_timer(node))
        });
        self.with_fleet(now, |fleet, worker| fleet.send(proxy, worker));
        self.fleet.client.has_open_accounts(&self.engine)
    }

    pub(crate) fn answer(&mut self, now: Instant, call: u32, answer: Answer) {
        self.with_fleet(now, |fleet, worker| _ = fleet.receive(worker, call, answer));
    }
}
