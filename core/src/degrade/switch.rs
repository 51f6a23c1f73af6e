//! The manual switch.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::saved::{Kind, Persist, Reader, Writer};
use crate::{
    Call, Change, Duration, Event, Instant, Outcome, Policy, Priority, Reason, Refusal, Snapshot, Verdict,
};

/// Lets an operator refuse all calls, or those below a priority. It starts on.
///
/// ```
/// use weir_core::{Call, Guard, Instant, Priority, Switch};
///
/// let mut switch = Switch::new();
/// switch.switch_off_below(Priority::Critical);
/// assert!(switch.admit(Instant::ZERO, &Call::new()).is_err());
/// assert!(switch.admit(Instant::ZERO, &Call::new().priority(Priority::Critical)).is_ok());
/// ```
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Switch {
    /// The lowest priority admitted, as its number. One above the highest admits nothing.
    floor: u8,
    has_moved: u8,
}

impl Switch {
    const OFF: u8 = Priority::Critical as u8 + 1;

    /// A switch that admits everything.
    pub const fn new() -> Self {
        Self { floor: 0, has_moved: 0 }
    }

    /// Refuses every call.
    pub const fn switch_off(&mut self) {
        self.move_to(Self::OFF);
    }

    /// Admits every call.
    pub const fn switch_on(&mut self) {
        self.switch_off_below(Priority::Low);
    }

    /// Refuses the calls below this priority, and admits the rest.
    pub const fn switch_off_below(&mut self, priority: Priority) {
        self.move_to(priority as u8);
    }

    /// Whether it admits calls of this priority.
    #[inline]
    pub const fn admits(&self, priority: Priority) -> bool {
        priority as u8 >= self.floor
    }

    const fn move_to(&mut self, floor: u8) {
        self.has_moved |= (floor != self.floor) as u8;
        self.floor = floor;
    }

    #[inline]
    pub(crate) fn verdict(&self, priority: Priority) -> Verdict {
        if self.admits(priority) { Ok(Duration::ZERO) } else { Err(Refusal::new(Reason::SwitchedOff)) }
    }
}

impl Policy for Switch {
    type Claim = ();

    const FOLLOWS_CALLS: bool = false;
    const ONLY_REFUSES: bool = true;

    fn check(&mut self, _: Instant, call: &Call<'_>) -> Verdict {
        self.verdict(call.get_priority())
    }

    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        Ok(())
    }

    fn recheck(&mut self, now: Instant, call: &Call<'_>, (): &mut ()) -> Result<(), Refusal> {
        self.check(now, call).map(drop)
    }

    fn needs_time(&self, _: Option<Outcome>) -> bool {
        false
    }

    fn poll_event(&mut self) -> Option<Event> {
        (core::mem::take(&mut self.has_moved) != 0).then_some(Event::new(Change::Switched))
    }
}

impl Persist for Switch {
    fn write_state(&self, writer: &mut Writer<'_>) {
        writer.record(Kind::Switch, 0, &[bytes_of(self)]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some(old) = reader.next(Kind::Switch).and_then(|mut bytes| bytes.read::<Self>()) {
            self.move_to(old.floor);
        }
    }
}

impl Snapshot for Switch {
    const STATE_LEN: usize = 1;

    fn pack(&mut self, _: Instant, state: &mut [u8]) {
        state.fill(self.floor);
    }

    fn unpack(&mut self, _: Instant, _: Duration, state: &[u8]) {
        self.move_to(state.first().copied().unwrap_or(self.floor));
    }
}
