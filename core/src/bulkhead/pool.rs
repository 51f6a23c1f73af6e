//! A bulkhead whose slots are things.

use crate::{Bulkhead, Call, Duration, Instant, Measured, Outcome, Policy, Queued, Refusal, Update, Verdict};

/// A bulkhead that hands each admitted call one of `N` things: connections, buffers, workers.
///
/// Share it, and take a [`Loan`](crate::Loan), which brings the thing back when it is dropped. In a tuple,
/// the pool comes first.
///
/// ```
/// use weir_core::{Local, ManualClock, Pool};
///
/// let buffers = Local::with_clock(Pool::new([[0u8; 64]; 2]), ManualClock::new());
/// let mut first = buffers.try_loan()?;
/// first[0] = 1;
///
/// let second = buffers.try_loan()?;
/// assert!(buffers.try_loan().is_err());
/// drop(second);
/// assert!(buffers.try_loan().is_ok());
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pool<T, const N: usize> {
    bulkhead: Bulkhead,
    items: [Option<T>; N],
}

impl<T, const N: usize> Pool<T, N> {
    /// A pool of these things.
    pub fn new(items: [T; N]) -> Self {
        Self::from_places(items.map(Some))
    }

    /// A pool of `N` copies of one thing, for a `static`.
    pub const fn of_copies(item: T) -> Self
    where
        T: Copy,
    {
        Self::from_places([Some(item); N])
    }

    const fn from_places(items: [Option<T>; N]) -> Self {
        const { assert!(N >= 1 && N <= u16::MAX as usize, "a pool holds from 1 to 65535 things") }
        Self { bulkhead: Bulkhead::new(N as u32), items }
    }
}

impl<T, const N: usize> Policy for Pool<T, N> {
    type Claim = ();

    const ONLY_REFUSES: bool = true;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        self.bulkhead.check(now, call)
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<(), Refusal> {
        self.bulkhead.commit(now, call, wait)
    }

    fn update(&mut self, now: Instant, claim: &mut (), update: Update) {
        self.bulkhead.update(now, claim, update);
    }

    fn needs_time(&self, _: Option<Outcome>) -> bool {
        false
    }
}

crate::snapshot::no_state!(Pool<T, N>, T, const N: usize);

/// A guard with a [`Pool`] in it. An admitted call may take one thing, and gives it back before its release.
pub trait Lender: Policy {
    /// What it lends.
    type Item;

    /// Takes a thing. There is one for each admitted call.
    #[doc(hidden)]
    fn take(&mut self) -> Option<Self::Item>;

    /// Gives a thing back, or another in its place.
    #[doc(hidden)]
    fn give_back(&mut self, item: Self::Item);
}

impl<T, const N: usize> Lender for Pool<T, N> {
    type Item = T;

    fn take(&mut self) -> Option<T> {
        self.items.iter_mut().find_map(Option::take)
    }

    fn give_back(&mut self, item: T) {
        if let Some(place) = self.items.iter_mut().find(|place| place.is_none()) {
            *place = Some(item);
        }
    }
}

macro_rules! lend_through {
    ($guard:ty, [$($parameters:tt)*], $($pool:tt)+) => {
        impl<P: Lender, $($parameters)*> Lender for $guard {
            type Item = P::Item;

            fn take(&mut self) -> Option<P::Item> {
                self.$($pool)+.take()
            }

            fn give_back(&mut self, item: P::Item) {
                self.$($pool)+.give_back(item);
            }
        }
    };
}

lend_through!(Queued<P, N>, [const N: usize], inner());
lend_through!(Measured<P>, [], inner());
lend_through!((P, B), [B: Policy], 0);
lend_through!((P, B, C), [B: Policy, C: Policy], 0);
lend_through!((P, B, C, D), [B: Policy, C: Policy, D: Policy], 0);
lend_through!((P, B, C, D, E), [B: Policy, C: Policy, D: Policy, E: Policy], 0);
