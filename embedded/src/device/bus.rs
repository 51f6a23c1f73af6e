//! How a device gets hold of its bus: it owns it, or queues for it.

use core::ops::DerefMut;

use weir_core::internal::Keeper;
use weir_core::{Call, Clock, Guard, Instant, Permit, Pool, Queued, Refusal};

use crate::{AsyncShared, AsyncSleep, shown_by_name};

/// A bus, and whether its last transfer may have left it in a bad state.
#[derive(Debug)]
pub struct Wired<B> {
    pub(super) bus: B,
    pub(super) is_suspect: bool,
}

impl<B> Wired<B> {
    pub(super) const fn new(bus: B) -> Self {
        Self { bus, is_suspect: false }
    }
}

pub trait Access {
    type Bus;

    /// Takes the bus if it is free, and no other device waits for it.
    fn try_hold(&mut self) -> Result<impl DerefMut<Target = Wired<Self::Bus>>, Refusal>;

    /// Waits for the device's turn.
    fn hold(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Wired<Self::Bus>>, Refusal>>;
}

impl<B> Access for Wired<B> {
    type Bus = B;

    fn try_hold(&mut self) -> Result<impl DerefMut<Target = Self>, Refusal> {
        Ok(self)
    }

    async fn hold(&mut self) -> Result<impl DerefMut<Target = Self>, Refusal> {
        Ok(self)
    }
}

/// Access for a blocking transfer, which never waits: the device that has the bus could not run meanwhile.
pub struct AtOnce<'a, A>(pub &'a mut A);

impl<A: Access> Access for AtOnce<'_, A> {
    type Bus = A::Bus;

    fn try_hold(&mut self) -> Result<impl DerefMut<Target = Wired<A::Bus>>, Refusal> {
        self.0.try_hold()
    }

    async fn hold(&mut self) -> Result<impl DerefMut<Target = Wired<A::Bus>>, Refusal> {
        self.0.try_hold()
    }
}

/// The queue for a bus has no deadlines, and so needs no time.
struct Timeless;

impl Clock for Timeless {
    fn now(&self) -> Instant {
        Instant::ZERO
    }
}

impl AsyncSleep for Timeless {
    fn wait_until(&self, _: Instant) -> impl Future<Output = ()> {
        core::future::pending()
    }
}

/// An I2C or SPI bus that several [`Guarded`](crate::Guarded) devices take turns on, in order of arrival.
///
/// A device holds it for one attempt, and not through the pause before a retry. The wait for it counts towards
/// neither the device's timeout nor its latency. A transfer is refused as
/// [`BulkheadFull`](crate::Reason::BulkheadFull) if `WAITING` others already wait, or if it is a blocking one and
/// the bus is held.
///
/// ```
/// use embedded_hal_async::i2c::I2c;
/// use weir_embedded::{AsyncShared, CountBreaker, Duration, SharedBus, Timeout};
///
/// type Sensor = AsyncShared<(CountBreaker<8>, Timeout)>;
/// static SENSORS: [Sensor; 2] =
///     [const { AsyncShared::new((CountBreaker::new(), Timeout::new(Duration::from_millis(10)))) }; 2];
///
/// async fn read_both(i2c: impl I2c) {
///     let bus: SharedBus<_> = SharedBus::new(i2c);
///     let (mut first, mut second) = (bus.i2c(&SENSORS[0]), bus.i2c(&SENSORS[1]));
///     _ = embassy_futures::join::join(first.read(0x48, &mut [0; 2]), second.read(0x49, &mut [0; 2])).await;
/// }
/// ```
pub struct SharedBus<B, const WAITING: usize = 8>(AsyncShared<Queued<Pool<Wired<B>, 1>, WAITING>, Timeless>);

impl<B, const WAITING: usize> SharedBus<B, WAITING> {
    /// Shares a bus. To give it to several tasks, put it in a `StaticCell`.
    pub fn new(bus: B) -> Self {
        Self(AsyncShared::with_clock(Queued::new(Pool::new([Wired::new(bus)])), Timeless))
    }
}

impl<B, const WAITING: usize> Access for &SharedBus<B, WAITING> {
    type Bus = B;

    /// `Queued` itself refuses a call that would jump the queue. `try_loan` would link the wait list, to say the same.
    fn try_hold(&mut self) -> Result<impl DerefMut<Target = Wired<B>>, Refusal> {
        let ticket = self.0.step(None, |queue, now| queue.admit(now, &Call::new()))?;
        Permit::new(&*self.0, ticket).into_loan()
    }

    fn hold(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Wired<B>>, Refusal>> {
        self.0.loan(Call::new())
    }
}

shown_by_name!(SharedBus<B, WAITING>, B, const WAITING: usize);
