//! SPI devices behind a guard.

use core::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{self, OutputPin};
use embedded_hal::spi::{Error, ErrorType, Operation, SpiBus, SpiDevice};
use embedded_hal_async::delay::DelayNs as AsyncDelayNs;
use embedded_hal_async::spi::{SpiBus as AsyncSpiBus, SpiDevice as AsyncSpiDevice};
use embedded_hal_bus::spi::{DeviceError, ExclusiveDevice};

use super::bus::{Access, SharedBus, Wired};
use super::error::BusError;
use super::recovery::Recovery;
use super::transfer::{AsyncGuard, BlockingGuard};
use super::{Effect, Guarded};

/// `S` is a [`ChipSelect`] on a shared bus, and `()` for a device that works its own.
#[derive(Debug)]
pub struct OverSpi<S>(S);

#[derive(Debug)]
pub struct ChipSelect<P, D>(P, D);

impl<D: ErrorType, G> GuardedSpi<D, G> {
    /// Guards an SPI device. A timeout drops its transaction, and not every `SpiDevice` then releases its
    /// chip select; [`SharedBus::spi`] does.
    pub const fn spi(device: D, guard: G) -> Self {
        Self::new(Wired::new(device), guard, OverSpi(()))
    }
}

/// What [`Guarded::spi`] gives. `R` is a [`RecoveryFn`](crate::RecoveryFn), if it has one.
pub type GuardedSpi<D, G, R = ()> = Guarded<Wired<D>, G, <D as ErrorType>::Error, OverSpi<()>, R>;

/// What [`SharedBus::spi`] gives, for a chip select `P` and a delay `D`.
pub type SharedSpi<'a, B, P, D, G, R = (), const WAITING: usize = 8> =
    Guarded<&'a SharedBus<B, WAITING>, G, <B as ErrorType>::Error, OverSpi<ChipSelect<P, D>>, R>;

impl<B: ErrorType, const WAITING: usize> SharedBus<B, WAITING> {
    /// One SPI device on the bus, behind its own guard. `delay` serves a transaction's pauses.
    /// The chip select is released however a transaction ends.
    pub fn spi<P, D, G>(
        &self,
        mut chip_select: P,
        delay: D,
        guard: G,
    ) -> SharedSpi<'_, B, P, D, G, (), WAITING>
    where
        P: OutputPin<Error = Infallible>,
    {
        let Ok(()) = chip_select.set_high();
        Guarded::new(self, guard, OverSpi(ChipSelect(chip_select, delay)))
    }
}

/// A chip select that is released when it is dropped. Left low, its device would garble the others' transfers.
struct Released<'a, P: OutputPin>(&'a mut P);

impl<P: OutputPin> digital::ErrorType for Released<'_, P> {
    type Error = P::Error;
}

impl<P: OutputPin> OutputPin for Released<'_, P> {
    fn set_low(&mut self) -> Result<(), P::Error> {
        self.0.set_low()
    }

    fn set_high(&mut self) -> Result<(), P::Error> {
        self.0.set_high()
    }
}

impl<P: OutputPin> Drop for Released<'_, P> {
    fn drop(&mut self) {
        _ = self.set_high();
    }
}

impl<P: OutputPin<Error = Infallible>, D> ChipSelect<P, D> {
    fn device<B>(&mut self, bus: B) -> ExclusiveDevice<B, Released<'_, P>, &mut D> {
        let Ok(device) = ExclusiveDevice::new(bus, Released(&mut self.0), &mut self.1);
        device
    }
}

fn bus_error<E>(error: DeviceError<E, Infallible>) -> E {
    let DeviceError::Spi(error) = error;
    error
}

fn effect<W>(operations: &[Operation<'_, W>]) -> Effect {
    Effect::of(operations.iter().filter_map(|operation| match operation {
        Operation::Read(_) => Some(Effect::Reads),
        Operation::Write(_) | Operation::Transfer(..) => Some(Effect::Writes),
        Operation::TransferInPlace(_) => Some(Effect::Overwrites),
        Operation::DelayNs(_) => None,
    }))
}

impl<A, G, E: Error, S, R> ErrorType for Guarded<A, G, E, OverSpi<S>, R> {
    type Error = BusError<E>;
}

impl<A, G, E, R, W> SpiDevice<W> for Guarded<A, G, E, OverSpi<()>, R>
where
    A: Access<Bus: SpiDevice<W, Error = E>>,
    G: BlockingGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
{
    fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let (job, judge) = self.habits.job(effect(operations));
        Ok(self.route.blocking(job, |device, _| device.transaction(operations).map_err(judge))?)
    }
}

impl<A, G, E, R, W> AsyncSpiDevice<W> for Guarded<A, G, E, OverSpi<()>, R>
where
    A: Access<Bus: AsyncSpiDevice<W, Error = E>>,
    G: AsyncGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
{
    async fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let (job, judge) = self.habits.job(effect(operations));
        Ok(self
            .route
            .awaited(job, async |device, _| device.transaction(operations).await.map_err(judge))
            .await?)
    }
}

impl<A, G, E, R, W, P, D> SpiDevice<W> for Guarded<A, G, E, OverSpi<ChipSelect<P, D>>, R>
where
    A: Access<Bus: SpiBus<W, Error = E>>,
    G: BlockingGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
    P: OutputPin<Error = Infallible>,
    D: DelayNs,
{
    fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let ((job, judge), select) = (self.habits.job(effect(operations)), &mut self.kind.0);
        Ok(self.route.blocking(job, |bus, _| {
            select.device(bus).transaction(operations).map_err(bus_error).map_err(judge)
        })?)
    }
}

impl<A, G, E, R, W, P, D> AsyncSpiDevice<W> for Guarded<A, G, E, OverSpi<ChipSelect<P, D>>, R>
where
    A: Access<Bus: AsyncSpiBus<W, Error = E>>,
    G: AsyncGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
    P: OutputPin<Error = Infallible>,
    D: AsyncDelayNs,
{
    async fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let ((job, judge), select) = (self.habits.job(effect(operations)), &mut self.kind.0);
        let work = async |bus: &mut A::Bus, _| {
            select.device(bus).transaction(operations).await.map_err(bus_error).map_err(judge)
        };
        Ok(self.route.awaited(job, work).await?)
    }
}
