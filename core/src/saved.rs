//! State as versioned bytes, to outlive a reset, deep sleep or restart.
//!
//! The bytes are a header, one record for each policy or cell, and a CRC-32 of all that. A record holds the
//! settings as well as the state, so it can be carried over to other settings by the same conversion that
//! a live change of rules uses.

use core::fmt;

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::{Duration, Instant, Key};

/// "WEIR" in little-endian order. A big-endian host sees another number, and refuses the bytes.
const MAGIC: u32 = 0x5249_4557;
/// The version of every stored layout: saved bytes, and the cells of a shared store.
pub(crate) const FORMAT: u16 = 1;
/// A header flag: the records of a named key carry its id. Version 0.1.0 neither sets it nor reads it.
const HAS_KEY_IDS: u16 = 1;
/// Without a table, to spare a kilobyte of flash.
pub(crate) const CRC: crc::Crc<u32, crc::NoTable> = crc::Crc::<u32, crc::NoTable>::new(&crc::CRC_32_ISO_HDLC);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: u32,
    format: u16,
    flags: u16,
    /// Of the records, so that the bytes may be followed by the rest of a flash page.
    length: u64,
    saved_at: Instant,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RecordHeader {
    /// An engine's cell has its own. In a static guard it is the [`Scope`]'s.
    id: u64,
    length: u32,
    kind: u32,
}

/// What a record or cell holds. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Limit = 0,
    Table = 1,
    Breaker = 2,
    Retry = 3,
    Switch = 4,
    Queue = 5,
    Resource = 6,
    System = 7,
    // 8 is taken: the first release's workers keep their leases under it.
    /// Only in a shared store: how far the tables have grown.
    Growth = 9,
    /// Only in a shared store: the overrides that a limit has.
    Overrides = 10,
    /// Only in a shared store: how often a breaker has stopped being healthy.
    Alarm = 11,
    Adaptive = 12,
    /// Only in saved state: a key that an operator has blocked.
    Block = 13,
    // These two are only in a static guard's saved state.
    OffTime = 14,
    Backoff = 15,
}

/// The buffer is too small to save into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SaveError {
    pub(crate) needed: usize,
}

impl SaveError {
    /// How many bytes are needed.
    pub const fn needed(&self) -> usize {
        self.needed
    }
}

impl fmt::Display for SaveError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the saved state needs a buffer of {} bytes", self.needed)
    }
}

impl core::error::Error for SaveError {}

/// What became of saved state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Restored {
    dropped: usize,
}

impl Restored {
    /// How many saved parts are no longer there, so that their state was dropped: a tuple's policies and named
    /// keys, or a rule file's resources, limits, bulkheads and queues. If the settings are the same and this is not
    /// zero, the bytes were another guard's.
    pub const fn dropped(&self) -> usize {
        self.dropped
    }
}

/// The bytes cannot be restored. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RestoreError {
    /// They are not saved state at all, as on a device's first boot.
    NotSavedState,
    /// They were cut short or changed.
    Corrupt,
    /// They are in this format version, which a later release wrote.
    UnknownVersion(u16),
    /// They are a [snapshot](crate::Snapshot) of other policies, or of these under other settings.
    SettingsChanged,
}

impl fmt::Display for RestoreError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSavedState => out.write_str("these bytes are not Weir's saved state"),
            Self::Corrupt => out.write_str("the saved state was cut short or changed"),
            Self::SettingsChanged => out.write_str("the snapshot was made under other settings"),
            Self::UnknownVersion(version) => {
                write!(out, "the saved state is in format {version}, and this release reads format {FORMAT}")
            }
        }
    }
}

impl core::error::Error for RestoreError {}

/// The instant at which state is carried over, on the clock that it comes from and on the one it goes to.
#[derive(Clone, Copy, Debug)]
pub struct Handover {
    pub then: Instant,
    pub now: Instant,
    /// Whether the calls that were in flight are gone, as after a restart.
    pub is_restart: bool,
}

impl Handover {
    pub fn reload(now: Instant) -> Self {
        Self { then: now, now, is_restart: false }
    }

    /// For state that was saved at `saved_at` on the old clock, `elapsed` ago.
    pub fn wake(saved_at: Instant, elapsed: Duration, now: Instant) -> Self {
        Self { then: saved_at + elapsed, now, is_restart: true }
    }

    /// The handover for old state that has seen `seen`, which may be later than `then`.
    pub fn not_before(self, seen: Instant) -> Self {
        Self { then: self.then.max(seen), now: self.now + (seen - self.then), ..self }
    }

    /// An instant that was still to come, on the new clock. One that has passed becomes `now`.
    pub fn carry(self, instant: Instant) -> Instant {
        self.now + (instant - self.then)
    }
}

