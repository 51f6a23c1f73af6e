//! System protection, and the manual switch over all resources. Every plan has this step, for the sake of the switch.

use bytemuck::{Pod, Zeroable};

use super::{Protocol, Stage};
use crate::degrade::pressure::{Pressure, PressureState, SystemRule};
use crate::engine::cell::{CellRef, Header, Layout, split, split_slice, words_of};
use crate::engine::context::Context;
use crate::engine::limit::Limit;
use crate::engine::lists::Lists;
use crate::engine::plan::identify;
use crate::engine::store::{Edit, Store};
use crate::refusal::both;
use crate::saved::{Bytes, Handover, Kind};
use crate::{Call, Change, Duration, Gauge, Instant, Refusal, ResourceId, Switch, Update, Verdict};

/// System protection.
pub struct SystemStep<L: Lists> {
    pub(in crate::engine) cell: CellRef,
    rule: SystemRule,
    gauges: L::List<Gauge>,
    /// Whether its slots expire only in case their host vanishes. See [`Engine::keep_alive`](crate::Engine::keep_alive).
    pub renews_slots: bool,
}

/// The start of the cell's body. The gauges follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    switch: Switch,
    padding: [u8; 2],
    /// The generation since which calls in flight have been counted, cut short.
    counted_since: u32,
    rule: SystemRule,
    state: PressureState,
}

pub(in crate::engine) struct SystemCell<'a> {
    pub switch: &'a mut Switch,
    counted_since: &'a mut u32,
    pub pressure: Pressure<'a>,
}

/// A call's place under the cap on all calls in flight.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Slot {
    taken_at: Instant,
    /// Which count of the calls in flight it is in.
    counted_since: u32,
    pub is_held: bool,
}

impl<L: Lists> SystemStep<L> {
    /// Protection by this rule, and so far no gauge.
    pub fn new(rule: SystemRule) -> Self {
        Self { cell: CellRef::new(ResourceId::UNMATCHED.id), rule, gauges: L::empty(), renews_slots: false }
    }

    /// Adds a gauge that [`Engine::set_gauge`](crate::Engine::set_gauge) knows by this name.
    pub fn add_gauge(&mut self, name: &str, mut gauge: Gauge) -> Option<()> {
        gauge.id = identify(0, name.as_bytes());
        L::push(&mut self.gauges, gauge)
    }

    /// Whether the rules ask nothing of it.
    pub(in crate::engine) fn is_unset(&self) -> bool {
        !self.rule.watches_calls() && self.gauges.is_empty()
    }

    #[inline(always)]
    pub(in crate::engine) fn view(body: &mut [u64]) -> Option<SystemCell<'_>> {
        let (Start { switch, counted_since, rule, state, .. }, rest) = split(body)?;
        let gauges = bytemuck::try_cast_slice_mut(rest).ok()?;
        Some(SystemCell { switch, counted_since, pressure: Pressure { rule, state, gauges } })
    }

    /// Edits the cell at the present time, and reports any change in what is shed.
    #[inline(always)]
    pub(in crate::engine) fn edit<T>(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        mut edit: impl FnMut(&mut SystemCell<'_>) -> Edit<T>,
    ) -> Option<T> {
        let now = cx.now;
        let (result, shedding) = cx.update(
            self,
            #[inline(always)]
            |body| {
                let mut cell = Self::view(body)?;
                let is_watching = cell.pressure.is_watching();
                if is_watching {
                    cell.pressure.advance(now);
                }
                let Edit { result, must_write } = edit(&mut cell);
                let shedding = if is_watching { cell.pressure.state.poll_change() } else { None };
                Some(Edit::write_if(must_write || is_watching, (result, shedding)))
            },
        )?;
        if let Some(floor) = shedding {
            cx.local.push_event(Change::ShedBelow(floor), None);
        }
        Some(result)
    }

    #[inline(never)]
    fn count(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>) -> Result<Slot, Refusal> {
        let slot = self.edit(cx, |cell| {
            let (counted_since, verdict) = (*cell.counted_since, cell.pressure.check(call.get_priority()));
            Edit::write(verdict.map(|_| Slot {
                taken_at: cell.pressure.commit(),
                counted_since,
                is_held: true,
            }))
        });
        slot.ok_or(Refusal::CONTENDED)?
    }

    #[inline(never)]
    fn update_slot(&self, cx: &mut Context<'_, L, impl Store>, slot: &mut Slot, update: Update) {
        let taken_at = self.edit(cx, |cell| {
            let mut taken_at = slot.taken_at;
            if matches!(update, Update::Ended(..)) || *cell.counted_since == slot.counted_since {
                cell.pressure.update(&mut taken_at, update);
            }
            Edit::write(taken_at)
        });
        slot.taken_at = taken_at.unwrap_or(slot.taken_at);
    }
}

