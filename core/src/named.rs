//! State that is saved under a name, wherever it is kept.

use crate::saved::{Reader, Writer};
use crate::{Duration, Instant, Key, Persist, Snapshot};

type Visit<'a, P> = &'a mut dyn FnMut(&mut P);

/// One policy of a `static` guard, under a name. A tuple of these saves several guards together.
///
/// [`restore`](Persist::restore) finds each policy by its name, so new firmware can add, remove and reorder them.
/// For a [snapshot](Snapshot), the names are among the settings. One policy's lock is held at a time.
///
/// ```
/// use weir_core::{Bulkhead, Instant, ManualClock, Named, Persist, Rate, Shared, TokenBucket};
///
/// static RADIO: Shared<(Bulkhead, TokenBucket), ManualClock> =
///     Shared::with_clock((Bulkhead::new(1), TokenBucket::new(Rate::per_minute(1), 3)), ManualClock::new());
///
/// let airtime = Named::new("airtime", |visit| RADIO.with(|guard, _| visit(&mut guard.1)));
/// airtime.save(Instant::ZERO, &mut [0; 128])?;
/// # Ok::<(), weir_core::SaveError>(())
/// ```
#[derive(Debug)]
pub struct Named<P> {
    name: &'static str,
    with: fn(Visit<'_, P>),
}

impl<P> Named<P> {
    /// `with` shows the policy to the function that it is given, once.
    pub const fn new(name: &'static str, with: fn(Visit<'_, P>)) -> Self {
        Self { name, with }
    }
}

#[cfg(feature = "defmt")]
impl<P> defmt::Format for Named<P> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "Named({=str})", self.name);
    }
}

impl<P: Persist> Persist for Named<P> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        (self.with)(&mut |policy| writer.under(self.name.as_bytes(), |writer| policy.write_state(writer)));
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        (self.with)(&mut |policy| reader.under(self.name.as_bytes(), |reader| policy.read_state(reader)));
    }
}

impl<P: Snapshot> Snapshot for Named<P> {
    const STATE_LEN: usize = P::STATE_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        Key::text(self.name).visit_bytes(visit);
        (self.with)(&mut |policy| policy.settings(visit));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        (self.with)(&mut |policy| policy.pack(now, state));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        (self.with)(&mut |policy| policy.unpack(now, elapsed, state));
    }
}
