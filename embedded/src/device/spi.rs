//! SPI devices behind a guard.

use core::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{self, OutputPin};
use embedded_hal::spi::{Error, ErrorType, Operation, SpiBus, SpiDevice};
use embedded_hal_async::delay::DelayNs as AsyncDelayNs;
use embedded_hal_async::spi::{SpiBus as AsyncSpiBus, SpiDevice as AsyncSpiDevice};
use embedded_hal_bus::spi::DeviceError;

use super::bus::{Access, SharedBus, Wired};
use super::chip_select::{ChipSelect, FromDeviceError};
use super::error::BusError;
use super::recovery::Recovery;
use super::transfer::{AsyncGuard, BlockingGuard};
use super::{Effect, Guarded, Method};

/// `S` is a [`ChipSelect`] on a shared bus, and `()` for a device that works its own.
#[derive(Debug)]
pub struct OverSpi<S>(S);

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

/// What [`SharedBus::try_spi`] gives, for a chip select `P` and a delay `D`.
pub type TrySharedSpi<'a, B, P, D, G, R = (), const WAITING: usize = 8> = Guarded<
    &'a SharedBus<B, WAITING>,
    G,
    DeviceError<<B as ErrorType>::Error, <P as digital::ErrorType>::Error>,
    OverSpi<ChipSelect<P, D>>,
    R,
>;

impl<B: ErrorType, const WAITING: usize> SharedBus<B, WAITING> {
    /// One SPI device on the bus, behind its own guard. `delay` serves a transaction's pauses.
    /// The chip select is released however a transaction ends.
    pub fn spi<P, D, G>(&self, chip_select: P, delay: D, guard: G) -> SharedSpi<'_, B, P, D, G, (), WAITING>
    where
        P: OutputPin<Error = Infallible>,
    {
        let Ok(select) = ChipSelect::new(chip_select, delay);
        Guarded::new(self, guard, OverSpi(select))
    }

    /// Like [`spi`](Self::spi), for a chip select that can fail, such as one on an I/O expander. A transfer's error
    /// is then a [`DeviceError`], which says whether the bus or the pin failed. A release that fails is tried again
    /// at once, and before this device's next transaction.
    ///
    /// # Errors
    /// The pin's, if it cannot be set high to begin with.
    pub fn try_spi<P: OutputPin, D, G>(
        &self,
        chip_select: P,
        delay: D,
        guard: G,
    ) -> Result<TrySharedSpi<'_, B, P, D, G, (), WAITING>, P::Error> {
        Ok(Guarded::new(self, guard, OverSpi(ChipSelect::new(chip_select, delay)?)))
    }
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

/// Writes the methods of the blocking trait or the async one. They share one route, to spare flash.
macro_rules! methods {
    ($route:ident $(, $async:ident $await:tt)?) => {
        $($async)? fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
            $route(self, Method::Transaction, operations)$(.$await)?
        }

        $($async)? fn read(&mut self, read: &mut [W]) -> Result<(), Self::Error> {
            $route(self, Method::Shorthand, &mut [Operation::Read(read)])$(.$await)?
        }

        $($async)? fn write(&mut self, write: &[W]) -> Result<(), Self::Error> {
            $route(self, Method::Shorthand, &mut [Operation::Write(write)])$(.$await)?
        }

        $($async)? fn transfer(&mut self, read: &mut [W], write: &[W]) -> Result<(), Self::Error> {
            $route(self, Method::Shorthand, &mut [Operation::Transfer(read, write)])$(.$await)?
        }

        $($async)? fn transfer_in_place(&mut self, words: &mut [W]) -> Result<(), Self::Error> {
            $route(self, Method::Shorthand, &mut [Operation::TransferInPlace(words)])$(.$await)?
        }
    };
}

macro_rules! transact {
    ($spi:ident, $method:ident, $operations:ident $(.$await:tt)?) => {
        match ($method, &mut *$operations) {
            (Method::Shorthand, [Operation::Read(read)]) => $spi.read(read)$(.$await)?,
            (Method::Shorthand, [Operation::Write(write)]) => $spi.write(write)$(.$await)?,
            (Method::Shorthand, [Operation::Transfer(read, write)]) => $spi.transfer(read, write)$(.$await)?,
            (Method::Shorthand, [Operation::TransferInPlace(words)]) => $spi.transfer_in_place(words)$(.$await)?,
            (_, operations) => $spi.transaction(operations)$(.$await)?,
        }
    };
}

fn blocking<A: Access<Bus: SpiDevice<W, Error = E>>, E, W: Copy + 'static>(
    device: &mut Guarded<A, impl BlockingGuard, E, OverSpi<()>, impl Recovery<A::Bus>>,
    method: Method,
    operations: &mut [Operation<'_, W>],
) -> Result<(), BusError<E>> {
    let (job, judge) = device.habits.job(effect(operations));
    Ok(device.route.blocking(job, |spi, _| transact!(spi, method, operations).map_err(judge))?)
}

async fn awaited<A: Access<Bus: AsyncSpiDevice<W, Error = E>>, E, W: Copy + 'static>(
    device: &mut Guarded<A, impl AsyncGuard, E, OverSpi<()>, impl Recovery<A::Bus>>,
    method: Method,
    operations: &mut [Operation<'_, W>],
) -> Result<(), BusError<E>> {
    let (job, judge) = device.habits.job(effect(operations));
    let work = async |spi: &mut A::Bus, _| transact!(spi, method, operations.await).map_err(judge);
    Ok(device.route.awaited(job, work).await?)
}

impl<A, G, E, R, W> SpiDevice<W> for Guarded<A, G, E, OverSpi<()>, R>
where
    A: Access<Bus: SpiDevice<W, Error = E>>,
    G: BlockingGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
{
    methods!(blocking);
}

impl<A, G, E, R, W> AsyncSpiDevice<W> for Guarded<A, G, E, OverSpi<()>, R>
where
    A: Access<Bus: AsyncSpiDevice<W, Error = E>>,
    G: AsyncGuard,
    E: Error,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
{
    methods!(awaited, async await);
}

impl<A, G, E, R, W, P, D> SpiDevice<W> for Guarded<A, G, E, OverSpi<ChipSelect<P, D>>, R>
where
    A: Access<Bus: SpiBus<W>>,
    G: BlockingGuard,
    E: Error + FromDeviceError<<A::Bus as ErrorType>::Error, P::Error>,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
    P: OutputPin,
    D: DelayNs,
{
    fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let ((job, judge), select) = (self.habits.job(effect(operations)), &mut self.kind.0);
        let judge = |error| judge(E::from_device_error(error));
        Ok(self.route.blocking(job, |bus, _| {
            select.device(bus).map_err(judge)?.transaction(operations).map_err(judge)
        })?)
    }
}

impl<A, G, E, R, W, P, D> AsyncSpiDevice<W> for Guarded<A, G, E, OverSpi<ChipSelect<P, D>>, R>
where
    A: Access<Bus: AsyncSpiBus<W>>,
    G: AsyncGuard,
    E: Error + FromDeviceError<<A::Bus as ErrorType>::Error, P::Error>,
    R: Recovery<A::Bus>,
    W: Copy + 'static,
    P: OutputPin,
    D: AsyncDelayNs,
{
    async fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        let ((job, judge), select) = (self.habits.job(effect(operations)), &mut self.kind.0);
        let judge = |error| judge(E::from_device_error(error));
        let work = async |bus: &mut A::Bus, _| {
            let mut device = select.device(bus).map_err(judge)?;
            device.transaction(operations).await.map_err(judge)
        };
        Ok(self.route.awaited(job, work).await?)
    }
}
