//! One request's passage: admission, the response's headers, its end, and the stream's.

use weir_core::internal::{Admission, CallState, Cause, Notice, Progress, Waiting};
use weir_core::{Call, Duration, Guard, Instant, Outcome, Policy, Ticket};
use weir_rules::http::{Ending, Exchange, Occasion, Recording, keep};

use crate::client::ClientState;
use crate::filter::{Engine, SLOT_EXPIRY};
use crate::shared::Shared;
use crate::waiters::Waiters;
use crate::{Map, Proxy, response};

enum Stage {
    Admitting(Admission<()>),
    /// It is with the upstream, which has until this time to send headers.
    Calling(Ticket<()>, Instant),
    /// The headers were good, and came after this long. The end of the response may still make it a failure.
    Streaming(Ticket<()>, u16, Duration),
    /// Its outcome is in, and it holds only its slots.
    Judged(Ticket<()>),
    Over,
}

/// What a step of a stream is given.
pub struct Step<'a, P: Proxy> {
    pub proxy: &'a P,
    pub engine: &'a mut Engine<P>,
    pub waiters: &'a mut Waiters<P>,
    pub shared: &'a mut Shared<P>,
    pub now: Instant,
}

pub struct Stream {
    id: u32,
    exchange: Exchange,
    call: Call<'static>,
    state: CallState,
    stage: Stage,
    client: ClientState,
    /// Whether the response gave its length, and so is no endless stream. It is read only if the upstream is judged.
    has_length: bool,
    /// The response so far, if it is to be the last good one, and how many more bytes it may have.
    recording: Option<Box<(Vec<u8>, usize)>>,
    /// When [`wake`](Self::wake) is next wanted.
    pub due: Instant,
}

impl Stream {
    pub fn new(id: u32, exchange: Exchange, call: Call<'static>, now: Instant) -> Self {
        Self {
            id,
            exchange,
            call,
            state: CallState::default(),
            stage: Stage::Admitting(Admission::new(now, &call)),
            client: ClientState::default(),
            has_length: false,
            recording: None,
            due: Instant::MAX,
        }
    }

    /// Asks for admission, and answers a refusal. Returns whether the request may go on.
    pub fn admit<P: Proxy>(&mut self, step: &mut Step<'_, P>) -> bool {
        let Stage::Admitting(admission) = &mut self.stage else { return false };
        let keys = self.exchange.keys();
        let mut engine = step.engine.for_call(&mut self.state);
        let mut guard = Waiting::new(&mut engine, step.waiters, Some(self.id.into()));
        let call = self.exchange.call(self.call, &keys);
        let progress = admission.poll(&mut guard, step.now, &call);
        let timeout = guard.terms(&()).timeout;
        engine.follow_up(step.now, &call, self.id.into());
        drop(engine);

        match progress {
            Progress::Wait(until) => self.due = until,
            Progress::Ready(Ok(ticket)) => {
                self.stage = Stage::Calling(ticket, ticket.start() + timeout);
                self.plan_wake(step.now);
                self.log_limit(
                    step.proxy,
                    "weir_would_refuse",
                    step.engine.would_refuse_limit(&self.state.claim),
                );
                return true;
            }
            Progress::Ready(Err(refusal)) => {
                (self.stage, self.due) = (Stage::Over, Instant::MAX);
                self.reply(step, Cause::Refused(refusal));
            }
        }
        false
    }

    fn plan_wake(&mut self, now: Instant) {
        let deadline = if let Stage::Calling(_, deadline) = self.stage { deadline } else { Instant::MAX };
        let renews = self.state.claim.has_slot();
        self.due = if renews {
            deadline.min(now + Duration::from_micros(SLOT_EXPIRY.as_micros() / 3))
        } else {
            deadline
        };
    }

    /// The upstream is not to blame for a slow client, so its time starts again with each part of the request.
    pub fn request_body<P: Proxy>(&mut self, step: &mut Step<'_, P>, is_end: bool) {
        self.client.is_uploading = !is_end;
        if let Stage::Calling(ticket, deadline) = &mut self.stage {
            ticket.set_latency(step.now, Duration::ZERO);
            *deadline = step.now + step.engine.terms(&self.state.claim).timeout;
        }
    }

