//! One run of a node, from its start to any crash. It is a host like the others: it moves calls on, and carries messages.

use std::collections::BTreeMap;

use weir_core::internal::{Admission, CallState, HeapWaitList, Memory, Progress, Root, WaitList, Waiting};
use weir_core::{Call, Duration, Guard, Instant, Outcome, Reason, Ticket};
use weir_rules::fleet::{Client, Endpoint, Node as Parts, Output, Settings};
use weir_rules::{Engine, Heap, Host, RuleFile};

use crate::scenario::{Rules, Scenario};

/// What became of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub run: usize,
    pub key: usize,
    pub cost: u32,
    /// The cost that it settles at.
    pub real_cost: u32,
    pub arrived: u64,
    pub decided: Option<u64>,
    pub refusal: Option<Reason>,
    /// Whether the limit that is being watched admitted it, and whether it did so without the store.
    pub is_charged: bool,
    pub is_degraded: bool,
    /// How often its node had gained the limit by then, and how many answers to trips it had had.
    pub life: u32,
    pub answers_before: u64,
    /// Whether its node was paused, or got new rules, while it waited.
    pub was_disturbed: bool,
}

impl Record {
    /// What it was admitted to spend, and did.
    pub fn kept(&self) -> u64 {
        if self.is_charged { self.cost.min(self.real_cost).into() } else { 0 }
    }
}

enum Stage {
    Asking(Admission<()>),
    Running(Ticket<()>),
    /// It has ended, and is yet to be settled.
    Ended(Vec<u64>),
}

pub struct Node {
    pub engine: Engine,
    pub client: Client,
    rules: RuleFile,
    variant: Rules,
    /// A limit that leaves the rules and comes back is a new one to this node, as it is after a restart.
    life: u32,
    host: Host,
    waiters: HeapWaitList,
    calls: BTreeMap<usize, (CallState, Stage)>,
    /// Its engine's clock, less the simulation's.
    pub offset: u64,
    pub paused_until: u64,
    pub has_crashed: bool,
    /// How many answers to trips it has had.
    pub answers: u64,
    /// When its client's timer fires.
    pub timer: u64,
}

/// What a call needs next.
pub enum Next {
    Poll(u64),
    Finish,
    Nothing,
}

impl Node {
    pub fn new(scenario: &Scenario, now: u64, offset: u64, seed: u64) -> Self {
        let (rules, host) = (scenario.rules(Rules::Usual), Host::new(seed).clock_zero_at(Duration::ZERO));
        let client = Client::new(Settings {
            node: "node".into(),
            random: seed,
            server: Endpoint::new("http://server", None),
            rules: None,
            redis: None,
            timeout: Duration::from_micros(scenario.timeout),
            expected_nodes: scenario.nodes as u32,
            since: Instant::from_micros(now),
        });
        let mut node = Self {
            engine: rules.engine(&host),
            client,
            rules,
            variant: Rules::Usual,
            life: 0,
            host,
            waiters: HeapWaitList::new(Root::NEW),
            calls: BTreeMap::new(),
            offset,
            paused_until: 0,
            has_crashed: false,
            answers: 0,
            timer: u64::MAX,
        };
        node.with_client(now, |client, parts| client.attach(parts, false));
        node
    }

    fn time(&self, now: u64) -> Instant {
        Instant::from_micros(now + self.offset)
    }

