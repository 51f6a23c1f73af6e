//! Which endings of a request count against the upstream. Hosts report what happened, and only this table judges it.

use weir_core::Outcome;

use crate::RuleFile;
use crate::values::Status;

/// A proxy stops reading a response when its buffer is full, so a client that reads slowly can stall one that is
/// larger than this. It is the smallest buffer that Envoy's manual recommends.
const BUFFERED_BYTES: u64 = 32 << 10;

/// How a request ended. The upstream is whatever Weir protects: a cluster, a handler or a remote server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The upstream gave this status.
    Answered(u16),
    /// The upstream could not be reached, or broke off.
    Broken,
    /// No response came in time.
    TimedOut,
    /// A response began with this status, and timed out after this many bytes of its body.
    Stalled(u16, u64),
    /// The proxy or another of its filters answered, so nobody knows what the upstream would have said.
    TurnedAway,
    /// The client hung up before there was a response.
    ClientLeft,
}

/// What the client was doing when a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// It was waiting for the response.
    Waiting,
    /// It had more of its request to send.
    Sending,
    /// It had set a deadline of its own, which had come.
    PastDeadline,
    /// It had been given a WebSocket or another tunnel, which either side ends by closing.
    Tunnelling,
    /// It is Weir itself, making a call to another server.
    Weir,
}

impl RuleFile {
    /// How an ending counts, for the resource at this position.
    #[doc(hidden)]
    pub fn outcome(&self, resource: Option<usize>, ending: Ending, client: Client) -> Outcome {
        use Client::{PastDeadline, Sending, Tunnelling, Waiting, Weir};
        use Ending::{Answered, Broken, ClientLeft, Stalled, TimedOut, TurnedAway};

        let section = resource.and_then(|position| self.file.resources.get(position));
        let failures = section.and_then(|(_, section)| section.failure_statuses.as_deref());
        let is_failure = |status| failures.unwrap_or(&[Status::Class(5)]).iter().any(|of| of.covers(status));
        match (ending, client) {
            (TurnedAway, _) | (TimedOut | ClientLeft, Sending) => Outcome::Ignored,
            (ClientLeft, _) | (TimedOut | Answered(504), PastDeadline) => Outcome::Cancelled,
            (Broken | TimedOut, Tunnelling) => Outcome::Success,
            (Broken | TimedOut, _) | (Stalled(_, ..BUFFERED_BYTES), Waiting) => Outcome::Failure,
            // A server that refuses one client is healthy. One that refuses us cannot be used.
            (Answered(429), Weir) => Outcome::Failure,
            (Answered(status) | Stalled(status, _), _) if is_failure(status) => Outcome::Failure,
            (Answered(_) | Stalled(..), _) => Outcome::Success,
        }
    }
}
