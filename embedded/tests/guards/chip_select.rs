//! Chip selects that can fail.

use embedded_hal::digital::{self, ErrorKind::Other};
use embedded_hal::spi::{Error, ErrorKind, SpiDevice};
use embedded_hal_bus::spi::NoDelay;

use crate::mocks::{Mock, Reply::*};
use crate::*;

/// A pin on an I/O expander. It notes every write in the bus's history.
struct Expander {
    bus: Mock,
    writes: u32,
    /// The writes that fail, counted from 0.
    faults: &'static [u32],
}

fn expander(bus: &Mock, faults: &'static [u32]) -> Expander {
    Expander { bus: bus.clone(), writes: 0, faults }
}

impl Expander {
    fn write(&mut self, done: &'static str, failed: &'static str) -> Result<(), digital::ErrorKind> {
        let fails = self.faults.contains(&self.writes);
        self.writes += 1;
        self.bus.note(if fails { failed } else { done });
        if fails { Err(Other) } else { Ok(()) }
    }
}

impl digital::ErrorType for Expander {
    type Error = digital::ErrorKind;
}

impl digital::OutputPin for Expander {
    fn set_low(&mut self) -> Result<(), Self::Error> {
        self.write("low", "(low)")
    }

    fn set_high(&mut self) -> Result<(), Self::Error> {
        self.write("high", "(high)")
    }
}

const PIN_FAILED: Result<(), BusError<DeviceError<ErrorKind, digital::ErrorKind>>> =
    Err(BusError::Failed(DeviceError::Cs(Other)));

#[test]
fn a_pin_that_cannot_be_set_high_gives_no_device() {
    let (mock, guard) = (Mock::default(), blocking(retry(1)));
    let bus = SharedBus::<_>::new(mock.clone());
    assert_eq!(bus.try_spi(expander(&mock, &[0]), NoDelay, &guard).unwrap_err(), Other);
}

#[test]
fn an_error_says_whether_the_pin_or_the_bus_failed_and_the_pin_is_released_after_both() {
    let (mock, guard) = (Mock::new([Fail]), blocking(retry(1)));
    let bus = SharedBus::<_>::new(mock.clone());
    let mut device: TrySharedSpi<_, _, _, _> = bus.try_spi(expander(&mock, &[1]), NoDelay, &guard).unwrap();
    let results = [(); 3].map(|()| device.write(&[1]));
    assert_eq!(results, [PIN_FAILED, Err(BusError::Failed(DeviceError::Spi(ErrorKind::Overrun))), Ok(())]);
    assert_eq!(results[0].unwrap_err().kind(), ErrorKind::ChipSelectFault);
    assert_eq!(mock.history().join(" "), "high (low) high low fail high low succeed high");
}

#[test]
fn a_read_whose_pin_fails_is_retried() {
    let (mock, guard) = (Mock::default(), blocking(retry(2)));
    let bus = SharedBus::<_>::new(mock.clone());
    assert_eq!(bus.try_spi(expander(&mock, &[1]), NoDelay, &guard).unwrap().read(&mut [0]), Ok(()));
    assert_eq!(mock.history().join(" "), "high (low) high low succeed high");
}

#[test]
fn no_transaction_begins_until_a_pin_that_was_left_low_is_released() {
    let (mock, guard) = (Mock::default(), blocking(retry(1)));
    let bus = SharedBus::<_>::new(mock.clone());
    let mut device = bus.try_spi(expander(&mock, &[2, 3, 4, 5]), NoDelay, &guard).unwrap();
    assert_eq!([(); 3].map(|()| device.write(&[1])), [PIN_FAILED, PIN_FAILED, Ok(())]);
    assert_eq!(
        mock.history().join(" "),
        "high low succeed (high) (high) (high) (high) high low succeed high"
    );
}

#[tokio::test(start_paused = true)]
async fn a_pin_is_released_when_its_transaction_times_out_or_is_dropped() {
    use embedded_hal_async::spi::SpiDevice;

    let (mock, guard) = (Mock::new([Slowly(20), Slowly(20)]), shared(Timeout::new(ms(10))));
    let bus = SharedBus::<_>::new(mock.clone());
    let mut device = bus.try_spi(expander(&mock, &[5]), NoDelay, &guard).unwrap();
    assert_eq!(SpiDevice::write(&mut device, &[1]).await, Err(BusError::TimedOut));
    assert_eq!(polled_at_most(1, SpiDevice::write(&mut device, &[1])).await, None);
    assert_eq!(SpiDevice::write(&mut device, &[1]).await, PIN_FAILED);
    assert_eq!(mock.history().join(" "), "high low succeed high low succeed high (low) high");
}
