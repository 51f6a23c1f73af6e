//! What a host may want to know about the latest decision, besides the verdict.

use super::Engine;
use super::plan::Lists;
use crate::Usage;

/// What was left of the limit that refused a call or, if none did, of the one that had least left.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// The limit's identity, or that of the key's override.
    pub limit: u64,
    /// What was left.
    pub usage: Usage,
    /// Whether this limit refused the call.
    pub has_refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    pub wants_quota: bool,
    pub quota: Option<Quota>,
    /// The position of a limit that wants a lease.
    pub lease: Option<usize>,
}

impl Notes {
    #[inline]
    pub fn clear(&mut self) {
        (self.quota, self.lease) = (None, None);
    }

    pub fn note_quota(&mut self, limit: u64, usage: Usage, has_refused: bool) {
        let room = |quota: &Quota| (!quota.has_refused, quota.usage.remaining());
        let new = Quota { limit, usage, has_refused };
        self.quota = self.quota.filter(|old| room(old) <= room(&new)).or(Some(new));
    }
}

impl<L: Lists, S> Engine<L, S> {
    /// Has each decision note its [`quota`](Self::quota), which spares a second visit to the store.
    #[doc(hidden)]
    pub fn note_quotas(&mut self, wants_quota: bool) {
        self.outbox.notes.wants_quota = wants_quota;
    }

    /// The quota that the latest decision noted, once.
    #[doc(hidden)]
    pub fn quota(&mut self) -> Option<Quota> {
        self.outbox.notes.quota.take()
    }
}