    pub fn with_client<T>(
        &mut self,
        now: u64,
        action: impl FnOnce(&mut Client, &mut Parts<'_, Memory<Heap>>) -> T,
    ) -> T {
        self.engine.advance(self.time(now));
        let parts = &mut Parts {
            now: Instant::from_micros(now),
            engine: Some(&mut self.engine),
            rules: &self.rules,
            waiters: &mut self.waiters,
            is_first_to_reset: &mut |_| true,
        };
        action(&mut self.client, parts)
    }

    pub fn poll(&mut self, now: u64) -> Option<Output> {
        self.with_client(now, |client, parts| client.poll(parts))
    }

    pub fn next_woken(&mut self) -> Option<usize> {
        self.waiters.poll_woken().map(|number| number as usize)
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.calls
            .iter()
            .filter(|(_, (_, stage))| matches!(stage, Stage::Asking(_)))
            .map(|(number, _)| *number)
    }

    pub fn is_quiet(&self) -> bool {
        self.calls.is_empty() && !self.client.has_open_accounts(&self.engine)
    }

    pub fn reload(&mut self, now: u64, scenario: &Scenario, variant: Rules) {
        self.life += u32::from(self.variant == Rules::WithoutTheLimit);
        (self.rules, self.variant) = (scenario.rules(variant), variant);
        let time = self.time(now);
        self.rules.reload(&mut self.engine, time, &self.host);
        self.with_client(now, |client, parts| client.attach(parts, false));
        self.waiters.wake_all();
    }

    pub fn arrive(&mut self, now: u64, number: usize) {
        let admission = Admission::new(self.time(now), &Call::new());
        self.calls.insert(number, (CallState::default(), Stage::Asking(admission)));
    }

    /// Asks for a waiting call's admission, or with `gives_up`, cancels it.
    pub fn ask(&mut self, now: u64, number: usize, record: &mut Record, gives_up: bool) -> Next {
        let (time, key, api) = (self.time(now), record.key.to_string(), self.engine.resource("api").unwrap());
        let Some((state, Stage::Asking(admission))) = self.calls.get_mut(&number) else {
            return Next::Nothing;
        };
        let (call, degraded) =
            (Call::new().key(&key).cost(record.cost), self.engine.stats(api).unwrap().degraded());
        let mut engine = self.engine.for_call(state);
        let mut guard = Waiting::new(&mut engine, &mut self.waiters, Some(number as u64));
        let progress = (!gives_up).then(|| admission.poll(&mut guard, time, &call));
        if gives_up {
            admission.cancel(&mut guard, time, &call);
        }
        engine.follow_up(time, &call, number as u64);
        drop(engine);

        match progress {
            Some(Progress::Wait(Instant::MAX)) => return Next::Nothing,
            Some(Progress::Wait(until)) => return Next::Poll(now + (until - time).as_micros()),
            Some(Progress::Ready(Ok(ticket))) => {
                (record.decided, record.is_charged) = (Some(now), self.variant != Rules::WithoutTheLimit);
                (record.life, record.answers_before) = (self.life, self.answers);
                record.is_degraded = self.engine.stats(api).unwrap().degraded() > degraded;
                self.calls.entry(number).and_modify(|(_, stage)| *stage = Stage::Running(ticket));
                return Next::Finish;
            }
            Some(Progress::Ready(Err(refusal))) => record.refusal = Some(refusal.reason()),
            None => {}
        }
        record.decided = Some(now);
        self.calls.remove(&number);
        Next::Nothing
    }

    /// Ends a call, and settles it. With `settles_later`, that takes a second turn, as it can in JavaScript.
    pub fn finish(&mut self, now: u64, number: usize, record: &Record, settles_later: bool) -> Next {
        let time = self.time(now);
        match self.calls.remove(&number) {
            Some((mut state, Stage::Running(mut ticket))) => {
                let later = Stage::Ended(self.engine.charges(&state.claim));
                let settles_later = settles_later && record.real_cost != record.cost;
                let mut engine = self.engine.for_call(&mut state);
                let mut guard = Waiting::new(&mut engine, &mut self.waiters, None);
                if !settles_later {
                    guard.settle(time, &mut ticket, record.real_cost);
                }
                guard.finish(time, &mut ticket, Outcome::Success);
                drop(engine);
                if settles_later {
                    self.calls.insert(number, (state, later));
                    return Next::Finish;
                }
            }
            Some((_, Stage::Ended(words))) => {
                self.engine.settle_charges(time, &words, (record.cost, record.real_cost), &mut self.waiters);
            }
            _ => unreachable!("only a call that was admitted is finished"),
        }
        Next::Nothing
    }
}
