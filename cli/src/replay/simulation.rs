//! Plays calls through an engine on a simulated clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::io;

use weir_core::internal::{Admission, Claim, Progress, Waiter};
use weir_core::{BreakerState, Change, Duration, Guard, Instant, Outcome, Policy, Reason, Refusal, Ticket};
use weir_rules::{Engine, Host, RuleFile};

use super::report::{Decision, Report};
use super::trace::{Arrival, Resource};

/// What happens to a call next. Within one instant, they happen in this order, and before any arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    End,
    TimeOut,
    Ask,
}

enum Stage {
    /// It asks again at this time, if not sooner.
    Waiting(Admission<Claim>, Instant),
    /// Whether its decision has gone to the report.
    Running(Ticket<Claim>, bool),
}

pub struct Simulation<'a> {
    rules: &'a RuleFile,
    engine: Engine,
    report: &'a mut dyn Report,
    /// The calls that are not over, by their position in the trace.
    calls: BTreeMap<u64, Box<(Arrival, Stage)>>,
    agenda: BinaryHeap<Reverse<(Instant, Action, u64)>>,
    arrivals: u64,
    last_arrival: Instant,
    out_of_order: u64,
}

impl<'a> Simulation<'a> {
    pub fn new(rules: &'a RuleFile, report: &'a mut dyn Report) -> Self {
        Self {
            rules,
            // A fixed seed, so that a replay always gives the same answer.
            engine: rules.engine(&Host::new(0)),
            report,
            calls: BTreeMap::new(),
            agenda: BinaryHeap::new(),
            arrivals: 0,
            last_arrival: Instant::ZERO,
            out_of_order: 0,
        }
    }

    pub fn resources(&self) -> HashMap<String, Resource> {
        let entry = |(position, name): (usize, &str)| {
            Some((name.to_owned(), (position, self.engine.resource(name)?)))
        };
        self.rules.resources().enumerate().filter_map(entry).collect()
    }

    pub fn arrive(&mut self, mut arrival: Arrival) -> io::Result<()> {
        self.out_of_order += u64::from(arrival.at < self.last_arrival);
        self.last_arrival = self.last_arrival.max(arrival.at);
        arrival.at = self.last_arrival;
        self.run_until(arrival.at)?;

        let (number, now) = (self.arrivals, arrival.at);
        self.arrivals += 1;
        let stage = Stage::Waiting(Admission::new(now, &arrival.call()), now);
        self.act(now, Action::Ask, number, Box::new((arrival, stage)))
    }

    /// Plays out the calls that are left. Returns the engine, and how many calls were out of order.
    pub fn finish(mut self) -> io::Result<(Engine, u64)> {
        self.run_until(Instant::MAX)?;
        // These wait, with no deadline, for slots that lost calls hold.
        for (number, call) in std::mem::take(&mut self.calls) {
            self.decide(self.engine.latest(), number, &call.0, Err(Refusal::new(Reason::Queued)))?;
        }
        Ok((self.engine, self.out_of_order))
    }

    fn run_until(&mut self, until: Instant) -> io::Result<()> {
        while let Some(&Reverse((now, action, number))) = self.agenda.peek().filter(|next| next.0.0 <= until)
        {
            self.agenda.pop();
            if let Some(call) = self.calls.remove(&number) {
                self.act(now, action, number, call)?;
            }
        }
        Ok(())
    }

    fn act(
        &mut self,
        now: Instant,
        action: Action,
        number: u64,
        mut call: Box<(Arrival, Stage)>,
    ) -> io::Result<()> {
        let (arrival, stage) = &mut *call;
        let goes_on = match (action, &mut *stage) {
            (Action::Ask, Stage::Waiting(admission, next_ask)) => {
                match admission.poll(&mut self.engine, now, &arrival.call().waiter(Waiter::new(number, now)))
                {
                    Progress::Wait(until) => {
                        if std::mem::replace(next_ask, until) != until && until != Instant::MAX {
                            self.agenda.push(Reverse((until, Action::Ask, number)));
                        }
                        true
                    }
                    Progress::Ready(Ok(ticket)) => {
                        *stage = Stage::Running(ticket, false);
                        self.start(now, number, arrival, &ticket)?
                    }
                    Progress::Ready(Err(refusal)) => {
                        self.decide(now, number, arrival, Err(refusal))?;
                        false
                    }
                }
            }
            (Action::TimeOut, Stage::Running(ticket, is_reported)) => {
                self.engine.record(now, ticket, Outcome::Failure);
                *is_reported = true;
                self.decide(now, number, arrival, Ok(ticket))?;
                arrival.outcome.is_some()
            }
            (Action::End, Stage::Running(ticket, is_reported)) => {
                self.engine.finish(now, ticket, arrival.outcome.unwrap_or(Outcome::Ignored));
                if !*is_reported {
                    self.decide(now, number, arrival, Ok(ticket))?;
                }
                false
            }
            // A deadline in the queue, for a call that has since been admitted.
            _ => true,
        };
        if goes_on {
            self.calls.insert(number, call);
        }
        self.take_events(now);
        Ok(())
    }

    /// Plans an admitted call's end, and says whether it has one. Work that times out keeps its slot until
    /// it is over.
    fn start(
        &mut self,
        now: Instant,
        number: u64,
        arrival: &Arrival,
        ticket: &Ticket<Claim>,
    ) -> io::Result<bool> {
        let timeout = self.engine.terms(ticket.claim()).timeout;
        let duration = if arrival.outcome.is_some() { arrival.duration } else { Duration::MAX };
        let times_out = duration > timeout && now + timeout < Instant::MAX;
        if times_out {
            self.agenda.push(Reverse((now + timeout, Action::TimeOut, number)));
        }
        if arrival.outcome.is_some() {
            self.agenda.push(Reverse((now + duration, Action::End, number)));
        } else if !times_out {
            self.decide(now, number, arrival, Ok(ticket))?;
        }
        Ok(times_out || arrival.outcome.is_some())
    }

    fn decide(
        &mut self,
        now: Instant,
        number: u64,
        arrival: &Arrival,
        verdict: Result<&Ticket<Claim>, Refusal>,
    ) -> io::Result<()> {
        self.report.decide(Decision {
            number,
            resource: arrival.resource.map(|(position, _)| position),
            at: arrival.at,
            verdict: verdict.map(|ticket| ticket.start() - arrival.at),
            would_refuse: verdict.ok().and_then(|ticket| ticket.claim().would_refuse()),
            state: arrival.resource.and_then(|(_, id)| self.engine.breaker_state(now, id)),
        })
    }

    fn take_events(&mut self, now: Instant) {
        while let Some(event) = self.engine.poll_event() {
            match (event.change(), event.resource()) {
                (Change::Turn(number), _) => self.agenda.push(Reverse((now, Action::Ask, number))),
                (Change::Breaker(BreakerState::Open), Some(resource)) => self.report.breaker_opened(resource),
                _ => {}
            }
        }
    }
}
