//! Calls through a guard that is a closed breaker and nothing else. One that succeeds needs no flight.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::Call;
use weir_core::internal::{Claim, Run};

use crate::Native;
use crate::convert::instant;
use crate::flight::NO_ROOM;

impl Native {
    /// Returns the call's pass, or -1 if it must [`begin`](Self::begin) as others do.
    #[inline]
    pub fn pass(&mut self, now: f64, handle: usize) -> f64 {
        let resource = self.handles.get(handle).and_then(|handle| handle.resource);
        resource.and_then(|resource| self.engine.pass_fast(instant(now), resource)).map_or(-1.0, f64::from)
    }

    /// Returns whether there are events to take.
    #[inline]
    pub fn succeed(&mut self, now: f64, handle: usize, pass: u32, start: f64) -> bool {
        if let Some(resource) = self.handles.get(handle).and_then(|handle| handle.resource) {
            self.engine.succeed_fast(instant(now), resource, pass, instant(start));
        }
        self.has_events()
    }
}

#[wasm_bindgen]
impl Native {
    /// Gives the call a flight after all, and answers as [`begin`](Self::begin) does.
    pub fn resume(&mut self, handle: usize, pass: u32, start: f64) -> u32 {
        let resource = self.handles.get(handle).and_then(|handle| handle.resource);
        let Some(number) = self.launch(start, resource.map_or(Call::unmatched(), Call::to), -1, None) else {
            return NO_ROOM;
        };
        if let Some(flight) = self.flights.get(number) {
            flight.state.claim =
                resource.map_or(Claim::default(), |resource| Claim::of_fast_pass(resource, pass));
            flight.run = Run::under_way((), instant(start));
        }
        self.step(start, number)
    }
}
