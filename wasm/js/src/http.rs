//! Requests, for the middleware.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::internal::Cause;
use weir_core::{Call, Duration, Instant, Outcome};
use weir_rules::KeyPart;
use weir_rules::http::{Client, Ending, Exchange, Headers, Request};
use weir_rules::quoted;

use crate::Native;
use crate::call_slot::NO_ROOM;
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

impl Native {
    fn position(&self, handle: usize) -> Option<usize> {
        self.engine.position(self.handles.get(handle)?.resource)
    }

    fn exchange(&mut self, number: usize) -> Option<&Exchange> {
        self.slots.get(number)?.exchange.as_ref()
    }
}

#[wasm_bindgen]
impl Native {
    /// Whether the middleware needs its `key` option, for this resource or else for any that requests match.
    pub fn needs_key(&self, handle: Option<usize>) -> bool {
        let resource = handle.and_then(|handle| self.position(handle));
        resource.is_some() == handle.is_some() && self.rules.needs_host_key(resource)
    }

    pub fn trusts_hops(&self) -> bool {
        self.rules.trusts_hops()
    }

    pub fn route_warnings(&self) -> String {
        array(&mut self.rules.route_warnings().iter().map(|warning| quoted(&warning.to_string())))
    }

    pub fn retries(&self, handle: usize) -> bool {
        self.position(handle).is_some_and(|resource| self.rules.retries(resource))
    }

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
        self.allocate_slot(now, call, -1, Some(exchange)).map_or(NO_ROOM, |number| self.step(now, number))
    }

    /// Whether this status is a failure, for a call that `guardedFetch` made.
    pub fn is_failure(&self, handle: usize, status: u16) -> bool {
        self.rules.outcome(self.position(handle), Ending::Answered(status), Client::Weir) == Outcome::Failure
    }

    /// The outcome of a request that ended without a status, as `Ending` in `ts/call-slot.ts`.
    pub fn outcome_without_response(&mut self, number: usize, ending: &str, is_sending: bool) -> u8 {
        let ending = match ending {
            "timed_out" => Ending::TimedOut,
            "broken" => Ending::Broken,
            _ => Ending::ClientLeft,
        };
        let client = if is_sending { Client::Sending } else { Client::Waiting };
        self.exchange(number).map_or(Outcome::Ignored, |exchange| exchange.outcome(ending, client)) as u8
    }

    pub fn judges_upstream(&mut self, number: usize) -> bool {
        self.exchange(number).is_some_and(Exchange::judges_upstream)
    }

    /// Starts a running request's latency and timeout again.
    pub fn restart(&mut self, now: f64, number: usize) {
        let Some(slot) = self.slots.get(number) else { return };
        let Some(ticket) = slot.run.ticket() else { return };
        if slot.until != Instant::MAX {
            slot.until = slot.until + (instant(now) - ticket.start());
        }
        ticket.set_latency(instant(now), Duration::ZERO);
    }

    /// The headers to set on an admitted request's response, given its status and its own headers.
    pub fn headers(&mut self, number: usize, status: u16, response: &RequestParts) -> String {
        let headers = self.slots.get(number).and_then(|slot| {
            Some(slot.exchange.as_ref()?.headers(slot.state.quota, status, &|name| response.header(name)))
        });
        pairs(&headers.unwrap_or_default())
    }

    /// Gives the refunds that are due on this status. Returns 0 for a success, 1 for a failure, and 2 for a failure
    /// that the fallback replaces.
    pub fn respond(&mut self, now: f64, number: usize, status: u16) -> u8 {
        let Some(slot) = self.slots.get(number) else { return 0 };
        let Some(exchange) = &slot.exchange else { return 0 };
        self.engine.refund_limits(
            instant(now),
            &mut slot.state.claim,
            exchange.refunds(status),
            &mut self.waiters,
        );
        let outcome = exchange.outcome(Ending::Answered(status), Client::Waiting);
        if outcome == Outcome::Success { 0 } else { 1 + u8::from(exchange.has_fallback()) }
    }

    /// Weir's own response to a request that was refused, failed or timed out. A fallback is counted.
    pub fn reply(&mut self, now: f64, number: usize, has_timed_out: bool) -> Option<String> {
        let slot = self.slots.get(number)?;
        let cause = if has_timed_out { Cause::TimedOut } else { slot.cause };
        let reply = slot.exchange.as_ref()?.reply(cause, slot.state.quota);
        if reply.is_fallback {
            self.count_fallback(now, number, cause);
        }
        Some(format!("[{},{},{}]", reply.status, pairs(&reply.headers), quoted(&reply.body)))
    }
}