/// Old state, read from bytes of any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Option<Bytes<'a>> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(Bytes(taken))
    }

    pub fn read<T: Pod>(&mut self) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.take(size_of::<T>())?.0).ok()
    }

    /// Item `index`, where the bytes are an array.
    pub fn at<T: Pod>(mut self, index: usize) -> Option<T> {
        self.take(index.checked_mul(size_of::<T>())?)?;
        self.read()
    }
}

/// The part of a static guard that is being saved or restored: one named key of an `Overrides`, a `Named` policy, or
/// all that is under neither. Within a scope, records are known by kind and order.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
struct Scope {
    /// Zero under no key.
    id: u64,
    /// How many lists of named keys it has had so far. The same key in two lists is two scopes.
    lists: u16,
    /// How many records of each kind have been read.
    taken: [u16; Kind::Backoff as usize + 1],
}

impl Scope {
    fn of_key(&self, key: Key<'_>) -> Self {
        Self { id: key.hash(self.id.wrapping_add(self.lists.into())).max(1), ..Self::default() }
    }

    fn of_name(&self, name: &[u8]) -> Self {
        Self { id: Key::Bytes(name).hash(!self.id).max(1), ..Self::default() }
    }

    fn after_list(self) -> Self {
        Self { lists: self.lists.wrapping_add(1), ..self }
    }
}

/// Collects records.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    /// Goes on counting past the end of the buffer.
    length: usize,
    scope: Scope,
}

impl Writer<'_> {
    fn put(&mut self, bytes: &[u8]) {
        let room = self.buffer.get_mut(self.length..).unwrap_or_default();
        room.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        self.length = self.length.saturating_add(bytes.len());
    }

    /// `id` is a cell's, or zero for a static policy.
    pub(crate) fn record(&mut self, kind: Kind, id: u64, parts: &[&[u8]]) {
        let id = if id == 0 { self.scope.id } else { id };
        let length = parts.iter().fold(0u32, |sum, part| sum.saturating_add(part.len() as u32));
        self.put(bytes_of(&RecordHeader { id, length, kind: kind as u32 }));
        parts.iter().for_each(|part| self.put(part));
    }

    /// The same for a cell that has too many parts to list. `visit_parts` is run twice.
    pub(crate) fn record_in_parts(
        &mut self,
        kind: Kind,
        id: u64,
        visit_parts: impl Fn(&mut dyn FnMut(&[u8])),
    ) {
        let mut length = 0u32;
        visit_parts(&mut |part| length = length.saturating_add(part.len() as u32));
        self.put(bytes_of(&RecordHeader { id, length, kind: kind as u32 }));
        visit_parts(&mut |part| self.put(part));
    }

    /// Has `write` put its records under a name.
    pub fn under(&mut self, name: &[u8], write: impl FnOnce(&mut Self)) {
        let outer = self.scope;
        self.scope = outer.of_name(name);
        write(self);
        self.scope = outer;
    }

    /// Writes each policy's records under its key.
    pub(crate) fn named(&mut self, named: &[(Key<'_>, impl Persist)]) {
        let outer = self.scope;
        for (key, policy) in named {
            self.scope = outer.of_key(*key);
            policy.write_state(self);
        }
        self.scope = outer.after_list();
    }
}

/// Hands out records.
#[derive(Debug)]
pub struct Reader<'a> {
    records: Bytes<'a>,
    has_key_ids: bool,
    scope: Scope,
    /// How many records a policy has taken.
    pub(crate) used: usize,
    pub(crate) handover: Handover,
}

#[cfg(feature = "defmt")]
impl defmt::Format for Reader<'_> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "Reader");
    }
}

impl<'a> Reader<'a> {
    /// Each record's kind, id and body.
    pub(crate) fn records(&self) -> impl Iterator<Item = (u32, u64, Bytes<'a>)> + use<'a> {
        let mut rest = self.records;
        core::iter::from_fn(move || {
            let header: RecordHeader = rest.read()?;
            Some((header.kind, header.id, rest.take(header.length as usize)?))
        })
    }

    pub(crate) fn next(&mut self, kind: Kind) -> Option<Bytes<'a>> {
        let id = self.scope.id;
        let mut of_kind = self.records().filter(|record| (record.0, record.1) == (kind as u32, id));
        let taken = self.scope.taken.get_mut(kind as usize)?;
        let (_, _, body) = of_kind.nth((*taken).into())?;
        (*taken, self.used) = (taken.saturating_add(1), self.used.wrapping_add(1));
        Some(body)
    }

    /// Gives `read` the records that are under a name.
    pub fn under(&mut self, name: &[u8], read: impl FnOnce(&mut Self)) {
        let outer = self.scope;
        self.scope = outer.of_name(name);
        read(self);
        self.scope = outer;
    }

