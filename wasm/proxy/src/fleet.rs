//! Carries a worker's fleet client's messages through Envoy. Calls out are made from the root context, since one that a
//! stream made would end with that stream.

use foldhash::HashMap;
use weir_core::internal::{CasStore, WaitList, identify};
use weir_core::{Duration, Instant};
use weir_rules::fleet::{Client, DEFAULT_TIMEOUT, Endpoint, HttpRequest, Node, Output, Settings};
use weir_rules::{FleetSection, RuleFile};

use crate::filter::Engine;
use crate::outage::Outage;
use crate::shared::Shared;
use crate::{Answer, CallError, Proxy};

/// The client times requests out by itself. Envoy's own timeout only frees what they hold.
const CALL_GRACE: Duration = Duration::from_secs(10);

/// What the client acts on.
pub struct Worker<'a, P: Proxy> {
    pub now: Instant,
    pub engine: Option<&'a mut Engine<P>>,
    pub rules: &'a RuleFile,
    pub waiters: &'a mut dyn WaitList,
}

/// Rules that were fetched, for the filter to load.
pub struct FetchedRules {
    pub id: u64,
    pub text: Vec<u8>,
    pub tag: Option<String>,
}

pub struct Fleet<P> {
    pub client: Client,
    pub shared: Shared<P>,
    /// The clusters that lead to the server, and to the rules.
    clusters: [String; 2],
    /// `None` with no server.
    outage: Option<Outage>,
    timeout: Duration,
    /// For each of Envoy's calls, the client's id for it and whether it is for rules.
    calls: HashMap<u32, (u64, bool)>,
    /// When the client next wants its timer.
    pub due: Instant,
    /// The generation of rules that the switches were last applied to.
    generation: u64,
}

impl<P: Proxy> Fleet<P> {
    pub fn new(
        mut shared: Shared<P>,
        now: Instant,
        section: &FleetSection,
        node: String,
    ) -> Result<Self, String> {
        let endpoint = |field, url: &Option<String>, token| {
            let read = |url: &String| {
                Endpoint::new(url, token).ok_or_else(|| format!("fleet.{field}: expected an HTTP URL"))
            };
            url.as_ref().map(read).transpose()
        };
        let cluster = |name: &Option<String>, endpoint: &Option<Endpoint>| {
            endpoint.as_ref().map(|endpoint| name.as_deref().unwrap_or(endpoint.host()).to_string())
        };
        let server = endpoint("server", &section.server, section.token.as_deref())?;
        let rules = endpoint("rules_url", &section.rules_url, None)?;
        let server_cluster = cluster(&section.server_cluster, &server).unwrap_or_default();
        let rules_cluster = cluster(&section.rules_cluster, &rules).unwrap_or(server_cluster.clone());
        let timeout = section.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let random = shared.proxy.random();
        // Configurations that reach the server in different ways can fare differently.
        let outage = server.as_ref().map(|server| {
            let way = [&server.url(), &server_cluster, server.authorization.as_deref().unwrap_or_default()];
            Outage::new(way.iter().fold(0, |hash, part| identify(hash, part.as_bytes())), random)
        });
        let client = Client::new(Settings {
            node,
            random,
            rules: rules.or_else(|| Some(server.as_ref()?.route("/rules"))),
            server,
            redis: None,
            timeout,
            expected_nodes: section.expected_nodes.unwrap_or(1),
            // The shared state may be older than this worker.
            since: shared.update("started", |started| started.is_none().then_some(now)).unwrap_or(now),
        });
        let clusters = [server_cluster, rules_cluster];
        Ok(Self {
            client,
            shared,
            clusters,
            outage,
            timeout,
            calls: HashMap::default(),
            due: Instant::ZERO,
            generation: 0,
        })
    }

