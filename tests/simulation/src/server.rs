//! The store, behind `weir serve`'s routes, and a record of what each node has asked of it.

use std::collections::HashMap;

use weir_core::Instant;
use weir_core::internal::{Grant, MemoryStore};
use weir_rules::fleet::OrderLog;
use weir_rules::fleet::wire::{LeaseRequest, ReportAnswer};

/// One change to the spending on one key of the limit that is being watched.
#[derive(Clone, Copy)]
pub struct Posting {
    pub at: u64,
    /// Which run of which node.
    pub run: usize,
    pub key: usize,
    pub granted: u64,
    pub refund: u64,
    pub debt: u64,
    pub excess: u64,
}

pub struct Server {
    pub store: MemoryStore,
    orders: OrderLog,
    nodes: u32,
    /// The keys' positions, by their names in the store.
    pub names: HashMap<String, usize>,
    /// The answer to each trip that has been carried out, by its run and number.
    answers: HashMap<(usize, u64), Vec<Grant>>,
    pub postings: Vec<Posting>,
    /// How many trips came again.
    pub repeated: u64,
}

impl Server {
    pub fn new(nodes: usize, names: HashMap<String, usize>) -> Self {
        Self {
            store: MemoryStore::new(1_000),
            orders: OrderLog::default(),
            nodes: nodes as u32,
            names,
            answers: HashMap::new(),
            postings: Vec::new(),
            repeated: 0,
        }
    }

    /// Answers a request at this time of the simulation's, and this time of its own.
    pub fn answer(
        &mut self,
        (at, now): (u64, Instant),
        run: usize,
        path: &str,
        body: &str,
    ) -> Result<String, String> {
        let json = match path {
            "/v2/lease" => {
                serde_json::to_string(&self.lease((at, now), run, &serde_json::from_str(body).unwrap())?)
            }
            "/v2/orders" => {
                serde_json::to_string(&self.orders.answer(now, &serde_json::from_str(body).unwrap())?)
            }
            _ => serde_json::to_string(&ReportAnswer { nodes: self.nodes, switches: Vec::new() }),
        };
        Ok(json.unwrap())
    }

    fn lease(
        &mut self,
        (at, now): (u64, Instant),
        run: usize,
        request: &LeaseRequest,
    ) -> Result<Vec<u64>, String> {
        let trip = request.trip()?;
        let grants = self.store.carry_out(now, &request.node, &trip);
        if let Some(first) = self.answers.get(&(run, trip.number)) {
            self.repeated += 1;
            if !grants.is_empty() && grants != *first {
                return Err(format!("trip {} got a second, different answer", trip.number));
            }
        } else {
            for ((name, ask), grant) in trip.asks.iter().zip(&grants) {
                let [granted, refund, debt, excess] =
                    [grant.tokens, ask.refund, ask.debt, ask.excess].map(u64::from);
                self.postings.extend(self.names.get(name).map(|&key| Posting {
                    at,
                    run,
                    key,
                    granted,
                    refund,
                    debt,
                    excess,
                }));
            }
            self.answers.insert((run, trip.number), grants.clone());
        }
        Ok(grants.iter().flat_map(Grant::numbers).collect())
    }
}
