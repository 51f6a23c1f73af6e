//! A radio is held to 1% airtime in any hour, though it resets half an hour in. It runs on the emulated
//! Cortex-M0 with no executor and no time driver: its clock is a tick counter of its own.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::{SCB, syst::SystClkSource};
use defmt::{info, warn};
use weir_embedded::{Call, Clock, CounterClock, Duration, Persist, Rate, Shared, SlidingLog, TickCounter};

static TICKS: AtomicU32 = AtomicU32::new(0);
/// Sixteen bits at 10 Hz, which wrap every 109 minutes.
static CLOCK: CounterClock = CounterClock::new(TickCounter::new(16, 10), || TICKS.load(Relaxed));

/// A frame costs its airtime in milliseconds. A token bucket would allow its burst on top of the hour's refill.
static AIRTIME: Shared<SlidingLog<32>, &CounterClock> =
    Shared::with_clock(SlidingLog::new(Rate::per_hour(36_000)), &CLOCK);

const RESET_AT: u64 = 30 * 60;
const END_AT: u64 = 3 * 60 * 60;

/// The time since power-on, as a real-time clock would keep it through the reset.
static BOOTED_AT: AtomicU32 = AtomicU32::new(0);

fn seconds() -> u64 {
    u64::from(BOOTED_AT.load(Relaxed)) + CLOCK.now().as_micros() / 1_000_000
}

defmt::timestamp!("{=u64:ts}", seconds());

#[cortex_m_rt::exception]
fn SysTick() {
    TICKS.store(TICKS.load(Relaxed) + 1, Relaxed);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(16_000_000 / 10 - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();

    // SAFETY: `memory.x` leaves this kilobyte out, this is the only reference to it, and any bytes are valid.
    let retained = unsafe { &mut *(0x2000_3c00 as *mut [u8; 1024]) };
    // When in doubt, say that no time has passed: that can only make the limit stricter.
    match AIRTIME.with(|log, now| log.restore(now, Duration::ZERO, retained)) {
        Ok(_) => {
            BOOTED_AT.store(RESET_AT as u32, Relaxed);
            info!(
                "restored, with {} ms of airtime left",
                AIRTIME.with(|log, now| log.usage(now).remaining())
            );
        }
        Err(error) => info!("starting afresh: {}", error),
    }

    // A frame is ready every minute, which would be over 3% airtime.
    for airtime in [2_790, 1_480, 2_790, 820].into_iter().cycle() {
        if AIRTIME.try_acquire_with(Call::new().cost(airtime)).is_ok() {
            info!("sent {} ms", airtime);
        }
        let next = seconds() + 60;
        while seconds() < next {
            cortex_m::asm::wfi();
        }

        if next == RESET_AT {
            // A copy, so that the checksum is worked out with interrupts on.
            let (log, now) = AIRTIME.with(|log, now| (log.clone(), now));
            warn!("saved {} bytes, and resetting", log.save(now, retained).unwrap());
            SCB::sys_reset();
        }
        if next == END_AT {
            break;
        }
    }
    emulated::exit()
}
