//! The store for engines that share their state through whole values under compare-and-swap, as Envoy's
//! workers do. There is no transaction across values, and no way to delete one.

use core::ops::DerefMut;

use super::cell::{Header, Site, Spec, split};
use super::plan::identify;
use super::store::{CellRef, Store};
use crate::Instant;
use crate::cluster::lease::WAYS;
use crate::keyed::table::GROUP;
use crate::math::div_ceil;
use crate::saved::{Bytes, FORMAT, Handover, Kind};

/// How often an update is tried before the call is refused, or before an update that must land is lost.
const ATTEMPTS: u32 = 64;
const ATTEMPTS_TO_LAND: u32 = 4_096;
/// The shard number of the value that says how a table is split.
const DIRECTORY: u32 = u32::MAX;
const MAX_SHARDS: u64 = 1 << 20;

/// Names one value. A plan uses a fixed set of these, however many keys its calls bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueName {
    /// What kind of cell it is.
    pub kind: u8,
    /// The cell's identity.
    pub id: u64,
    /// Which part of a table it is.
    pub shard: u32,
}

impl ValueName {
    /// Whether it is the cell of system protection, and of the switch over all resources.
    pub const fn is_system(self) -> bool {
        self.kind == Kind::System as u8
    }
}

/// A host's shared values.
pub trait SharedValues {
    /// A private copy of a value.
    type Words: DerefMut<Target = [u64]>;
    /// Tells one write of a value from the next.
    type Version: Copy;

    /// A buffer of this many zeros.
    fn zeros(&mut self, words: usize) -> Option<Self::Words>;

    /// A value and its version, if it has ever been written.
    fn get(&mut self, name: ValueName) -> Option<(Self::Words, Self::Version)>;

    /// Writes a value if it is still at version `expected`, or still missing. Says whether it did.
    fn swap(&mut self, name: ValueName, words: &[u64], expected: Option<Self::Version>) -> bool;
}

/// Cells in [`SharedValues`].
///
/// Making an engine on it changes no cell, so rules that the host then rejects do no harm. A cell is converted
/// when it is first used under a higher generation, and never to a lower one.
#[derive(Debug)]
pub struct Swapped<V> {
    values: V,
    seed: u64,
    generation: u64,
    since: Instant,
}

impl<V: SharedValues> Swapped<V> {
    /// A store for rules that take effect at `since`. Later rules must have a higher `generation`.
    /// `seed` should be random; the first engine to use a table sets its seed for all.
    pub const fn new(values: V, seed: u64, generation: u64, since: Instant) -> Self {
        Self { values, seed, generation, since }
    }

    /// Makes these the rules of another generation, as when they are put back after others.
    pub const fn set_generation(&mut self, generation: u64, since: Instant) {
        (self.generation, self.since) = (generation, since);
    }

    /// The host's values.
    pub const fn values(&mut self) -> &mut V {
        &mut self.values
    }

    /// A table keeps the number of shards that it began with, and they grow or shrink with `max_keys`.
    /// So a change of size never moves a key from one value to another.
    fn directory(&mut self, site: Site, slots: u64) -> Option<Site> {
        let name = ValueName { kind: Kind::Table as u8, id: site.id, shard: DIRECTORY };
        let ours = [FORMAT.into(), (slots / GROUP as u64).clamp(1, MAX_SHARDS), site.seed];
        (0..ATTEMPTS).find_map(|_| {
            let [format, shards, seed] = match self.values.get(name) {
                Some((stored, _)) => *stored.first_chunk()?,
                None => self.values.swap(name, &ours, None).then_some(ours)?,
            };
            (format == FORMAT.into()).then_some(Site { shards: shards as u32, seed, ..site })
        })
    }

    /// The cell under these rules or later ones, and whether it had to be made so.
    fn current(&mut self, stored: Option<V::Words>, site: &Site, spec: Spec<'_>) -> Option<(V::Words, bool)> {
        let mut old = Bytes(stored.as_deref().map_or(&[], bytemuck::must_cast_slice));
        let old_header = old.read::<Header>();
        match old_header {
            // A later release's cell is neither understood nor overwritten.
            Some(header) if header.format != FORMAT => return None,
            Some(header) if header.generation >= self.generation => return Some((stored?, false)),
            _ => {}
        }

        let spec = match spec {
            Spec::Table { rule, slots } if site.shards > 1 => Spec::Table {
                rule,
                slots: div_ceil(slots, site.shards.into()).checked_next_multiple_of(GROUP as u64)?,
            },
            Spec::Leases { count } => Spec::Leases { count: count.min(WAYS) },
            whole => whole,
        };
        let mut words = self.values.zeros(spec.words().try_into().ok()?)?;
        let header = Header::new(spec.kind(), self.generation);
        let body = spec.lay_out(&mut words, header, site.seed)?;
        if let Some(Header { born, .. }) = old_header {
            spec.adopt(body, old, Handover::reload(self.since));
            split::<Header>(&mut words)?.0.born = born;
        }
        Some((words, true))
    }
}

impl<V: SharedValues> Store for Swapped<V> {
    fn place(&mut self, site: Site, spec: Spec<'_>) -> Option<Site> {
        let site = Site { seed: identify(self.seed, &site.id.to_le_bytes()), ..site };
        match spec {
            Spec::Table { slots, .. } if slots > 1 => self.directory(site, slots),
            Spec::Leases { count } => Some(Site { shards: count.div_ceil(WAYS) as u32, ..site }),
            _ => Some(site),
        }
    }

    fn update<'s, T>(
        &mut self,
        cell: CellRef<'_>,
        spec: impl FnOnce() -> Spec<'s>,
        mut change: impl FnMut(&mut [u64]) -> Option<(T, bool)>,
    ) -> Option<T> {
        let spec = spec();
        let name = ValueName { kind: spec.kind() as u8, id: cell.site.id, shard: cell.shard };
        for _ in 0..if cell.must_land { ATTEMPTS_TO_LAND } else { ATTEMPTS } {
            let (stored, version) = self.values.get(name).unzip();
            let (mut words, was_converted) = self.current(stored, cell.site, spec)?;
            let (result, must_keep) = change(&mut words)?;
            if !(must_keep || was_converted) || self.values.swap(name, &words, version) {
                return Some(result);
            }
        }
        None
    }
}
