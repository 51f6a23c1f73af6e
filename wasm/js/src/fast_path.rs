//! The fast path for a guard whose only policy is a closed breaker. A call gets a call slot only if it fails.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::Call;
use weir_core::internal::{Claim, Run};

use crate::Native;
use crate::call_slot::NO_ROOM;
use crate::convert::instant;

impl Native {
    /// Admits a call and returns the breaker's pass, or returns -1 if the call must use [`begin`](Self::begin).
    #[inline]
    pub fn pass(&mut self, now: f64, handle: usize) -> f64 {
        let resource = self.handles.get(handle).and_then(|handle| handle.resource);
        resource.and_then(|resource| self.engine.pass_fast(instant(now), resource)).map_or(-1.0, f64::from)
    }

    /// Records the success of a call that has a pass. Returns whether there are events to take.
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
    /// Moves a call that has a pass to the general path, and answers as [`begin`](Self::begin) does.
    pub fn resume(&mut self, handle: usize, pass: u32, start: f64) -> u32 {
        let resource = self.handles.get(handle).and_then(|handle| handle.resource);
        let Some(number) = self.allocate_slot(start, resource.map_or(Call::unmatched(), Call::to), -1, None)
        else {
            return NO_ROOM;
        };
        if let Some(slot) = self.slots.get(number) {
            slot.state.claim =
                resource.map_or(Claim::default(), |resource| Claim::of_fast_pass(resource, pass));
            slot.run = Run::under_way((), instant(start));
        }
        self.step(start, number)
    }
}
