//! A device behind a guard: what I2C, SPI, writers and flash have in common.

pub(crate) mod bus;
mod chip_select;
pub(crate) mod error;
pub(crate) mod flash;
pub(crate) mod i2c;
pub(crate) mod recovery;
pub(crate) mod spi;
mod transfer;
pub(crate) mod writer;

use weir_core::{Attempt, Call, Duration, Fault, RunError};

use self::bus::{Access, Wired};
use self::recovery::{Awaited, Blocking, Recovery, Trouble};
use self::transfer::{AsyncGuard, BlockingGuard, Job, Route};
use crate::shown_by_name;

/// A bus behind a guard. It has the trait of the bus, so a driver takes it in the bus's place.
///
/// | For | That it owns | On a [`SharedBus`](crate::SharedBus) |
/// |---|---|---|
/// | `I2c` | [`Guarded::i2c`] | [`SharedBus::i2c`](crate::SharedBus::i2c) |
/// | `SpiDevice` | [`Guarded::spi`] | [`SharedBus::spi`](crate::SharedBus::spi), [`try_spi`](crate::SharedBus::try_spi) |
/// | `Write` | [`Guarded::writer`] | |
/// | `NorFlash` | [`Guarded::flash`] | |
///
/// With an [`AsyncShared`](crate::AsyncShared) guard it has both the async trait and the blocking one, and with a
/// [`Shared`](crate::Shared) guard the blocking one. A blocking transfer cannot be cut short: give the breaker a
/// `slow_call`, and the bus a timeout of its own.
///
/// Name its type through [`GuardedI2c`](crate::GuardedI2c) and the like. Each transaction is one call
/// through the guard. Only reads are retried: a transaction that ends in a read, and
/// writes nothing after its first operation, which names the register.
///
/// ```
/// use embedded_hal::i2c::{Error, ErrorKind, I2c};
/// use weir_embedded::{CountBreaker, EmbassyClock, Guarded, Retry, Shared};
///
/// static EEPROM: Shared<(Retry, CountBreaker<8>), EmbassyClock> = Shared::new((Retry::new(3), CountBreaker::new()));
///
/// # fn clock_out_held_line<B>(_: &mut B) {}
/// fn guarded(bus: impl I2c) -> impl I2c {
///     Guarded::i2c(bus, &EEPROM)
///         // An EEPROM does not answer while it is busy writing.
///         .failures(|error| !matches!(error.kind(), ErrorKind::NoAcknowledge(_)))
///         .recover(|bus, _trouble| clock_out_held_line(bus))
/// }
/// ```
pub struct Guarded<A, G, E, K, R = ()> {
    route: Route<A, G, R>,
    habits: Habits<E>,
    kind: K,
}

/// How a device's transfers and their errors are treated.
struct Habits<E> {
    call: Call<'static>,
    is_failure: fn(&E) -> bool,
    retries_writes: bool,
}

impl<E> Habits<E> {
    /// The job for a transfer, and what to make of its error.
    fn job<T>(&self, effect: Effect) -> (Job<T>, impl Fn(E) -> Fault<E> + Copy) {
        let may_repeat = effect == Effect::Reads || (effect == Effect::Writes && self.retries_writes);
        let judge = move |error| match ((self.is_failure)(&error), may_repeat) {
            (false, _) => Fault::ignored(error),
            (true, false) => Fault::fatal(error),
            (true, true) => error.into(),
        };
        (Job { may_repeat, ..Job::new(self.call) }, judge)
    }
}

/// Which of its trait's methods the driver called. The bus gets the same one, since many HALs have other code for each.
#[derive(Clone, Copy)]
enum Method {
    Transaction,
    /// One such as `read` or `write`. The operations show which.
    Shorthand,
}

/// What it would mean to make a transfer twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    Writes,
    /// What it sends is overwritten by what it receives, so it cannot be sent again.
    Overwrites,
}

impl Effect {
    /// The effect of a transaction's operations together.
    fn of(operations: impl Iterator<Item = Self>) -> Self {
        let mut whole = Self::Writes;
        let mut writes_data = false;
        for (index, effect) in operations.enumerate() {
            if effect == Self::Overwrites {
                return effect;
            }
            writes_data |= index > 0 && effect == Self::Writes;
            whole = effect;
        }
        if writes_data { Self::Writes } else { whole }
    }
}

impl<A, G, E, K> Guarded<A, G, E, K> {
    const fn new(access: A, guard: G, kind: K) -> Self {
        let habits = Habits { call: Call::new(), is_failure: |_| true, retries_writes: false };
        Self { route: Route { access, guard, recovery: () }, habits, kind }
    }
}

