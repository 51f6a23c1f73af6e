//! A limiter, or a table of them, in borrowed storage.

use bytemuck::{bytes_of, must_cast_mut, must_cast_slice, must_cast_slice_mut};

use crate::keyed::convert::OldTable;
use crate::keyed::table::{KeyedReceipt, Place, Slot, Table, TableHead, Tag, slots_for};
use crate::limiter::convert::OldMeter;
use crate::limiter::meter::{Algorithm, Demand, Head, Meter};
use crate::limiter::rule::LimitRule;
use crate::limiter::snapshot::Known;
use crate::saved::{Kind, Reader, Writer};
use crate::snapshot::{Packer, Unpacker};
use crate::{Call, Duration, Instant, Key, Limiter, Persist, Policy, Refusal, Update, Usage, Verdict};

const SLOT_WORDS: usize = size_of::<Slot>() / 8;

/// One algorithm's functions, with or without keys.
#[derive(Debug)]
pub struct LimiterKind {
    check: fn(&mut BorrowedLimiter<'_>, Instant, &Call<'_>) -> Verdict,
    commit: fn(&mut BorrowedLimiter<'_>, &Call<'_>) -> KeyedReceipt,
    update: fn(&mut BorrowedLimiter<'_>, Instant, &mut KeyedReceipt, Update),
    usage: fn(&mut BorrowedLimiter<'_>, Instant, Option<Key<'_>>) -> Usage,
    pack: fn(&mut BorrowedLimiter<'_>, Instant, &mut Packer<'_>),
    unpack: fn(&mut BorrowedLimiter<'_>, Instant, Duration, &mut Unpacker<'_>),
    is_keyed: bool,
}

impl<A: Known, R> Limiter<A, R> {
    /// Its algorithm, for a [`BorrowedLimiter`].
    #[doc(hidden)]
    pub const PLAIN: LimiterKind = LimiterKind {
        check: |limiter, now, call| {
            let demand = Demand::of(call, &limiter.rule);
            limiter.meter_at::<A>(now).check::<A>(demand)
        },
        commit: |limiter, call| KeyedReceipt {
            tag: Tag::VACANT,
            receipt: limiter.meter().commit::<A>(call.cost, call.max_wait),
        },
        update: |limiter, now, claim, update| {
            limiter.meter_at::<A>(now).update::<A>(&mut claim.receipt, update)
        },
        usage: |limiter, now, _| limiter.meter_at::<A>(now).usage::<A>(),
        pack: |limiter, now, state| limiter.meter_at::<A>(now).pack_alone::<A>(state),
        unpack: |limiter, now, elapsed, state| {
            limiter.rule.unpack_phase::<A>(now, elapsed, state);
            limiter.meter().unpack::<A>(now, elapsed, state);
        },
        is_keyed: false,
    };

    /// The same, for each key.
    #[doc(hidden)]
    pub const KEYED: LimiterKind = LimiterKind {
        check: |limiter, now, call| {
            let (mut table, place) = limiter.locate::<A>(now, call.key);
            table.check::<A>(place, Demand::of(call, table.rule))
        },
        commit: |limiter, call| {
            let (mut table, place) = limiter.locate::<A>(Instant::ZERO, call.key);
            table.commit::<A>(place, call.cost, call.max_wait)
        },
        update: |limiter, now, claim, update| limiter.table().update::<A>(now, claim, update),
        usage: |limiter, now, key| {
            let (mut table, place) = limiter.locate::<A>(now, key);
            table.usage::<A>(place)
        },
        pack: |limiter, now, state| limiter.table().pack::<A>(now, state),
        unpack: |limiter, now, elapsed, state| {
            must_cast_mut::<_, TableHead>(&mut limiter.head).unpack::<A>(
                &mut limiter.rule,
                now,
                elapsed,
                state,
            );
            limiter.table().unpack_slots::<A>(elapsed, state);
        },
        is_keyed: true,
    };
}

impl LimiterKind {
    /// Whether it has a limiter for each key.
    pub const fn is_keyed(&self) -> bool {
        self.is_keyed
    }
}

/// It decides and saves as a [`Limiter`] or a [`Keyed`](crate::Keyed) table of the same size does.
#[derive(Debug)]
pub struct BorrowedLimiter<'a> {
    rule: LimitRule,
    /// In a table, this is the [`TableHead`].
    head: Head,
    kind: &'static LimiterKind,
    /// A table's slots, and then the rings.
    storage: &'a mut [u64],
}

impl LimitRule {
    /// How many slots a table needs for this many active keys.
    pub const fn slots_for(max_keys: u32) -> u64 {
        slots_for(max_keys)
    }

    /// The bytes of state in a snapshot of a limiter with this rule, or of a table of so many slots.
    pub const fn state_len(&self, slots: Option<usize>) -> usize {
        let (method, ring_words) = (self.method(), self.ring_words());
        match slots {
            Some(slots) => method.table_len(ring_words, slots),
            None => method.phase_len().wrapping_add(method.meter_len(ring_words)),
        }
    }
}

