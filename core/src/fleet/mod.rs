//! Limits that hold across machines. A store keeps each allowance's one true state, and nodes lease tokens from it.
//! Nothing here does I/O or reads a clock.
//!
//! - A node has a [`lease`] on each allowance that it is using. [`leases`] holds them, and the calls that wait for them.
//! - [`trips`] takes their [`message`]s to the store in batches, each exactly once, and says when the store is down.
//! - The store is `lease.lua` in Redis, or else [`store`], with a [`ledger`] for each allowance.

pub(crate) mod lease;
pub(crate) mod leases;
mod ledger;
pub(crate) mod message;
pub(crate) mod store;
mod tally;
pub(crate) mod trips;
pub(crate) mod watchdog;

/// Carries out a trip in Redis. The script says what its keys and arguments are.
pub const LEASE_SCRIPT: &str = include_str!("lease.lua");

/// Notes that the nodes in its arguments are alive, in the sorted set that is its key, and returns how many are.
pub const NODES_SCRIPT: &str = include_str!("nodes.lua");
