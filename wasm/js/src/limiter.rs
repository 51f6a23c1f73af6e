//! The synchronous calls of a limiter on its own, whose rules are one resource with one limit.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::internal::{CallState, WaitList, Waiting};
use weir_core::{Call, Key, Reason, Refusal};

use crate::Native;
use crate::convert::{instant, keyed, millis, with_cost_and_priority, with_key};

impl Native {
    fn only_call(&self, tier: Option<&str>) -> Call<'static> {
        let call = self.handles.first().map_or(Call::new(), crate::Handle::call);
        tier.map_or(call, |tier| call.tier(tier))
    }

    /// The lowest bit says whether the call is admitted, and the next whether there are events to take.
    #[inline]
    pub fn spend(&mut self, now: f64, key: i32, cost: u32, priority: i32) -> u32 {
        if !self.waiters.is_empty() {
            return self.spend_general(now, key, cost, priority);
        }
        let is_admitted = with_key(
            key,
            #[inline(always)]
            |key| self.engine.spend_fast(instant(now), key.map(Key::Bytes), cost),
        );
        is_admitted.map_or_else(|| self.spend_general(now, key, cost, priority), u32::from)
    }

    #[inline(never)]
    fn spend_general(&mut self, now: f64, key: i32, cost: u32, priority: i32) -> u32 {
        u32::from(
            self.admit_now(now, key, with_cost_and_priority(self.only_call(None), cost, priority)).is_ok(),
        ) | u32::from(self.has_events()) << 1
    }

    #[inline(never)]
    fn admit_now(&mut self, now: f64, key: i32, call: Call<'_>) -> Result<(), Refusal> {
        let mut state = CallState::default();
        let mut engine = self.engine.for_call(&mut state);
        let mut guard = Waiting::new(&mut engine, &mut self.waiters, None);
        with_key(key, |key| guard.admit_now(instant(now), &keyed(call, key)).map(drop))
    }
}

#[wasm_bindgen]
impl Native {
    /// Returns the [`usage`](Self::usage). For a refusal, its reason's index (see [`reason_name`]) and retry time follow.
    pub fn decide(&mut self, now: f64, key: i32, cost: u32, priority: i32, tier: Option<String>) -> Vec<f64> {
        let verdict =
            self.admit_now(now, key, with_cost_and_priority(self.only_call(tier.as_deref()), cost, priority));
        let mut figures = self.usage(now, key, tier);
        if let Err(refusal) = verdict {
            figures.push(f64::from(refusal.reason() as u8));
            figures.extend(refusal.retry_after().map(millis));
        }
        figures
    }

    /// Whether [`decide`](Self::decide) has left events to take.
    pub fn left_events(&mut self) -> bool {
        self.has_events()
    }

    /// The limit, what is left of it, and the time until it is full. A call that skips the limit has none.
    pub fn usage(&mut self, now: f64, key: i32, tier: Option<String>) -> Vec<f64> {
        let call = self.only_call(tier.as_deref());
        match with_key(key, |key| self.engine.usage(instant(now), &keyed(call, key), 0)) {
            Some(usage) => vec![usage.limit().into(), usage.remaining().into(), millis(usage.reset_after())],
            None => vec![f64::INFINITY, f64::INFINITY, 0.0],
        }
    }

    pub fn charge(&mut self, now: f64, key: i32, cost: u32, tier: Option<String>) {
        let call = self.only_call(tier.as_deref()).cost(cost);
        with_key(key, |key| self.engine.charge(instant(now), &keyed(call, key)));
    }
}

#[wasm_bindgen]
pub fn reason_name(position: usize) -> String {
    Reason::REFUSALS.get(position).map_or("", |reason| reason.name()).into()
}
