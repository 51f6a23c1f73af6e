//! Cells, which hold the engine's state.
//!
//! A cell is a run of words: a header, the settings that its state was made under, and that state. Decisions
//! use the settings in the cell, so an engine with older rules follows a newer one that shares its store.
//!
//! Cells are saved, and read by other releases' workers, so a layout never changes. New state gets a new [`Kind`].

use bytemuck::{Pod, Zeroable};

use crate::saved::{Bytes, FORMAT, Handover, Kind};

/// Points at a cell.
#[derive(Clone, Copy, Debug)]
pub struct CellRef {
    /// With its kind, this names the cell under any rules.
    pub(super) id: u64,
    /// The position in the plan of the step or the limit that it belongs to.
    pub(super) index: u32,
}

impl CellRef {
    /// Points at the cell with this id. The plan fills in where that is.
    pub const fn new(id: u64) -> Self {
        Self { id, index: u32::MAX }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub(super) format: u16,
    kind: u8,
    /// For a page of a shared table, how many splits have led to it.
    pub(super) depth: u8,
    /// The generation that made the cell, cut short. It tells a cell from an earlier one of the same id.
    pub(super) created_in: u32,
    /// The generation of the rules in it. Each change of rules is a new generation.
    pub(super) generation: u64,
}

impl Header {
    pub(super) const fn new(kind: Kind, generation: u64) -> Self {
        Self { format: FORMAT, kind: kind as u8, depth: 0, created_in: generation as u32, generation }
    }
}

/// What a plan wants a cell to be. The cell's *body* is all that follows its header.
pub trait Layout {
    /// Its kind, and which one it is. A step's cell has its resource's id, or zero for a global step.
    fn name(&self) -> (Kind, CellRef);

    fn body_words(&self) -> u64;

    /// Writes the settings and a new state into a body that is all zeros. `seed` is for hashing and for jitter.
    fn lay_out(&self, body: &mut [u64], header: Header, seed: u64) -> Option<()>;

    /// Carries an old body's state, under whatever settings, into one that has just been laid out.
    fn adopt(&self, body: &mut [u64], old: Bytes<'_>, handover: Handover) -> Option<()>;

    /// Takes up saved state, in a cell that is in use.
    fn restore(
        &self,
        words: &mut [u64],
        header: Header,
        seed: u64,
        old: (Bytes<'_>, Handover),
    ) -> Option<()> {
        words.fill(0);
        self.create(words, header, seed, Some(old))
    }

    /// The cell's length.
    fn words(&self) -> u64 {
        self.body_words().saturating_add(words_of::<Header>() as u64)
    }

    /// Makes the cell in words that are all zero, with the state of an old body if there is one.
    fn create(
        &self,
        words: &mut [u64],
        header: Header,
        seed: u64,
        old: Option<(Bytes<'_>, Handover)>,
    ) -> Option<()> {
        let (stored, body) = split(words)?;
        *stored = header;
        self.lay_out(body, header, seed)?;
        old.map_or(Some(()), |(old, handover)| self.adopt(body, old, handover))
    }
}

pub(super) const fn words_of<T>() -> usize {
    size_of::<T>() / 8
}

/// Views the first words as `count` items, and returns the rest.
#[inline(always)]
pub(super) fn split_slice<T: Pod>(words: &mut [u64], count: usize) -> Option<(&mut [T], &mut [u64])> {
    let (front, rest) = words.split_at_mut_checked(count.checked_mul(words_of::<T>())?)?;
    Some((bytemuck::try_cast_slice_mut(front).ok()?, rest))
}

/// Views the first words as one item, and returns the rest.
#[inline(always)]
pub(super) fn split<T: Pod>(words: &mut [u64]) -> Option<(&mut T, &mut [u64])> {
    let (front, rest) = split_slice(words, 1)?;
    Some((front.first_mut()?, rest))
}
