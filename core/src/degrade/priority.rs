//! A priority for the calls that give none.

use crate::{Call, Policy, Priority, Wrapper};

/// Gives a priority to the calls that have none of their own, as a rule file's `priority` does.
///
/// ```
/// use weir_core::{Call, DefaultPriority, Guard, Instant, Priority, Rate, TokenBucket};
///
/// let mut alarm = DefaultPriority::new(TokenBucket::new(Rate::per_hour(1), 1).reserve(1), Priority::Critical);
/// assert!(alarm.admit(Instant::ZERO, &Call::new().priority(Priority::Low)).is_err());
/// assert!(alarm.admit(Instant::ZERO, &Call::new()).is_ok());
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DefaultPriority<P> {
    inner: P,
    priority: Priority,
}

impl<P> DefaultPriority<P> {
    /// Put the whole guard inside it.
    pub const fn new(inner: P, priority: Priority) -> Self {
        Self { inner, priority }
    }

    /// The guard inside.
    pub const fn inner(&mut self) -> &mut P {
        &mut self.inner
    }
}

impl<P: Policy> Wrapper for DefaultPriority<P> {
    type Inner = P;

    fn wrapped(&self) -> &P {
        &self.inner
    }

    fn wrapped_mut(&mut self) -> &mut P {
        &mut self.inner
    }

    #[inline]
    fn map_call<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.priority(call.priority.unwrap_or(self.priority))
    }
}
