//! Requests for leases, and the store for a server that has no Redis.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_core::internal::{Ask, Grant, Ledger};
use weir_core::{Duration, Instant};

use super::unix_time;

/// About 150 MB.
const MAX_LEDGERS: usize = 500_000;

#[derive(Deserialize)]
pub struct LeaseRequest {
    pub key: String,
    /// As [`Ask::arguments`] gives them.
    ask: (u8, u32, u64, u32, u32, u32, u32),
}

impl LeaseRequest {
    /// A node can reach only the keys of limits, and only with a rule that can be counted.
    pub fn checked(&self) -> Result<Ask> {
        let limit = self.key.strip_prefix("1:").and_then(|rest| rest.split_once(':')).map(|(limit, _)| limit);
        let is_limit = limit.is_some_and(|limit| limit.len() == 16 && u64::from_str_radix(limit, 16).is_ok());
        ensure!(is_limit && self.key.len() <= 512, "key: this is not the key of a limit");

        let (is_window, count, period, limit, owed, least, most) = self.ask;
        let ask = Ask {
            is_window: is_window != 0,
            count,
            period: Duration::from_micros(period),
            limit,
            owed,
            least,
            most,
        };
        Ledger::new(&ask).context("ask")?;
        ensure!(
            least <= most && (!ask.is_window || limit == count),
            "ask: these numbers do not fit together"
        );
        Ok(ask)
    }
}

pub struct Ledgers {
    all: HashMap<String, Ledger>,
    /// Unix time that never steps.
    started: (Instant, std::time::Instant),
}

impl Ledgers {
    pub fn new() -> Self {
        Self { all: HashMap::new(), started: (Instant::ZERO + unix_time().into(), std::time::Instant::now()) }
    }

    fn now(&self) -> Instant {
        self.started.0 + self.started.1.elapsed().into()
    }

    /// When it is full, a new key is told that its allowance is spent. An error would make the node
    /// stop asking about the other keys too.
    pub fn take(&mut self, key: String, ask: &Ask) -> Result<Grant> {
        let now = self.now();
        if self.all.len() >= MAX_LEDGERS && !self.all.contains_key(&key) {
            let spent = Ask { owed: ask.limit, ..*ask };
            return Ok(Ledger::new(ask)?.take(now, &spent)?);
        }
        Ok(self.all.entry(key).or_insert(Ledger::new(ask)?).take(now, ask)?)
    }

    pub fn sweep(&mut self) {
        let now = self.now();
        self.all.retain(|_, ledger| !ledger.is_idle(now));
    }
}
