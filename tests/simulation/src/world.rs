//! The nodes, the network and the store, moved on one event at a time.

use std::collections::BTreeMap;

use fastrand::Rng;
use weir_core::{Duration, Instant, Key};
use weir_rules::Host;
use weir_rules::fleet::Output;

use crate::node::{Next, Node, Record};
use crate::scenario::{MILLI, Rules, SECOND, START, Scenario};
use crate::server::Server;

/// A fleet that is not quiet this long after its last failure has broken its promise.
const PATIENCE: u64 = 20 * SECOND;

/// What happens to one run of a node.
#[derive(Clone)]
enum Turn {
    Timer,
    Ask(usize),
    Cancel(usize),
    Finish(usize),
    /// The answer to the request with this id, or an error.
    Answer(u64, Option<String>),
}

#[derive(Clone)]
enum Event {
    /// These are for whichever run is at this place in the fleet at the time.
    Arrive(usize, usize),
    Pause(usize),
    Crash(usize),
    Reload(usize),
    /// With no place, it is the store's clock.
    StepClock(Option<usize>),
    Turn(usize, Turn),
    Request {
        run: usize,
        id: u64,
        path: String,
        body: String,
    },
}

/// A time in which one node, or every node, cannot reach the store. Its requests fail, or else vanish.
struct Outage {
    from: u64,
    until: u64,
    place: Option<usize>,
    is_silent: bool,
}

