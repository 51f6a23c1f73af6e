//! Weir for firmware: guards that tasks can await, and wrappers that put a guard on a bus. There is no heap.
//!
//! ```
//! use embedded_hal_async::i2c::I2c;
//! use weir_embedded::{AsyncShared, CountBreaker, Duration, Guarded, Retry, Timeout};
//!
//! static SENSOR: AsyncShared<(Retry, CountBreaker<8>, Timeout)> =
//!     AsyncShared::new((Retry::new(2), CountBreaker::new(), Timeout::new(Duration::from_millis(10))));
//!
//! /// Give this to the sensor's driver in place of the bus.
//! fn guarded(bus: impl I2c) -> impl I2c {
//!     Guarded::i2c(bus, &SENSOR)
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | decide at once, in a task or an interrupt | [`Shared`], on [`EmbassyClock`] or your own [`CounterClock`] |
//! | wait, queue, time out, retry and fall back | [`AsyncShared`] |
//! | guard an I2C or SPI device, pace a writer, or budget flash wear | [`Guarded`], [`SharedBus`] |
//! | drain what an interrupt produces, at a rate | [`PacedChannel`] |
//! | keep a log from flooding | [`throttled!`] |
//! | outlive sleep, or a reset | [`Snapshot`], [`Backoff`] |
//! | change a limit in the field | `message`, with the `postcard` feature |
//!
//! All of [`weir_core`] is re-exported. The application chooses the `critical-section` implementation and, if it
//! uses [`EmbassyClock`], the time driver and its tick rate. The `defmt` feature makes every type loggable.
//! Without the default `embassy-time` feature, bring a [`Clock`] and an [`AsyncSleep`] of your own.

#![no_std]

mod channel;
mod clock;
mod device;
#[cfg(feature = "embassy-time")]
mod embassy;
#[cfg(feature = "postcard")]
pub mod message;
mod running;
mod shared;
mod throttle;
mod wait_list;
mod waits;
mod wakers;

#[doc(no_inline)]
pub use embedded_hal_bus::spi::DeviceError;
#[doc(no_inline)]
pub use weir_core::*;

pub use crate::channel::PacedChannel;
pub use crate::clock::{AsyncSleep, EmbassyClock};
pub use crate::device::flash::GuardedFlash;
pub use crate::device::i2c::{GuardedI2c, SharedI2c};
pub use crate::device::recovery::{RecoveryFn, Trouble};
pub use crate::device::spi::{GuardedSpi, SharedSpi, TrySharedSpi};
pub use crate::device::{Guarded, bus::SharedBus, error::BusError, writer::GuardedWriter};
pub use crate::shared::AsyncShared;
pub use crate::throttle::Throttle;

/// Implements `Debug` and `defmt::Format` as a type's name alone, where its parts need have neither.
macro_rules! shown_by_name {
    ($name:ident<$($argument:ident),+>, $($parameters:tt)+) => {
        impl<$($parameters)+> core::fmt::Debug for $name<$($argument),+> {
            fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                out.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }

        #[cfg(feature = "defmt")]
        impl<$($parameters)+> defmt::Format for $name<$($argument),+> {
            fn format(&self, out: defmt::Formatter<'_>) {
                defmt::write!(out, "{=str}", stringify!($name));
            }
        }
    };
}

use shown_by_name;
