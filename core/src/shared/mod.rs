//! A guard with a clock and a lock, for use through a shared reference.

mod blocking;
pub(crate) mod lock;
pub(crate) mod permit;
pub(crate) mod policy;
#[cfg(feature = "std")]
pub(crate) mod threaded;

use core::cell::RefCell;

use self::lock::{Lock, NoLock, SectionLock};
use self::permit::{Loan, Permit};
use crate::wait::Waiting;
use crate::wait::list::WaitList;
use crate::{Call, Clock, ConstClock, Event, Instant, Lender, Policy, Refusal};

/// Is told of each change of state, outside the lock, by whichever caller brought it about.
/// Any `Fn(Event)` is one, and `()` is none.
pub trait Listener {
    /// Whether there is anyone to tell.
    #[doc(hidden)]
    const LISTENS: bool = true;

    /// Takes an event.
    fn on_event(&self, event: Event);
}

impl Listener for () {
    const LISTENS: bool = false;

    fn on_event(&self, _: Event) {}
}

impl<F: Fn(Event)> Listener for F {
    fn on_event(&self, event: Event) {
        self(event);
    }
}

/// A guard that tasks, interrupts and cores can share, behind a critical section.
///
/// ```
/// use weir_core::{Bulkhead, CountBreaker, Instant, Shared};
///
/// # fn uptime() -> Instant { Instant::ZERO }
/// # fn read_bus() -> Result<u16, ()> { Ok(21) }
/// static SENSOR: Shared<(CountBreaker<16>, Bulkhead), fn() -> Instant> =
///     Shared::with_clock((CountBreaker::new(), Bulkhead::new(1)), uptime);
///
/// let permit = SENSOR.try_acquire()?;
/// let reading = read_bus();
/// permit.finish(&reading);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
pub type Shared<P, C, O = ()> = Locked<SectionLock<P>, C, O>;

/// A guard with no lock, for one thread with no interrupts.
pub type Local<P, C, O = ()> = Locked<NoLock<P>, C, O>;

/// Defines the constructors for one kind of lock. A `const fn` cannot call a trait's.
macro_rules! constructors {
    ($lock:ident, new for <$($generic:ident)?> $clock:ty, $policy:ident => $locked:expr) => {
        impl<P $(, $generic: ConstClock)?> Locked<$lock<P>, $clock> {
            /// Shares a policy, or a tuple of them.
            pub const fn new(policy: P) -> Self {
                Self::with_clock(policy, <$clock>::NEW)
            }
        }

        impl<P, C> Locked<$lock<P>, C> {
            /// Shares a policy, or a tuple of them, on this clock.
            pub const fn with_clock(policy: P, clock: C) -> Self {
                Self::with_listener(policy, clock, ())
            }
        }

        impl<P, C, O> Locked<$lock<P>, C, O> {
            /// Shares a policy, or a tuple of them, on this clock, and tells `listener` of its changes of state.
            pub const fn with_listener($policy: P, clock: C, listener: O) -> Self {
                Self::from_parts($locked, clock, listener)
            }
        }
    };
}

#[cfg(feature = "std")]
use constructors;

constructors!(SectionLock, new for <C> C, policy => SectionLock::new(policy));
constructors!(NoLock, new for <C> C, policy => NoLock(RefCell::new(policy)));

/// A guard behind a lock, with its clock and its listener. Name one through its alias: [`Shared`], [`Local`],
/// or `Threaded` with the `std` feature.
#[derive(Debug)]
pub struct Locked<L, C, O = ()> {
    lock: L,
    clock: C,
    listener: O,
}

impl<L, C, O> Locked<L, C, O> {
    /// A guard behind any kind of lock.
    #[doc(hidden)]
    pub const fn from_parts(lock: L, clock: C, listener: O) -> Self {
        Self { lock, clock, listener }
    }

    /// Its clock.
    pub const fn clock(&self) -> &C {
        &self.clock
    }

    /// Its lock.
    #[doc(hidden)]
    pub const fn lock(&self) -> &L {
        &self.lock
    }
}

/// What a [`Permit`] needs of the guard that gave it.
pub trait Keeper {
    /// The guard's policy.
    type Policy: Policy;

    /// The guard's wait list.
    type List<'a>: WaitList;

    /// Runs `action` under the lock, with the time if `needs_time` says so, and then delivers any events.
    /// For `waiter`, see [`Waiting::new`].
    fn enter<T>(
        &self,
        waiter: Option<u64>,
        needs_time: impl FnOnce(&Self::Policy) -> bool,
        action: impl FnOnce(&mut Waiting<'_, Self::Policy, Self::List<'_>>, Option<Instant>) -> T,
    ) -> Option<T>;

