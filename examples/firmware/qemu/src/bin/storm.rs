//! An input chatters 10,000 times a second, and its work is held to a rate. It runs on the emulated Cortex-M0.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::NVIC;
use defmt::{info, warn};
use embassy_time::Timer;
use emulated::Register;
use weir_embedded::{EmbassyClock, PacedChannel, Rate, Shared, Throttle, TokenBucket, throttled};

emulated::time_driver!(16_000_000);

/// What the handler does itself.
static HANDLING: Shared<TokenBucket, EmbassyClock> = Shared::new(TokenBucket::new(Rate::per_second(100), 10));
/// What it leaves to a task.
static REPORTS: PacedChannel<u32, 4> = PacedChannel::new(Rate::per_second(4));
static LOG: Throttle = Throttle::new(Rate::per_second(1), 1);

// Only the handler writes these.
static RAISED: AtomicU32 = AtomicU32::new(0);
static HANDLED: AtomicU32 = AtomicU32::new(0);

fn count(counter: &AtomicU32) -> u32 {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
    counter.load(Relaxed)
}

#[cortex_m_rt::exception]
unsafe fn DefaultHandler(_interrupt: i16) {
    Chatter::acknowledge();
    let edge = count(&RAISED);
    match HANDLING.try_acquire() {
        Ok(_permit) => {
            count(&HANDLED);
            _ = REPORTS.push(edge);
        }
        Err(refusal) => throttled!(LOG, warn!("edge {} ignored: {}", edge, refusal.reason())),
    }
}

#[embassy_executor::task]
async fn report() {
    loop {
        info!("reporting edge {}", REPORTS.pop().await);
    }
}

#[embassy_executor::task]
async fn storm() {
    Chatter::start();
    Timer::after_secs(3).await;
    NVIC::mask(Chatter);
    info!("{} interrupts in 3 s, {} handled", RAISED.load(Relaxed), HANDLED.load(Relaxed));
    info!("{} reports dropped, and {} more log lines", REPORTS.dropped(), LOG.take_dropped());
    emulated::exit();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    start_time();
    emulated::run_tasks(|spawner| {
        spawner.spawn(report().unwrap());
        spawner.spawn(storm().unwrap());
    })
}

/// The nRF51's first timer, standing in for a noisy input.
#[derive(Clone, Copy)]
struct Chatter;

// SAFETY: 8 is that timer's interrupt.
unsafe impl cortex_m::interrupt::InterruptNumber for Chatter {
    fn number(self) -> u16 {
        8
    }
}

impl Chatter {
    const START: usize = 0;
    const COMPARED: usize = 0x140;
    const SHORTCUTS: usize = 0x200;
    const ENABLE_INTERRUPT: usize = 0x304;
    const PRESCALER: usize = 0x510;
    const COMPARE: usize = 0x540;

    fn write(offset: usize, value: u32) {
        // SAFETY: each offset above is one of the timer's registers, and a timer cannot reach memory.
        unsafe { Register::at(0x4000_8000 + offset) }.write(value);
    }

    fn start() {
        // Count at 1 MHz, and interrupt and start again at 100.
        let steps = [
            (Self::PRESCALER, 4),
            (Self::COMPARE, 100),
            (Self::SHORTCUTS, 1),
            (Self::ENABLE_INTERRUPT, 1 << 16),
            (Self::START, 1),
        ];
        steps.into_iter().for_each(|(offset, value)| Self::write(offset, value));
        // SAFETY: no critical section here relies on this interrupt being masked.
        unsafe { NVIC::unmask(Self) };
    }

    fn acknowledge() {
        Self::write(Self::COMPARED, 0);
    }
}
