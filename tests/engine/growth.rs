//! Tables start small, and grow with the keys in use.

use std::ops::Range;

use weir_core::internal::{SharedValues, ValueName};

use super::saved::saved;
use super::*;

const ALGORITHMS: [&str; 5] =
    ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"];

/// One call an hour for each key, unless `settings` say otherwise.
fn hourly(settings: Value) -> Value {
    let mut limit = json!({ "rate": "1/h", "key": "key" });
    limit.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    api(json!({ "limits": [limit] }))
}

impl<S: Store> Running<S> {
    /// How many of these keys are admitted, with one call each.
    fn admitted_keys(&mut self, millis: u64, keys: Range<u64>) -> u64 {
        let call = self.api();
        keys.map(|key| self.admitted(millis, call.key(key), 1) as u64).sum()
    }
}

fn shared_bytes(values: &MockValues) -> usize {
    values.snapshot().values().map(|words| 8 * words.len()).sum()
}

on_both_stores! {
    fn with_no_max_keys_every_newcomer_has_an_allowance_of_its_own(start) {
        for algorithm in ALGORITHMS {
            let mut weir = start(hourly(json!({ "algorithm": algorithm })));
            assert_eq!([0, 1].map(|millis| weir.admitted_keys(millis, 0..9_000)), [9_000, 0], "{algorithm}");
            assert_eq!((weir.api_stats().overflowed(), weir.changes()), (0, vec![]));
        }
    }

    fn a_full_table_says_so_once_for_each_set_of_rules_and_gives_no_key_more(start) {
        let mut weir = start(hourly(json!({ "max_keys": 1_000 })));
        assert!((1_000..2_200).contains(&weir.admitted_keys(0, 0..5_000)));
        assert_eq!(weir.changes(), [Change::TableFull]);
        assert!(weir.api_stats().overflowed() > 2_000);

        weir.reload(1, hourly(json!({ "max_keys": 1_001 })));
        assert_eq!(weir.admitted_keys(1, 0..5_000), 0);
        assert_eq!(weir.changes(), [Change::Reloaded, Change::TableFull]);

        // The keys that shared an allowance stay held to it, though they now get slots.
        weir.reload(2, hourly(json!({})));
        assert_eq!([2, 3_600_000].map(|millis| weir.admitted_keys(millis, 0..5_000)), [0, 5_000]);
        assert_eq!(weir.changes(), [Change::Reloaded]);
    }

    fn a_grown_table_keeps_every_key_limited_through_any_change_of_max_keys(start) {
        for max_keys in [json!(null), json!(3_000), json!(100), json!(4)] {
            let mut weir = start(hourly(json!({})));
            weir.admitted_keys(0, 0..3_000);
            weir.reload(1, hourly(json!({ "max_keys": max_keys })));
            assert_eq!(weir.admitted_keys(1, 0..3_000), 0, "{max_keys}");
        }
    }

    fn tickets_from_before_a_split_stay_good(start) {
        let mut weir = start(api(json!({
            "limits": [{ "algorithm": "sliding_log", "rate": "1/h", "key": "key" }],
            "bulkhead": { "max_concurrent": 1, "key": "key" },
        })));
        let call = weir.api();
        let mut tickets: Vec<_> = (0..2_000).map(|key| weir.ticket(0, call.key(key))).collect();
        tickets.iter_mut().step_by(2).for_each(|ticket| weir.withdraw(at(1), ticket));
        assert!((0..2_000).all(|key| weir.admitted(2, call.key(key), 2) == usize::from(key % 2 == 0)));
    }

    fn a_key_that_started_empty_keeps_what_it_has_saved_up(start) {
        let mut weir = start(hourly(json!({ "start": "empty" })));
        assert_eq!(weir.admitted_keys(0, 0..1_000) + weir.admitted_keys(3_600_000, 1_000..3_000), 0);
        assert_eq!(weir.admitted_keys(3_600_000, 0..1_000), 1_000);
    }

    fn keys_that_come_and_go_stay_within_max_keys(start) {
        let mut weir = start(hourly(json!({ "rate": "1/1500ms", "max_keys": 1_500 })));
        assert!((0..30_000).all(|key| weir.admitted_keys(key, key..key + 1) == 1));
        assert_eq!(weir.api_stats().overflowed(), 0);
    }
}

#[test]
fn max_keys_keys_get_a_slot_each_whatever_the_seed() {
    for (keys, seeds) in [(31, 50), (32, 50), (64, 50), (100, 50), (512, 50), (2_048, 10), (50_000, 1)] {
        let file = hourly(json!({ "max_keys": keys }));
        for seed in 0..seeds {
            let (mut alone, values) = (Running::in_memory(json!({})), MockValues::default());
            alone.engine = rules(&file).engine(&Host::new(seed));
            (0..seed).for_each(|_| _ = values.next_seed());
            let mut shared = Running::worker(&values, file.clone(), 1);
            assert_eq!([alone.admitted_keys(0, 0..keys), shared.admitted_keys(0, 0..keys)], [keys; 2]);
            assert_eq!(alone.api_stats().overflowed() + shared.api_stats().overflowed(), 0, "{keys}, {seed}");
        }
    }
}

