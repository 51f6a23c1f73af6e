//! An access list.

use super::{Protocol, Stage};
use crate::degrade::access;
use crate::engine::context::Context;
use crate::engine::limit::{MissingKey, find_key};
use crate::engine::lists::Lists;
use crate::engine::networks::Networks;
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
    /// Where the key is `ip`, the listed addresses and networks.
    pub networks: Networks<L>,
    /// Whether it is the global one.
    pub is_global: bool,
}

impl<L: Lists> Protocol<L> for AccessStep<L> {
    type Receipt = ();

    fn stage(&self) -> Stage {
        Stage::Access
    }

    fn is_global(&self) -> bool {
        self.is_global
    }

    fn check(&self, _: &mut Context<'_, L, impl Store>, call: &Call<'_>, (): &mut ()) -> Verdict {
        let key = MissingKey::Share.key_of(call, self.key);
        let is_listed = match self.networks.is_empty() {
            true => find_key(&self.keys, key, |name| name).is_some(),
            false => self.networks.find_client(call, key).is_some(),
        };
        access::verdict(self.allows, is_listed)
    }
}
