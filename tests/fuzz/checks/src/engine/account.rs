//! What a limit has admitted, kept naively. Where it cannot know, it assumes that less was spent.

use super::settings::Limit;

#[derive(Clone, Copy, Debug)]
pub struct Charge {
    /// Which call it was for.
    pub id: u64,
    pub key: Option<u64>,
    /// On a clock that runs on through restarts.
    pub at: i128,
    /// Negative for a refund to a limit that drains.
    pub cost: i128,
}

#[derive(Debug)]
pub struct Account {
    pub limit: Limit,
    /// Whether its windows begin at multiples of the period, as they do unless it was made after a restart.
    is_aligned: bool,
    charges: Vec<Charge>,
}

impl Account {
    pub fn new(limit: Limit, is_aligned: bool) -> Self {
        Self { limit, is_aligned, charges: Vec::new() }
    }

    fn drains(&self) -> bool {
        matches!(self.limit.algorithm, "token_bucket" | "leaky_bucket" | "warm_up")
    }

    /// Enters a call that was admitted to start after `wait`, and checks that the rule allows it.
    pub fn admit(&mut self, call: Charge, wait: u64) {
        let Limit { algorithm, max_keys, .. } = self.limit;
        let [count, period, size] =
            [self.limit.count.into(), self.limit.period.into(), i128::from(self.limit.size)];
        let own = self.charges.iter().filter(|charge| max_keys.is_none() || charge.key == call.key);
        let is_allowed = if self.drains() {
            let drained = |(level, since): (i128, i128), at: i128| (level - (at - since) * count).max(0);
            let last = own
                .fold((0, 0), |last, next| ((drained(last, next.at) + next.cost * period).max(0), next.at));
            let room = if algorithm == "token_bucket" { (size - call.cost) * period } else { 0 };
            drained(last, call.at + i128::from(wait)) <= room
        } else {
            let (buckets, ago) =
                (if algorithm == "fixed_window" { 1 } else { size }, |charge: &Charge| call.at - charge.at);
            let bucket = |at: i128| at * buckets / period;
            let counts = |charge: &&Charge| match algorithm {
                "sliding_log" => ago(charge) < period,
                _ if self.is_aligned => bucket(call.at) - bucket(charge.at) < buckets,
                _ => ago(charge) * buckets <= period * (buckets - 1),
            };
            call.cost == 0 || own.filter(counts).map(|charge| charge.cost).sum::<i128>() + call.cost <= count
        };
        assert!(is_allowed, "{call:?} was admitted after {wait}us by {self:?}");
        self.charges.push(call);
    }

    /// Enters a change to a call's cost.
    pub fn settle(&mut self, change: Charge) {
        let original = self.charges.iter().position(|charge| charge.id == change.id);
        match original {
            _ if change.cost < 0 && original.is_none() => self.charges.clear(),
            None => {}
            Some(index) if change.cost < 0 && !self.drains() => self.charges[index].cost += change.cost,
            Some(_) => self.charges.push(change),
        }
    }
}
