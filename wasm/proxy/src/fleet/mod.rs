//! A worker's dealings with `weir serve` and the rules' URL: leases, reports and polls. Calls out are made from the
//! tick, since one that a stream made would end with that stream.

mod endpoint;

use std::collections::HashMap;

use serde_json::Value;
use weir_core::internal::{Ask, Grant, LeaseTicket};
use weir_core::{Duration, Force, Instant, Priority};
use weir_rules::{FleetSection, RuleFile, quoted};

use self::endpoint::Endpoint;
use crate::filter::Engine;
use crate::{Answer, Proxy};

const POLL: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
const LEASE_TIMEOUT: Duration = Duration::from_millis(250);

/// A request for a lease, and the streams that wait for it.
struct Fetch {
    key: String,
    ask: Ask,
    ticket: LeaseTicket,
    /// The tokens asked for that no stream is waiting on yet.
    spare: u32,
    streams: Vec<u32>,
    /// `None` until it is sent.
    call: Option<u32>,
}

/// Something that is asked every second, one call at a time.
#[derive(Default)]
struct Poll {
    call: Option<u32>,
    due: Instant,
}

/// What an answer leaves for the filter to do.
pub enum Received {
    Nothing,
    Wake(Vec<u32>),
    Rules(Vec<u8>, Option<String>),
}

pub struct Fleet {
    server: Option<Endpoint>,
    rules_source: Option<Endpoint>,
    timeout: Duration,
    /// The start of each report: the node's name, and which of its workers this is.
    heading: String,
    fetches: Vec<Fetch>,
    report: Poll,
    rules: Poll,
    /// The ETag of the rules in force.
    pub tag: Option<String>,
    problems: HashMap<&'static str, String>,
    nodes: u32,
    switches: Value,
    /// The generation of rules that the switches were last applied to.
    generation: u64,
}

