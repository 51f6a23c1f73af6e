//! Redis: the store of the limits, and how copies of the server tell each other of nodes and switches.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Client, Cmd, FromRedisValue, Script, cmd};
use serde::de::DeserializeOwned;
use weir_core::internal::{Ask, LEASE_SCRIPT, NODES_SCRIPT};

use super::nodes::Report;
use super::switches::Move;
use super::{Server, lock, log};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Each copy renews these expiries, so they end only what no server runs for any more.
const REPORTS_SECONDS: u32 = 10;
const SWITCHES_SECONDS: u32 = 90 * 86_400;

enum Address {
    Single(Client),
    Cluster(Box<ClusterClient>),
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

enum Request<'a> {
    Command(&'a Cmd),
    Script(&'a redis::ScriptInvocation<'a>),
}

impl Request<'_> {
    async fn send<T: FromRedisValue>(&self, mut connection: impl ConnectionLike) -> Result<T> {
        Ok(match self {
            Self::Command(command) => command.query_async(&mut connection).await?,
            Self::Script(script) => script.invoke_async(&mut connection).await?,
        })
    }
}

pub struct Redis {
    address: Address,
    prefix: String,
    /// Dropped on any error, so that the next request connects afresh.
    connection: tokio::sync::Mutex<Option<Connection>>,
    lease: Script,
    nodes: Script,
    pub problem: Mutex<Option<String>>,
}

impl Redis {
    pub fn new(url: &str, is_cluster: bool, prefix: String) -> Result<Self> {
        let address = if is_cluster {
            Address::Cluster(ClusterClient::new([url])?.into())
        } else {
            Address::Single(Client::open(url)?)
        };
        let [lease, nodes] = [LEASE_SCRIPT, NODES_SCRIPT].map(Script::new);
        Ok(Self { address, prefix, connection: None.into(), lease, nodes, problem: None.into() })
    }

    async fn connect(&self) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        let connection = match (&*kept, &self.address) {
            (Some(connection), _) => return Ok(connection.clone()),
            (None, Address::Single(client)) => {
                Connection::Single(client.get_multiplexed_async_connection().await?)
            }
            (None, Address::Cluster(client)) => Connection::Cluster(client.get_async_connection().await?),
        };
        Ok(kept.insert(connection).clone())
    }

    async fn send<T: FromRedisValue>(&self, request: Request<'_>) -> Result<T> {
        let attempt = async {
            match self.connect().await? {
                Connection::Single(connection) => request.send(connection).await,
                Connection::Cluster(connection) => request.send(connection).await,
            }
        };
        let result = tokio::time::timeout(TIMEOUT, attempt).await.context("no answer in time").flatten();
        if result.is_err()
            && let Ok(mut kept) = self.connection.try_lock()
        {
            *kept = None;
        }
        result
    }

    fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }

    pub async fn lease(&self, key: &str, ask: &Ask) -> Result<[u64; 3]> {
        self.send(Request::Script(self.lease.key(self.key(key)).arg(&ask.arguments()))).await
    }

    /// The entries of a hash that this release can read, with their fields.
    async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<(String, T)>> {
        let fields: HashMap<String, String> = self.send(Request::Command(cmd("HGETALL").arg(key))).await?;
        Ok(fields
            .into_iter()
            .filter_map(|(field, json)| Some((field, serde_json::from_str(&json).ok()?)))
            .collect())
    }

    async fn write(&self, key: &str, fields: &[(String, String)], seconds: u32) -> Result<()> {
        if !fields.is_empty() {
            self.send::<()>(Request::Command(cmd("HSET").arg(key).arg(fields))).await?;
        }
        self.send(Request::Command(cmd("EXPIRE").arg(key).arg(seconds))).await
    }

    async fn share_switches(&self, server: &Server) -> Result<()> {
        let key = self.key("1:switches");
        let theirs: Vec<Move> = self.read(&key).await?.into_iter().map(|(_, moved)| moved).collect();
        let lacking = lock(&server.switches).merge(&theirs);
        let field = |moved: &Move| {
            Ok((serde_json::to_string(&(&moved.resource, moved.control))?, serde_json::to_string(moved)?))
        };
        self.write(&key, &lacking.iter().map(field).collect::<Result<Vec<_>>>()?, SWITCHES_SECONDS).await
    }

    async fn share_reports(&self, server: &Server) -> Result<()> {
        let (key, ours) = (self.key("1:reports"), lock(&server.nodes).take_unshared());
        let names: Vec<_> = ours.iter().map(|report| &report.node).collect();
        let count: u32 = self.send(Request::Script(self.nodes.key(self.key("1:nodes")).arg(&names))).await?;
        lock(&server.nodes).known_to_redis = Some(count);

        let field = |report: &Report| Ok((report.reporter(), serde_json::to_string(report)?));
        self.write(&key, &ours.iter().map(field).collect::<Result<Vec<_>>>()?, REPORTS_SECONDS).await?;
        for (field, report) in self.read::<Report>(&key).await? {
            if report.is_stale() {
                self.send::<()>(Request::Command(cmd("HDEL").arg(&key).arg(field))).await?;
            } else {
                _ = lock(&server.nodes).take(report, true);
            }
        }
        Ok(())
    }
}

pub async fn synchronise(server: &Server) {
    let Some(redis) = &server.redis else { return };
    let result = async { redis.share_switches(server).await.and(redis.share_reports(server).await) }.await;
    let problem = result.err().map(|error| format!("Redis: {error}"));
    match (std::mem::replace(&mut *lock(&redis.problem), problem.clone()), problem) {
        (None, Some(problem)) => log(problem),
        (Some(_), None) => log("Redis is back"),
        _ => {}
    }
}
