//! The rules that an engine runs. `weir-rules` builds them from a rule file, and after that they are only read.

// Deriving `Debug` would ask it of every kind of list.
#![allow(missing_debug_implementations)]

use core::ops::Range;

use super::cell::Layout;
use super::fast_path::FastPath;
use super::limit::{Limit, LimitRef};
use super::lists::{Lists, find_by_id};
use super::step::{Stage, Step};
use crate::{Call, Duration, Key, Priority, ResourceId};

/// A stable identity for a name, made of parts. State is matched to rules by these.
pub fn identify(parent: u64, name: &[u8]) -> u64 {
    Key::Bytes(name).hash(parent)
}

/// Whether a resource's rules are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// They are.
    #[default]
    Enforce,
    /// What they would refuse is counted, and admitted.
    DryRun,
    /// Every call is refused, and so falls back.
    Disabled,
}

/// One resource's rules.
pub struct Resource<L: Lists> {
    pub(super) id: ResourceId,
    /// Where its rule file has it.
    pub position: usize,
    /// Whether its rules are applied.
    pub mode: Mode,
    /// The priority of calls that give none.
    pub priority: Priority,
    /// How long a call may take, or [`Duration::MAX`].
    pub timeout: Duration,
    /// Which of the plan's steps are its own.
    own_steps: Range<usize>,
    /// Which others it faces. In each stage, these come first.
    pub shared_steps: Range<usize>,

    // The plan works out the rest.
    /// The steps that a call faces.
    pub(super) chain: Chain<L>,
    /// For a dry run, the same in two parts: the `global` ones, which are enforced all the same, and the rest.
    pub(super) dry_run: Option<[Chain<L>; 2]>,
    /// Its breaker's `slow_call`, by which the statistics go too.
    pub(super) slow_call: Duration,
    pub(super) fast_path: FastPath,
}

impl<L: Lists> Resource<L> {
    /// A resource with this identity and the default settings, which has these of the plan's steps.
    pub fn new(id: u64, own_steps: Range<usize>) -> Self {
        Self {
            id: ResourceId::new(id),
            position: 0,
            mode: Mode::Enforce,
            priority: Priority::Normal,
            timeout: Duration::MAX,
            own_steps,
            shared_steps: 0..0,
            chain: Chain::empty(),
            dry_run: None,
            slow_call: Duration::MAX,
            fast_path: FastPath::None,
        }
    }

    /// Its identity.
    pub const fn id(&self) -> u64 {
        self.id.id
    }

    /// Its position in the plan.
    #[inline(always)]
    pub(super) const fn index(&self) -> usize {
        self.id.hint as usize
    }

    fn link(&mut self, steps: &[Step<L>]) -> Option<()> {
        let positions = self.shared_steps.clone().chain(self.own_steps.clone());
        let chain = |wanted: &dyn Fn(&Step<L>) -> bool| Chain::new(steps, positions.clone(), wanted);
        self.chain = chain(&|_| true)?;
        if self.mode == Mode::DryRun {
            self.dry_run = Some([chain(&Step::is_global)?, chain(&|step| !step.is_global())?]);
        }
        self.slow_call =
            steps_at(steps, &self.chain.steps).fold(Duration::MAX, |slow_call, step| match step {
                Step::Breaker(step) => slow_call.min(step.breaker.slow_after()),
                Step::KeyedBreaker(step) => slow_call.min(step.breaker.slow_after()),
                _ => slow_call,
            });
        Some(())
    }
}

/// Steps in the order in which a call faces them, as positions in the plan's list.
pub(super) struct Chain<L: Lists> {
    pub steps: L::List<u32>,
    /// Where the [`Stage::Allowance`] steps begin, and where they end.
    pub allowances: Range<usize>,
    /// The steps to commit to once the last allowance has agreed: the other allowances, and then the gates.
    pub later_commits: L::List<u32>,
}

impl<L: Lists> Chain<L> {
    fn empty() -> Self {
        Self { steps: L::empty(), allowances: 0..0, later_commits: L::empty() }
    }

    /// Puts the wanted steps in order, stage by stage.
    fn new(
        steps: &[Step<L>],
        positions: impl Iterator<Item = usize> + Clone,
        is_wanted: &dyn Fn(&Step<L>) -> bool,
    ) -> Option<Self> {
        let mut chain = Self::empty();
        for stage in Stage::ALL {
            let start = chain.steps.len();
            for index in positions.clone() {
                if steps.get(index).is_some_and(|step| step.stage() == stage && is_wanted(step)) {
                    L::push(&mut chain.steps, index as u32)?;
                }
            }
            if stage == Stage::Allowance {
                chain.allowances = start..chain.steps.len();
            }
        }
        let (gates, allowances) =
            chain.steps.get(..chain.allowances.end)?.split_at_checked(chain.allowances.start)?;
        let other_allowances = allowances.split_last().map_or(&[][..], |(_, others)| others);
        chain.later_commits = L::collect(other_allowances.iter().chain(gates).copied().map(Some))?;
        Some(chain)
    }
}