impl Fleet {
    pub fn new(section: &FleetSection, node: &str, worker: u32) -> Result<Self, String> {
        let server = section.server.as_deref().map(|url| {
            Endpoint::new(
                "server",
                url.trim_end_matches('/'),
                section.server_cluster.as_deref(),
                section.token.as_deref(),
            )
        });
        let server = server.transpose()?;
        let rules_source = match &section.rules_url {
            Some(url) => Some(Endpoint::new("rules_url", url, section.rules_cluster.as_deref(), None)?),
            None => server.as_ref().map(|server| server.under("/rules")),
        };
        Ok(Self {
            server,
            rules_source,
            timeout: section.timeout.unwrap_or(LEASE_TIMEOUT),
            heading: format!(r#""node":{},"worker":{worker}"#, quoted(node)),
            fetches: Vec::new(),
            report: Poll::default(),
            rules: Poll::default(),
            tag: None,
            problems: HashMap::new(),
            nodes: 1,
            switches: Value::Null,
            generation: 0,
        })
    }

    pub const fn has_server(&self) -> bool {
        self.server.is_some()
    }

    /// Logs a problem when it begins or changes, and not each time that it is met.
    pub fn note(&mut self, proxy: &impl Proxy, subject: &'static str, result: Result<(), String>) {
        let Err(problem) = result else { return drop(self.problems.remove(subject)) };
        let problem = format!("{subject}: {problem}");
        if self.problems.insert(subject, problem.clone()).is_none_or(|known| known != problem) {
            proxy.warn(&problem);
        }
    }

    pub fn is_fetching_for(&self, stream: u32) -> bool {
        self.fetches.iter().any(|fetch| fetch.streams.contains(&stream))
    }

    /// Has a stream wait on a fetch that has tokens to spare for it, or else on a new one.
    pub fn want(
        &mut self,
        stream: u32,
        key: String,
        cost: u32,
        ask: impl FnOnce() -> Option<(Ask, LeaseTicket)>,
    ) {
        if let Some(fetch) = self.fetches.iter_mut().rfind(|fetch| fetch.key == key && fetch.spare >= cost) {
            fetch.spare -= cost;
            fetch.streams.push(stream);
        } else if let Some((ask, ticket)) = ask() {
            self.fetches.push(Fetch {
                key,
                ask,
                ticket,
                spare: ask.most - ask.least,
                streams: vec![stream],
                call: None,
            });
        }
    }

    /// When it next has a call to make.
    pub fn due(&self) -> Instant {
        let polls = [(&self.report, &self.server), (&self.rules, &self.rules_source)];
        let waiting = polls.into_iter().filter(|(poll, endpoint)| poll.call.is_none() && endpoint.is_some());
        let has_unsent = self.fetches.last().is_some_and(|fetch| fetch.call.is_none());
        if has_unsent {
            Instant::ZERO
        } else {
            waiting.map(|(poll, _)| poll.due).min().unwrap_or(Instant::MAX)
        }
    }

    /// Makes the calls that are due. Returns the streams whose fetches could not even begin.
    pub fn send<P: Proxy>(
        &mut self,
        proxy: &P,
        mut engine: Option<&mut Engine<P>>,
        rules: &RuleFile,
        now: Instant,
    ) -> Vec<u32> {
        const NO_CLUSTER: &str = "Envoy has no such cluster; set fleet.server_cluster or fleet.rules_cluster";
        if let Some(source) = self.rules_source.as_ref().filter(|_| self.rules.is_due(now)) {
            self.rules.call = source.get(proxy, self.tag.as_deref(), POLL_TIMEOUT);
            self.rules.due = now + POLL;
            if self.rules.call.is_none() {
                self.note(proxy, "rules", Err(NO_CLUSTER.into()));
            }
        }
        let Some(server) = &self.server else { return Vec::new() };
        if self.report.is_due(now) {
            let resources = engine.as_mut().map_or("{}".into(), |engine| rules.statistics(engine, now, true));
            let [tag, problem] = [self.tag.as_ref(), self.problems.values().min()]
                .map(|text| text.map_or("null".into(), |text| quoted(text)));
            let body =
                format!(r#"{{{},"rules":{tag},"problem":{problem},"resources":{resources}}}"#, self.heading);
            self.report =
                Poll { call: server.post(proxy, "/v1/report", &body, POLL_TIMEOUT), due: now + POLL };
        }

        for fetch in self.fetches.iter_mut().filter(|fetch| fetch.call.is_none()) {
            let body = format!(r#"{{"key":"{}","ask":{:?}}}"#, fetch.key, fetch.ask.arguments());
            fetch.call = server.post(proxy, "/v1/lease", &body, self.timeout);
        }
        let mut streams = Vec::new();
        for fetch in self.fetches.extract_if(.., |fetch| fetch.call.is_none()) {
            engine.iter_mut().for_each(|engine| engine.receive_lease(now, fetch.ticket, None));
            streams.extend(fetch.streams);
        }
        if !streams.is_empty() {
            self.note(proxy, "store", Err(NO_CLUSTER.into()));
        }
        streams
    }

    pub fn receive<P: Proxy>(
        &mut self,
        proxy: &P,
        engine: Option<&mut Engine<P>>,
        now: Instant,
        call: u32,
        answer: Answer,
    ) -> Received {
        let result = match answer.status {
            Some(200..300 | 304) => Ok(()),
            Some(status) => Err(format!("the answer was {status}")),
            None => Err("there was no answer in time".into()),
        };
        if self.rules.call.take_if(|own| *own == call).is_some() {
            if result.is_ok() && answer.status != Some(304) {
                return Received::Rules(answer.body, answer.tag);
            }
            self.note(proxy, "rules", result);
            return Received::Nothing;
        }

        let body: Value =
            serde_json::from_slice(&answer.body).ok().filter(|_| result.is_ok()).unwrap_or_default();
        if self.report.call.take_if(|own| *own == call).is_some() {
            self.note(proxy, "server", result);
            if let Some(nodes) = body["nodes"].as_u64() {
                let has_moved = body["switches"] != self.switches;
                (self.nodes, self.switches) = (nodes as u32, body["switches"].clone());
                match engine {
                    Some(engine) if has_moved => self.apply_to(engine, now),
                    Some(engine) => engine.join(self.nodes),
                    None => {}
                }
            }
            return Received::Nothing;
        }

        let Some(fetch) = self.fetches.extract_if(.., |fetch| fetch.call == Some(call)).next() else {
            return Received::Nothing;
        };
        self.note(proxy, "store", result);
        if let Some(engine) = engine {
            engine.receive_lease(now, fetch.ticket, grant(&body));
        }
        Received::Wake(fetch.streams)
    }

    /// Applies the switches again when new rules take effect, since only then does a breaker that they add exist.
    pub fn follow_generation<P: Proxy>(&mut self, engine: &mut Engine<P>, now: Instant, generation: u64) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.apply_to(engine, now);
        }
    }

    /// Tells an engine the number of nodes, and the console's switches.
    pub fn apply_to<P: Proxy>(&self, engine: &mut Engine<P>, now: Instant) {
        if self.has_server() {
            engine.join(self.nodes);
        }
        for switch in self.switches.as_array().into_iter().flatten() {
            let [name, control, position] = [0, 1, 2].map(|index| switch[index].as_str());
            let resource = name.and_then(|name| engine.resource(name));
            let floor = [Priority::Low, Priority::Normal, Priority::Critical]
                .into_iter()
                .find(|floor| Some(floor.name()) == position);
            match (control, resource) {
                (_, None) if name.is_some() => {}
                (Some("breaker"), Some(resource)) => {
                    let force = match position {
                        Some("open") => Force::Open,
                        Some("closed") => Force::Closed,
                        _ => Force::Auto,
                    };
                    engine.force_breaker(now, resource, force);
                }
                (Some("switch"), _) => {
                    engine.switch(now, resource, |switch| match floor {
                        Some(floor) => switch.switch_off_below(floor),
                        None => switch.switch_off(),
                    });
                }
                _ => {}
            }
        }
    }
}

impl Poll {
    fn is_due(&self, now: Instant) -> bool {
        self.call.is_none() && now >= self.due
    }
}

fn grant(body: &Value) -> Option<Grant> {
    let number = |index: usize| body[index].as_u64();
    Some(Grant {
        tokens: number(0)? as u32,
        left: number(1)? as u32,
        whole_in: Duration::from_micros(number(2)?),
    })
}
