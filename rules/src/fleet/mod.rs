//! A fleet's client, and the messages that it shares with `weir serve`. It may change in any release.
//!
//! The [`Client`] does no I/O and reads no clock. A host sends what it [polls](Client::poll) from it, hands it the
//! answers, and keeps one timer.

mod client;
mod endpoint;
mod keys;
mod operations;
mod orders;
mod polls;
mod redis;
mod switches;
pub mod wire;

pub use self::client::{Client, DEFAULT_TIMEOUT, HttpRequest, Node, Output, Settings};
pub use self::endpoint::{Endpoint, without_credentials};
pub use self::keys::{Target, act_locally};
pub use self::orders::{ORDERS_PAGE, Order, OrderKind, OrderLog};
pub use self::redis::{Command, Keyspace, Script};
