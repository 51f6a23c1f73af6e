//! Limits that hold across machines. A store keeps each limit's one true state, and nodes lease tokens from it.

pub(crate) mod lease;
pub(crate) mod ledger;

use core::fmt::{self, Write};

use crate::error::require;
use crate::limiter::rule::{LimitRule, Method};
use crate::{ConfigError, Duration, Key};

/// Takes tokens from one limit in Redis. Its one key is a `StoreKey`, its arguments are an
/// [`Ask`]'s, and it returns a [`Grant`]'s three numbers.
pub const LEASE_SCRIPT: &str = include_str!("lease.lua");

/// Notes that the nodes in its arguments are alive, in the sorted set that is its key, and returns how many are.
pub const NODES_SCRIPT: &str = include_str!("nodes.lua");

/// What calls do while the store is slow or down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenDown {
    /// Each node allows its share: the rule divided by the last known number of nodes.
    #[default]
    Local,
    /// They all pass.
    Admit,
    /// They are all refused.
    Refuse,
}

impl LimitRule {
    /// This rule, if the script can count it exactly. Lua's numbers are doubles, and debt can double the level.
    pub const fn for_cluster(self) -> Result<Self, ConfigError> {
        let is_bucket = matches!(self.method(), Method::TokenBucket);
        require!(
            is_bucket || matches!(self.method(), Method::FixedWindow),
            "cluster",
            "only a token_bucket or a fixed_window can be shared by a cluster"
        );
        require!(
            !is_bucket || self.extent <= 1 << 51,
            "cluster",
            "this burst is too large for Redis to count exactly at this rate; lower it, or use a rounder rate"
        );
        Ok(self)
    }
}

/// A node's request for tokens. It carries the rule, so a store needs no rules of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// A fixed window, or else a token bucket.
    pub is_window: bool,
    /// The rate's count.
    pub count: u32,
    /// The rate's period.
    pub period: Duration,
    /// The burst, or the window's count.
    pub limit: u32,
    /// What calls have spent beyond their leases. It is charged whether or not it is there.
    pub owed: u32,
    /// Fewer tokens than this are of no use.
    pub least: u32,
    /// No more than this are wanted.
    pub most: u32,
}

impl Ask {
    /// The script's arguments.
    pub const fn arguments(&self) -> [u64; 7] {
        let Self { is_window, count, period, limit, owed, least, most } = *self;
        [
            is_window as u64,
            count as u64,
            period.as_micros(),
            limit as u64,
            owed as u64,
            least as u64,
            most as u64,
        ]
    }
}

/// A store's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// How many tokens the node may spend: none, or from the least that it asked for to the most.
    pub tokens: u32,
    /// How many the store has left.
    pub left: u32,
    /// The time until a bucket is full, or a window ends.
    pub whole_in: Duration,
}

/// The name of one allowance in a store, after the fleet's prefix. It is the same on every node.
#[derive(Clone, Copy, Debug)]
pub struct StoreKey<'a> {
    pub(crate) limit: u64,
    pub(crate) key: &'a [u8],
}

impl StoreKey<'_> {
    /// A longer key is cut short here, and ends in a hash of the whole.
    const WHOLE_KEY_BYTES: usize = 128;
}

fn write_hex(out: &mut fmt::Formatter<'_>, number: u64, digits: u32) -> fmt::Result {
    (0..digits).rev().try_for_each(|digit| {
        out.write_char(b"0123456789abcdef"[(number >> (4 * digit)) as usize & 15].into())
    })
}

/// The 1 is the format's version. Braces are escaped, since they would choose the slot in a Redis Cluster.
impl fmt::Display for StoreKey<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("1:")?;
        write_hex(out, self.limit, 16)?;
        out.write_char(':')?;
        for &byte in self.key.iter().take(Self::WHOLE_KEY_BYTES) {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':' | b'@') {
                out.write_char(byte.into())?;
            } else {
                out.write_char('%')?;
                write_hex(out, byte.into(), 2)?;
            }
        }
        if self.key.len() > Self::WHOLE_KEY_BYTES {
            out.write_char('~')?;
            write_hex(out, Key::Bytes(self.key).hash(self.limit), 16)?;
        }
        Ok(())
    }
}
