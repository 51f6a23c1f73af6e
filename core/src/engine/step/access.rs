//! An access list.

use super::{Protocol, Stage};
use crate::degrade::access;
use crate::engine::context::Context;
use crate::engine::limit::{MissingKey, find_key};
use crate::engine::lists::Lists;
use crate::engine::store::Store;
use crate::{Call, Verdict};

/// An access list.
pub struct AccessStep<L: Lists> {
    /// The identity of its key's name.
    pub key: u64,
    /// Whether the listed keys are the ones let in.
    pub allows: bool,
    /// The listed keys, sorted.
    pub keys: L::List<L::List<u8>>,
}

impl<L: Lists> Protocol<L> for AccessStep<L> {
    type Receipt = ();

    fn stage(&self) -> Stage {
        Stage::Screen
    }

    fn check(&self, _: &mut Context<'_, L, impl Store>, call: &Call<'_>, (): &mut ()) -> Verdict {
        let key = MissingKey::Share.key_of(call, self.key);
        access::verdict(self.allows, find_key(&self.keys, key, |name| name).is_some())
    }
}
