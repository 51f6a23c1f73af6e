//! A mock I2C bus, and the probes that read a register through a guard on it.

use core::future::poll_fn;
use core::hint::black_box;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll, Waker};

use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, Operation};
use embedded_hal_async::i2c::I2c as AsyncI2c;
use weir_embedded::{BusError, Outcome};

const ADDRESS: u8 = 0x48;

static FAILS: AtomicBool = AtomicBool::new(false);

/// Fails when the script says so. The optimiser can see neither that, nor that it is never pending.
pub struct Mock;

impl ErrorType for Mock {
    type Error = ErrorKind;
}

impl I2c for Mock {
    fn transaction(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        black_box((address, operations));
        black_box(if FAILS.load(Ordering::Relaxed) { Err(ErrorKind::Bus) } else { Ok(()) })
    }
}

impl AsyncI2c for Mock {
    async fn transaction(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        poll_fn(|_| black_box(Poll::Ready(I2c::transaction(self, address, operations)))).await
    }
}

/// Reads a register, and says whether that was admitted.
pub fn read(device: &mut impl I2c<Error = BusError<ErrorKind>>, outcome: Option<Outcome>) -> bool {
    FAILS.store(outcome == Some(Outcome::Failure), Ordering::Relaxed);
    was_admitted(&device.write_read(ADDRESS, &[0], &mut [0; 2]))
}

/// The same with the async trait. The future is on the stack, so its size counts as stack.
pub fn read_async(device: &mut impl AsyncI2c<Error = BusError<ErrorKind>>, outcome: Option<Outcome>) -> bool {
    FAILS.store(outcome == Some(Outcome::Failure), Ordering::Relaxed);
    let mut register = [0; 2];
    let mut transfer = pin!(device.write_read(ADDRESS, &[0], &mut register));
    let mut context = Context::from_waker(black_box(Waker::noop()));
    loop {
        if let Poll::Ready(result) = black_box(transfer.as_mut()).poll(&mut context) {
            return was_admitted(&result);
        }
    }
}

fn was_admitted(result: &Result<(), BusError<ErrorKind>>) -> bool {
    !matches!(black_box(result), Err(BusError::Refused(..)))
}

/// Defines a probe that gives a device to `read` or `read_async`. The device outlives the calls, as a driver's does, and
/// is hidden from the optimiser together with its guard.
#[macro_export]
macro_rules! i2c_probe {
    ($read:ident, $type:ty = $device:expr) => {
        static mut DEVICE: core::mem::MaybeUninit<$type> = core::mem::MaybeUninit::uninit();

        #[cortex_m_rt::entry]
        fn main() -> ! {
            let device = $device;
            // SAFETY: there are no interrupts, and no reference to it yet.
            unsafe { (&raw mut DEVICE).write(core::mem::MaybeUninit::new(device)) };
            $crate::drive(
                |outcome| {
                    let device = core::hint::black_box(&raw mut DEVICE);
                    // SAFETY: it has been written, and this is the only reference.
                    $crate::i2c::$read(unsafe { (*device).assume_init_mut() }, outcome)
                },
                u32::MAX,
            )
        }
    };
}
