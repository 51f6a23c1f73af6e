//! `POST /v1/lease`, by which the first release's nodes lease from one allowance at a time.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_core::Duration;
use weir_core::internal::{Ask, Grant, Trip};
use weir_rules::fleet::wire::is_store_key;

/// Such a node believes a refusal for as long as it is told, so it is told of a lock-out a little at a time.
const LONGEST_LOCK_OUT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
pub struct SingleLease {
    key: String,
    /// Whether it is a window; the rate's count and period; the limit; what is owed; the least and the most to grant.
    ask: (u8, u32, u64, u32, u32, u32, u32),
}

impl SingleLease {
    pub fn trip(&self) -> Result<Trip> {
        ensure!(is_store_key(&self.key), "key: this is not the key of a limit");
        let (is_window, count, period, limit, debt, least, most) = self.ask;
        ensure!(least <= most, "ask: these numbers do not fit together");
        let (kind, mut numbers) = (u64::from(is_window != 0), [0; 15]);
        numbers[..5].copy_from_slice(&[kind, count.into(), period, limit.into(), kind]);
        let ask = Ask { debt, least, most, ..Ask::from_numbers(numbers).context("ask")? };
        Ok(Trip { number: 0, asks: vec![(self.key.clone(), ask)] })
    }

    /// The tokens, what is left, and the time until it is whole. A key that is locked out looks like one that is spent.
    pub fn answer(&self, grant: Grant) -> [u64; 3] {
        let (is_window, count, period, limit, ..) = self.ask;
        if grant.locked_for.is_zero() {
            return [grant.tokens.into(), grant.left.into(), grant.whole_in.as_micros()];
        }
        let to_refill = if is_window == 0 { (period * u64::from(limit)).div_ceil(count.into()) } else { 0 };
        [0, 0, to_refill + grant.locked_for.min(LONGEST_LOCK_OUT).as_micros()]
    }
}
