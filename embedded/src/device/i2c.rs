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

impl<B: ErrorType, G> Guarded<Wired<B>, G, B::Error, OverI2c> {
    /// Guards an I2C bus that one device has to itself.
    pub const fn i2c(bus: B, guard: G) -> Self {
        Self::new(Wired::new(bus), guard, OverI2c)
    }
}

impl<B: ErrorType, const WAITING: usize> SharedBus<B, WAITING> {
    /// One I2C device's way to the bus, through its own guard.
    pub const fn i2c<G>(&self, guard: G) -> Guarded<&Self, G, B::Error, OverI2c> {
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
