//! A bus that follows a script, and writes down what is done to it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;

use embedded_hal::{digital, i2c, spi};

use crate::*;

#[derive(Clone, Copy)]
pub enum Reply {
    Answer,
    Slowly(u64),
    Fail,
    Absent,
    /// It never ends, and leaves the bus stuck.
    Hang,
    /// It fails, and leaves the bus stuck.
    Jam,
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    history: Vec<&'static str>,
    is_stuck: bool,
}

#[derive(Clone, Default)]
pub struct Mock(Rc<RefCell<State>>);

/// The I2C address at which a device always hangs.
pub const HANGS: u8 = 0x66;
pub const NACK: i2c::ErrorKind = i2c::ErrorKind::NoAcknowledge(i2c::NoAcknowledgeSource::Address);

impl Mock {
    /// After its script, it answers.
    pub fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        Self(Rc::new(RefCell::new(State { script: script.into_iter().collect(), ..State::default() })))
    }

    pub fn note(&self, what: &'static str) {
        self.0.borrow_mut().history.push(what);
    }

    pub fn history(&self) -> Vec<&'static str> {
        self.0.borrow().history.clone()
    }

    pub fn unstick(&self) {
        self.note("recover");
        self.0.borrow_mut().is_stuck = false;
    }

    async fn transfer(&self, address: u8) -> Result<(), i2c::ErrorKind> {
        let reply = match &mut *self.0.borrow_mut() {
            State { is_stuck: true, .. } => Reply::Fail,
            _ if address == HANGS => Reply::Hang,
            state => state.script.pop_front().unwrap_or(Reply::Answer),
        };
        self.0.borrow_mut().is_stuck |= matches!(reply, Reply::Hang | Reply::Jam);
        let (what, result) = match reply {
            Reply::Answer | Reply::Slowly(_) => ("succeed", Ok(())),
            Reply::Fail | Reply::Jam => ("fail", Err(i2c::ErrorKind::Bus)),
            Reply::Absent => ("absent", Err(NACK)),
            Reply::Hang => ("hang", Ok(())),
        };
        self.note(what);
        match reply {
            Reply::Slowly(millis) => sleep(millis).await,
            Reply::Hang => std::future::pending().await,
            _ => {}
        }
        result
    }

    async fn spi(&self) -> Result<(), spi::ErrorKind> {
        self.transfer(0).await.map_err(|_| spi::ErrorKind::Overrun)
    }
}

impl i2c::ErrorType for Mock {
    type Error = i2c::ErrorKind;
}

impl i2c::I2c for Mock {
    fn transaction(&mut self, address: u8, _: &mut [i2c::Operation<'_>]) -> Result<(), Self::Error> {
        embassy_futures::block_on(self.transfer(address))
    }
}

impl embedded_hal_async::i2c::I2c for Mock {
    async fn transaction(&mut self, address: u8, _: &mut [i2c::Operation<'_>]) -> Result<(), Self::Error> {
        self.transfer(address).await
    }
}

impl spi::ErrorType for Mock {
    type Error = spi::ErrorKind;
}

macro_rules! spi_traits {
    ($hal:ident, $finish:expr $(, $async:ident $await:tt)?) => {
        impl $hal::spi::SpiDevice for Mock {
            $($async)? fn transaction(&mut self, _: &mut [spi::Operation<'_, u8>]) -> Result<(), Self::Error> {
                $finish(self.spi())$(.$await)?
            }
        }

        impl $hal::spi::SpiBus for Mock {
            $($async)? fn read(&mut self, _: &mut [u8]) -> Result<(), Self::Error> {
                $finish(self.spi())$(.$await)?
            }
            $($async)? fn write(&mut self, _: &[u8]) -> Result<(), Self::Error> {
                $finish(self.spi())$(.$await)?
            }
            $($async)? fn transfer(&mut self, _: &mut [u8], _: &[u8]) -> Result<(), Self::Error> {
                $finish(self.spi())$(.$await)?
            }
            $($async)? fn transfer_in_place(&mut self, _: &mut [u8]) -> Result<(), Self::Error> {
                $finish(self.spi())$(.$await)?
            }
            $($async)? fn flush(&mut self) -> Result<(), Self::Error> {
                Ok(())
            }
        }
    };
}

spi_traits!(embedded_hal, embassy_futures::block_on);
spi_traits!(embedded_hal_async, std::convert::identity, async await);

impl digital::ErrorType for Mock {
    type Error = Infallible;
}

/// As a chip select, it notes only changes.
impl digital::OutputPin for Mock {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.note("select");
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        if self.history().iter().rfind(|what| ["select", "release"].contains(what)) == Some(&"select") {
            self.note("release");
        }
        Ok(())
    }
}
