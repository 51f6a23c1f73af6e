//! Counts over time, in a bounded number of cells that widen as the trace goes on.

use std::collections::BTreeMap;

use weir_core::{BreakerState, Instant, Reason};

/// About as fine as a plot is wide.
const MAX_CELLS: u64 = 600;
pub const SECOND: u64 = 1_000_000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// What is counted. Those that are stacked are in order from the bottom.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Offered,
    Admitted,
    Failed,
    /// By its position in [`Reason::REFUSALS`].
    Refused(usize),
    StillQueued,
    Open,
    HalfOpen,
}

impl Measure {
    pub fn refusal(reason: Reason) -> Self {
        Self::Refused(Reason::REFUSALS.iter().take_while(|known| **known != reason).count())
    }
}

/// One resource's counts.
#[derive(Clone, Default)]
pub struct Track {
    pub calls: u64,
    pub rows: BTreeMap<Measure, Vec<u32>>,
    /// The breaker's state and its start, unless it is closed.
    tripped: Option<(Measure, Instant)>,
}

pub struct Timeline {
    /// The first arrival.
    pub origin: Option<Instant>,
    /// A cell's width in microseconds.
    pub step: u64,
    /// From the origin to the last thing counted.
    pub span: u64,
    pub tracks: Vec<Track>,
}

/// The narrowest round multiple of `step` that covers `span` in this many cells.
pub fn round_step(step: u64, span: u64, cells: u64) -> u64 {
    let times = |unit: u64, counts: &'static [u64]| counts.iter().map(move |count| count * unit);
    times(1_000, &[1, 2, 5, 10, 20, 50, 100, 200, 500])
        .chain([SECOND, MINUTE].into_iter().flat_map(|unit| times(unit, &[1, 2, 5, 10, 20, 30])))
        .chain(times(HOUR, &[1, 2, 3, 6, 12]))
        .chain((0..27).map(|doublings| DAY << doublings))
        .find(|wider| wider % step == 0 && span / wider < cells)
        .expect("the widest covers any span in a few cells")
}

pub fn merged(row: &[u32], cells: u64) -> Vec<u32> {
    row.chunks(cells as usize).map(|chunk| chunk.iter().copied().fold(0, u32::saturating_add)).collect()
}

impl Timeline {
    pub fn new(tracks: usize) -> Self {
        Self { origin: None, step: 1_000, span: 0, tracks: vec![Track::default(); tracks] }
    }

    /// Counts one in each cell from the one time to the other.
    pub fn count(&mut self, track: usize, measure: Measure, from: Instant, to: Instant) {
        let origin = *self.origin.get_or_insert(from);
        let [from, to] = [from, to].map(|time| (time - origin).as_micros());
        self.reach(to);
        let (first, last) = ((from / self.step) as usize, (to / self.step) as usize);
        let track = &mut self.tracks[track];
        track.calls += u64::from(measure == Measure::Offered);
        let row = track.rows.entry(measure).or_default();
        row.resize(row.len().max(last + 1), 0);
        row[first..=last].iter_mut().for_each(|cell| *cell = cell.saturating_add(1));
    }

    fn reach(&mut self, elapsed: u64) {
        self.span = self.span.max(elapsed);
        if self.span / self.step >= MAX_CELLS {
            let wider = round_step(self.step, self.span, MAX_CELLS);
            for row in self.tracks.iter_mut().flat_map(|track| track.rows.values_mut()) {
                *row = merged(row, wider / self.step);
            }
            self.step = wider;
        }
    }

    pub fn set_breaker(&mut self, track: usize, now: Instant, state: BreakerState) {
        let next = match state {
            BreakerState::Open => Some((Measure::Open, now)),
            BreakerState::HalfOpen => Some((Measure::HalfOpen, now)),
            _ => None,
        };
        if let Some((measure, since)) = std::mem::replace(&mut self.tracks[track].tripped, next) {
            self.count(track, measure, since, now);
        }
    }

    /// Carries the breakers that have not closed on to the end.
    pub fn close(&mut self) {
        let last_count = self.origin.unwrap_or_default() + weir_core::Duration::from_micros(self.span);
        let changes = self.tracks.iter().filter_map(|track| Some(track.tripped?.1));
        let end = changes.fold(last_count, Instant::max);
        (0..self.tracks.len()).for_each(|track| self.set_breaker(track, end, BreakerState::Closed));
    }
}
