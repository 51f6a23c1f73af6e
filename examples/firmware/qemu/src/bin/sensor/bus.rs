//! The MPS2's I2C controller, which is two bare lines, and a fault that can be put on them.

use core::sync::atomic::{AtomicBool, Ordering};

use embassy_time::Timer;
use embedded_hal_async::i2c::{ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};
use emulated::Register;

// SAFETY: these work the lines of the second shield's I2C controller, and nothing else.
const LINES: [Register; 2] = unsafe { [Register::at(0x4002_a000), Register::at(0x4002_a004)] };
const RAISE: Register = LINES[0];
const LOWER: Register = LINES[1];
const CLOCK: u32 = 1;
const DATA: u32 = 2;

/// The fault: the sensor has hung with the clock line held low, so that a transfer never ends.
pub static CLOCK_IS_HELD: AtomicBool = AtomicBool::new(false);

pub struct Bus;

impl Bus {
    /// Clocks out whatever the sensor was in the middle of.
    pub fn unstick(&mut self) {
        RAISE.write(DATA);
        for _ in 0..9 {
            LOWER.write(CLOCK);
            RAISE.write(CLOCK);
        }
        self.stop();
    }

    fn start(&mut self) {
        RAISE.write(DATA);
        RAISE.write(CLOCK);
        LOWER.write(DATA);
        LOWER.write(CLOCK);
    }

    fn stop(&mut self) {
        LOWER.write(CLOCK);
        LOWER.write(DATA);
        RAISE.write(CLOCK);
        RAISE.write(DATA);
    }

    /// Sends a bit, and gives the one on the line. To receive, send a 1.
    async fn exchange_bit(&mut self, bit: bool) -> bool {
        if bit { RAISE } else { LOWER }.write(DATA);
        while CLOCK_IS_HELD.load(Ordering::Relaxed) {
            Timer::after_millis(1).await;
        }
        RAISE.write(CLOCK);
        let seen = RAISE.read() & DATA != 0;
        LOWER.write(CLOCK);
        seen
    }

    async fn exchange(&mut self, byte: u8) -> u8 {
        let mut seen = 0;
        for place in (0..8).rev() {
            seen |= u8::from(self.exchange_bit(byte >> place & 1 != 0).await) << place;
        }
        seen
    }

    async fn send(&mut self, byte: u8) -> Result<(), ErrorKind> {
        self.exchange(byte).await;
        let is_refused = self.exchange_bit(true).await;
        if is_refused { Err(ErrorKind::NoAcknowledge(NoAcknowledgeSource::Unknown)) } else { Ok(()) }
    }

    /// Each operation has a start of its own, which is all that this sensor's driver needs.
    async fn perform(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        for operation in operations {
            self.start();
            self.send(address << 1 | u8::from(matches!(operation, Operation::Read(_)))).await?;
            match operation {
                Operation::Write(bytes) => {
                    for byte in *bytes {
                        self.send(*byte).await?;
                    }
                }
                Operation::Read(bytes) => {
                    for index in 0..bytes.len() {
                        bytes[index] = self.exchange(0xff).await;
                        self.exchange_bit(index + 1 == bytes.len()).await;
                    }
                }
            }
        }
        Ok(())
    }
}

impl ErrorType for Bus {
    type Error = ErrorKind;
}

impl I2c for Bus {
    async fn transaction(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        let result = self.perform(address, operations).await;
        self.stop();
        result
    }
}
