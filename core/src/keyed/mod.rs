//! A limiter for each key, in a fixed amount of memory.

pub(crate) mod convert;
pub(crate) mod overrides;
mod snapshot;
mod split;
pub(crate) mod table;

use core::marker::PhantomData;

use bytemuck::{bytes_of, must_cast_slice};

use self::convert::OldTable;
use self::table::{GROUP, KeyedReceipt, Place, Slot, Table, TableHead};
use crate::limiter::meter::{Algorithm, Demand, Meter};
use crate::limiter::rule::LimitRule;
use crate::limiter::{Limiter, RingStorage};
use crate::saved::{Handover, Kind, Persist, Reader, Writer};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Scope, Waiters};
use crate::{
    Call, ConfigError, Duration, Instant, Key, Outcome, Policy, Refusal, Tuning, Update, Usage, Verdict,
};

/// The types that can be kept for each key: every [`Limiter`].
pub trait Keyable {
    type Algorithm: Algorithm;
    type Ring: RingStorage;
}

impl<A: Algorithm, R: RingStorage> Keyable for Limiter<A, R> {
    type Algorithm = A;
    type Ring = R;
}

/// Where a [`KeyTable`] keeps its slots.
pub trait SlotStorage: Clone {
    fn parts(&self) -> (&[Slot], &[u64]);
    fn parts_mut(&mut self) -> (&mut [Slot], &mut [u64]);
}

#[derive(Clone, Debug)]
pub struct Inline<R, const SLOTS: usize>([Slot; SLOTS], [R; SLOTS]);

impl<R: RingStorage, const SLOTS: usize> SlotStorage for Inline<R, SLOTS> {
    fn parts(&self) -> (&[Slot], &[u64]) {
        (&self.0, R::words(&self.1))
    }

    #[inline]
    fn parts_mut(&mut self) -> (&mut [Slot], &mut [u64]) {
        (&mut self.0, R::words_mut(&mut self.1))
    }
}

/// One limiter `L` for each key, in `SLOTS` slots of 32 bytes plus the limiter's ring.
///
/// Allow two slots for each key that is active at one time, or one more than there are keys in a table of
/// up to 32. See [`KeyTable`] for what happens when it is full.
///
/// ```
/// use weir_core::{Instant, Keyed, Rate, TokenBucket};
///
/// let mut senders: Keyed<TokenBucket, 64> = Keyed::new(TokenBucket::new(Rate::per_second(1), 1), 0x5eed);
/// assert!(senders.try_acquire(Instant::ZERO, "node-a", 1).is_ok());
/// assert!(senders.try_acquire(Instant::ZERO, "node-a", 1).is_err());
/// assert!(senders.try_acquire(Instant::ZERO, "node-b", 1).is_ok());
/// ```
pub type Keyed<L, const SLOTS: usize> = KeyTable<L, Inline<<L as Keyable>::Ring, SLOTS>>;

impl<A: Algorithm, R: RingStorage, const SLOTS: usize> KeyTable<Limiter<A, R>, Inline<R, SLOTS>> {
    /// A table in which each key gets a limiter like this one. `SLOTS` is from 2 to 32, or a multiple of 32.
    ///
    /// Where strangers choose the keys, make `seed` random, so that they cannot aim at one group of slots.
    pub const fn new(limiter: Limiter<A, R>, seed: u64) -> Self {
        const {
            assert!(
                SLOTS >= 2 && (SLOTS <= GROUP || SLOTS.is_multiple_of(GROUP)),
                "SLOTS must be from 2 to 32, or a multiple of 32"
            )
        }
        let storage = Inline([Slot::VACANT; SLOTS], [R::EMPTY; SLOTS]);
        Self {
            rule: limiter.rule,
            head: TableHead::new(seed, SLOTS),
            storage,
            overflowed: 0,
            limiter: PhantomData,
        }
    }
}

#[cfg(feature = "std")]
mod heap {
    use std::boxed::Box;
    use std::hash::{BuildHasher, RandomState};
    use std::vec;

    use bytemuck::{Pod, Zeroable, must_cast_slice, must_cast_slice_mut};

    use super::{
        Algorithm, KeyTable, Limiter, PhantomData, RingStorage, Slot, SlotStorage, TableHead, table,
    };

    /// Aligned, so that no slot takes two lines of the cache.
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    #[repr(C, align(32))]
    struct AlignedSlot(Slot);

    #[derive(Clone, Debug)]
    pub struct Heap(Box<[AlignedSlot]>, Box<[u64]>);

