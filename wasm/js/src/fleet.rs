//! The fleet's client, for `ts/fleet/`, which only carries its messages.

use serde::{Deserialize, Serialize};
use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::internal::{Action, Memory, WaitList};
use weir_core::{Duration, Instant, Policy, Usage};
use weir_rules::Heap;
use weir_rules::fleet::{Client, Command, Endpoint, Keyspace, Node, Output, Settings, act_locally};

use crate::convert::{duration, instant};
use crate::flattened::Flattened;
use crate::{Native, fault};

/// A client, and the time on its clock, which is the system's even where the engine's is not.
pub struct Fleet {
    client: Client,
    now: Instant,
}

/// As `Task` in `ts/fleet/index.ts`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Task<'a> {
    Http(u64, String, Vec<(&'a str, &'a str)>, Option<&'a str>),
    Redis(u64, &'a [Command]),
    Abandon(u64),
    Problem(&'a str),
    Done(u64, Option<[u64; 3]>, Option<&'a str>),
}

fn figures(usage: Usage) -> [u64; 3] {
    [usage.limit().into(), usage.remaining().into(), usage.reset_after().as_micros()]
}

impl<'a> Task<'a> {
    fn of(output: &'a Output) -> Self {
        match output {
            Output::Http(id, request) => {
                Self::Http(*id, request.endpoint.url(), request.headers().collect(), request.body.as_deref())
            }
            Output::Redis(id, commands) => Self::Redis(*id, commands),
            Output::Abandon(id) => Self::Abandon(*id),
            Output::Problem(problem) => Self::Problem(problem),
            Output::Done(id, Ok(usage)) => Self::Done(*id, usage.map(figures), None),
            Output::Done(id, Err(problem)) => Self::Done(*id, None, Some(problem)),
        }
    }
}

impl Native {
    pub(crate) fn with_client(&mut self, action: &mut dyn FnMut(&mut Client, &mut Node<'_, Memory<Heap>>)) {
        let Some(fleet) = &mut self.fleet else { return };
        let node = &mut Node {
            now: fleet.now,
            engine: Some(&mut self.engine),
            rules: &self.rules,
            waiters: &mut self.waiters,
            is_first_to_reset: &mut |_| true,
        };
        action(&mut fleet.client, node);
    }
}

#[wasm_bindgen]
impl Native {
    /// With a `prefix`, the store is Redis. `now` is on the client's clock.
    #[allow(clippy::too_many_arguments)]
    pub fn join(
        &mut self,
        now: f64,
        node: String,
        random: u64,
        server: Option<String>,
        token: Option<String>,
        rules_url: Option<String>,
        prefix: Option<String>,
        client_prefix: String,
        is_cluster: bool,
        timeout: f64,
        expected_nodes: u32,
    ) {
        let is_servers = |url: &str| {
            server
                .as_ref()
                .and_then(|server| url.strip_prefix(server))
                .is_some_and(|path| path.starts_with('/'))
        };
        let client = Client::new(Settings {
            node,
            random,
            server: server.as_ref().and_then(|url| Endpoint::new(url, token.as_deref())),
            rules: rules_url
                .and_then(|url| Endpoint::new(&url, token.as_deref().filter(|_| is_servers(&url)))),
            redis: prefix.map(|prefix| Keyspace { prefix, client_prefix, is_cluster }),
            timeout: duration(timeout),
            expected_nodes,
            since: instant(now),
        });
        self.fleet = Some(Box::new(Fleet { client, now: instant(now) }));
        // Even with no store, so that a cluster limit says what it lacks, and does not pass for a local one.
        self.engine.join(expected_nodes);
    }

    /// Sets the engine's time and the client's, for the methods below.
    pub fn set_times(&mut self, engine: f64, client: f64) {
        self.engine.advance(instant(engine));
        self.fleet.iter_mut().for_each(|fleet| fleet.now = instant(client));
    }

    pub fn wants_poll(&self) -> bool {
        self.engine.wants_poll()
    }

    /// Returns JSON: the tasks; the microseconds until the next timer, if one is wanted; whether that should keep the
    /// program running; and whether the store has yet to hear of something.
    pub fn poll_fleet(&mut self) -> String {
        let mut json = String::new();
        self.with_client(&mut |client, node| {
            let outputs: Vec<_> = std::iter::from_fn(|| client.poll(node)).collect();
            let Some(engine) = node.engine.as_deref() else { return };
            let delay = Some(client.delay(node.now, Some(engine))).filter(|delay| *delay != Duration::MAX);
            let tasks: Vec<_> = outputs.iter().map(Task::of).collect();
            let (is_busy, owes) = (client.is_busy(node.now, engine), client.has_open_accounts(engine));
            let all = (tasks, delay.map(Duration::as_micros), is_busy, owes);
            json = serde_json::to_string(&all).unwrap_or_default();
        });
        json
    }

    pub fn handle_timer(&mut self) {
        self.with_client(&mut |client, node| client.handle_timer(node));
    }

    pub fn handle_failure(&mut self, id: f64, cause: &str) {
        self.with_client(&mut |client, node| client.handle_failure(node, id as u64, cause));
    }

    pub fn handle_status(&mut self, id: f64, status: u16, body: &str) -> bool {
        let mut wants_body = false;
        self.with_client(&mut |client, node| {
            wants_body = client.handle_status(node, id as u64, status, body)
        });
        wants_body
    }

    /// Notes that the rules that were fetched are in force.
    pub fn handle_rules(&mut self, id: f64, tag: Option<String>) {
        self.with_client(&mut |client, node| client.handle_rules(node, id as u64, Ok(tag.clone())));
    }

    pub fn handle_answer(&mut self, id: f64, body: &Flattened) {
        self.with_client(&mut |client, node| client.handle_answer(node, id as u64, body));
    }

    pub fn handle_numbers(&mut self, id: f64, numbers: &[f64]) {
        let numbers: Vec<_> = numbers.iter().map(|number| *number as u64).collect();
        self.with_client(&mut |client, node| client.handle_numbers(node, id as u64, &numbers));
    }

    pub fn leave(&mut self) {
        self.with_client(&mut |client, node| client.leave(node));
    }

    pub fn close(&mut self) {
        self.with_client(&mut |client, node| client.close(node));
    }

    /// Reads a key or, with `resets` or a `block`, changes it. `key` is a list of its parts. Returns JSON: the usage or,
    /// in a fleet, the number of the task that will have it.
    pub fn operate(
        &mut self,
        now: f64,
        resource: &str,
        key: &Flattened,
        resets: bool,
        block: Option<String>,
    ) -> Result<String, String> {
        let action = match block {
            Some(time) => Action::block(&time).map_err(|error| fault(false, "time", error.message()))?,
            None if resets => Action::Reset,
            None => Action::Read,
        };
        let parts = Vec::deserialize(key)
            .map_err(|_| fault(true, "key", "expected a string, or a list of strings"))?;
        let bad = |problem: String| fault(false, "", &problem);
        let targets = self.rules.targets(self.engine.plan(), resource, &parts, action).map_err(bad)?;
        self.engine.advance(instant(now));
        let json = match self.fleet.as_mut().filter(|fleet| fleet.client.has_store()) {
            Some(fleet) => serde_json::to_string(&fleet.client.operate(&mut self.engine, &targets, action)),
            None => {
                self.waiters.wake_firsts();
                let now = self.engine.latest();
                serde_json::to_string(
                    &act_locally(&mut self.engine, now, &targets, action).map_err(bad)?.map(figures),
                )
            }
        };
        Ok(json.unwrap_or_default())
    }
}
