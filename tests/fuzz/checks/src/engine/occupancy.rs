//! The calls that hold a bulkhead's slots, or count towards the cap on all calls in flight.

use super::settings::Slots;

#[derive(Debug)]
struct Holder {
    id: u64,
    key: Option<u64>,
    since: u64,
    /// When its slot may expire, under the shortest `max_hold` that it has known.
    until: u64,
    has_known_two_holds: bool,
}

#[derive(Debug, Default)]
pub struct Occupancy {
    slots: Option<Slots>,
    holders: Vec<Holder>,
    /// Slots are counted by age, and not one by one. So once `max_hold` has changed, a call that is overdue may
    /// free another's slot, or none.
    pub is_blurred: bool,
}

fn expiry(slots: Option<Slots>, since: u64) -> u64 {
    slots.and_then(|slots| slots.max_hold).map_or(u64::MAX, |hold| since + hold)
}

impl Occupancy {
    pub fn reload(&mut self, slots: Option<Slots>) {
        // A bulkhead with another key is another bulkhead.
        if self.slots.map(|old| old.is_keyed) != slots.map(|new| new.is_keyed) {
            self.holders.clear();
        }
        let [old, new] = [self.slots, slots].map(|slots| slots.and_then(|slots| slots.max_hold));
        for holder in &mut self.holders {
            holder.until = holder.until.min(expiry(slots, holder.since));
            holder.has_known_two_holds |= old != new;
        }
        self.slots = slots;
    }

    pub fn admit(&mut self, now: u64, id: u64, key: Option<u64>, may_exceed: bool) {
        let Some(Slots { most, is_keyed, .. }) = self.slots else { return };
        let rivals =
            self.holders.iter().filter(|holder| now < holder.until && (!is_keyed || holder.key == key));
        assert!(
            may_exceed || self.is_blurred || rivals.count() < most,
            "call {id} was admitted at {now} to {self:?}"
        );
        self.hold(now, id, key);
    }

    fn hold(&mut self, now: u64, id: u64, key: Option<u64>) {
        self.holders.push(Holder {
            id,
            key,
            since: now,
            until: expiry(self.slots, now),
            has_known_two_holds: false,
        });
    }

    pub fn renew(&mut self, now: u64, id: u64) {
        if let Some(holder) = self.holders.iter().find(|holder| holder.id == id) {
            let key = holder.key;
            self.release(now, id);
            self.hold(now, id, key);
        }
    }

    pub fn release(&mut self, now: u64, id: u64) {
        for holder in self.holders.extract_if(.., |holder| holder.id == id) {
            self.is_blurred |= holder.has_known_two_holds && now >= holder.until;
        }
    }

    pub fn forget_all(&mut self) {
        self.holders.clear();
    }
}
