//! Reading, resetting and blocking a key.

use super::*;

fn refusal<S: Store>(running: &mut Running<S>, millis: u64, call: Call<'_>) -> Option<(Reason, Duration)> {
    running.admit(at(millis), &call).err().map(|no| (no.reason(), no.retry_after().unwrap_or_default()))
}

fn passing<S: Store>(running: &mut Running<S>, millis: u64, call: Call<'_>) -> usize {
    (0..20).filter(|_| running.admit(at(millis), &call).is_ok()).count()
}

fn keyed(more: Value) -> Value {
    let mut limit = json!({ "rate": "3/h", "key": "key" });
    limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    api(json!({ "limits": [limit] }))
}

on_both_stores! {
    fn a_reset_gives_one_key_its_whole_allowance_under_every_algorithm(start) {
        for (more, whole) in [
            (json!({ "block_for": "1d" }), 3),
            (json!({ "algorithm": "fixed_window" }), 3),
            (json!({ "algorithm": "sliding_window", "block_for": "1d" }), 3),
            (json!({ "algorithm": "sliding_log" }), 3),
            (json!({ "algorithm": "leaky_bucket" }), 1),
            (json!({ "algorithm": "warm_up", "warm_up": "1h" }), 1),
            (json!({ "start": "empty" }), 3),
            (json!({ "overrides": { "a": { "rate": "7/h" } } }), 7),
        ] {
            let (mut running, [a, b]) = (start(keyed(more)), ["a", "b"].map(|key| Call::new().key(key)));
            _ = [a, b].map(|call| passing(&mut running, 0, call));
            assert!(running.reset(at(0), &a));
            assert_eq!([a, b].map(|call| passing(&mut running, 0, call)), [whole, 0]);
        }
    }

    fn a_block_refuses_one_key_for_its_time_and_spends_nothing(start) {
        let (mut running, [a, b]) = (start(keyed(json!({}))), ["a", "b"].map(|key| Call::new().key(key)));
        assert!(running.block(at(0), &a, ms(900)));
        assert_eq!((refusal(&mut running, 100, a), passing(&mut running, 100, b)), (Some((Reason::Blocked, ms(800))), 3));
        let usage = running.usage(at(100), &a, 0).unwrap();
        assert_eq!((usage.limit(), usage.remaining(), usage.reset_after()), (3, 0, ms(800)));
        assert_eq!((passing(&mut running, 899, a), passing(&mut running, 900, a)), (0, 3));
    }

    fn a_later_block_or_a_reset_takes_the_place_of_a_block_which_outlasts_new_rules(start) {
        let (mut running, call) = (start(keyed(json!({}))), Call::new().key("a"));
        running.block(at(0), &call, ms(9_000));
        running.block(at(0), &call, ms(5_000));
        running.reload(0, keyed(json!({ "overrides": { "a": { "rate": "7/h" } } })));
        assert_eq!(refusal(&mut running, 0, call), Some((Reason::Blocked, ms(5_000))));
        running.reset(at(0), &call);
        assert_eq!(passing(&mut running, 0, call), 7);
    }

    fn a_key_acts_on_the_limits_that_have_it_and_no_key_on_those_with_none(start) {
        let limits = json!([{ "rate": "9/h" }, { "rate": "2/h", "key": "ip" }, { "rate": "5/h", "key": "header:x-user" }]);
        let mut running = start(api(json!({ "limits": limits })));
        let keys = [NamedKey::new("ip", "192.0.2.1"), NamedKey::new("header:x-user", "ada")];
        let call = Call::new().keys(&keys);
        let left = |running: &mut Running<_>| [0, 1, 2].map(|position| running.usage(at(0), &call, position).unwrap().remaining());
        assert_eq!((passing(&mut running, 0, call), left(&mut running)), (2, [7, 0, 3]));
        running.reset(at(0), &Call::new().keys(&keys[..1]));
        assert_eq!(left(&mut running), [7, 2, 3]);
        running.reset(at(0), &Call::new());
        assert_eq!(left(&mut running), [9, 2, 3]);
        assert!(!start(keyed(json!({}))).reset(at(0), &Call::new()));
    }
}

#[test]
fn blocks_that_have_ended_make_room_and_the_others_hold() {
    let (mut running, mut random) =
        (Running::in_memory(keyed(json!({ "rate": "1000000/s" }))), fastrand::Rng::with_seed(3));
    let mut ends = [0; 60];
    for millis in 0..5_000 {
        let (key, time) = (random.usize(..ends.len()), random.u64(..80));
        assert!(running.block(at(millis), &Call::new().key(key as u64), ms(time)));
        ends[key] = millis + time;
        let key = random.usize(..ends.len());
        let expected = (ends[key] > millis).then(|| (Reason::Blocked, ms(ends[key] - millis)));
        assert_eq!(refusal(&mut running, millis, Call::new().key(key as u64)), expected);
    }
}

#[test]
fn there_is_a_bound_on_the_blocks_in_force() {
    let mut running = Running::in_memory(keyed(json!({})));
    let mut block =
        |millis, key: u32| running.block(at(millis), &Call::new().key(&key.to_be_bytes()), ms(10));
    assert_eq!((0..100_009).filter(|key| block(0, *key)).count(), 100_000);
    assert!(block(10, 100_009));
}

#[test]
fn blocks_are_saved_and_go_on_ending_meanwhile() {
    let (mut running, calls) =
        (Running::in_memory(keyed(json!({}))), [Call::new().key("a"), Call::new().key(7)]);
    calls.iter().for_each(|call| assert!(running.block(at(1_000), call, ms(60_000))));
    let mut bytes = vec![0; running.saved_len()];
    running.save(at(2_000), &mut bytes).unwrap();

    for bytes in [&bytes[..], include_bytes!("../formats/blocks-1.bin")] {
        let mut restored = Running::in_memory(keyed(json!({})));
        assert_eq!(restored.restore(at(0), ms(9_000), bytes).unwrap().dropped(), 0);
        assert_eq!(
            calls.map(|call| refusal(&mut restored, 0, call)),
            [Some((Reason::Blocked, ms(50_000))); 2]
        );
        assert_eq!(passing(&mut restored, 0, Call::new().key("7")), 3);
    }
}
