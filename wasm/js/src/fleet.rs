//! Leases, for `ts/fleet/`.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::Duration;
use weir_core::internal::{Grant, LeaseRequest};

use crate::Native;
use crate::convert::instant;

impl Native {
    fn lease_request(&mut self, number: usize) -> Option<LeaseRequest> {
        self.flights.get(number)?.state.lease
    }
}

#[wasm_bindgen]
impl Native {
    pub fn join(&mut self, nodes: u32) {
        self.engine.join(nodes);
    }

    /// The cost of a flight that wants a lease, a space, and its allowance's key in the store.
    pub fn store_key(&mut self, number: usize) -> String {
        let Some(request) = self.lease_request(number) else { return String::new() };
        let key = self.fly(number, |_, guard, call| {
            guard.guard().engine().store_key(call, &request).map(|key| format!("{} {key}", request.cost))
        });
        key.flatten().unwrap_or_default()
    }

    /// The ticket for the answer, and then the script's arguments.
    pub fn ask_for_lease(&mut self, now: f64, number: usize) -> Vec<u64> {
        let asked =
            self.lease_request(number).and_then(|request| self.engine.ask_for_lease(instant(now), &request));
        asked.map_or(Vec::new(), |(ask, ticket)| [&ticket[..], &ask.arguments()].concat())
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
