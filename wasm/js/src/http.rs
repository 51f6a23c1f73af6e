//! Requests, for the middleware.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::internal::Cause;
use weir_core::{Call, Outcome};
use weir_rules::KeyPart;
use weir_rules::http::{Exchange, Headers, Request};
use weir_rules::quoted;

use crate::Native;
use crate::convert::{array, instant};

#[wasm_bindgen]
extern "C" {
    pub type RequestParts;

    /// A header, or one of `:method`, `:authority`, `:path`, `:ip` and `:key`.
    #[wasm_bindgen(method)]
    fn part(this: &RequestParts, name: &str) -> Option<String>;
}

impl Request for RequestParts {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.part(name).map(String::into_bytes)
    }

    fn peer(&self) -> Option<Vec<u8>> {
        self.header(":ip")
    }

    fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
        self.header(":key")
    }
}

fn pairs(headers: &Headers) -> String {
    array(&mut headers.iter().map(|(name, value)| format!("[{},{}]", quoted(name), quoted(value))))
}

#[wasm_bindgen]
impl Native {
    /// With a handle, the request is a call to that resource, whatever it matches.
    pub fn begin_request(&mut self, now: f64, handle: Option<usize>, request: &RequestParts) -> u32 {
        let resource = match handle.and_then(|handle| self.handles.get(handle)) {
            Some(handle) => self.engine.position(handle.resource),
            None => self.rules.route(request),
        };
        let exchange = Exchange::new(&self.rules, request, resource);
        let call = exchange
            .resource()
            .and_then(|name| self.engine.resource(name))
            .map_or(Call::unmatched(), Call::to);
        let number = self.launch(now, call, self.rules.renews_slots(resource), -1, Some(exchange));
        self.step(now, number)
    }

    pub fn is_failure(&self, handle: usize, status: u16) -> bool {
        let resource = self.handles.get(handle).and_then(|handle| self.engine.position(handle.resource));
        self.rules.outcome(resource, status) == Outcome::Failure
    }

    /// The headers for an admitted request's response.
    pub fn headers(&mut self, number: usize) -> String {
        let flight = self.flights.get(number);
        pairs(
            &flight
                .and_then(|flight| Some(flight.exchange.as_ref()?.headers(flight.quota)))
                .unwrap_or_default(),
        )
    }

    /// Gives the refunds that are due on this status. Returns 0 for a success, 1 for a failure, and 2 for a failure
    /// that the fallback replaces.
    pub fn respond(&mut self, now: f64, number: usize, status: u16) -> u8 {
        let Some(flight) = self.flights.get(number) else { return 0 };
        let Some(exchange) = &flight.exchange else { return 0 };
        self.engine.refund_limits(instant(now), &mut flight.claim, exchange.refunds(status));
        if exchange.outcome(status) == Outcome::Success { 0 } else { 1 + u8::from(exchange.has_fallback()) }
    }

    /// Weir's own response to a request that was refused, failed or timed out. A fallback is counted.
    pub fn reply(&mut self, now: f64, number: usize, has_timed_out: bool) -> Option<String> {
        let flight = self.flights.get(number)?;
        let cause = if has_timed_out { Cause::TimedOut } else { flight.cause };
        let reply = flight.exchange.as_ref()?.reply(cause, flight.quota);
        if reply.is_fallback {
            self.count_fallback(now, number, cause);
        }
        Some(format!("[{},{},{}]", reply.status, pairs(&reply.headers), quoted(&reply.body)))
    }
}