impl<'a> BorrowedLimiter<'a> {
    /// A new limiter, unless the storage is too small. The rule must be one for this kind's algorithm.
    #[inline]
    pub fn new(
        kind: &'static LimiterKind,
        rule: LimitRule,
        max_keys: u32,
        storage: &'a mut [u64],
    ) -> Option<Self> {
        let (mut head, mut words) = (Head::NEW, rule.ring_words());
        if kind.is_keyed {
            let slots = usize::try_from(slots_for(max_keys.max(1))).ok()?;
            head = bytemuck::must_cast(TableHead::new(0, slots));
            words = slots.checked_mul(words.wrapping_add(SLOT_WORDS))?;
        }
        let storage = storage.get_mut(..words)?;
        storage.fill(0);
        Some(Self { rule, head, kind, storage })
    }

    #[inline]
    fn meter(&mut self) -> Meter<'_> {
        Meter { rule: &self.rule, head: &mut self.head, ring: self.storage }
    }

    fn meter_at<A: Algorithm>(&mut self, now: Instant) -> Meter<'_> {
        let mut meter = self.meter();
        meter.advance::<A>(now);
        meter
    }

    fn slots(&self) -> usize {
        bytemuck::must_cast::<_, TableHead>(self.head).slots as usize
    }

    fn table(&mut self) -> Table<'_> {
        let words = self.slots().wrapping_mul(SLOT_WORDS);
        let (slots, rings) = self.storage.split_at_mut_checked(words).unwrap_or_default();
        let slots = must_cast_slice_mut(slots.as_chunks_mut::<SLOT_WORDS>().0);
        Table { rule: &self.rule, head: must_cast_mut(&mut self.head), slots, rings }
    }

    fn locate<A: Algorithm>(&mut self, now: Instant, key: Option<Key<'_>>) -> (Table<'_>, Place) {
        let mut table = self.table();
        let place = table.place::<A>(now, table.head.tag(key));
        (table, place)
    }

    /// See [`KeyTable::reseed`](crate::KeyTable::reseed).
    pub fn reseed(&mut self, seed: u64) {
        if self.kind.is_keyed {
            self.table().reseed(seed);
        }
    }

    /// How much is left, to this key if it has keys.
    pub fn usage(&mut self, now: Instant, key: Option<Key<'_>>) -> Usage {
        (self.kind.usage)(self, now, key)
    }

    /// See [`Snapshot::STATE_LEN`](crate::Snapshot::STATE_LEN).
    pub fn state_len(&self) -> usize {
        self.rule.state_len(self.kind.is_keyed.then(|| self.slots()))
    }

    /// See [`Snapshot::settings`](crate::Snapshot::settings).
    pub fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.rule.visit_settings(self.rule.method(), visit);
    }

    /// See [`Snapshot::pack`](crate::Snapshot::pack).
    pub fn pack(&mut self, now: Instant, state: &mut [u8]) {
        (self.kind.pack)(self, now, &mut Packer(state));
    }

    /// See [`Snapshot::unpack`](crate::Snapshot::unpack).
    pub fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        (self.kind.unpack)(self, now, elapsed, &mut Unpacker(state));
    }
}

impl Policy for BorrowedLimiter<'_> {
    type Claim = KeyedReceipt;

    #[inline]
    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        (self.kind.check)(self, now, call)
    }

    #[inline]
    fn commit(&mut self, _: Instant, call: &Call<'_>, _: Duration) -> Result<KeyedReceipt, Refusal> {
        Ok((self.kind.commit)(self, call))
    }

    #[inline]
    fn update(&mut self, now: Instant, claim: &mut KeyedReceipt, update: Update) {
        if Meter::handles(false, update) {
            (self.kind.update)(self, now, claim, update);
        }
    }

    /// Both kinds of head begin with it.
    #[inline]
    fn latest(&self) -> Instant {
        self.head.seen
    }
}

impl Persist for BorrowedLimiter<'_> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let kind = if self.kind.is_keyed { Kind::Table } else { Kind::Limit };
        writer.record(kind, 0, &[bytes_of(&self.rule), bytes_of(&self.head), must_cast_slice(self.storage)]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        let handover = reader.handover;
        if self.kind.is_keyed {
            let Some(old) = reader.next(Kind::Table).and_then(OldTable::read) else { return };
            self.rule.carry_over(&old.rule, handover.not_before(old.head.seen));
            self.table().replace_limiters(&old, handover);
        } else if let Some(old) = reader.next(Kind::Limit).and_then(OldMeter::read) {
            self.rule.carry_over(&old.rule, handover.not_before(old.head.seen));
            self.meter().reset();
            self.meter().adopt(&old, handover);
        }
    }
}
