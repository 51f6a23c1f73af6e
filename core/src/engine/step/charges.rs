//! The receipt of a call's rate limits.

use super::allowance::Charge;
use crate::Update;
use crate::engine::context::Context;
use crate::engine::limit::{LimitRef, MAX_LIMITS};
use crate::engine::lists::Lists;
use crate::engine::store::Store;
use crate::wait::Line;

/// What a call was charged by each of its limits.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Charges {
    pub by_position: [Charge; MAX_LIMITS],
    pub cost: u32,
    /// The latest generation that any of their tables was created in.
    pub made_in: u32,
    /// A bit for each position that was charged.
    charged: u8,
    /// The same for the cluster limits: those whose lease it holds,
    #[cfg(feature = "std")]
    pub leased: u8,
    /// those that admitted it without the store, at the share of one of this many nodes,
    #[cfg(feature = "std")]
    pub degraded: u8,
    #[cfg(feature = "std")]
    pub nodes: u16,
    /// and the dry runs that have left it for the store to judge, whose mark is the id of a demand.
    #[cfg(feature = "std")]
    pub deferred: u8,
}

const fn bit(position: u8) -> u8 {
    1u8.wrapping_shl(position as u32)
}

impl Charges {
    #[inline(always)]
    pub fn add(&mut self, position: u8, charge: Charge, cost: u32) {
        if let Some(stored) = self.by_position.get_mut(usize::from(position)) {
            (*stored, self.cost, self.charged) = (charge, cost, self.charged | bit(position));
        }
    }

    /// Updates the charges at the positions whose bits are set.
    pub fn update<L: Lists>(&self, cx: &mut Context<'_, L, impl Store>, positions: u8, update: Update) {
        for (position, mut charge) in (0..u8::MAX).zip(self.by_position) {
            if self.charged & positions & bit(position) == 0 {
                continue;
            }
            #[cfg(feature = "std")]
            if (self.leased | self.degraded) & bit(position) != 0 {
                self.update_in_fleet(cx, (position, charge), update);
                continue;
            }
            charge.update(cx, LimitRef::new(charge.limit), (self.cost, self.made_in), update);
        }
    }

    /// Adds the same call's charges at other positions.
    pub fn merge(&mut self, other: &Self) {
        for (position, charge) in (0..u8::MAX).zip(other.by_position) {
            if other.charged & bit(position) != 0 {
                self.add(position, charge, other.cost);
            }
        }
        self.made_in = self.made_in.max(other.made_in);
        #[cfg(feature = "std")]
        {
            (self.leased, self.degraded) = (self.leased | other.leased, self.degraded | other.degraded);
            (self.deferred, self.nodes) = (self.deferred | other.deferred, self.nodes.max(other.nodes));
        }
    }

    /// Forgets the charges at the positions whose bits are set.
    pub fn forget(&mut self, positions: u8) {
        self.charged &= !positions;
    }

    pub fn visit_lines(&self, visit: &mut dyn FnMut(Line)) {
        let charged =
            (0..u8::MAX).zip(&self.by_position).filter(|(position, _)| self.charged & bit(*position) != 0);
        charged.for_each(|(_, charge)| visit(charge.line()));
    }

    /// The charges as plain words, for a host to keep: two for what they have in common, and three for each.
    #[cfg(feature = "std")]
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let length = u8::BITS.wrapping_sub(self.charged.leading_zeros()) as usize;
        let positions = u32::from_le_bytes([self.charged, self.leased, self.degraded, self.deferred]);
        let charges = self
            .by_position
            .iter()
            .take(length)
            .flat_map(|charge| bytemuck::must_cast::<_, [u64; 3]>(*charge));
        [u64::from(self.made_in) << 32 | u64::from(positions), self.nodes.into()].into_iter().chain(charges)
    }

    /// The charges that gave these [`words`](Self::words), for a call of this cost.
    #[cfg(feature = "std")]
    pub fn from_words(words: &[u64], cost: u32) -> Option<Self> {
        let (&[common, nodes], each) = words.split_first_chunk()?;
        let [charged, leased, degraded, deferred, ..] = common.to_le_bytes();
        let (made_in, nodes) = ((common >> 32) as u32, nodes as u16);
        let mut charges =
            Self { cost, made_in, charged, leased, degraded, nodes, deferred, ..Self::default() };
        for (stored, words) in charges.by_position.iter_mut().zip(each.as_chunks::<3>().0) {
            *stored = bytemuck::must_cast(*words);
        }
        Some(charges)
    }
}