#[test]
fn a_hundred_keys_take_under_100_kb_and_idle_ones_take_nothing() {
    for algorithm in ALGORITHMS {
        let file = hourly(json!({ "algorithm": algorithm, "rate": "100/min" }));
        let (mut alone, values) = (Running::in_memory(json!({})), MockValues::default());
        let heap = allocation_counter::measure(|| {
            alone.engine = rules(&file).engine(HOST);
            alone.admitted_keys(0, 0..100);
        });
        Running::worker(&values, file, 1).admitted_keys(0, 0..100);
        assert!(heap.bytes_current < 100_000 && shared_bytes(&values) < 100_000, "{algorithm}: {heap:?}");

        let size = alone.saved_len();
        (1..1_000).for_each(|key| _ = alone.admitted_keys(key * 60_000, 100 + key..101 + key));
        assert_eq!(alone.saved_len(), size);
    }
}

#[test]
fn no_call_allocates_much_as_a_table_grows() {
    let mut weir = Running::in_memory(hourly(json!({})));
    let allocated = |key| allocation_counter::measure(|| _ = weir.admitted_keys(0, key..key + 1)).bytes_total;
    let largest = (0..50_000).map(allocated).max().unwrap();
    assert!(largest < weir.saved_len() as u64 / 8, "{largest}");
}

#[test]
fn a_reload_gives_back_the_memory_of_idle_keys() {
    let mut weir = Running::in_memory(hourly(json!({})));
    let size = weir.saved_len();
    weir.admitted_keys(0, 0..5_000);
    weir.reload(3_600_000, hourly(json!({})));
    assert_eq!(weir.saved_len(), size);
}

#[test]
fn a_flood_stays_within_the_limit_on_memory_and_leaves_other_tables_their_share() {
    // Pages of 2 MiB reach the limit with few keys, and this max_keys takes all but 16 MiB of it.
    let log = json!({ "algorithm": "sliding_log", "rate": "1/h", "entries": 4_096, "key": "key" });
    let file = json!({
        "limits": { "large": { "rate": "1/h", "key": "key", "max_keys": 3_932_160 } },
        "resources": { "api": { "limits": [log] }, "other": { "limits": [{ "rate": "1/h", "key": "key" }] } },
    });
    fn check<S: Store>(weir: &mut Running<S>) {
        assert!((93..200).contains(&weir.admitted_keys(0, 0..220)));
        assert_eq!(weir.changes(), [Change::TableFull]);
        assert!((0..9_000).all(|key| weir.admitted(0, weir.to("other").key(key), 1) == 1));
    }
    let (mut alone, values) = (Running::in_memory(file.clone()), MockValues::default());
    check(&mut alone);
    check(&mut Running::worker(&values, file, 1));
    assert!(alone.saved_len().max(shared_bytes(&values)) < 16 << 20);
}

#[test]
fn ten_thousand_keyed_limits_load() {
    let section = json!({ "limits": [{ "rate": "1/h", "key": "key" }] });
    let resources: serde_json::Map<_, _> =
        (0..10_000).map(|name| (name.to_string(), section.clone())).collect();
    assert!(rules(&json!({ "resources": resources })).state_bytes() < 20 << 20);
}

/// The rules under which `formats/tables-*` were stored, by the first release (`fixed`) and with tables that grow.
/// In the shared samples the first table began with a `max_keys` of 64.
fn two_tables() -> Value {
    let window =
        json!({ "algorithm": "sliding_log", "rate": "5/h", "entries": 1, "key": "key", "max_keys": 200 });
    json!({ "resources": {
        "api": { "limits": [window] },
        "full": { "limits": [{ "rate": "1/h", "key": "key", "max_keys": 48 }] },
    } })
}

fn used<S: Store>(mut weir: Running<S>) -> Running<S> {
    for key in 0..200 {
        weir.admitted(0, weir.api().key(key), key as usize % 5);
        weir.admitted(0, weir.to("full").key(key), 1);
    }
    weir
}

/// Checks for that, before and after the first table has grown further.
fn assert_used<S: Store>(mut weir: Running<S>, reload: fn(&mut Running<S>, u64, Value)) {
    let mut larger = two_tables();
    larger["resources"]["api"]["limits"][0]["max_keys"] = json!(null);
    for _ in 0..2 {
        for key in 0..200 {
            let call = weir.api().key(key);
            assert_eq!(weir.usage(at(0), &call, 0).unwrap().remaining(), 5 - key as u32 % 5);
            assert_eq!(weir.admitted(0, weir.to("full").key(key), 1), 0);
        }
        reload(&mut weir, 0, larger.clone());
        assert_eq!((weir.admitted_keys(0, 200..3_000), weir.api_stats().overflowed()), (2_800, 0));
    }
}

#[test]
fn saved_tables_open_whole() {
    for bytes in [
        &saved(&*used(Running::in_memory(two_tables())), 0)[..],
        include_bytes!("../formats/tables-fixed-1.bin"),
        include_bytes!("../formats/tables-grown-1.bin"),
    ] {
        let mut weir = Running::in_memory(json!({}));
        weir.engine = rules(&two_tables()).engine(&Host::new(99));
        assert_eq!(weir.restore(at(0), ms(0), bytes).unwrap().dropped(), 0);
        assert_used(weir, Running::<Memory<Heap>>::reload);
    }
}

#[test]
fn shared_tables_open_whole() {
    for sample in
        [include_str!("../formats/tables-fixed-1.json"), include_str!("../formats/tables-grown-1.json")]
    {
        let mut values = MockValues::default();
        for (kind, id, shard, words) in serde_json::from_str::<Vec<(u8, u64, u32, Vec<u64>)>>(sample).unwrap()
        {
            assert!(values.swap(ValueName { kind, id, shard }, &words, None));
        }
        assert_used(Running::worker(&values, two_tables(), 3), Running::<CasStore<MockValues>>::reload);
    }
}
