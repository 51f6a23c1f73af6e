//! Prints seeded requests, with the answers that the store in memory gives them, for the scripts to be compared with.
//! Each line is JSON: the script, the time, its keys, its arguments and the answer.

use fastrand::Rng;
use serde_json::json;
use weir_core::internal::{Action, Ask, Grant, LANES, MemoryStore, Trip};
use weir_core::{Duration, Instant};
use weir_rules::fleet::wire::OrdersRequest;
use weir_rules::fleet::{Command, Keyspace, Order, OrderLog, Target};

const START: u64 = 1_800_000_000_000_000;
const DAY: u64 = 86_400_000_000;

/// The kind, the count, the period, the limit, the buckets and the lock-out.
const RULES: [[u64; 6]; 17] = [
    [0, 3, 1_000_000, 3, 0, 0],
    [0, 7, DAY, 1_000, 0, DAY],
    [0, 1_000_003, DAY, 26_000, 0, 0],
    [0, 4_294_967_291, 1_000, 4_000_000_000, 0, 0],
    [0, 1, 7, 9, 0, 20],
    [1, 5, 60_000_000, 5, 1, 90_000_000],
    [1, 1_000, 1_000_001, 1_000, 1, 0],
    [1, 4_000_000_000, DAY, 4_000_000_000, 1, 0],
    [2, 5, 900_000_000, 5, 10, 900_000_000],
    [2, 1_000, 1_000_003, 1_000, 7, 0],
    [2, 40, DAY, 40, 1_024, 0],
    [2, 9, 13, 9, 13, 0],
    [2, 4_000_000_000, 30 * DAY, 4_000_000_000, 3, DAY],
    [3, 50, DAY, 50, 1_440 - 330, DAY / 5],
    [3, 50, 7 * DAY, 50, 1_440 + 4_320 + 480, 0],
    [4, 900, 28 * DAY, 900, 1_440 + 840, DAY],
    [4, 900, 28 * DAY, 900, 1_440 - 720, 0],
];

/// Pairs of rules that are the tiers of one limit.
const TIERS: [[[u64; 6]; 2]; 4] = [
    [[8, 1, 600_000, 10, 0, 0], [8, 1, 7_000, 500, 0, 0]],
    [[9, 10, DAY, 10, 1, 0], [12, 500, 28 * DAY, 500, 1_440, 0]],
    [[11, 10, DAY, 10, 1_500, 0], [11, 70, DAY, 70, 1_500, 0]],
    [[10, 10, DAY, 10, 10, 0], [10, 70, DAY, 70, 10, 0]],
];

fn print(now: u64, Command(script, keys, arguments): &Command, answer: serde_json::Value) {
    println!("{}", json!([script, now, keys, arguments, answer]));
}

/// Now and then, a number up to `most`.
fn seldom(random: &mut Rng, most: u64) -> u64 {
    if random.u8(..9) == 0 { random.u64(..=most) } else { 0 }
}

fn leases(random: &mut Rng, keyspace: &Keyspace, position: usize, rules: &[[u64; 6]]) {
    let [_, count, period, limit, ..] = rules[0];
    let to_refill = (u128::from(period) * u128::from(limit) / u128::from(count)) as u64;
    let (mut store, mut now, mut marks) = (MemoryStore::new(1_000), START, vec![0]);
    let mut trips: Vec<Trip> = Vec::new();
    for step in 1..=400 {
        now += [0, 0, 1, random.u64(..period), random.u64(..=to_refill / 4)][random.usize(..5)];
        let ask = |_| {
            let mut rule = rules[random.usize(..rules.len())];
            let least = random.u64(..=rule[3]);
            let most = (least + random.u64(..=limit)).min(u32::MAX.into());
            // An operator's request keeps the key's tier, and takes nothing.
            if rules.len() > 1 && random.u8(..4) == 0 {
                rule[0] += 16;
                let numbers =
                    [&rule[..], &[0, 0, 0, 0, seldom(random, 1), seldom(random, 1) * period, 0, 0, 0]]
                        .concat();
                return (
                    format!("1:{position:016x}:0"),
                    Ask::from_numbers(numbers.try_into().unwrap()).unwrap(),
                );
            }
            let [refund, debt, excess, refused] =
                [limit, limit / 2, limit, limit].map(|most| seldom(random, most));
            let (resets, block_for) = (seldom(random, 4) / 4, seldom(random, 1) * random.u64(..=to_refill));
            let mark = marks[marks.len() - 1 - random.usize(..marks.len().min(6))];
            let mark = if random.u8(..4) == 0 { Ask::ANY_MARK } else { mark };
            let numbers =
                [&rule[..], &[refund, mark, debt, excess, resets, block_for, refused, least, most]].concat();
            (
                format!("1:{position:016x}:{}", random.u8(..2)),
                Ask::from_numbers(numbers.try_into().unwrap()).unwrap(),
            )
        };
        trips.push(Trip { number: step * LANES + step % 2, asks: (0..step % 4).map(ask).collect() });
        // Some come again: the latest of a lane, or one that it has left behind.
        for trip in [trips.last(), trips.iter().rev().nth(random.usize(..20))].into_iter().flatten() {
            let node = position.to_string();
            let grants = store.carry_out(Instant::from_micros(now), &node, trip);
            marks.extend(grants.iter().map(|grant| grant.mark));
            print(
                now,
                &keyspace.trip(Some(&node), trip)[0],
                grants.iter().flat_map(Grant::numbers).collect(),
            );
        }
    }
}

fn orders(random: &mut Rng, keyspace: &Keyspace) {
    let (mut log, mut now, mut after) = (OrderLog::default(), START, 0);
    for _ in 0..300 {
        now += random.u64(..20_000_000);
        let order = |_| {
            let actions =
                [Action::Read, Action::Reset, Action::Block(Duration::from_secs(random.u64(1..300)))];
            let target = Target {
                limit: random.u64(..2),
                key: [&b""[..], b"a b", b"\xff%"][random.usize(..3)].into(),
            };
            Order::of(actions[random.usize(..3)], random.u32(..), &target)
        };
        let request = OrdersRequest {
            after: if now % 5 == 0 { 0 } else { after },
            add: (0..1 + now % 3).map(order).collect(),
        };
        log.sweep(Instant::from_micros(now));
        let answer = log.answer(Instant::from_micros(now), &request).unwrap();
        after = answer.1.last().map_or(after, |(serial, ..)| *serial);
        print(now, &keyspace.orders(&request), json!(answer));
    }
}

fn main() {
    let random = &mut Rng::with_seed(11);
    let keyspace = &Keyspace { prefix: "weir".into(), client_prefix: String::new(), is_cluster: false };
    for (position, rules) in RULES.chunks(1).chain(TIERS.iter().map(|pair| &pair[..])).enumerate() {
        leases(random, keyspace, position, rules);
    }
    orders(random, keyspace);
}
