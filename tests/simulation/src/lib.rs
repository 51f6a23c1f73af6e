//! A fleet in one process. Each node is the real engine and the real client, and the store is `weir serve`'s own. They
//! exchange their real JSON over a network that loses, delays and repeats it. All times are in microseconds.

mod checks;
mod node;
mod scenario;
mod server;
mod world;

pub use crate::checks::Coverage;

/// Runs the fleet that this seed describes until it is quiet. Returns what happened, or the promise that was broken.
pub fn run(seed: u64) -> Result<Coverage, String> {
    let mut world = world::World::new(seed);
    let result = world.run().and_then(|()| checks::check(&mut world));
    result.map_err(|broken| format!("seed {seed}: {broken}\n{:?}", world.scenario))
}
