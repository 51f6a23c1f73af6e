//! The rule loader and the engine as a wasm module, to measure what they add to a package that ships them.

use std::hint::black_box;

use weir_core::{Call, Guard, Instant, Outcome};
use weir_rules::{Host, Rules};

/// Loads, reloads, decides and reports, on input that the optimiser cannot see.
// SAFETY: no other symbol in the module has this name.
#[unsafe(no_mangle)]
pub extern "C" fn load_and_decide(micros: u64) -> usize {
    let rules = match Rules::from_json(black_box("")) {
        Ok(rules) => rules,
        Err(problem) => return black_box(problem.to_string()).len(),
    };
    let (host, now) = (Host::new(micros), Instant::from_micros(micros));
    let mut engine = rules.engine(&host);
    rules.reload(black_box(&mut engine), now, &host);
    let call = black_box(engine.resource(black_box("")).map_or(Call::new(), Call::to));
    engine.admit(now, &call).map_or(0, |mut ticket| {
        engine.finish(now, &mut ticket, black_box(Outcome::Success));
        1
    })
}