    impl SlotStorage for Heap {
        fn parts(&self) -> (&[Slot], &[u64]) {
            (must_cast_slice(&self.0), &self.1)
        }

        #[inline]
        fn parts_mut(&mut self) -> (&mut [Slot], &mut [u64]) {
            (must_cast_slice_mut(&mut self.0), &mut self.1)
        }
    }

    /// A [`Keyed`](crate::Keyed) table whose size is chosen at run time. It allocates once, when it is made.
    pub type HeapKeyed<L> = KeyTable<L, Heap>;

    impl<A: Algorithm, R: RingStorage> HeapKeyed<Limiter<A, R>> {
        /// A table with a random seed, and two slots for each of `max_keys` keys that are active at one time.
        pub fn new(limiter: Limiter<A, R>, max_keys: u32) -> Self {
            let slots = usize::try_from(table::slots_for(max_keys.max(1))).unwrap_or(usize::MAX);
            let ring_words = slots.saturating_mul(limiter.rule.ring_words());
            let storage = Heap(vec![AlignedSlot(Slot::VACANT); slots].into(), vec![0; ring_words].into());
            let head = TableHead::new(RandomState::new().hash_one(()), slots);
            Self { rule: limiter.rule, head, storage, overflowed: 0, limiter: PhantomData }
        }
    }
}

#[cfg(feature = "std")]
pub use self::heap::HeapKeyed;

/// A limiter for each key. Name one through its alias: [`Keyed`], or `HeapKeyed` with the `std` feature.
///
/// It never grows, and never gives a key more than its limit. Only idle keys lose their slots. Keys that
/// find no slot share one allowance with a few others until one is free, so they may get less than their
/// due; [`overflowed`](Self::overflowed) counts that.
#[derive(Clone, Debug)]
pub struct KeyTable<L, S> {
    rule: LimitRule,
    head: TableHead,
    storage: S,
    overflowed: u64,
    limiter: PhantomData<L>,
}

impl<L: Keyable, S: SlotStorage> KeyTable<L, S> {
    #[inline]
    fn table(&mut self) -> Table<'_> {
        let (slots, rings) = self.storage.parts_mut();
        Table { rule: &self.rule, head: &mut self.head, slots, rings }
    }

    #[inline]
    fn locate(&mut self, now: Instant, key: Option<Key<'_>>) -> (Table<'_>, Place) {
        let tag = self.head.tag(key);
        let mut table = self.table();
        let place = table.place::<L::Algorithm>(now, tag);
        (table, place)
    }

    #[inline]
    fn judge(&mut self, now: Instant, call: &Call<'_>) -> (Place, Verdict) {
        let (mut table, place) = self.locate(now, call.key);
        let verdict = table.check::<L::Algorithm>(place, Demand::of(call, table.rule));
        if place.is_overflow() {
            crate::math::bump(&mut self.overflowed);
        }
        (place, verdict)
    }

    #[inline(never)]
    fn spend(&mut self, now: Instant, call: Call<'_>) -> Result<(KeyedReceipt, Duration), Refusal> {
        let (place, verdict) = self.judge(now, &call);
        verdict.map(|wait| (self.table().commit::<L::Algorithm>(place, call.cost, call.max_wait), wait))
    }

    /// Spends `cost` from this key's allowance if it can be had at once. It never delays.
    #[inline]
    pub fn try_acquire<'k>(
        &mut self,
        now: Instant,
        key: impl Into<Key<'k>>,
        cost: u32,
    ) -> Result<(), Refusal> {
        const { Meter::assert_needs_no_release::<L::Algorithm>() }
        self.check_and_commit(now, &Call::new().key(key).cost(cost).max_wait(Duration::ZERO)).map(drop)
    }

    /// What this call would be told, without spending anything or starting a lock-out.
    pub fn peek(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let (mut table, place) = self.locate(now, call.key);
        table.peek::<L::Algorithm>(place, Demand::of(call, table.rule))
    }

    /// How much this key has left.
    pub fn usage<'k>(&mut self, now: Instant, key: impl Into<Key<'k>>) -> Usage {
        let (mut table, place) = self.locate(now, Some(key.into()));
        table.usage::<L::Algorithm>(place)
    }

    /// Spends `cost` from this key's allowance whether or not it is there.
    pub fn charge<'k>(&mut self, now: Instant, key: impl Into<Key<'k>>, cost: u32) {
        const { Meter::assert_needs_no_release::<L::Algorithm>() }
        let (mut table, place) = self.locate(now, Some(key.into()));
        table.commit::<L::Algorithm>(place, cost, Duration::ZERO);
    }

    /// Replaces the seed that it was made with, for a `static` whose seed is known only once the chip runs. After a key has
    /// been seen this does nothing, since that key could no longer be found.
    pub fn reseed(&mut self, seed: u64) {
        self.table().reseed(seed);
    }

    /// How many calls found no slot for their key. If this rises, the table is too small.
    pub const fn overflowed(&self) -> u64 {
        self.overflowed
    }

    /// Becomes `new`, which may be of another size, and keeps what each key has spent.
    pub fn reconfigure(&mut self, now: Instant, new: Self) {
        let old = core::mem::replace(self, new);
        self.overflowed = old.overflowed;
        let (slots, rings) = old.storage.parts();
        self.adopt(&OldTable::of(&old.rule, old.head, slots, rings), Handover::reload(now));
    }

    fn adopt(&mut self, old: &OldTable<'_>, handover: Handover) {
        self.rule.carry_over(&old.rule, handover.not_before(old.head.seen));
        self.table().replace_limiters(old, handover);
    }
}