    /// Has the client act on the worker. What it then wants to send waits for [`send`](Self::send).
    pub fn with_client<T>(
        &mut self,
        Worker { now, mut engine, rules, waiters }: Worker<'_, P>,
        action: impl FnOnce(&mut Client, &mut Node<'_, CasStore<Shared<P>>>) -> T,
    ) -> T {
        let mut is_first_to_reset = |serial: u64| {
            let mut is_first = false;
            self.shared.update("last reset", |last| {
                is_first = last < Some(serial);
                is_first.then_some(serial)
            });
            is_first
        };
        engine.iter_mut().for_each(|engine| engine.advance(now));
        self.due = now;
        action(
            &mut self.client,
            &mut Node { now, engine, rules, waiters, is_first_to_reset: &mut is_first_to_reset },
        )
    }

    /// Makes the calls that the client wants, through this root context's proxy.
    pub fn send(&mut self, proxy: &P, worker: Worker<'_, P>) {
        let (clusters, mut calls) = (std::mem::take(&mut self.clusters), std::mem::take(&mut self.calls));
        let timeout = self.timeout + CALL_GRACE;
        let (now, mut is_settled) = (worker.now, true);
        let is_peer_down =
            self.outage.as_ref().is_some_and(|outage| outage.has_cut_off_another(&mut self.shared, now));
        self.due = self.with_client(worker, |client, node| {
            client.follow_peers(node, is_peer_down);
            while let Some(output) = client.poll(node) {
                match output {
                    Output::Http(id, request) => {
                        let is_for_rules = request.body.is_none();
                        match call(proxy, &clusters[usize::from(is_for_rules)], &request, timeout) {
                            Ok(call) => _ = calls.insert(call, (id, is_for_rules)),
                            Err(cause) => client.handle_failure(node, id, &cause),
                        }
                    }
                    Output::Problem(problem) => proxy.warn(&problem),
                    // Envoy cannot cancel a call, and the filter neither reaches Redis nor begins operations.
                    Output::Abandon(_) | Output::Redis(..) | Output::Done(..) => {}
                }
            }
            is_settled = node.engine.as_ref().is_none_or(|engine| !client.has_open_accounts(engine));
            now + client.delay(now, node.engine.as_deref())
        });
        (self.clusters, self.calls) = (clusters, calls);
        if let Some(outage) = &mut self.outage {
            outage.publish(&mut self.shared, now, self.client.is_cut_off(), is_settled);
        }
    }

    pub fn is_waiting_for(&self, call: u32) -> bool {
        self.calls.contains_key(&call)
    }

    /// Takes the answer to one of its calls.
    pub fn receive(&mut self, worker: Worker<'_, P>, call: u32, answer: Answer) -> Option<FetchedRules> {
        let (id, is_for_rules) = self.calls.remove(&call)?;
        self.with_client(worker, |client, node| {
            let Some(status) = answer.status else {
                client.handle_failure(node, id, "the connection was lost");
                return None;
            };
            client
                .handle_status(
                    node,
                    id,
                    status,
                    &String::from_utf8_lossy(&answer.body[..answer.body.len().min(200)]),
                )
                .then_some(())?;
            if is_for_rules {
                return Some(FetchedRules { id, text: answer.body, tag: answer.tag });
            }
            client.handle_answer(node, id, &mut serde_json::Deserializer::from_slice(&answer.body));
            None
        })
    }

    /// Notes the generation of the rules in force, and says whether it is new. A breaker that they add exists only from then.
    pub fn follow_generation(&mut self, generation: u64) -> bool {
        std::mem::replace(&mut self.generation, generation) != generation
    }

    /// Makes it ready to be carried on by another root context, which will not be given the answers to its calls.
    pub fn retire(&mut self, worker: Worker<'_, P>) {
        self.calls.clear();
        self.with_client(worker, |client, node| client.leave(node));
    }
}

fn call(proxy: &impl Proxy, cluster: &str, request: &HttpRequest, timeout: Duration) -> Result<u32, String> {
    let Endpoint { scheme, authority, path, .. } = &request.endpoint;
    let path = if path.starts_with('/') { path } else { &format!("/{path}") };
    let method = if request.body.is_some() { "POST" } else { "GET" };
    let mut headers =
        vec![(":method", method), (":scheme", scheme), (":authority", authority), (":path", path)];
    headers.extend(request.headers());
    let body = request.body.as_deref().unwrap_or_default();
    proxy.call(cluster, &headers, body.as_bytes(), timeout).map_err(|error| match error {
        CallError::NoCluster => {
            format!("Envoy has no cluster named {cluster:?}; set fleet.server_cluster or fleet.rules_cluster")
        }
        CallError::NotSent => {
            format!("Envoy's cluster {cluster:?} has no healthy endpoints, or its circuit breakers are overflowing")
        }
    })
}
