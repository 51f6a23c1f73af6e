//! How far each of a plan's tables may grow.
//!
//! A table is made of pages, each a group of slots, and a page that fills up is split in two. Some of the limit on
//! memory is reserved for each table, so that a flood of keys on one cannot starve another. The rest is a pool for
//! whichever needs it first.

use super::cell::Layout;
use super::limit::Limit;
use super::lists::Lists;
use super::plan::Plan;
use crate::keyed::table::{GROUP, Slot, slots_for};
use crate::limiter::rule::LimitRule;
use crate::math::{clamp_u32, div_floor};

/// `max_keys`, where the rules give none.
pub const DEFAULT_MAX_KEYS: u32 = 1_000_000;
/// The same, for what is allocated whole when the rules are loaded.
const PREALLOCATED_MAX_KEYS: u32 = 4_096;
/// Starting any smaller than this would save too little to matter.
pub(super) const SMALL_TABLE_BYTES: u64 = 32 << 10;

/// A table's size, in pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// How many it can have without drawing on the pool.
    pub(super) reserved: u32,
    pub(super) most: u32,
    pub(super) pool_bytes: u64,
    /// Whether it must allocate nothing once it is loaded.
    pub(super) is_preallocated: bool,
}

pub(super) fn page_bytes(rule: &LimitRule) -> u64 {
    rule.slot_words().wrapping_mul(8).wrapping_add(size_of::<Slot>()).wrapping_mul(GROUP) as u64
}

/// How many pages hold this many keys when they are half full.
fn half_full_pages(keys: u32) -> u32 {
    clamp_u32(slots_for(keys) / GROUP as u64).max(1)
}

impl Growth {
    /// How many pages a store that owns its memory allocates at the start.
    pub(super) fn first(&self, rule: &LimitRule) -> u32 {
        let is_small = page_bytes(rule).saturating_mul(self.most.into()) <= SMALL_TABLE_BYTES;
        if self.is_preallocated || is_small { self.most } else { 1 }
    }

    /// What is drawn from the pool, if `drawn` was before, once a table of this many pages has `bytes` more.
    pub(super) fn draw(&self, drawn: u64, pages: u64, bytes: u64) -> Option<u64> {
        if pages < self.reserved.into() {
            return Some(drawn);
        }
        drawn.checked_add(bytes).filter(|drawn| *drawn <= self.pool_bytes)
    }
}

impl<L: Lists> Limit<L> {
    /// The bytes that it cannot do without: those for the `max_keys` that the rules give, or else for one page.
    pub fn needed_bytes(&self) -> u64 {
        self.bytes_with(self.key.and_then(|(_, max_keys)| max_keys).map_or(1, half_full_pages))
    }

    fn bytes_with(&self, pages: u32) -> u64 {
        let more = page_bytes(&self.rule).saturating_mul(pages.saturating_sub(1).into());
        self.table().words().saturating_mul(8).saturating_add(more)
    }
}

impl<L: Lists> Plan<L> {
    fn bytes(&self, of_table: impl Fn(&Limit<L>) -> u64) -> u64 {
        self.limits.iter().map(of_table).fold(self.words().saturating_mul(8), u64::saturating_add)
    }

    /// The bytes that it cannot do without.
    pub fn needed_bytes(&self) -> u64 {
        self.bytes(Limit::needed_bytes)
    }

    /// The bytes that an engine starts with, if it owns its memory.
    pub fn first_bytes(&self) -> u64 {
        self.bytes(|limit| limit.bytes_with(limit.growth.first(&limit.rule)))
    }

    /// Shares out a limit on memory. Of what is not [needed](Self::needed_bytes), half is reserved in equal parts for
    /// the tables that have no `max_keys`.
    pub fn share_out(&mut self, bytes: u64, is_preallocated: bool) {
        let default_keys = if is_preallocated { PREALLOCATED_MAX_KEYS } else { DEFAULT_MAX_KEYS };
        let unsized_tables = self.limits.iter().filter(|limit| matches!(limit.key, Some((_, None)))).count();
        let share = div_floor(bytes.saturating_sub(self.needed_bytes()) / 2, unsized_tables as u64);
        for limit in self.limits.iter_mut() {
            let Some((_, max_keys)) = limit.key else { continue };
            // Halving leads to a power of two of equal pages. A few more are for those that chance overfills.
            let even = half_full_pages(max_keys.unwrap_or(default_keys)).checked_next_power_of_two();
            let most = even.map_or(u32::MAX, |even| even.saturating_add(even / 64));
            let shared = clamp_u32(div_floor(share, page_bytes(&limit.rule))).clamp(1, most.max(1));
            let reserved = max_keys.map_or(shared, half_full_pages);
            limit.growth = Growth { reserved, most, pool_bytes: 0, is_preallocated };
        }
        let pool_bytes = bytes.saturating_sub(self.bytes(|limit| limit.bytes_with(limit.growth.reserved)));
        self.limits.iter_mut().for_each(|limit| limit.growth.pool_bytes = pool_bytes);
    }
}
