use weir_core::*;

use crate::*;

const fn table<const SLOTS: usize>() -> Keyed<TokenBucket, SLOTS> {
    Keyed::new(TokenBucket::new(Rate::per_second(1), 1), 7)
}

#[test]
fn a_flood_of_keys_frees_no_limited_key_and_newcomers_pass_once_it_has_drained() {
    let mut table = table::<1024>();
    assert_eq!(table.try_acquire(at(0), "limited", 1), Ok(()));
    let passed = (0..1_000_000).filter(|key| table.try_acquire(at(0), *key, 1).is_ok()).count();
    assert_eq!((passed, table.overflowed()), (1_023, 1_000_000 - 991));
    assert!(table.try_acquire(at(999), "limited", 1).is_err());
    assert!((2_000_000..2_000_300).all(|key| table.try_acquire(at(1_000), key, 1).is_ok()));
}

#[test]
fn a_new_slot_starts_from_the_overflow_cell() {
    let mut table = table::<2>();
    assert_eq!((table.try_acquire(at(0), "a", 1), table.try_acquire(at(900), "b", 1)), (Ok(()), Ok(())));
    assert_eq!(table.try_acquire(at(1_000), "b", 1).unwrap_err().retry_after(), Some(ms(900)));
    assert_eq!(table.overflowed(), 1);
}

#[test]
fn a_reclaimed_key_gains_nothing_from_a_step_back_in_time() {
    let mut table = table::<2>();
    assert_eq!((table.try_acquire(at(0), "a", 1), table.try_acquire(at(5_000), "b", 1)), (Ok(()), Ok(())));
    assert_eq!(
        [0, 1_000, 5_999].map(|millis| table.try_acquire(at(millis), "a", 1).is_ok()),
        [true, false, false]
    );
}

#[test]
fn the_seed_decides_which_keys_share() {
    let refused = |seed| {
        let mut table = Keyed::<TokenBucket, 64>::new(TokenBucket::new(Rate::per_second(1), 1), seed);
        (0..70).filter(|key| table.try_acquire(at(0), *key, 1).is_err()).collect::<Vec<_>>()
    };
    assert!((1..10).any(|seed| refused(seed) != refused(0)));
}

#[test]
fn max_keys_all_but_always_get_a_slot_each() {
    let mut table = HeapKeyed::new(TokenBucket::new(Rate::per_second(1), 1), 100_000);
    let passed = (0..100_000)
        .filter(|key| table.try_acquire(at(0), format!("client-{key}").as_str(), 1).is_ok())
        .count();
    assert!(passed > 99_900, "{passed}");

    let mut table = HeapKeyed::new(TokenBucket::new(Rate::per_second(1), 1), 32);
    assert!((0..32).all(|key| table.try_acquire(at(0), key, 1).is_ok()) && table.overflowed() == 0);
}

#[test]
fn calls_with_no_key_share_one_allowance() {
    assert_eq!(admitted(&mut table::<8>(), 0, 5), 1);
}

#[test]
fn each_key_starts_empty_or_cold_at_its_own_first_use() {
    let mut table = Keyed::<TokenBucket, 8>::new(TokenBucket::new(Rate::per_second(1), 5).start_empty(), 7);
    assert_eq!(
        [(0, "a"), (9_000, "a"), (9_000, "b")].map(|(millis, key)| table.usage(at(millis), key).remaining()),
        [0, 5, 0]
    );

    let mut table = Keyed::<WarmUp, 2>::new(WarmUp::new(Rate::per_second(10), ms(1_000), 3), 7);
    table.charge(at(0), "holds the slot", 1_000);
    let passed = (0..10_000).filter(|millis| table.try_acquire(at(*millis), *millis, 1).is_ok()).count();
    assert_eq!(passed, 10_000usize.div_ceil(280));
}

