//! The calls in flight. Each is a [`Run`] that JavaScript knows by number, and whose steps it performs.

use wasm_bindgen::prelude::wasm_bindgen;
use weir_core::internal::{
    CallState, Cause, ForCall, HeapWaitList, Memory, Notice, Report, Run, Step, Waiting,
};
use weir_core::{Call, Duration, Fault, Guard, Instant, Policy};
use weir_rules::Heap;
use weir_rules::http::Exchange;

use crate::convert::{duration, instant, keyed, millis, outcome, weighed, with_key};
use crate::{LEASE, Native, has_room};

pub type Engine<'a, 'b> = Waiting<'a, ForCall<'b, Heap, Memory<Heap>>, HeapWaitList>;

type Action<'a> = dyn FnMut(&mut Run<()>, &mut Engine<'_, '_>, &Call<'_>) + 'a;

/// What JavaScript does next. These, and the flags below, are as in `ts/flight.ts`.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Wait,
    Call,
    /// Make the call, and keep a timer for its deadline or its slots.
    Watch,
    /// The flight's number is no longer its own.
    Done,
    Refused,
    Failed,
    TimedOut,
    Denied,
}

const HAS_EVENTS: u32 = 8;
const WANTS_LEASE: u32 = 16;
const NUMBER_SHIFT: u32 = 5;
/// The whole answer, when there is no memory for another flight.
pub const NO_ROOM: u32 = u32::MAX;
/// When the last flight ends, the memory is given back if there have been more than this many.
const SPARE: usize = 1024;

#[derive(Clone)]
pub struct Flight {
    pub run: Run<()>,
    pub state: CallState,
    call: Call<'static>,
    /// Kept from one flight to the next, to spare an allocation.
    key: Vec<u8>,
    has_key: bool,
    /// The end of the wait, or the call's deadline.
    pub until: Instant,
    pub cause: Cause,
    pub exchange: Option<Exchange>,
}

#[derive(Default)]
pub struct Flights {
    all: Vec<Flight>,
    free: Vec<usize>,
}

impl Flights {
    pub fn get(&mut self, number: usize) -> Option<&mut Flight> {
        self.all.get_mut(number)
    }

    #[inline(always)]
    fn take(&mut self, like: impl FnOnce() -> Flight) -> Option<usize> {
        self.free.pop().or_else(|| self.add(like()))
    }

    #[cold]
    fn add(&mut self, flight: Flight) -> Option<usize> {
        let number = self.all.len();
        self.all.try_reserve(1).and(self.free.try_reserve(number + 1)).ok().filter(|()| has_room(0))?;
        self.all.push(flight);
        Some(number)
    }

    fn give_back(&mut self, number: usize) {
        if let Some(flight) = self.all.get_mut(number) {
            flight.exchange = None;
            self.free.push(number);
        }
        if self.all.len() > SPARE && self.free.len() == self.all.len() {
            *self = Self::default();
        }
    }
}