    /// Does whatever has come due: asks again, times out, or renews the slots.
    pub fn wake<P: Proxy>(&mut self, step: &mut Step<'_, P>) {
        match &mut self.stage {
            Stage::Admitting(_) => {
                if self.admit(step) {
                    step.proxy.resume(self.id);
                }
                return;
            }
            &mut Stage::Calling(_, deadline) if step.now >= deadline => {
                self.judge(step, self.outcome(step.now, Ending::TimedOut));
                self.reply(step, Cause::TimedOut);
            }
            Stage::Calling(..) | Stage::Streaming(..) | Stage::Judged(_) => {
                step.engine.keep_alive(step.now, &mut self.state.claim)
            }
            Stage::Over => return,
        }
        self.plan_wake(step.now);
    }

    fn log_limit(&self, proxy: &impl Proxy, property: &str, limit: Option<u64>) {
        if let Some(label) = limit.and_then(|limit| self.exchange.limit_label(limit)) {
            proxy.set_property(self.id, property, label);
        }
    }

    /// Answers the request, unless it has failed and there is no fallback for that. Returns whether it did.
    fn reply<P: Proxy>(&mut self, step: &mut Step<'_, P>, cause: Cause) -> bool {
        let (quota, limit) = (self.state.quota, step.engine.refusing_limit(&self.call, cause));
        self.log_limit(step.proxy, "weir_limit", limit);
        let occasion = &mut Occasion { cause, quota, limit, last_good: Some((step.shared, step.now)) };
        let reply = if cause == Cause::Failed {
            self.exchange.stand_in(occasion)
        } else {
            Some(self.exchange.reply(occasion))
        };
        let Some(mut reply) = reply else { return false };
        if self.client.is_grpc {
            // Envoy makes the `grpc-message` header of the body.
            reply.body.truncate(reply.body.trim_ascii_end().len());
        }
        if reply.is_fallback {
            step.engine.notice(step.now, &self.call, Notice::FellBack(cause));
        }
        step.proxy.reply(self.id, &reply);
        true
    }

    pub fn read_client(&mut self, proxy: &impl Proxy, now: Instant, is_end: bool) {
        self.client = ClientState::read(proxy, now, !is_end, self.exchange.judges_upstream());
    }

    fn outcome(&self, now: Instant, ending: Ending) -> Outcome {
        self.exchange.outcome(ending, self.client.at(now, matches!(self.stage, Stage::Streaming(..))))
    }

    fn judge<P: Proxy>(&mut self, step: &mut Step<'_, P>, outcome: Outcome) {
        let mut ticket = match self.stage {
            Stage::Calling(ticket, _) => ticket,
            Stage::Streaming(mut ticket, _, latency) => {
                ticket.set_latency(step.now, latency);
                ticket
            }
            _ => return,
        };
        Waiting::new(&mut step.engine.for_call(&mut self.state), step.waiters, None).record(
            step.now,
            &mut ticket,
            outcome,
        );
        self.stage = Stage::Judged(ticket);
    }

    fn judge_status<P: Proxy>(&mut self, step: &mut Step<'_, P>, status: u16, outcome: Outcome) {
        step.engine.refund_limits(
            step.now,
            &mut self.state.claim,
            self.exchange.refunds(status),
            step.waiters,
        );
        self.judge(step, outcome);
    }