impl<A: Access, G, E, K, R> Guarded<A, G, E, K, R> {
    /// Says which errors count against the device: by default, all. The others go straight back to the driver.
    #[must_use]
    pub const fn failures(mut self, is_failure: fn(&E) -> bool) -> Self {
        self.habits.is_failure = is_failure;
        self
    }

    /// Retries writes too. Use it only where a write that lands twice does no harm. An SPI transfer in place is
    /// still never retried, since what it sent has been overwritten.
    #[must_use]
    pub const fn retry_writes(mut self) -> Self {
        self.habits.retries_writes = true;
        self
    }

    /// Makes each transfer a call like this one, to give it a priority or a limit on waiting.
    #[must_use]
    pub const fn calls(mut self, call: Call<'static>) -> Self {
        self.habits.call = call;
        self
    }

    /// Runs `step`, holding the bus, before a retry or a probe, and before the first transfer after one that failed
    /// or was cut short. Its time is not counted against the device.
    ///
    /// On a shared bus give each device a step, so that whichever comes next clears what another left behind.
    pub fn recover<F: FnMut(&mut A::Bus, Trouble)>(self, step: F) -> Guarded<A, G, E, K, Blocking<F>> {
        self.with_recovery(Blocking(step))
    }

    /// Like [`recover`](Self::recover), for a step that is awaited. After `limit` it is dropped, and the
    /// attempt goes ahead.
    ///
    /// It is for async drivers. A program that makes a blocking transfer with it does not build:
    ///
    /// ```compile_fail,E0080
    /// # use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, Operation};
    /// # use weir_embedded::*;
    /// # struct Bus;
    /// # impl ErrorType for Bus { type Error = ErrorKind; }
    /// # impl I2c for Bus { fn transaction(&mut self, _: u8, _: &mut [Operation]) -> Result<(), ErrorKind> { Ok(()) } }
    /// # let guard = Shared::with_clock(Retry::new(2), ManualClock::new());
    /// let mut bus = Guarded::i2c(Bus, &guard).recover_within(Duration::from_millis(100), async |_, _| {});
    /// _ = embedded_hal::i2c::I2c::read(&mut bus, 0x48, &mut [0]);
    /// ```
    pub fn recover_within<F>(self, limit: Duration, step: F) -> Guarded<A, G, E, K, Awaited<F, true>>
    where
        F: AsyncFnMut(&mut A::Bus, Trouble),
    {
        self.with_recovery(Awaited(step, limit))
    }

    /// Like [`recover_within`](Self::recover_within), except that a blocking transfer builds, and skips the step.
    #[deprecated = "a blocking driver skips this step: use `recover` for one, and `recover_within` for an async driver"]
    pub fn recover_async<F>(self, limit: Duration, step: F) -> Guarded<A, G, E, K, Awaited<F>>
    where
        F: AsyncFnMut(&mut A::Bus, Trouble),
    {
        self.with_recovery(Awaited(step, limit))
    }

    fn with_recovery<S>(self, recovery: S) -> Guarded<A, G, E, K, S> {
        let Self { route: Route { access, guard, .. }, habits, kind } = self;
        Guarded { route: Route { access, guard, recovery }, habits, kind }
    }
}

impl<A: Access, G, E, K, R: Recovery<A::Bus>> Guarded<A, G, E, K, R> {
    /// Makes a whole reading one call through the guard, holding the bus throughout. `work` gets the bus itself, and
    /// should set the device up again when [`Attempt::should_recover`] says so. All of it is retried, writes too.
    pub async fn run<T, F>(
        &mut self,
        work: impl AsyncFnMut(&mut A::Bus, Attempt) -> Result<T, Fault<F>>,
    ) -> Result<T, RunError<F>>
    where
        G: AsyncGuard,
    {
        self.route.awaited(Job::new(self.habits.call), work).await
    }

    /// Like [`run`](Self::run), for blocking code.
    pub fn run_blocking<T, F>(
        &mut self,
        work: impl FnMut(&mut A::Bus, Attempt) -> Result<T, Fault<F>>,
    ) -> Result<T, RunError<F>>
    where
        G: BlockingGuard,
    {
        self.route.blocking(Job::new(self.habits.call), work)
    }
}

impl<B, G, E, K, R> Guarded<Wired<B>, G, E, K, R> {
    /// The bus that it owns, with no guard.
    pub const fn inner(&mut self) -> &mut B {
        &mut self.route.access.bus
    }

    /// Gives back the bus that it owns.
    pub fn into_inner(self) -> B {
        self.route.access.bus
    }
}

shown_by_name!(Guarded<A, G, E, K, R>, A, G, E, K, R);
