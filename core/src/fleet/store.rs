//! The store of a server that has no Redis.

use std::boxed::Box;
use std::collections::HashMap;
use std::string::String;
use std::vec::Vec;

use super::ledger::Ledger;
use super::message::{Ask, Grant, LANES, Trip};
use crate::{Duration, Instant};

/// How long a store remembers that it has carried out a trip.
pub const RECEIPT_LIFE: Duration = Duration::from_secs(3_600);
/// A node that restarts leaves its receipts behind. Past this many, they are forgotten early.
const MAX_RECEIPTS: usize = 100_000;
/// The part of an allowance's name that says which limit it is under.
const LIMIT_NAME_BYTES: usize = 18;

/// The latest trip in one of a node's lanes.
#[derive(Debug)]
struct Receipt {
    number: u64,
    grants: Vec<Grant>,
    at: Instant,
}

/// Every allowance that is in use, on a clock that counts from the Unix epoch.
#[derive(Debug)]
pub struct MemoryStore {
    by_limit: HashMap<Box<str>, HashMap<Box<str>, Ledger>>,
    receipts: HashMap<(String, u64), Receipt>,
    max_keys: usize,
    keys: usize,
    has_been_full: bool,
}

impl MemoryStore {
    /// A store that holds `max_keys` allowances of each limit. Once it has four times that in all, only limits with under
    /// a hundredth of it get more, so that floods on some limits never refuse another's ordinary users.
    pub fn new(max_keys: usize) -> Self {
        Self { by_limit: HashMap::new(), receipts: HashMap::new(), max_keys, keys: 0, has_been_full: false }
    }

    /// Carries out a node's trip, unless it has before. A trip that the node has since followed with another gets nothing.
    pub fn carry_out(&mut self, now: Instant, node: &str, trip: &Trip) -> Vec<Grant> {
        let lane = (node.into(), trip.number % LANES);
        match self.receipts.get(&lane) {
            Some(latest) if latest.number == trip.number => return latest.grants.clone(),
            Some(latest) if latest.number > trip.number => return Vec::new(),
            _ => {}
        }
        let grants: Vec<_> = trip.asks.iter().map(|(name, ask)| self.take(now, name, ask)).collect();
        self.receipts.insert(lane, Receipt { number: trip.number, grants: grants.clone(), at: now });
        grants
    }

    /// Answers one request. A new key that finds no room is told that its allowance is spent, since an error would make
    /// its node stop asking about the other keys too.
    pub fn take(&mut self, now: Instant, name: &str, ask: &Ask) -> Grant {
        let (limit, key) = name.split_at_checked(LIMIT_NAME_BYTES).unwrap_or((name, ""));
        let ledgers = self.by_limit.entry(limit.into()).or_default();
        if let Some(ledger) = ledgers.get_mut(key) {
            return ledger.take(now, ask);
        }
        let mut ledger = Ledger::new(ask.rule);
        let room = if self.keys < self.max_keys * 4 { self.max_keys } else { self.max_keys / 100 };
        if ledgers.len() >= room {
            self.has_been_full = true;
            return ledger.take(now, &Ask { debt: ask.rule.limit, resets: false, ..*ask });
        }
        let grant = ledger.take(now, ask);
        ledgers.insert(key.into(), ledger);
        self.keys += 1;
        grant
    }

    /// Forgets what no longer matters. Returns whether a key has found no room since the last sweep.
    pub fn sweep(&mut self, now: Instant) -> bool {
        self.by_limit.retain(|_, ledgers| {
            ledgers.retain(|_, ledger| now < ledger.idle_at);
            !ledgers.is_empty()
        });
        self.keys = self.by_limit.values().map(HashMap::len).sum();
        let life = if self.receipts.len() > MAX_RECEIPTS { Duration::from_secs(10) } else { RECEIPT_LIFE };
        self.receipts.retain(|_, receipt| now - receipt.at < life);
        core::mem::take(&mut self.has_been_full)
    }
}
