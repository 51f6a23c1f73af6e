//! The leaky bucket as a queue of items.

use heapless::Deque;

use super::LimitRule;
use crate::math::bump;
use crate::{Instant, Rate};

/// Holds up to `N` items and lets them out at a steady rate. An interrupt can fill it and a task drain it.
///
/// ```
/// use weir_core::{Instant, PacedQueue, Rate};
///
/// let mut frames = PacedQueue::<&str, 2>::new(Rate::per_second(10));
/// assert_eq!([frames.push("a"), frames.push("b"), frames.push("c")], [Ok(()), Ok(()), Err("c")]);
///
/// assert_eq!(frames.pop(Instant::ZERO), Some("a"));
/// assert_eq!(frames.pop(Instant::ZERO), None);
/// assert_eq!(frames.next_at(), Some(Instant::from_millis(100)));
/// ```
#[derive(Debug)]
pub struct PacedQueue<T, const N: usize> {
    rule: LimitRule,
    items: Deque<(T, u32), N>,
    seen: Instant,
    /// When the next item may leave, rounded up.
    due: Instant,
    /// The units by which `due` was rounded up. An item that leaves on time passes them on.
    credit: u64,
    dropped: u64,
}

impl<T, const N: usize> PacedQueue<T, N> {
    /// An empty queue that drains at `rate`.
    pub const fn new(rate: Rate) -> Self {
        let rule = LimitRule::leaky_bucket(rate);
        Self { rule, items: Deque::new(), seen: Instant::ZERO, due: Instant::ZERO, credit: 0, dropped: 0 }
    }

    /// Adds an item of cost 1. A full queue hands it back, and counts it as dropped.
    pub fn push(&mut self, item: T) -> Result<(), T> {
        self.push_with_cost(item, 1)
    }

    /// Adds an item that holds up the next for `cost` / rate.
    pub fn push_with_cost(&mut self, item: T, cost: u32) -> Result<(), T> {
        self.items.push_back((item, cost)).map_err(|(item, _)| {
            bump(&mut self.dropped);
            item
        })
    }

    /// Takes the oldest item, if its time has come. Being late earns no burst.
    pub fn pop(&mut self, now: Instant) -> Option<T> {
        self.seen = self.seen.max(now);
        if self.seen < self.due || self.due == Instant::MAX {
            return None;
        }
        let (item, cost) = self.items.pop_front()?;
        let credit = if self.seen == self.due { self.credit } else { 0 };
        let units = self.rule.units_for(cost);
        let gap = self.rule.time_to_drain(units.saturating_sub(credit));
        self.credit = self.rule.units_in(gap).saturating_add(credit).saturating_sub(units);
        self.due = self.seen + gap;
        Some(item)
    }

    /// When [`pop`](Self::pop) will next give an item, or `None` while the queue is empty.
    pub fn next_at(&self) -> Option<Instant> {
        (!self.items.is_empty()).then_some(self.due)
    }

    /// How many items are waiting.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether no item is waiting.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How many items found the queue full.
    pub const fn dropped(&self) -> u64 {
        self.dropped
    }
}

#[cfg(feature = "defmt")]
impl<T, const N: usize> defmt::Format for PacedQueue<T, N> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(
            out,
            "PacedQueue {{ len: {}, due: {}, dropped: {} }}",
            self.len(),
            self.due,
            self.dropped
        );
    }
}