#[inline(always)]
pub(super) fn steps_at<'a, L: Lists>(
    steps: &'a [Step<L>],
    positions: &'a [u32],
) -> impl Iterator<Item = &'a Step<L>> {
    positions.iter().map_while(|position| steps.get(*position as usize))
}

/// Everything that an engine enforces.
pub struct Plan<L: Lists> {
    pub(super) steps: L::List<Step<L>>,
    pub(super) resources: L::List<Resource<L>>,
    /// Stands in for any resource that is not among those. Its own steps are the global ones.
    pub(super) unmatched: Resource<L>,
    pub(super) limits: L::List<Limit<L>>,
}

impl<L: Lists> Plan<L> {
    /// A plan of these parts, unless there is no memory for it. A call to no resource faces the steps at `global`.
    /// The resources, and the limits, must be sorted by id.
    pub fn new(
        mut steps: L::List<Step<L>>,
        global: Range<usize>,
        mut resources: L::List<Resource<L>>,
        mut limits: L::List<Limit<L>>,
    ) -> Option<Self> {
        for (index, limit) in (0..u32::MAX).zip(limits.iter_mut()) {
            limit.reference.index = index;
        }
        for (index, step) in (0..u32::MAX).zip(steps.iter_mut()) {
            step.link(index, &limits);
        }
        let mut unmatched = Resource::new(ResourceId::UNMATCHED.id, global);
        (unmatched.id.hint, unmatched.position) = (resources.len() as u32, resources.len());
        unmatched.link(&steps)?;
        for (index, resource) in (0..u32::MAX).zip(resources.iter_mut()) {
            resource.id.hint = index;
            resource.link(&steps)?;
            resource.fast_path = FastPath::choose(resource, &steps, &limits);
        }
        Some(Self { steps, resources, unmatched, limits })
    }

    /// The resource that a call is to: the one that it names, or else the only one. It is `None` where the call names
    /// none of several.
    #[inline(always)]
    pub(super) fn addressee(&self, call: &Call<'_>) -> Option<ResourceId> {
        call.resource.or_else(|| match &*self.resources {
            [] => Some(ResourceId::UNMATCHED),
            [only] => Some(only.id),
            _ => None,
        })
    }

    #[inline(always)]
    pub(super) fn resource(&self, resource: ResourceId) -> Option<&Resource<L>> {
        find_by_id(&self.resources, resource.id, resource.hint, Resource::id)
    }

    /// The same, but calls to no resource have one too.
    pub(super) fn counted(&self, resource: ResourceId) -> Option<&Resource<L>> {
        if resource == ResourceId::UNMATCHED { Some(&self.unmatched) } else { self.resource(resource) }
    }

    /// The resource with this name.
    pub fn resource_named(&self, name: &str) -> Option<ResourceId> {
        self.resource(ResourceId::new(identify(0, name.as_bytes()))).map(|resource| resource.id)
    }

    #[inline(always)]
    pub(super) fn limit(&self, limit: LimitRef) -> Option<&Limit<L>> {
        limit.find(&self.limits)
    }

    /// The steps that a call to this resource faces, in order.
    #[inline(always)]
    pub(super) fn chain<'a>(&'a self, resource: &'a Resource<L>) -> impl Iterator<Item = &'a Step<L>> {
        steps_at(&self.steps, &resource.chain.steps)
    }

    /// The cells of a resource's own steps.
    pub(super) fn cells_of(&self, resource: &Resource<L>) -> impl Iterator<Item = &dyn Layout> {
        self.steps.get(resource.own_steps.clone()).unwrap_or_default().iter().filter_map(Step::cell)
    }

    /// The cells of all the steps, in the order in which they are saved.
    pub(super) fn cells(&self) -> impl Iterator<Item = &dyn Layout> {
        [&self.unmatched].into_iter().chain(&*self.resources).flat_map(|resource| self.cells_of(resource))
    }

    /// How many words a [`Memory`](super::memory::Memory) store needs for it, tables aside.
    pub(super) fn words(&self) -> u64 {
        self.cells().map(|cell| cell.words()).fold(0, u64::saturating_add)
    }
}
