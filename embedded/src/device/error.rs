//! The error that a driver gets from a guarded bus.

use core::fmt;

use embedded_hal::{i2c, spi};
use embedded_storage::nor_flash::{NorFlashError, NorFlashErrorKind};
use weir_core::{Refusal, RunError};

/// Why a guarded transfer failed. It is a [`RunError`] that has the error traits of the buses.
/// Its `kind()` is that of the bus's last error, even if the retry after that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BusError<E> {
    /// The guard refused it, or a [`SharedBus`](crate::SharedBus) was busy and it could not wait. If that was a
    /// retry, this has the error of the attempt before.
    Refused(Refusal, Option<E>),
    /// Its last attempt gave this error.
    Failed(E),
    /// It was cut short at a deadline.
    TimedOut,
}

impl<E> From<RunError<E>> for BusError<E> {
    fn from(error: RunError<E>) -> Self {
        match error {
            RunError::Refused(refusal, last_error) => Self::Refused(refusal, last_error),
            RunError::Failed(error) => Self::Failed(error),
            _ => Self::TimedOut,
        }
    }
}

impl<E: fmt::Debug> fmt::Display for BusError<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal, None) => refusal.fmt(out),
            Self::Refused(refusal, Some(error)) => {
                write!(out, "failed: {error:?}, and the retry was {refusal}")
            }
            Self::Failed(error) => write!(out, "failed: {error:?}"),
            Self::TimedOut => out.write_str("timed out"),
        }
    }
}

impl<E: fmt::Debug> core::error::Error for BusError<E> {}

impl<E> BusError<E> {
    /// The error of the last attempt that was made, if that gave one.
    const fn last_error(&self) -> Option<&E> {
        match self {
            Self::Refused(_, error) => error.as_ref(),
            Self::Failed(error) => Some(error),
            Self::TimedOut => None,
        }
    }
}

impl<E: i2c::Error> i2c::Error for BusError<E> {
    fn kind(&self) -> i2c::ErrorKind {
        self.last_error().map_or(i2c::ErrorKind::Other, E::kind)
    }
}

impl<E: spi::Error> spi::Error for BusError<E> {
    fn kind(&self) -> spi::ErrorKind {
        self.last_error().map_or(spi::ErrorKind::Other, E::kind)
    }
}

impl<E: embedded_io::Error> embedded_io::Error for BusError<E> {
    fn kind(&self) -> embedded_io::ErrorKind {
        match self {
            Self::TimedOut => embedded_io::ErrorKind::TimedOut,
            _ => self.last_error().map_or(embedded_io::ErrorKind::Other, E::kind),
        }
    }
}

impl<E: NorFlashError> NorFlashError for BusError<E> {
    fn kind(&self) -> NorFlashErrorKind {
        self.last_error().map_or(NorFlashErrorKind::Other, E::kind)
    }
}