impl Native {
    /// Gives `action` a flight's run, with the guard and the call that go with it.
    #[inline(always)]
    pub(crate) fn fly<T>(
        &mut self,
        number: usize,
        mut action: impl FnMut(&mut Run<()>, &mut Engine<'_, '_>, &Call<'_>) -> T,
    ) -> Option<T> {
        let mut result = None;
        self.fly_through(number, &mut |run, engine, call| result = Some(action(run, engine, call)));
        result
    }

    #[inline(never)]
    fn fly_through(&mut self, number: usize, action: &mut Action<'_>) -> Option<()> {
        let flight = self.flights.all.get_mut(number)?;
        let keys = flight.exchange.as_ref().map(Exchange::keys);
        let call = match flight.exchange.as_ref().zip(keys.as_ref()) {
            Some((exchange, keys)) => exchange.call(flight.call, keys),
            None => keyed(flight.call, flight.has_key.then_some(&flight.key)),
        };
        let mut engine = self.engine.for_call(&mut flight.state);
        action(
            &mut flight.run,
            &mut Waiting::new(&mut engine, &mut self.waiters, Some(number as u64)),
            &call,
        );
        Some(())
    }

    fn answer(&mut self, number: usize, next: Next) -> u32 {
        if next == Next::Done {
            self.flights.give_back(number);
        }
        (number as u32) << NUMBER_SHIFT | if self.has_events() { HAS_EVENTS } else { 0 } | next as u32
    }

    pub(crate) fn count_fallback(&mut self, now: f64, number: usize, cause: Cause) {
        self.fly(number, |_, engine, call| engine.notice(instant(now), call, Notice::FellBack(cause)));
    }

    pub(crate) fn launch(
        &mut self,
        now: f64,
        call: Call<'static>,
        key: i32,
        exchange: Option<Exchange>,
    ) -> Option<usize> {
        let run = Run::in_place(&self.engine, instant(now), &call);
        let number = self.flights.take(|| Flight {
            run: run.clone(),
            state: CallState::default(),
            call,
            key: Vec::new(),
            has_key: false,
            until: Instant::MAX,
            cause: Cause::Failed,
            exchange: None,
        })?;
        let flight = self.flights.get(number)?;
        let takes_memory = exchange.is_some() || i64::from(key) > flight.key.capacity() as i64;
        if takes_memory && !has_room(0) {
            self.flights.give_back(number);
            return None;
        }
        (flight.run, flight.call, flight.has_key) = (run, call, key >= 0);
        (flight.exchange, flight.state.quota, flight.cause) = (exchange, None, Cause::Failed);
        if flight.has_key {
            with_key(key, |key| key.unwrap_or_default().clone_into(&mut flight.key));
        }
        Some(number)
    }
}

#[wasm_bindgen]
impl Native {
    /// Each method that moves a flight on returns its number, whether there are events to take, and what is next.
    #[allow(clippy::too_many_arguments)]
    pub fn begin(
        &mut self,
        now: f64,
        handle: usize,
        key: i32,
        cost: u32,
        priority: i32,
        max_wait: f64,
        waits_out_refusals: bool,
    ) -> u32 {
        let call = self.handles.get(handle).map_or(Call::new(), crate::Handle::call);
        let (call, max_wait) = (weighed(call, cost, priority), duration(max_wait));
        let call = if waits_out_refusals { call.wait_up_to(max_wait) } else { call.max_wait(max_wait) };
        self.launch(now, call, key, None).map_or(NO_ROOM, |number| self.step(now, number))
    }

    pub fn step(&mut self, now: f64, number: usize) -> u32 {
        if let Some(flight) = self.flights.get(number) {
            flight.state.lease = None;
        }
        let step = self.fly(number, |run, engine, call| {
            loop {
                match run.step(engine, instant(now), call) {
                    // The work has the attempt's number to go by.
                    Step::Recover => {}
                    step => break step,
                }
            }
        });
        let (Some(step), Some(flight)) = (step, self.flights.get(number)) else { return Next::Done as u32 };
        let wants_lease = flight.state.lease.is_some();
        let next = match step {
            Step::Wait(until) => {
                flight.until = until;
                Next::Wait
            }
            Step::Call(deadline) => {
                flight.until = deadline;
                let needs_timer = deadline != Instant::MAX || flight.state.claim.has_slot();
                if needs_timer { Next::Watch } else { Next::Call }
            }
            Step::FallBack(cause) | Step::Done(Err(cause)) => {
                flight.cause = cause;
                match (step, cause) {
                    (Step::Done(_), _) => Next::Denied,
                    (_, Cause::Refused(_)) => Next::Refused,
                    (_, Cause::TimedOut) => Next::TimedOut,
                    _ => Next::Failed,
                }
            }
            Step::Done(Ok(())) | Step::Recover => Next::Done,
        };
        self.answer(number, next) | if wants_lease { WANTS_LEASE } else { 0 }
    }

