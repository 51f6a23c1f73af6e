//! The promises of `docs/fleets.md`, checked once a fleet is quiet.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::internal::{Ask, LimitRule};
use weir_core::{Duration, Instant, Rate, Reason};

use crate::node::Record;
use crate::scenario::{Algorithm, DAY, MILLI, QUEUE, SLIDING_BUCKETS, Scenario};
use crate::server::Posting;
use crate::world::World;

/// How much of each kind of thing has happened, to show that the checks had something to check.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Coverage {
    pub admitted: u64,
    pub refused: u64,
    pub degraded: u64,
    pub locked_out: u64,
    pub refunds: u64,
    pub debts: u64,
    pub repeated_trips: u64,
    pub crashes: u64,
    pub large_fleets: u64,
}

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.admitted += other.admitted;
        self.refused += other.refused;
        self.degraded += other.degraded;
        self.locked_out += other.locked_out;
        self.refunds += other.refunds;
        self.debts += other.debts;
        self.repeated_trips += other.repeated_trips;
        self.crashes += other.crashes;
        self.large_fleets += other.large_fleets;
    }
}

fn require(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

impl Posting {
    fn net(&self) -> i64 {
        (self.granted + self.debt + self.excess) as i64 - self.refund as i64
    }
}

pub fn check(world: &mut World) -> Result<Coverage, String> {
    for key in 0..world.scenario.keys {
        let calls: Vec<_> = world.calls.iter().filter(|call| call.key == key).copied().collect();
        let postings: Vec<_> =
            world.server.postings.iter().filter(|posting| posting.key == key).copied().collect();
        each_node_pays_what_it_spent(world, &calls, &postings)
            .and_then(|()| the_store_holds_what_was_paid(world, key, &postings))
            .and_then(|()| nothing_passes_the_bound(world, &calls, &postings))
            .and_then(|()| each_node_keeps_to_its_share(world, &calls))
            .and_then(|()| a_calm_quota_is_used_in_full(&world.scenario, &calls))
            .map_err(|broken| format!("key {key}: {broken}"))?;
    }
    no_call_waits_past_its_timeout(world)?;

    let count = |is: fn(&Record) -> bool| world.calls.iter().filter(|call| is(call)).count() as u64;
    Ok(Coverage {
        admitted: count(|call| call.is_charged),
        refused: count(|call| call.refusal.is_some()),
        degraded: count(|call| call.is_degraded),
        locked_out: count(|call| call.refusal == Some(Reason::Blocked)),
        refunds: world.server.postings.iter().map(|posting| posting.refund).sum(),
        debts: world.server.postings.iter().map(|posting| posting.debt).sum(),
        repeated_trips: world.server.repeated,
        crashes: world.runs.iter().filter(|node| node.has_crashed).count() as u64,
        large_fleets: (world.scenario.nodes > 100).into(),
    })
}

/// Only a crashed node's account may be out. What a node spent in an outage, and the rule has since forgotten, is not owed.
fn each_node_pays_what_it_spent(world: &World, calls: &[Record], postings: &[Posting]) -> Result<(), String> {
    let Scenario { period, losses, delays, outages, .. } = world.scenario;
    let has_outages = losses + delays + outages > 0;
    let mut accounts = vec![(0, 0, 0); world.runs.len()];
    for call in calls.iter().filter(|call| call.is_charged) {
        let (cost, may_age, _) = &mut accounts[call.run];
        *cost += i64::from(call.real_cost);
        let in_outage = if call.is_degraded { call.cost.max(call.real_cost) } else { 0 };
        let debt = if has_outages { call.real_cost.saturating_sub(call.cost) } else { 0 };
        *may_age += if period < DAY { i64::from(in_outage.max(debt)) } else { 0 };
    }
    postings.iter().for_each(|posting| accounts[posting.run].2 += posting.net());
    for (run, (cost, may_age, paid)) in
        accounts.into_iter().enumerate().filter(|(run, _)| !world.runs[*run].has_crashed)
    {
        require(cost.abs_diff(paid) <= may_age as u64, || {
            format!("run {run} admitted calls that cost {cost}, and paid {paid}")
        })?;
    }
    Ok(())
}

/// Where nothing has had time to expire, the store's own count must be the sum of every node's payments.
fn the_store_holds_what_was_paid(world: &mut World, key: usize, postings: &[Posting]) -> Result<(), String> {
    let Scenario { algorithm, period, limit, .. } = world.scenario;
    if period < DAY || postings.iter().any(|posting| posting.excess > 0) {
        return Ok(());
    }
    // A window keeps its spending under a larger rule, which so shows any debt.
    let day = Duration::from_micros(DAY);
    let rule = match algorithm {
        Algorithm::Bucket => LimitRule::token_bucket(Rate::new(1, day), limit as u32).unwrap(),
        Algorithm::Fixed => LimitRule::fixed_window(Rate::new(u32::MAX, day)),
        Algorithm::Sliding => {
            LimitRule::sliding_window(Rate::new(u32::MAX, day), SLIDING_BUCKETS as u32).unwrap()
        }
    };
    let name = world.server.names.iter().find(|(_, position)| **position == key).unwrap().0;
    let grant =
        world.server.store.take(Instant::from_micros(world.now + world.store_offset), name, &Ask::new(rule));
    let spent = match algorithm {
        Algorithm::Bucket => grant.whole_in.as_micros().div_ceil(DAY) as i64,
        _ => (u32::MAX - grant.left).into(),
    };
    let paid: i64 = postings.iter().map(Posting::net).sum();
    require(spent == paid, || format!("the nodes paid {paid}, and the store has {spent} spent"))
}

/// In any span, the fleet admits no more than the rule allows, and the tokens that nodes held when it began, and a share
/// for each node that was cut off.
fn nothing_passes_the_bound(world: &World, calls: &[Record], postings: &[Posting]) -> Result<(), String> {
    let scenario = &world.scenario;
    if scenario.when_down == "admit" && calls.iter().any(|call| call.is_degraded) {
        return Ok(());
    }
    for from in [0, 300, 700, 1_100, 1_900, 3_100].map(|millis| millis * MILLI) {
        let earlier = || calls.iter().filter(|call| call.is_charged && call.decided < Some(from));
        let spent: u64 = earlier().filter(|call| !call.is_degraded).map(Record::kept).sum();
        // A call that was admitted without the store had no grant, and may yet be refunded.
        let late: u64 =
            earlier().filter(|call| call.is_degraded).map(|call| u64::from(call.cost) - call.kept()).sum();
        let postings = postings.iter().filter(|posting| posting.at < from);
        let (granted, refunded) = postings.fold((0, 0), |sums, it| (sums.0 + it.granted, sums.1 + it.refund));
        let held = (granted + late).saturating_sub(refunded + spent);

        for span in [10, 100, 400, 1_000, 30_000].map(|millis| millis * MILLI) {
            let allowed = scenario.allowed_within(span + world.stepped);
            let within: Vec<_> = calls
                .iter()
                .filter(|call| call.decided.is_some_and(|at| (from..from + span).contains(&at)))
                .collect();
            let cut_off: BTreeSet<_> =
                within.iter().filter(|call| call.is_degraded).map(|call| (call.run, call.life)).collect();
            // A whole allowance has room for one call, however small the share.
            let one_call = scenario.limit.min(scenario.max_cost.into()) * allowed.div_ceil(scenario.limit);
            let shares = cut_off.len() as u64 * (allowed / scenario.nodes as u64).max(one_call);
            let passed: u64 = within.into_iter().map(Record::kept).sum();
            require(passed <= allowed + held + shares, || {
                format!(
                    "{passed} passed in {span} us from {from}: the rule allows {allowed}, {held} were held, and the shares are {shares}"
                )
            })?;
        }
    }
    Ok(())
}

/// Between two answers from the store, a node admits at most its share by itself.
fn each_node_keeps_to_its_share(world: &World, calls: &[Record]) -> Result<(), String> {
    let scenario = &world.scenario;
    // Another cluster limit may be the one that did without the store.
    if scenario.when_down == "admit" || scenario.beside == Some("cluster") {
        return Ok(());
    }
    let mut outages = BTreeMap::<_, Vec<_>>::new();
    for call in calls.iter().filter(|call| call.is_degraded) {
        require(scenario.when_down == "local", || "a call passed under when_down: refuse".into())?;
        outages.entry((call.run, call.life, call.answers_before)).or_default().push(call);
    }
    let price = |cost: u64| (cost * scenario.nodes as u64).min(scenario.limit);
    // As under a local limit, a refund can make room in a bucket that has filled up since the call began.
    let refunded = |run| -> u64 {
        let calls = calls.iter().filter(|call| call.run == run && call.is_degraded && scenario.period < DAY);
        calls.map(|call| price(call.cost.into()) - price(call.kept())).sum()
    };
    for ((run, ..), calls) in outages {
        let times = || calls.iter().filter_map(|call| call.decided);
        let allowed =
            scenario.allowed_within(times().max().unwrap() - times().min().unwrap() + world.stepped);
        let spent: u64 = calls.iter().map(|call| price(call.kept())).sum();
        require(spent <= allowed + refunded(run), || {
            format!("run {run} took {spent} / {} alone, of {allowed}", scenario.nodes)
        })?;
    }
    Ok(())
}

/// With nothing going wrong and nothing else refusing, a small quota is exact.
fn a_calm_quota_is_used_in_full(scenario: &Scenario, calls: &[Record]) -> Result<(), String> {
    let Scenario { losses, delays, outages, crashes, reloads, max_cost, settles, cancels, .. } = *scenario;
    let is_plain =
        max_cost == 1 && !settles && !cancels && scenario.beside.is_none() && scenario.period == DAY;
    if !is_plain || losses + delays + outages + crashes + reloads > 0 {
        return Ok(());
    }
    let (admitted, expected) =
        (calls.iter().map(Record::kept).sum::<u64>(), scenario.limit.min(calls.len() as u64));
    require(admitted == expected, || format!("{admitted} were admitted, and not {expected}"))?;
    require(calls.iter().all(|call| !call.is_degraded), || "a node took a healthy store for down".into())
}

fn no_call_waits_past_its_timeout(world: &World) -> Result<(), String> {
    let Scenario { timeout, max_wait, clock_steps, .. } = world.scenario;
    // Waiting in line goes by the node's own clock, which stands still after a step back.
    let longest =
        if max_wait == 0 { timeout } else { max_wait + 2 * timeout + u64::from(clock_steps) * 2_000 * MILLI };
    // A waiter that is never woken would stay in a queue for an hour.
    let longest = if world.scenario.has_queue() { (QUEUE + 1) * (longest + 2_000 * MILLI) } else { longest };
    for (number, call) in world.calls.iter().enumerate().filter(|(_, call)| !call.was_disturbed) {
        let waited = call.decided.map(|decided| decided - call.arrived);
        let is_in_time = waited.map_or(world.runs[call.run].has_crashed, |waited| waited <= longest + MILLI);
        require(is_in_time, || format!("call {number} waited {waited:?} us: {call:?}"))?;
    }
    Ok(())
}
