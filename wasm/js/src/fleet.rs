//! Leases, for `ts/fleet/`.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::Duration;
use weir_core::internal::{Grant, LeaseRequest};

use crate::Native;
use crate::convert::instant;

impl Native {
    fn lease_request(&mut self, number: usize) -> Option<LeaseRequest> {
        self.slots.get(number)?.state.lease
    }
}

#[wasm_bindgen]
impl Native {
    pub fn join(&mut self, nodes: u32) {
        self.engine.join(nodes);
    }

    /// For a call that needs a lease: its cost and the limit's key in the fleet's store, separated by a space.
    pub fn store_key(&mut self, number: usize) -> String {
        let Some(request) = self.lease_request(number) else { return String::new() };
        let key = self.with_slot(number, |_, guard, call| {
            guard.guard().engine().store_key(call, &request).map(|key| format!("{} {key}", request.cost))
        });
        key.flatten().unwrap_or_default()
    }

    /// Starts a lease request. Returns a ticket for `receive_lease`, followed by the arguments of the store's script.
    pub fn ask_for_lease(&mut self, now: f64, number: usize) -> Vec<u64> {
        let started =
            self.lease_request(number).and_then(|request| self.engine.ask_for_lease(instant(now), &request));
        started.map_or(Vec::new(), |(request, ticket)| [&ticket[..], &request.arguments()].concat())
    }

    /// Takes the ticket, and then the store's three numbers if it answered.
    pub fn receive_lease(&mut self, now: f64, words: &[u64]) {
        let Some((ticket, answer)) = words.split_first_chunk() else { return };
        let grant = answer.first_chunk().map(|&[tokens, left, micros]| Grant {
            tokens: tokens as u32,
            left: left as u32,
            whole_in: Duration::from_micros(micros),
        });
        self.engine.receive_lease(instant(now), *ticket, grant);
    }
}
