//! What each store does in a way of its own.

use weir_core::internal::{CasStore, Memory, Store};
use weir_core::{Duration, Engine, Instant, Persist, Policy};
use weir_rules::{Heap, Host, RuleFile};
use weir_tests::MockValues;

use crate::saved::save;

pub const HOST: &Host = &Host::new(7);

pub type Owned = Memory<Heap>;
pub type Shared = CasStore<MockValues>;

pub trait Kind: Store + Sized {
    fn start(rules: &RuleFile) -> Engine<Heap, Self>;

    fn reload(engine: &mut Engine<Heap, Self>, rules: &RuleFile, now: Instant, generation: u64);

    /// Saves the engine, and restores it `elapsed` later: into a `new` one, or else into itself.
    fn restart(_: &mut Engine<Heap, Self>, _new: Option<&RuleFile>, _now: Instant, _elapsed: Duration) {}
}

impl Kind for Owned {
    fn start(rules: &RuleFile) -> Engine<Heap, Self> {
        rules.engine(HOST)
    }

    fn reload(engine: &mut Engine<Heap, Self>, rules: &RuleFile, now: Instant, _: u64) {
        rules.reload(engine, now, HOST);
    }

    fn restart(engine: &mut Engine<Heap, Self>, new: Option<&RuleFile>, now: Instant, elapsed: Duration) {
        let bytes = save(engine, engine.latest());
        if let Some(rules) = new {
            *engine = rules.engine(&Host::new(8));
        }
        engine.restore(now, elapsed, &bytes).unwrap();
    }
}

impl Kind for Shared {
    fn start(rules: &RuleFile) -> Engine<Heap, Self> {
        Engine::new(rules.plan(HOST), CasStore::new(MockValues::default(), 7)).unwrap()
    }

    fn reload(engine: &mut Engine<Heap, Self>, rules: &RuleFile, now: Instant, generation: u64) {
        let store = CasStore::new(engine.store().values().worker(), generation);
        let mut new = Engine::new(rules.plan(HOST), store).unwrap();
        new.activate(generation, now);
        new.take_over_from(engine);
        *engine = new;
    }
}