impl<L: Lists> Protocol<L> for SystemStep<L> {
    type Receipt = Slot;

    fn stage(&self) -> Stage {
        Stage::Gate
    }

    fn link(&mut self, index: u32, _: &[Limit<L>]) {
        self.cell.index = index;
    }

    fn cell(&self) -> Option<&dyn Layout> {
        Some(self)
    }

    #[inline(always)]
    fn check(&self, cx: &mut Context<'_, L, impl Store>, call: &Call<'_>, _: &mut Slot) -> Verdict {
        let priority = call.get_priority();
        let verdict = self.edit(cx, |cell| {
            let switch = cell.switch.verdict(priority);
            Edit::read(if cell.pressure.is_watching() {
                both(switch, cell.pressure.check(priority))
            } else {
                switch
            })
        });
        verdict.ok_or(Refusal::CONTENDED)?
    }

    #[inline(always)]
    fn commit(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        _: Duration,
        slot: &mut Slot,
    ) -> Verdict {
        if self.rule.counts_calls() {
            *slot = self.count(cx, call)?;
        }
        Ok(Duration::ZERO)
    }

    fn recheck(
        &self,
        cx: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        _: &mut Slot,
    ) -> Result<(), Refusal> {
        let verdict = self.edit(cx, |cell| Edit::read(cell.switch.verdict(call.get_priority())));
        verdict.ok_or(Refusal::CONTENDED)?.map(drop)
    }

    #[inline(always)]
    fn update(cx: &mut Context<'_, L, impl Store>, slot: &mut Slot, update: Update) {
        // Every call's latency counts, whether or not it has a slot.
        if (slot.is_held || matches!(update, Update::Ended(..)))
            && let Some(step) = cx.step::<Self>().filter(|step| step.rule.handles(update))
        {
            step.update_slot(cx, slot, update);
        }
    }
}

impl<L: Lists> Layout for SystemStep<L> {
    #[inline(always)]
    fn name(&self) -> (Kind, CellRef) {
        (Kind::System, self.cell)
    }

    fn body_words(&self) -> u64 {
        self.gauges.len().saturating_mul(words_of::<Gauge>()).saturating_add(words_of::<Start>()) as u64
    }

    fn lay_out(&self, body: &mut [u64], header: Header, _: u64) -> Option<()> {
        let (start, rest) = split::<Start>(body)?;
        (start.rule, start.counted_since) = (self.rule, header.generation as u32);
        let (gauges, _) = split_slice(rest, self.gauges.len())?;
        gauges.iter_mut().zip(&*self.gauges).for_each(|(stored, gauge)| *stored = *gauge);
        Some(())
    }

    fn adopt(&self, body: &mut [u64], mut old: Bytes<'_>, handover: Handover) -> Option<()> {
        let start = old.read::<Start>()?;
        let handover = handover.not_before(start.state.seen);
        split::<Start>(body)?.0.rule.carry_over(&start.rule, handover);
        let mut cell = Self::view(body)?;
        *cell.switch = start.switch;
        cell.pressure.adopt(&start.rule, start.state, old, handover.now);
        if start.rule.handles(Update::Released) {
            *cell.counted_since = start.counted_since;
        }
        Some(())
    }

    /// The calls in flight and the readings are this host's own, so only the switch is taken up.
    fn restore(
        &self,
        words: &mut [u64],
        _: Header,
        _: u64,
        (mut old, _): (Bytes<'_>, Handover),
    ) -> Option<()> {
        *Self::view(split::<Header>(words)?.1)?.switch = old.read::<Start>()?.switch;
        Some(())
    }
}
