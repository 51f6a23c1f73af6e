//! The chip select of a device on a shared SPI bus.

use core::convert::Infallible;

use embedded_hal::digital::{ErrorType, OutputPin};
use embedded_hal_bus::spi::{DeviceError, ExclusiveDevice};

#[derive(Debug)]
pub struct ChipSelect<P, D> {
    pin: P,
    /// Whether the pin is known to be high. On an I/O expander, each needless write is a transfer.
    is_high: bool,
    delay: D,
}

/// The bus and the pin, for one transaction.
type Device<'a, B, P, D> = ExclusiveDevice<B, Released<'a, P>, &'a mut D>;

impl<P: OutputPin, D> ChipSelect<P, D> {
    pub(super) fn new(mut pin: P, delay: D) -> Result<Self, P::Error> {
        pin.set_high()?;
        Ok(Self { pin, is_high: true, delay })
    }

    /// It fails if the pin was left low, and still cannot be released.
    pub(super) fn device<B, E>(&mut self, bus: B) -> Result<Device<'_, B, P, D>, DeviceError<E, P::Error>> {
        let Self { pin, is_high, delay } = self;
        ExclusiveDevice::new(bus, Released { pin, is_high }, delay).map_err(DeviceError::Cs)
    }
}

/// A chip select that is released when it is dropped. Left low, its device would garble the others' transfers.
pub(super) struct Released<'a, P: OutputPin> {
    pin: &'a mut P,
    is_high: &'a mut bool,
}

impl<P: OutputPin> ErrorType for Released<'_, P> {
    type Error = P::Error;
}

impl<P: OutputPin> OutputPin for Released<'_, P> {
    fn set_low(&mut self) -> Result<(), P::Error> {
        // A write that fails may still have reached the pin.
        *self.is_high = false;
        self.pin.set_low()
    }

    fn set_high(&mut self) -> Result<(), P::Error> {
        if !*self.is_high {
            self.pin.set_high()?;
            *self.is_high = true;
        }
        Ok(())
    }
}

impl<P: OutputPin> Drop for Released<'_, P> {
    fn drop(&mut self) {
        _ = self.set_high();
    }
}

/// The error of a device whose bus fails with `B`, and its pin with `P`.
pub trait FromDeviceError<B, P> {
    fn from_device_error(error: DeviceError<B, P>) -> Self;
}

/// Where the pin cannot fail, the bus's own error will do.
impl<B> FromDeviceError<B, Infallible> for B {
    fn from_device_error(DeviceError::Spi(error): DeviceError<B, Infallible>) -> Self {
        error
    }
}

impl<B, P> FromDeviceError<B, P> for DeviceError<B, P> {
    fn from_device_error(error: Self) -> Self {
        error
    }
}
