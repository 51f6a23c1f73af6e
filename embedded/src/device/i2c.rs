//! I2C behind a guard.

use embedded_hal::i2c::{AddressMode, Error, ErrorType, I2c, Operation};
use embedded_hal_async::i2c::I2c as AsyncI2c;

use super::bus::{Access, SharedBus, Wired};
use super::error::BusError;
use super::recovery::Recovery;
use super::transfer::{AsyncGuard, BlockingGuard};
use super::{Effect, Guarded};

#[derive(Debug)]
pub struct OverI2c;

/// What [`Guarded::i2c`] gives, for a struct's field or a task's argument. `R` is a
/// [`RecoveryFn`](crate::RecoveryFn), if it has one.
///
/// ```
/// use embedded_hal::i2c::I2c;
/// use weir_embedded::{AsyncShared, CountBreaker, Guarded, GuardedI2c, RecoveryFn, Trouble};
///
/// type Guard = &'static AsyncShared<CountBreaker<8>>;
///
/// struct Thermometer<B: I2c>(GuardedI2c<B, Guard, RecoveryFn<B>>);
///
/// fn thermometer<B: I2c>(bus: B, guard: Guard, unstick: fn(&mut B, Trouble)) -> Thermometer<B> {
///     Thermometer(Guarded::i2c(bus, guard).recover(unstick))
/// }
/// ```
pub type GuardedI2c<B, G, R = ()> = Guarded<Wired<B>, G, <B as ErrorType>::Error, OverI2c, R>;

/// What [`SharedBus::i2c`] gives.
pub type SharedI2c<'a, B, G, R = (), const WAITING: usize = 8> =
    Guarded<&'a SharedBus<B, WAITING>, G, <B as ErrorType>::Error, OverI2c, R>;

impl<B: ErrorType, G> GuardedI2c<B, G> {
    /// Guards an I2C bus that one device has to itself.
    pub const fn i2c(bus: B, guard: G) -> Self {
        Self::new(Wired::new(bus), guard, OverI2c)
    }
}

impl<B: ErrorType, const WAITING: usize> SharedBus<B, WAITING> {
    /// One I2C device's way to the bus, through its own guard.
    pub const fn i2c<G>(&self, guard: G) -> SharedI2c<'_, B, G, (), WAITING> {
        Guarded::new(self, guard, OverI2c)
    }
}

fn effect(operations: &[Operation<'_>]) -> Effect {
    Effect::of(operations.iter().map(|operation| match operation {
        Operation::Read(_) => Effect::Reads,
        Operation::Write(_) => Effect::Writes,
    }))
}

impl<A, G, E: Error, R> ErrorType for Guarded<A, G, E, OverI2c, R> {
    type Error = BusError<E>;
}

/// Many HALs have faster code for these than for a list of operations, and some have no other.
macro_rules! transact {
    ($bus:ident, $address:ident, $operations:ident $(.$await:tt)?) => {
        match $operations {
            [Operation::Read(read)] => $bus.read($address, read)$(.$await)?,
            [Operation::Write(write)] => $bus.write($address, write)$(.$await)?,
            [Operation::Write(write), Operation::Read(read)] => $bus.write_read($address, write, read)$(.$await)?,
            _ => $bus.transaction($address, $operations)$(.$await)?,
        }
    };
}

impl<A, G, E, R, M> I2c<M> for Guarded<A, G, E, OverI2c, R>
where
    A: Access<Bus: I2c<M, Error = E>>,
    G: BlockingGuard,
    E: Error,
    R: Recovery<A::Bus>,
    M: AddressMode + Copy,
{
    fn transaction(&mut self, address: M, operations: &mut [Operation<'_>]) -> Result<(), Self::Error> {
        let (job, judge) = self.habits.job(effect(operations));
        Ok(self.route.blocking(job, |bus, _| transact!(bus, address, operations).map_err(judge))?)
    }
}

impl<A, G, E, R, M> AsyncI2c<M> for Guarded<A, G, E, OverI2c, R>
where
    A: Access<Bus: AsyncI2c<M, Error = E>>,
    G: AsyncGuard,
    E: Error,
    R: Recovery<A::Bus>,
    M: AddressMode + Copy,
{
    async fn transaction(&mut self, address: M, operations: &mut [Operation<'_>]) -> Result<(), Self::Error> {
        let (job, judge) = self.habits.job(effect(operations));
        Ok(self
            .route
            .awaited(job, async |bus, _| transact!(bus, address, operations.await).map_err(judge))
            .await?)
    }
}
