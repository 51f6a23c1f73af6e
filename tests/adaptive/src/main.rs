//! Draws `docs/adaptive.svg`, and prints the tables of `docs/adaptive.md`.

mod plot;
mod tables;

use weir_adaptive_tests::cases::Service;
use weir_adaptive_tests::limits::{Fixed, Gradient2, Limit, weir};

/// A limit's name, and how to make one for a service.
type Contender = (&'static str, fn(&Service) -> Box<dyn Limit>);

const WEIR: Contender = ("Weir", |_| Box::new(weir()));
const FIXED_GUESS: Contender = ("Fixed at 100", |_| Box::new(Fixed::new(100)));
/// The limit of someone who knows the service as it is at the start.
const FIXED_IDEAL: Contender =
    ("Fixed at 1.5 × workers", |service| Box::new(Fixed::new(service.workers as u32 * 3 / 2)));
const GRADIENT2_WINDOWED: Contender = ("Gradient2, each second", |_| Box::new(Gradient2::windowed()));
const GRADIENT2_PER_CALL: Contender = ("Gradient2, each call", |_| Box::new(Gradient2::per_call()));

fn main() -> anyhow::Result<()> {
    plot::draw(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/adaptive.svg"))?;
    tables::print();
    Ok(())
}