    /// Returns whether the response may go on. Weir's own replies come this way too, and count for nothing.
    pub fn response_headers<P: Proxy>(&mut self, step: &mut Step<'_, P>, is_end: bool) -> bool {
        let (Stage::Calling(ticket, _), proxy) = (&self.stage, step.proxy) else { return true };
        let latency = step.now - ticket.start();
        let streaming = *ticket;
        let http_status = response::status(proxy);
        let grpc_status =
            if is_end && http_status == 200 { response::grpc_status(proxy, Map::Response) } else { None };
        let status = grpc_status.unwrap_or(http_status);
        // Asking who wrote a response is dear. Envoy's own are errors, unless a client asked for 204 on its timeout.
        let may_be_envoys = status >= 400 || self.client.deadline.is_some();
        let ending =
            if may_be_envoys { response::ending_at_headers(proxy, status) } else { Ending::Answered(status) };
        let outcome = self.outcome(step.now, ending);

        // A probe cannot wait for the end of an endless response, but a gRPC call has no status before then.
        let is_urgent = step.engine.terms(&self.state.claim).is_probe && !response::is_grpc(proxy);
        if is_end || is_urgent || outcome != Outcome::Success {
            self.judge_status(step, status, outcome);
        } else {
            self.stage = Stage::Streaming(streaming, status, latency);
            self.has_length = self.exchange.judges_upstream() && response::has_length(proxy);
        }
        if matches!(ending, Ending::Answered(_)) {
            self.exchange.forget_if_gone(step.shared, status);
        }
        if outcome == Outcome::Failure && grpc_status.is_none() && self.reply(step, Cause::Failed) {
            return false;
        }
        if self.exchange.has_last_good() && matches!(ending, Ending::Answered(_)) {
            let recording =
                proxy.all_headers(Map::Response).and_then(|all| self.exchange.record(step.now, status, &all));
            self.recording = recording.map(|Recording { head, max_bytes }| Box::new((head, max_bytes)));
            self.keep_response_if(step, is_end);
        }
        let present = |name: &str| {
            proxy.header(Map::Response, name).map(|_| proxy.header_lines(Map::Response, name).join(&b','))
        };
        for (name, value) in self.exchange.headers(self.state.quota, status, &present) {
            proxy.set_header(&name, &value);
        }
        true
    }

    pub fn response_body(&mut self, proxy: &impl Proxy, length: usize) {
        let Some((bytes, room)) = self.recording.as_deref_mut().filter(|_| length > 0) else { return };
        match room.checked_sub(length) {
            Some(left) => {
                bytes.extend(proxy.response_body(length));
                *room = left;
            }
            None => self.recording = None,
        }
    }

    fn keep_response_if<P: Proxy>(&mut self, step: &mut Step<'_, P>, is_whole: bool) {
        if let Some(recording) = self.recording.take_if(|_| is_whole) {
            keep(step.shared, recording.0);
        }
    }

    pub fn response_end<P: Proxy>(&mut self, step: &mut Step<'_, P>, has_trailers: bool) {
        // Trailers would be lost, and may say that it failed.
        self.keep_response_if(step, !has_trailers);
        let Stage::Streaming(_, status, _) = self.stage else { return };
        let status = has_trailers
            .then(|| response::grpc_status(step.proxy, Map::Trailers))
            .flatten()
            .unwrap_or(status);
        self.judge_status(step, status, self.outcome(step.now, Ending::Answered(status)));
    }

    /// Gives back whatever it still holds.
    pub fn close<P: Proxy>(&mut self, step: &mut Step<'_, P>) {
        self.recording = None;
        match self.stage {
            Stage::Streaming(_, status, _) => {
                match response::ending_in_body(step.proxy, status, self.has_length) {
                    Ending::Answered(_) => self.response_end(step, false),
                    ending => self.judge(step, self.outcome(step.now, ending)),
                }
            }
            Stage::Calling(..) => self.judge(step, self.outcome(step.now, Ending::ClientLeft)),
            _ => {}
        }
        let mut engine = step.engine.for_call(&mut self.state);
        let mut guard = Waiting::new(&mut engine, step.waiters, None);
        match &mut self.stage {
            Stage::Admitting(admission) => admission.cancel(&mut guard, step.now, &self.call),
            Stage::Judged(ticket) => guard.release(step.now, ticket),
            _ => {}
        }
        engine.follow_up(step.now, &self.call, self.id.into());
        (self.stage, self.due) = (Stage::Over, Instant::MAX);
    }

    /// Whether any step but [`response_headers`](Self::response_headers) that is still to come depends on the time.
    pub fn needs_time(&self) -> bool {
        matches!(self.stage, Stage::Admitting(_) | Stage::Calling(..)) || self.state.claim.has_slot()
    }
}