    /// Like [`enter`](Self::enter), always with the time.
    #[inline]
    fn enter_timed<T>(
        &self,
        waiter: Option<u64>,
        action: impl FnOnce(&mut Waiting<'_, Self::Policy, Self::List<'_>>, Instant) -> T,
    ) -> Option<T> {
        self.enter(waiter, |_| true, |guard, now| action(guard, now.unwrap_or_default()))
    }

    /// Like [`enter_timed`](Self::enter_timed), for a step that cannot be left out.
    ///
    /// # Panics
    /// If it is called from inside the lock.
    #[inline]
    fn step<T>(
        &self,
        waiter: Option<u64>,
        action: impl FnOnce(&mut Waiting<'_, Self::Policy, Self::List<'_>>, Instant) -> T,
    ) -> T {
        self.enter_timed(waiter, action).expect("a shared guard was entered from inside its own lock")
    }
}

impl<P: Policy, L: Lock<Value = P>, C: Clock, O: Listener> Keeper for Locked<L, C, O> {
    type Policy = P;
    type List<'a> = L::List<'a>;

    // A ticket that passes between functions is copied through memory, which costs more than the decision.
    #[inline(always)]
    fn enter<T>(
        &self,
        waiter: Option<u64>,
        needs_time: impl FnOnce(&P) -> bool,
        action: impl FnOnce(&mut Waiting<'_, P, L::List<'_>>, Option<Instant>) -> T,
    ) -> Option<T> {
        let mut event = None;
        let result = self.lock.with(
            #[inline(always)]
            |policy, list| {
                let now = needs_time(policy).then(|| self.clock.now());
                let result = action(&mut Waiting::new(policy, list, waiter), now);
                if O::LISTENS {
                    event = policy.poll_event();
                }
                result
            },
        );
        if let Some(event) = event {
            self.deliver(event);
        }
        result
    }
}

impl<P: Policy, L: Lock<Value = P>, C: Clock, O: Listener> Locked<L, C, O> {
    #[cold]
    fn deliver(&self, first: Event) {
        core::iter::successors(Some(first), |_| self.lock.with(|policy, _| policy.poll_event()).flatten())
            .for_each(|event| self.listener.on_event(event));
    }

    /// Admits a call of cost 1 if it can start at once.
    #[inline(always)]
    pub fn try_acquire(&self) -> Result<Permit<'_, Self>, Refusal> {
        self.try_acquire_with(Call::new())
    }

    /// Admits this call if it can start at once.
    #[inline(always)]
    pub fn try_acquire_with(&self, call: Call<'_>) -> Result<Permit<'_, Self>, Refusal> {
        let mut decision = Err(Refusal::CONTENDED);
        self.enter(
            None,
            |policy| policy.needs_time(None),
            #[inline(always)]
            |guard, now| {
                guard.admit_now_into(now.unwrap_or_default(), &call, &mut decision);
                if let (Ok(ticket), None) = (&mut decision, now) {
                    // Should new settings ask for its latency after all, that comes out as zero.
                    ticket.start = Instant::MAX;
                }
            },
        );
        Ok(Permit::new(self, decision?))
    }

    /// Borrows a thing from the guard's [`Pool`](crate::Pool), if one can be had at once.
    pub fn try_loan(&self) -> Result<Loan<'_, Self>, Refusal>
    where
        P: Lender,
    {
        self.try_acquire()?.into_loan()
    }

    /// Runs `action` on the policy under the lock, with the time. Use it to read statistics, move a switch,
    /// feed a gauge, reconfigure, save or restore. Calls that are waiting then ask again, in case it changed anything.
    ///
    /// # Panics
    /// If it is called from inside itself. (Behind a mutex, that may deadlock instead.)
    pub fn with<T>(&self, action: impl FnOnce(&mut P, Instant) -> T) -> T {
        self.step(None, |guard, now| action(guard.guard_to_change(), now))
    }
}

#[cfg(feature = "defmt")]
impl<L: Lock<Value: defmt::Format + Clone>, C, O> defmt::Format for Locked<L, C, O> {
    fn format(&self, out: defmt::Formatter<'_>) {
        // A copy, so that logging happens outside the lock.
        defmt::write!(out, "{}", self.lock.with(|policy, _| policy.clone()));
    }
}