impl<L: Keyable, S: SlotStorage> Policy for KeyTable<L, S> {
    type Claim = KeyedReceipt;

    const FOLLOWS_CALLS: bool = L::Algorithm::HOLDS_SLOTS;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        self.judge(now, call).1
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, _: Duration) -> Result<KeyedReceipt, Refusal> {
        let (mut table, place) = self.locate(now, call.key);
        Ok(table.commit::<L::Algorithm>(place, call.cost, call.max_wait))
    }

    #[inline(always)]
    fn check_and_commit(
        &mut self,
        now: Instant,
        call: &Call<'_>,
    ) -> Result<(KeyedReceipt, Duration), Refusal> {
        if self.rule.is_plain() && call.max_wait.is_zero() {
            let tag = self.head.tag(call.key);
            if let Some(spent) = self.table().spend_fast::<L::Algorithm>(now, tag, call.cost) {
                return Ok((spent?, Duration::ZERO));
            }
        }
        self.spend(now, *call)
    }

    #[inline]
    fn update(&mut self, now: Instant, claim: &mut KeyedReceipt, update: Update) {
        if Meter::handles(L::Algorithm::HOLDS_SLOTS, update) {
            self.table().update::<L::Algorithm>(now, claim, update);
        }
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        let (line, rule) = (Line::at(self).for_key(self.head.tag(call.key)), self.rule);
        waiters.limit((line, Scope::Key), &rule, call, &mut |question| {
            let (mut table, place) = self.locate(now, call.key);
            table.outlook::<L::Algorithm>(place, question)
        })
    }

    fn lines_freed(&self, claim: &KeyedReceipt, update: Update, visit: &mut dyn FnMut(Line)) {
        if Meter::handles(false, update) {
            visit(Line::at(self).for_key(claim.tag));
        }
    }

    /// It works from a copy of the table.
    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let rule = self.rule.tuned(tuning)?;
        self.reconfigure(now, Self { rule, storage: self.storage.clone(), ..*self });
        Ok(())
    }

    #[inline]
    fn latest(&self) -> Instant {
        self.head.seen
    }

    #[inline]
    fn needs_time(&self, ending: Option<Outcome>) -> bool {
        ending.is_none() || L::Algorithm::HOLDS_SLOTS
    }
}

impl<L: Keyable, S: SlotStorage> Persist for KeyTable<L, S> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let (slots, rings) = self.storage.parts();
        let parts =
            [bytes_of(&self.rule), bytes_of(&self.head), must_cast_slice(slots), must_cast_slice(rings)];
        writer.record(Kind::Table, 0, &parts);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        // A bulkhead goes on counting the calls that are in flight here.
        let counts_calls =
            self.rule.holds_slots() && self.storage.parts().0.iter().any(|slot| !slot.head.is_new());
        if let Some(old) = reader.next(Kind::Table).and_then(OldTable::read).filter(|_| !counts_calls) {
            self.adopt(&old, reader.handover);
        }
    }
}

#[cfg(feature = "defmt")]
impl<L, S> defmt::Format for KeyTable<L, S> {
    fn format(&self, out: defmt::Formatter<'_>) {
        let (slots, overflowed) = (self.head.slots, self.overflowed);
        defmt::write!(
            out,
            "KeyTable {{ rule: {}, slots: {}, overflowed: {} }}",
            self.rule,
            slots,
            overflowed
        );
    }
}