    /// Ends a flight at any stage. The outcome is for a call that is being made.
    pub fn end(&mut self, now: f64, number: usize, ending: usize) -> u32 {
        self.fly(number, |run, engine, call| match run.ticket() {
            Some(ticket) => engine.finish(instant(now), ticket, outcome(ending)),
            None => run.cancel(engine, instant(now), call),
        });
        self.answer(number, Next::Done)
    }

    pub fn fail(&mut self, now: f64, number: usize, is_retriable: bool, retry_after: f64) -> u32 {
        let fault = if is_retriable { Fault::from(()) } else { Fault::fatal(()) };
        let report = Report::from(&fault.retry_after(duration(retry_after)));
        self.fly(number, |run, engine, call| run.report(engine, instant(now), call, report));
        self.step(now, number)
    }

    /// Reports an outcome. The work goes on, and keeps its slots.
    pub fn record(&mut self, now: f64, number: usize, ending: usize) -> u32 {
        self.fly(number, |run, engine, _| {
            run.ticket().map(|ticket| engine.record(instant(now), ticket, outcome(ending)))
        });
        if let Some(flight) = self.flights.get(number) {
            flight.until = Instant::MAX;
        }
        self.answer(number, Next::Call)
    }

    /// The run moves on, and a new flight holds the work's slots until it is ended. The answer is for that flight.
    pub fn time_out(&mut self, now: f64, number: usize, is_retriable: bool) -> u32 {
        let Some(mut straggler) = self.flights.get(number).cloned() else { return NO_ROOM };
        let Some(new_number) = self.flights.take(|| straggler.clone()) else { return NO_ROOM };
        let ticket =
            self.fly(number, |run, engine, call| run.time_out(engine, instant(now), call, is_retriable));
        if let Some((held, ticket)) = straggler.run.ticket().zip(ticket.flatten()) {
            *held = ticket;
        }
        self.flights.all[new_number] = straggler;
        self.answer(new_number, Next::Call)
    }

    /// Counts the fallback, and ends the flight.
    pub fn fall_back(&mut self, now: f64, number: usize) -> u32 {
        if let Some(&mut Flight { cause, .. }) = self.flights.get(number) {
            self.count_fallback(now, number, cause);
        }
        self.answer(number, Next::Done)
    }

    /// How long to sleep: until the wait ends, or the call's deadline comes, or its slots are due for renewal.
    pub fn delay(&mut self, now: f64, number: usize) -> f64 {
        let Some(flight) = self.flights.get(number) else { return f64::INFINITY };
        let left = if flight.until == Instant::MAX { Duration::MAX } else { flight.until - instant(now) };
        let renews = flight.state.claim.has_slot() && flight.run.ticket().is_some();
        millis(if renews { left.min(Duration::from_micros(LEASE.as_micros() / 2)) } else { left })
    }

    pub fn has_deadline(&mut self, number: usize) -> bool {
        self.flights.get(number).is_some_and(|flight| flight.until != Instant::MAX)
    }

    pub fn renew(&mut self, now: f64, number: usize) {
        if let Some(flight) = self.flights.get(number) {
            self.engine.keep_alive(instant(now), &mut flight.state.claim);
        }
    }

    /// The position of the reason why it was refused, and then the retry time if there is one.
    pub fn refusal(&mut self, number: usize) -> Vec<f64> {
        let Some(&mut Flight { cause: Cause::Refused(no), .. }) = self.flights.get(number) else {
            return Vec::new();
        };
        let mut figures = vec![f64::from(no.reason() as u8)];
        figures.extend(no.retry_after().map(millis));
        figures
    }

    /// What the call was charged, so that it can be settled when its flight is over.
    pub fn charges(&mut self, number: usize) -> Vec<u64> {
        self.flights.get(number).map_or(Vec::new(), |flight| flight.state.claim.charges().collect())
    }

    pub fn settle(&mut self, now: f64, charges: &[u64], charged: u32, cost: u32) {
        self.engine.settle_charges(instant(now), charges, (charged, cost), &mut self.waiters);
    }
}
