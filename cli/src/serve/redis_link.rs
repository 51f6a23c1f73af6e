//! The connection to Redis: sending on it, and replacing it when it fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::{
    Cmd, FromRedisValue, RedisError, RedisResult, ScriptInvocation, Value, cmd, from_redis_value_ref,
};
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::lock;
use super::redis_address::Address;

const TIMEOUT: Duration = Duration::from_secs(1);
/// Connecting to a cluster takes several steps, and each may wait for a node that has hung.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Request<'a> {
    Command(&'a Cmd),
    Script(&'a ScriptInvocation<'a>),
}

impl Request<'_> {
    async fn send<T: FromRedisValue>(&self, mut connection: impl ConnectionLike) -> RedisResult<T> {
        match self {
            Self::Command(command) => command.query_async(&mut connection).await,
            Self::Script(script) => script.invoke_async(&mut connection).await,
        }
    }
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub struct Link {
    address: Address,
    connection: Mutex<Option<Connection>>,
    /// Held by the one task that is connecting.
    connecting: Arc<tokio::sync::Mutex<()>>,
    /// The cluster's nodes when it was last asked. They lead back to it when the seeds are dead.
    members: Mutex<Vec<(String, u16)>>,
}

/// The cluster client passes on only the text of a TLS error.
fn explain(error: RedisError) -> anyhow::Error {
    let is_untrusted = error.to_string().contains("UnknownIssuer");
    let hint = "its certificate is not trusted; for a private authority, see --redis-ca";
    if is_untrusted { anyhow!("{hint} ({error})") } else { error.into() }
}

/// A node in the answer to `CLUSTER SLOTS`. One that hides its address has no host.
fn host_and_port(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host = from_redis_value_ref(host).ok().filter(|host: &String| !matches!(host.as_str(), "" | "?"))?;
    Some((host, from_redis_value_ref(port).ok()?))
}

impl Link {
    pub fn new(address: Address) -> Arc<Self> {
        Arc::new(Self {
            address,
            connection: None.into(),
            connecting: Arc::default(),
            members: Mutex::default(),
        })
    }

    /// Answers or fails within a second. Any number of requests can be in flight, on the one connection.
    pub async fn send<T: FromRedisValue>(self: &Arc<Self>, request: Request<'_>) -> Result<T> {
        let attempt = async {
            anyhow::Ok(match self.connection().await? {
                Connection::Single(connection) => request.send(connection).await?,
                Connection::Cluster(connection) => request.send(connection).await?,
            })
        };
        timeout(TIMEOUT, attempt).await.context("no answer in time").flatten().inspect_err(|_| self.replace())
    }

    /// Notes which nodes the cluster has now. If it does not say, the last list stands.
    pub async fn find_members(&self) {
        let Some(Connection::Cluster(mut connection)) = self.current() else { return };
        let ranges: RedisResult<Vec<Vec<Value>>> =
            cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await;
        let mut members: Vec<_> = ranges.iter().flatten().flatten().filter_map(host_and_port).collect();
        members.sort();
        members.dedup();
        if !members.is_empty() {
            *lock(&self.members) = members;
        }
    }

    fn current(&self) -> Option<Connection> {
        lock(&self.connection).clone()
    }

    async fn connection(self: &Arc<Self>) -> Result<Connection> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let turn = self.connecting.clone().lock_owned().await;
        match self.current() {
            Some(connection) => Ok(connection),
            // In a task of its own, so that it goes on when this request runs out of time.
            None => tokio::spawn(self.clone().connect(turn)).await?,
        }
    }

    /// A cluster's old connection stays in use until the new one is ready, since most of its nodes may be well.
    fn replace(self: &Arc<Self>) {
        if !self.address.is_cluster {
            *lock(&self.connection) = None;
        } else if self.current().is_some()
            && let Ok(turn) = self.connecting.clone().try_lock_owned()
        {
            tokio::spawn(self.clone().connect(turn));
        }
    }

    async fn connect(self: Arc<Self>, _turn: OwnedMutexGuard<()>) -> Result<Connection> {
        let attempt = async { self.open().await.map_err(explain) };
        let opened = timeout(CONNECT_TIMEOUT, attempt).await.context("no answer in time").flatten();
        *lock(&self.connection) = opened.as_ref().ok().cloned();
        self.find_members().await;
        opened
    }

    async fn open(&self) -> RedisResult<Connection> {
        Ok(if self.address.is_cluster {
            let client = self.address.cluster(&lock(&self.members)).response_timeout(TIMEOUT).build()?;
            Connection::Cluster(client.get_async_connection().await?)
        } else {
            Connection::Single(self.address.single()?.get_multiplexed_async_connection().await?)
        })
    }
}