    /// Gives each policy the records of its key. Bytes with no ids can only be matched by order.
    pub(crate) fn named(&mut self, named: &mut [(Key<'_>, impl Persist)]) {
        if !self.has_key_ids {
            return named.iter_mut().for_each(|(_, policy)| policy.read_state(self));
        }
        let outer = self.scope;
        for (key, policy) in named {
            self.scope = outer.of_key(*key);
            policy.read_state(self);
        }
        self.scope = outer.after_list();
    }
}

/// What the clock read when these bytes were saved, for a host whose clock runs on through a restart.
pub fn saved_at(bytes: &[u8]) -> Option<Instant> {
    Bytes(bytes).read::<Header>().map(|header| header.saved_at)
}

/// State that can be saved to bytes and restored.
///
/// The settings in force when restoring win, and the state is carried over to them. Within a tuple, a
/// policy is known by its kind and its order among those of that kind, and all limiters with no key are one kind. So
/// put a new policy last. The named limiters of an [`Overrides`](crate::Overrides) are known by their keys.
/// Calls in flight are not saved. A switch's position is, and so is a forced breaker's. Where the settings stay the same,
/// a [`Snapshot`](crate::Snapshot) takes fewer bytes and much less code.
///
/// ```
/// use weir_core::{Duration, Instant, Persist, Rate, TokenBucket};
///
/// let mut before = TokenBucket::new(Rate::per_minute(1), 3);
/// before.try_acquire(Instant::from_millis(5_000), 3)?;
/// let mut page = [0; 128];
/// before.save(Instant::from_millis(5_000), &mut page)?;
///
/// // After a minute asleep, the clock starts again from zero.
/// let mut after = TokenBucket::new(Rate::per_minute(1), 3);
/// after.restore(Instant::ZERO, Duration::from_secs(60), &page)?;
/// assert_eq!(after.usage(Instant::ZERO).remaining(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(unused_variables)]
pub trait Persist {
    /// Writes this policy's records. A policy with nothing to save keeps the default.
    #[doc(hidden)]
    fn write_state(&self, writer: &mut Writer<'_>) {}

    /// Reads what [`write_state`](Self::write_state) wrote.
    #[doc(hidden)]
    fn read_state(&mut self, reader: &mut Reader<'_>) {}

    /// How many bytes [`save`](Self::save) needs. It changes only with the settings, or as an engine's tables grow.
    fn saved_len(&self) -> usize {
        self.save(Instant::ZERO, &mut []).unwrap_or_else(|error| error.needed)
    }

    /// Saves the state into `buffer`, and returns how many bytes it used.
    fn save(&self, now: Instant, buffer: &mut [u8]) -> Result<usize, SaveError> {
        let mut writer = Writer { buffer, length: size_of::<Header>(), scope: Scope::default() };
        self.write_state(&mut writer);

        let end = core::mem::take(&mut writer.length);
        let length = end.saturating_sub(size_of::<Header>()) as u64;
        let header = Header { magic: MAGIC, format: FORMAT, flags: HAS_KEY_IDS, length, saved_at: now };
        writer.put(bytes_of(&header));
        let checksum = CRC.checksum(writer.buffer.get(..end).unwrap_or_default());
        writer.length = end;
        writer.put(bytes_of(&checksum));

        let needed = writer.length;
        if needed <= writer.buffer.len() { Ok(needed) } else { Err(SaveError { needed }) }
    }

    /// Restores state that was saved `elapsed` ago. The clock may have started again since.
    /// Whatever follows the saved state in `bytes` is ignored.
    fn restore(&mut self, now: Instant, elapsed: Duration, bytes: &[u8]) -> Result<Restored, RestoreError> {
        let mut rest = Bytes(bytes);
        if Bytes(bytes).read() != Some(MAGIC) {
            return Err(RestoreError::NotSavedState);
        }
        let header: Header = rest.read().ok_or(RestoreError::Corrupt)?;
        let length = usize::try_from(header.length).ok();
        let records = length.and_then(|length| rest.take(length)).ok_or(RestoreError::Corrupt)?;
        let covered = bytes.get(..size_of::<Header>().saturating_add(records.0.len())).unwrap_or_default();
        if rest.read() != Some(CRC.checksum(covered)) {
            return Err(RestoreError::Corrupt);
        }
        if header.format != FORMAT {
            return Err(RestoreError::UnknownVersion(header.format));
        }

        let handover = Handover::wake(header.saved_at, elapsed, now);
        let has_key_ids = header.flags & HAS_KEY_IDS != 0;
        let mut reader = Reader { records, has_key_ids, scope: Scope::default(), used: 0, handover };
        self.read_state(&mut reader);
        Ok(Restored { dropped: reader.records().count().saturating_sub(reader.used) })
    }
}

impl<P: Persist, const N: usize> Persist for [P; N] {
    fn write_state(&self, writer: &mut Writer<'_>) {
        self.iter().for_each(|policy| policy.write_state(writer));
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        self.iter_mut().for_each(|policy| policy.read_state(reader));
    }
}
