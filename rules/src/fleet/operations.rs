//! A node's part in the control of keys: the operations that its program has begun, and the orders that reach it.

use std::collections::VecDeque;

use weir_core::internal::{Action, MAX_BLOCKS, Store};
use weir_core::{Duration, Engine, Instant, Policy, Usage};

use super::client::{Node, Output};
use super::keys::tightest;
use super::wire::{OrdersAnswer, OrdersRequest};
use super::{ORDERS_PAGE, Order, OrderKind, Target};
use crate::Heap;

/// A read, a reset or a block that is under way.
#[derive(Debug)]
struct Operation {
    /// How many answers are still to come, from the store's allowances and from its log.
    parts: usize,
    usage: Option<Usage>,
    has_failed: bool,
}

/// An order as it reached this node.
#[derive(Debug)]
struct Received {
    serial: u64,
    order: Order,
    ends_at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Operations {
    /// In order of their numbers, from `first`.
    under_way: VecDeque<Operation>,
    first: u64,
    /// The orders that they have yet to add to the log,
    unsent: VecDeque<(u64, (String, u64))>,
    /// and the operations of those that they have sent, and have yet to read back.
    sent: Vec<u64>,
    /// The serial number of the last order that was read.
    cursor: u64,
    /// The orders that wait for there to be an engine.
    inbox: VecDeque<Received>,
    /// What to report in answer to questions, and until when.
    answers: Vec<([u64; 4], Instant)>,
}

impl Operations {
    /// Begins an operation, and returns its number. A reset or a block acts here as it does on every other node: when it is
    /// read from the log. So it acts once, and in the same order everywhere.
    pub fn begin<S: Store>(
        &mut self,
        engine: &mut Engine<Heap, S>,
        targets: &[Target],
        action: Action,
    ) -> u64 {
        let (number, now) = (self.first + self.under_way.len() as u64, engine.latest());
        // One part stands for the beginning itself, so that an operation with no others ends like any other.
        let (mut parts, mut usage) = (1, None);
        for target in targets {
            let is_shared = engine.operate_on_store(number, (target.limit, target.key()), action);
            if is_shared {
                parts += 1;
            }
            // The store speaks for a cluster limit, but a node of the first release may have erased a block there.
            if !is_shared || engine.is_key_blocked(target.limit, target.key()) {
                usage = tightest(usage, engine.key_usage(now, target.limit, target.key()));
            }
            if action != Action::Read {
                parts += 1;
                self.unsent.push_back((number, Order::of(action, 0, target)));
            }
        }
        self.under_way.push_back(Operation { parts, usage, has_failed: false });
        number
    }

    /// Ends one part of an operation. Returns the operation's result, if that was the last, or the first to fail.
    pub fn end_part(&mut self, number: u64, result: Result<Option<Usage>, &str>) -> Option<Output> {
        let operation = self.under_way.get_mut(number.checked_sub(self.first)? as usize)?;
        operation.parts -= 1;
        operation.usage = tightest(operation.usage, result.unwrap_or_default());
        let is_done = !operation.has_failed && (operation.parts == 0 || result.is_err());
        operation.has_failed |= result.is_err();
        let done =
            is_done.then(|| Output::Done(number, result.map(|_| operation.usage).map_err(String::from)));
        while self.under_way.front().is_some_and(|operation| operation.parts == 0) {
            self.under_way.pop_front();
            self.first += 1;
        }
        done
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    /// Whether an operation is waiting for the log.
    pub fn needs_log(&self) -> bool {
        !self.unsent.is_empty() || !self.sent.is_empty()
    }

    pub fn request(&mut self) -> OrdersRequest {
        let mut add = Vec::new();
        while add.len() < ORDERS_PAGE
            && let Some((number, order)) = self.unsent.pop_front()
        {
            self.sent.push(number);
            add.push(order);
        }
        OrdersRequest { after: self.cursor, add }
    }

    /// The operations that need wait for the log no longer. When it has failed, that is all of them.
    pub fn take_sent(&mut self, has_failed: bool) -> Vec<u64> {
        while has_failed && let Some((number, _)) = self.unsent.pop_front() {
            self.sent.push(number);
        }
        std::mem::take(&mut self.sent)
    }

    /// Takes the log's answer. A reset from before `since` only ends a block, as this node's spending came after it.
    pub fn receive(&mut self, now: Instant, since: Instant, OrdersAnswer(store_time, orders): OrdersAnswer) {
        for (serial, text, ends) in orders {
            self.cursor = serial;
            let Some(mut order) = Order::parse(&text) else { continue };
            if order.kind == OrderKind::Reset && store_time.saturating_sub(serial) > (now - since).as_micros()
            {
                order.kind = OrderKind::Unblock;
            }
            if self.inbox.len() >= MAX_BLOCKS {
                self.inbox.pop_front();
            }
            let ends_at = now + Duration::from_micros(ends.saturating_sub(store_time));
            self.inbox.push_back(Received { serial, order, ends_at });
        }
    }

    /// Carries out the orders that have come. Returns whether there is a new answer to report.
    pub fn carry_out<S: Store>(&mut self, node: &mut Node<'_, S>) -> bool {
        let Some(engine) = node.engine.as_mut().filter(|_| !self.inbox.is_empty()) else { return false };
        let (now, answers) = (engine.latest(), self.answers.len());
        while let Some(Received { serial, order: Order { kind, target }, ends_at }) = self.inbox.pop_front() {
            let (limit, key, time_left) = (target.limit, target.key(), ends_at - node.now);
            if let OrderKind::Question(number) = kind {
                let usage = engine.key_usage(now, limit, key).filter(|_| !time_left.is_zero());
                self.answers.extend(usage.map(|usage| {
                    let (limit, remaining) = (usage.limit().into(), usage.remaining().into());
                    ([number.into(), limit, remaining, usage.reset_after().as_micros()], ends_at)
                }));
                continue;
            }
            if kind == OrderKind::Reset && (node.is_first_to_reset)(serial) {
                engine.reset_key(now, limit, key);
            }
            engine.block_key(
                now,
                limit,
                key,
                if kind == OrderKind::Block { time_left } else { Duration::ZERO },
            );
            engine.forget_refusal(limit, key);
        }
        node.waiters.wake_firsts();
        self.answers.len() > answers
    }

    /// Each answer is in every report until its question ends, since a later report takes the place of an earlier one.
    pub fn answers(&mut self, now: Instant) -> Vec<[u64; 4]> {
        self.answers.retain(|(_, ends_at)| now < *ends_at);
        self.answers.iter().map(|(answer, _)| *answer).collect()
    }
}
