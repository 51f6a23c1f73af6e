//! Access lists.

use crate::{Call, Duration, Instant, Key, Outcome, Policy, Reason, Refusal, Verdict};

/// Lets callers in, or keeps them out, by their key. A caller that it refuses gets no fallback.
///
/// ```
/// use weir_core::{AccessList, Call, Guard, Instant, Key};
///
/// let mut paired = AccessList::allow(&[Key::Number(0x21), Key::Number(0x22)]);
/// assert!(paired.admit(Instant::ZERO, &Call::new().key(0x21)).is_ok());
/// assert!(paired.admit(Instant::ZERO, &Call::new().key(0x99)).is_err());
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AccessList<'a> {
    keys: &'a [Key<'a>],
    allows: bool,
}

impl<'a> AccessList<'a> {
    /// Admits only these keys. A call with no key is refused.
    pub const fn allow(keys: &'a [Key<'a>]) -> Self {
        Self { keys, allows: true }
    }

    /// Admits all but these keys.
    pub const fn deny(keys: &'a [Key<'a>]) -> Self {
        Self { keys, allows: false }
    }
}

#[inline]
pub(crate) fn verdict(allows: bool, is_listed: bool) -> Verdict {
    if allows == is_listed { Ok(Duration::ZERO) } else { Err(Refusal::new(Reason::Denied)) }
}

impl Policy for AccessList<'_> {
    type Claim = ();

    const FOLLOWS_CALLS: bool = false;
    const ONLY_REFUSES: bool = true;

    fn check(&mut self, _: Instant, call: &Call<'_>) -> Verdict {
        verdict(self.allows, call.key.is_some_and(|key| self.keys.contains(&key)))
    }

    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        Ok(())
    }

    fn needs_time(&self, _: Option<Outcome>) -> bool {
        false
    }
}

crate::snapshot::no_state!(AccessList<'_>);