pub struct World {
    pub scenario: Scenario,
    random: Rng,
    pub now: u64,
    events: BTreeMap<(u64, u64), Event>,
    sequence: u64,
    outages: Vec<Outage>,
    pub server: Server,
    /// The store's clock, less the simulation's.
    pub store_offset: u64,
    /// How far any clock has stepped forward, in all.
    pub stepped: u64,
    pub runs: Vec<Node>,
    /// The run at each place in the fleet.
    places: Vec<usize>,
    pub calls: Vec<Record>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        let plan = scenario.rules(Rules::Usual).plan(&Host::new(0));
        let limit = plan.limits_of(plan.resource_named("api").unwrap()).next().unwrap();
        let names =
            (0..scenario.keys).map(|key| (limit.store_key(Key::text(&key.to_string())), key)).collect();
        let mut world = Self {
            server: Server::new(scenario.nodes, names),
            scenario,
            random,
            now: 0,
            events: BTreeMap::new(),
            sequence: 0,
            outages: Vec::new(),
            store_offset: START,
            stepped: 0,
            runs: Vec::new(),
            places: Vec::new(),
            calls: Vec::new(),
        };
        world.places = (0..world.scenario.nodes).map(|_| world.start_node()).collect();
        world.plan_calls();
        world.plan_failures();
        world
    }

    fn at(&mut self, time: u64, event: Event) {
        self.sequence += 1;
        self.events.insert((time, self.sequence), event);
    }

    fn start_node(&mut self) -> usize {
        let offset = START + self.random.u64(..2 * SECOND) - SECOND;
        self.runs.push(Node::new(&self.scenario, self.now, offset, self.random.u64(..)));
        self.at(self.now, Event::Turn(self.runs.len() - 1, Turn::Timer));
        self.runs.len() - 1
    }

    /// Calls come alone, or in a burst on one node.
    fn plan_calls(&mut self) {
        let Scenario { nodes, keys, length, calls, max_cost, settles, .. } = self.scenario;
        while self.calls.len() < calls {
            let (time, place) = (self.random.u64(..length), self.random.usize(..nodes));
            let (burst, gap) = (
                if self.random.u8(..20) == 0 { self.random.u64(2..80) } else { 1 },
                self.random.u64(..3) * 700,
            );
            for position in 0..burst {
                let cost = self.random.u32(1..=max_cost);
                let real_cost =
                    if settles && self.random.bool() { self.random.u32(..=2 * cost) } else { cost };
                self.calls.push(Record {
                    key: self.random.usize(..keys),
                    cost,
                    real_cost,
                    ..Record::default()
                });
                self.at(time + position * gap, Event::Arrive(place, self.calls.len() - 1));
            }
        }
    }

    fn plan_failures(&mut self) {
        let Scenario { nodes, length, outages, pauses, crashes, reloads, clock_steps, .. } = self.scenario;
        for _ in 0..outages {
            let (from, place) =
                (self.random.u64(..length).saturating_sub(SECOND / 4), self.random.usize(..nodes));
            let (until, place) = (from + self.random.u64(..2 * SECOND), self.random.bool().then_some(place));
            self.outages.push(Outage { from, until, place, is_silent: self.random.bool() });
        }
        let step: fn(usize) -> Event = |place| Event::StepClock((place % 3 != 0).then_some(place));
        for (count, event) in
            [(clock_steps, step), (pauses, Event::Pause), (crashes, Event::Crash), (reloads, Event::Reload)]
        {
            for _ in 0..count {
                let (time, place) = (self.random.u64(..length), self.random.usize(..nodes));
                self.at(time, event(place));
            }
        }
    }

    /// Runs until the last failure is over and every node is quiet.
    pub fn run(&mut self) -> Result<(), String> {
        let calm_from = self.scenario.length + 2 * SECOND;
        let mut next_look = calm_from;
        while let Some(((time, _), event)) = self.events.pop_first() {
            self.now = time;
            self.handle(event)?;
            if time < next_look {
                continue;
            }
            next_look = time + SECOND / 4;
            let is_in_flight =
                |event: &Event| matches!(event, Event::Request { path, .. } if path == "/v2/lease");
            if self.runs.iter().all(|node| node.has_crashed || node.is_quiet())
                && !self.events.values().any(is_in_flight)
            {
                return Ok(());
            }
            if time > calm_from + PATIENCE {
                break;
            }
        }
        Err("the fleet never became quiet".into())
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        let now = self.now;
        match event {
            Event::Arrive(place, number) => {
                let run = self.places[place];
                let node = &mut self.runs[run];
                if now < node.paused_until {
                    let time = node.paused_until;
                    self.at(time, event);
                    return Ok(());
                }
                node.arrive(now, number);
                self.calls[number] = Record { run, arrived: now, ..self.calls[number] };
                if self.scenario.cancels && self.random.u8(..4) == 0 {
                    let patience = self.random.u64(..3 * self.scenario.latency);
                    self.at(now + patience, Event::Turn(run, Turn::Cancel(number)));
                }
                self.take_turn(run, Turn::Ask(number));
            }
            Event::Pause(place) => {
                let node = &mut self.runs[self.places[place]];
                node.paused_until = node.paused_until.max(now + self.random.u64(..2 * SECOND));
                node.waiting().for_each(|number| self.calls[number].was_disturbed = true);
            }
            Event::Crash(place) => {
                self.runs[self.places[place]].has_crashed = true;
                self.places[place] = self.start_node();
            }
            Event::Reload(place) => {
                let (run, variants) =
                    (self.places[place], [Rules::Usual, Rules::Moved, Rules::WithoutTheLimit]);
                if now >= self.runs[run].paused_until {
                    self.runs[run].waiting().for_each(|number| self.calls[number].was_disturbed = true);
                    self.runs[run].reload(now, &self.scenario, variants[self.random.usize(..3)]);
                    self.attend(run);
                }
            }
            Event::StepClock(place) => {
                let offset =
                    place.map_or(&mut self.store_offset, |place| &mut self.runs[self.places[place]].offset);
                let (forward, back) = (self.random.u64(..2 * SECOND), self.random.u64(..2 * SECOND));
                *offset = *offset + forward - back;
                self.stepped += forward.saturating_sub(back);
            }
            Event::Turn(run, turn) => self.take_turn(run, turn),
            Event::Request { run, id, path, body } => {
                let time = Instant::from_micros(now + self.store_offset);
                let answer = self.server.answer((now, time), run, &path, &body)?;
                self.transmit(run, id, Event::Turn(run, Turn::Answer(id, Some(answer))));
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, run: usize, turn: Turn) {
        let (now, node) = (self.now, &mut self.runs[run]);
        if node.has_crashed {
            return;
        }
        if now < node.paused_until {
            // As in an event loop, timers fire before sockets are read.
            let time = node.paused_until + u64::from(matches!(turn, Turn::Answer(..)));
            return self.at(time, Event::Turn(run, turn));
        }
        match turn {
            Turn::Timer if now < node.timer && node.timer != u64::MAX => return,
            Turn::Timer => {
                node.timer = u64::MAX;
                node.with_client(now, |client, parts| client.handle_timer(parts));
            }
            Turn::Ask(number) => self.ask(run, number, false),
            Turn::Cancel(number) => self.ask(run, number, true),
            Turn::Finish(number) => {
                let next = node.finish(now, number, &self.calls[number], self.random.bool());
                self.follow(run, number, next);
            }
            Turn::Answer(id, None) => {
                node.with_client(now, |client, parts| client.handle_failure(parts, id, "refused"))
            }
            Turn::Answer(id, Some(body)) => {
                // Only the answer to a trip is a flat list.
                node.answers += u64::from(body.matches('[').count() == 1 && body.starts_with('['));
                node.with_client(now, |client, parts| {
                    if client.handle_status(parts, id, 200, "") {
                        client.handle_answer(parts, id, &mut serde_json::Deserializer::from_str(&body));
                    }
                });
            }
        }
        self.attend(run);
    }

    fn ask(&mut self, run: usize, number: usize, gives_up: bool) {
        let next = self.runs[run].ask(self.now, number, &mut self.calls[number], gives_up);
        self.follow(run, number, next);
    }

    fn follow(&mut self, run: usize, number: usize, next: Next) {
        match next {
            Next::Poll(time) => self.at(time, Event::Turn(run, Turn::Ask(number))),
            Next::Finish => {
                let longest = if self.random.u8(..5) == 0 { 1_500 * MILLI } else { 20 * MILLI };
                let time = self.now + self.random.u64(..longest);
                self.at(time, Event::Turn(run, Turn::Finish(number)));
            }
            Next::Nothing => {}
        }
    }

    /// Does what a host does after any event: sends, wakes, and sets the timer.
    fn attend(&mut self, run: usize) {
        loop {
            while let Some(output) = self.runs[run].poll(self.now) {
                if let Output::Http(id, request) = output {
                    let (path, body) = (request.endpoint.path, request.body.unwrap_or_default());
                    self.transmit(run, id, Event::Request { run, id, path, body });
                }
            }
            let Some(number) = self.runs[run].next_woken() else { break };
            self.ask(run, number, false);
            while let Some(number) = self.runs[run].next_woken() {
                self.ask(run, number, false);
            }
        }
        let node = &mut self.runs[run];
        let delay = node.client.delay(Instant::from_micros(self.now), Some(&node.engine));
        let time = self.now.saturating_add(delay.max(Duration::from_micros(1)).as_micros());
        if time < node.timer {
            node.timer = time;
            self.at(time, Event::Turn(run, Turn::Timer));
        }
    }

    /// Puts a request, or its answer, on the network.
    fn transmit(&mut self, run: usize, id: u64, message: Event) {
        let Scenario { length, latency, timeout, losses, delays, repeats, .. } = self.scenario;
        let (now, is_stormy) = (self.now, self.now < length);
        let is_cut_off = |outage: &&Outage| {
            (outage.from..outage.until).contains(&now)
                && outage.place.is_none_or(|place| self.places[place] == run)
        };
        if let Some(outage) = self.outages.iter().find(is_cut_off) {
            if !outage.is_silent {
                self.at(now + latency, Event::Turn(run, Turn::Answer(id, None)));
            }
            return;
        }
        let mut happens = |chance| is_stormy && self.random.u32(..1_000) < chance;
        let [is_lost, is_late, is_repeated] = [losses, delays, repeats].map(&mut happens);
        if is_repeated {
            let time = now + self.random.u64(..3 * SECOND);
            self.at(time, message.clone());
        }
        if !is_lost {
            let time = now + 1 + self.random.u64(..if is_late { 4 * timeout } else { latency });
            self.at(time, message);
        }
    }
}
