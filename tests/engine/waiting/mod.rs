//! Calls that wait: for a limiter, in a queue, or for a refusal to end.

mod callers;
mod keys;
mod limits;
mod overrides;
mod queues;
mod simulation;

use weir_core::internal::{Notice, WaitList};

use self::callers::{Callers, Fate};
use crate::*;

type Owned = Engine<Heap, Memory<Heap>>;

/// Callers of the resource `api`, and a call to it.
fn callers_of(section: Value) -> (Callers<Owned>, Call<'static>) {
    let weir = Running::in_memory(api(section));
    let call = weir.api();
    (Callers::new(weir.engine), call)
}

impl Callers<Owned> {
    fn change_to(&mut self, section: Value) {
        self.reload(|engine, now| rules(&api(section)).reload(engine, now, HOST));
    }

    /// Restores the state that it has this moment saved.
    fn restart(&mut self) {
        self.enter(|guard, now| {
            let engine = guard.guard_to_change();
            let mut bytes = vec![0; engine.saved_len()];
            engine.save(now, &mut bytes).unwrap();
            assert_eq!(engine.restore(now, Duration::ZERO, &bytes).unwrap().dropped(), 0);
        });
    }

    fn refusals(&self) -> u64 {
        Reason::REFUSALS.iter().map(|&reason| self.stats().refused(reason)).sum()
    }

    fn stats(&self) -> &Stats {
        self.guard.stats(self.guard.resource("api").unwrap()).unwrap()
    }
}
