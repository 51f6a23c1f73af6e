//! JavaScript's numbers and strings, as the core's types.

use std::cell::RefCell;

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::{Call, Duration, Instant, Outcome, Priority};

/// As in `ts/native.ts`.
const MAX_KEY_BYTES: usize = 1 << 16;

thread_local! {
    /// JavaScript writes a call's key here. Passing a string would allocate, which costs more than the decision.
    static KEY: RefCell<[u8; MAX_KEY_BYTES]> = const { RefCell::new([0; _]) };
}

#[wasm_bindgen]
pub fn key_address() -> usize {
    KEY.with(|key| key.as_ptr().expose_provenance())
}

/// Gives `action` the key that was just written. A negative length means that there is none.
#[inline(always)]
pub fn with_key<T>(length: i32, action: impl FnOnce(Option<&[u8]>) -> T) -> T {
    KEY.with_borrow(
        #[inline(always)]
        |key| action(key.get(..length as usize)),
    )
}

#[inline(always)]
pub fn duration(millis: f64) -> Duration {
    Duration::from_micros((millis * 1e3).round_ties_even() as u64)
}

#[inline(always)]
pub fn instant(millis: f64) -> Instant {
    // Converting to a signed integer is one instruction on most processors; to an unsigned one it is several.
    Instant::from_micros(((millis * 1e3).round_ties_even() as i64).max(0) as u64)
}

pub fn millis(duration: Duration) -> f64 {
    if duration == Duration::MAX { f64::INFINITY } else { duration.as_micros() as f64 / 1e3 }
}

#[wasm_bindgen]
pub fn parse_duration(option: &str, text: &str) -> Result<f64, String> {
    text.parse().map(millis).map_err(|error| crate::fault(false, option, error.message()))
}

/// In the order of `PRIORITIES` in `ts/call.ts`.
pub const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::Critical];

/// As `Ending` in `ts/call-slot.ts`.
#[inline(always)]
pub fn outcome(ending: usize) -> Outcome {
    [Outcome::Success, Outcome::Failure, Outcome::Ignored].get(ending).copied().unwrap_or(Outcome::Cancelled)
}

/// A negative priority means the resource's default.
#[inline(always)]
pub fn with_cost_and_priority(call: Call<'_>, cost: u32, priority: i32) -> Call<'_> {
    PRIORITIES.get(priority as usize).map_or(call, |priority| call.priority(*priority)).cost(cost)
}

#[inline(always)]
pub fn keyed<'a>(call: Call<'a>, key: Option<&'a [u8]>) -> Call<'a> {
    key.map_or(call, |key| call.key(key))
}

/// Joins JSON values into a JSON array.
pub fn array(items: &mut dyn Iterator<Item = String>) -> String {
    let mut array = String::from("[");
    for item in items {
        array += if array.len() == 1 { "" } else { "," };
        array += &item;
    }
    array + "]"
}
