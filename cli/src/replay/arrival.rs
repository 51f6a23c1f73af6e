//! A recorded call, whatever format it came in.

use anyhow::Result;
use weir_core::{Call, Duration, Instant, Outcome, Priority, ResourceId};
use weir_rules::http::{Exchange, Keys};

use super::script::Scripted;

pub trait Trace {
    fn next_arrival(&mut self) -> Result<Option<Arrival>>;

    /// What the user should know of the whole trace, given how many calls came out of order.
    fn notes(&self, out_of_order: u64) -> Vec<String>;
}

pub struct Arrival {
    pub at: Instant,
    /// Its resource's position in the rule file.
    pub resource: Option<usize>,
    pub caller: Caller,
    /// What `timeout` and `slow_call` judge. It is at most the duration.
    pub latency: Duration,
    /// How long it holds its slots.
    pub duration: Duration,
    /// `None` if it never reports.
    pub outcome: Option<Outcome>,
    /// A bit for the position of each limit that gives its charge back at the end.
    pub refunds: u8,
}

/// Where a call's keys and cost come from.
pub enum Caller {
    Stated {
        key: Option<String>,
        keys: Keys,
        tier: Option<String>,
        cost: u32,
        priority: Option<Priority>,
    },
    /// With the whole request and its response, where the trace has those.
    Http(Exchange, Option<Box<Scripted>>),
}

impl Arrival {
    /// Lends the call, because a request's list of keys lives only as long as this.
    pub fn as_call<T>(&self, resource: Option<ResourceId>, take: impl FnOnce(Call<'_>) -> T) -> T {
        let call = resource.map_or(Call::unmatched(), Call::to);
        match &self.caller {
            Caller::Stated { key, keys, tier, cost, priority } => {
                let call = key.as_deref().map_or(call, |key| call.key(key)).cost(*cost);
                let call = tier.as_deref().map_or(call, |tier| call.tier(tier));
                take(priority.map_or(call, |priority| call.priority(priority)).keys(&keys.named()))
            }
            Caller::Http(exchange, _) => take(exchange.call(call, &exchange.keys())),
        }
    }
}