#[test]
fn a_refund_goes_to_the_key_that_was_charged() {
    let mut tenants =
        Overrides::new(table::<8>(), [(Key::text("partner"), TokenBucket::new(Rate::per_second(1), 3))]);
    let [mut a, _, mut partner] =
        ["a", "b", "partner"].map(|key| tenants.admit(at(0), &CALL.key(key)).unwrap());
    tenants.refund(at(0), &mut a);
    tenants.settle(at(0), &mut partner, 2);
    assert_eq!(["a", "b"].map(|key| tenants.everyone().usage(at(0), key).remaining()), [1, 0]);
    assert_eq!(tenants.named("partner").unwrap().usage(at(0)).remaining(), 1);
}

#[test]
fn a_further_charge_finds_a_key_that_has_lost_its_slot_and_a_refund_does_not() {
    let left_after = |cost| {
        let mut table = Keyed::<TokenBucket, 2>::new(TokenBucket::new(Rate::per_second(1), 5), 7);
        let mut ticket = table.admit(at(0), &CALL.key("a").cost(2)).unwrap();
        table.charge(at(2_000), "b", 5);
        table.charge(at(2_000), "c", 1);
        table.settle(at(2_000), &mut ticket, cost);
        (["a", "b"].map(|key| table.usage(at(2_000), key).remaining()), table.overflowed())
    };
    assert_eq!([1, 2, 5].map(left_after), [([4, 0], 0), ([4, 0], 0), ([1, 0], 0)]);
}

#[test]
fn a_small_table_has_a_slot_for_each_of_max_keys() {
    for max_keys in [1, 2, 31] {
        let mut table = HeapKeyed::new(SlidingLog::<2>::new(Rate::per_second(1)), max_keys);
        let passed = (0..99).filter(|key| table.try_acquire(at(0), *key, 1).is_ok()).count();
        // One more passes on the shared allowance.
        assert_eq!((passed as u32, table.overflowed()), (max_keys + 1, 99 - u64::from(max_keys)));
    }
}

#[test]
fn a_call_is_released_from_the_overflow_cell_even_after_its_key_has_got_a_slot() {
    let mut table = Keyed::<ExpiringBulkhead, 2>::new(ExpiringBulkhead::new(2), 7);
    let [mut a, mut b] = ["a", "b"].map(|key| table.admit(at(0), &CALL.key(key)).unwrap());
    table.release(at(0), &mut a);
    let admits = |table: &mut Keyed<ExpiringBulkhead, 2>, key: &str| {
        (0..9).filter(|_| table.admit(at(0), &CALL.key(key)).is_ok()).count()
    };
    assert_eq!(admits(&mut table, "b"), 1);
    table.release(at(0), &mut b);
    // Now that the shared cell is empty, what others put there is not held against this key.
    assert_eq!(table.peek(at(0), &CALL.key("b")), Ok(ms(0)));
    assert_eq!([admits(&mut table, "c"), admits(&mut table, "b")], [2, 1]);
}

#[test]
fn a_smaller_table_leaves_idle_keys_behind_to_make_room_for_busy_ones() {
    let mut large =
        Keyed::<TokenBucket, 32>::new(TokenBucket::new(Rate::per_second(1), 1).block_for(ms(500)), 7);
    assert!((0..28).all(|key| [(); 2].map(|()| large.try_acquire(at(0), key, 1).is_ok()) == [true, false]));
    (28..31).for_each(|key| large.charge(at(1_000), key, 1));
    let mut small = table::<4>();
    small.restore(at(1_000), ms(0), &saved(&large, 1_000)).unwrap();
    assert!((28..31).all(|key| small.try_acquire(at(1_000), key, 1).is_err()));
    assert_eq!(small.try_acquire(at(1_000), "newcomer", 1), Ok(()));
}

#[test]
fn what_one_key_gives_back_to_the_overflow_cell_lets_no_other_pass_twice() {
    for is_refund in [true, false] {
        let mut table = Keyed::<TokenBucket, 2>::new(TokenBucket::new(Rate::per_second(1), 1), 7);
        table.charge(at(0), "holder", 100);
        let mut ticket = table.admit(at(0), &CALL.key("a")).unwrap();
        assert!(table.try_acquire(at(1_000), "b", 1).is_ok());
        if is_refund {
            table.refund(at(1_000), &mut ticket)
        } else {
            table.settle(at(1_000), &mut ticket, 0)
        }
        assert!(table.try_acquire(at(1_000), "b", 1).is_err());
    }
}
