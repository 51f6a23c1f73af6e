//! The commands by which a node, or `weir serve`, uses Redis as its store.

use serde::Serialize;
use weir_core::internal::{Ask, LANES, LEASE_SCRIPT, NODES_SCRIPT, RECEIPT_LIFE, Trip};

use super::wire::{OrdersRequest, runs, to_json};

/// A Redis Cluster needs a receipt for each key, so it keeps them for less long.
const CLUSTER_RECEIPT_SECONDS: u64 = 120;

/// One of Weir's Lua scripts.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Script {
    Lease,
    Nodes,
    Orders,
}

impl Script {
    /// Its text.
    pub const fn source(self) -> &'static str {
        match self {
            Self::Lease => LEASE_SCRIPT,
            Self::Nodes => NODES_SCRIPT,
            Self::Orders => include_str!("orders.lua"),
        }
    }
}

/// A script to run, with its keys and its arguments.
#[derive(Debug, Serialize)]
pub struct Command(pub Script, pub Vec<String>, pub Vec<String>);

/// Where a fleet's keys are in Redis.
#[derive(Clone, Debug)]
pub struct Keyspace {
    /// What they begin with.
    pub prefix: String,
    /// What the Redis client puts before that by itself.
    pub client_prefix: String,
    /// Whether the keys of one command must be in one hash slot.
    pub is_cluster: bool,
}

fn text(number: u64) -> String {
    itoa::Buffer::new().format(number).into()
}

impl Keyspace {
    /// The key of this name.
    pub fn key(&self, name: &str) -> String {
        [&self.prefix, ":", name].concat()
    }

    /// Learns from an error of Redis's. A proxy in front of several shards looks like one Redis until it refuses a trip.
    pub fn learn_from(&mut self, error: &str) {
        self.is_cluster |= error.as_bytes().windows(9).any(|word| word.eq_ignore_ascii_case(b"CROSSSLOT"));
    }

    /// The commands that carry out a node's trip. Their answers, one after another, are the trip's. With no node, nothing
    /// keeps it from being carried out twice.
    pub fn trip(&self, node: Option<&str>, trip: &Trip) -> Vec<Command> {
        let lane = [node.unwrap_or_default(), ":", &text(trip.number % LANES)].concat();
        let command = |receipt: &[&str], seconds, asks: &[(String, Ask)]| {
            let mut keys = Vec::with_capacity(asks.len() + 1);
            keys.push(self.key(&receipt.concat()));
            keys.extend(asks.iter().map(|(name, _)| self.key(name)));
            let runs = to_json(&runs(&mut asks.iter().map(|(_, ask)| ask)));
            Command(Script::Lease, keys, vec![text(trip.number), text(node.map_or(0, |_| seconds)), runs])
        };
        if !self.is_cluster || trip.asks.is_empty() {
            return vec![command(&["2:receipt:", &lane], RECEIPT_LIFE.as_secs_ceil(), &trip.asks)];
        }
        // The braces put each receipt in the slot of its allowance.
        let for_one = |(position, ask): (u64, &[(String, Ask)])| {
            let (slot, position) = (self.key(&ask[0].0), text(position));
            let receipt = ["2:receipt:{", &self.client_prefix, &slot, "}:", &lane, ":", &position];
            command(&receipt, CLUSTER_RECEIPT_SECONDS, ask)
        };
        (0..).zip(trip.asks.chunks(1)).map(for_one).collect()
    }

    /// The command that notes these nodes as alive, and counts all that are.
    pub fn nodes(&self, names: Vec<String>) -> Command {
        Command(Script::Nodes, vec![self.key("1:nodes")], names)
    }

    /// The command that adds and reads orders.
    pub fn orders(&self, request: &OrdersRequest) -> Command {
        let keys = vec![self.key("2:{orders}"), self.key("2:{orders}:ends")];
        Command(Script::Orders, keys, vec![to_json(request)])
    }
}
