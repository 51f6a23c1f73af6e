//! What a HAL would give the node: a tick counter, a real-time clock, retained RAM and deep sleep. QEMU has no deep sleep,
//! so here that moves the real-time clock on, and resets.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::{SCB, syst::SystClkSource};
use weir_embedded::{Clock, ConstClock, CounterClock, Duration, Instant, TickCounter};

use crate::rules::SNAPSHOT_LEN;

static TICKS: AtomicU32 = AtomicU32::new(0);
/// Twelve bits at 10 Hz, which wrap every seven minutes.
static COUNTER: CounterClock = CounterClock::new(TickCounter::new(12, 10), || TICKS.load(Relaxed));

/// The time since the last reset.
pub struct Uptime;

impl Clock for Uptime {
    fn now(&self) -> Instant {
        COUNTER.now()
    }
}

impl ConstClock for Uptime {
    const NEW: Self = Self;
}

#[cortex_m_rt::exception]
fn SysTick() {
    TICKS.store(TICKS.load(Relaxed) + 1, Relaxed);
}

/// Where `memory.x` leaves a kilobyte that outlives a reset. QEMU powers it on as zeros.
const RETAINED: usize = 0x2000_3c00;

/// The real-time clock at the last reset, and the length of the sleep before that, in seconds.
fn rtc() -> &'static [AtomicU32; 2] {
    // SAFETY: nothing else uses these words, and any bytes are valid.
    unsafe { &*(RETAINED as *const _) }
}

/// The time since power-on.
pub fn seconds() -> u64 {
    u64::from(rtc()[0].load(Relaxed)) + Uptime.now().as_micros() / 1_000_000
}

defmt::timestamp!("{=u64:ts}", seconds());

/// Starts the ticks. Gives the retained RAM, and the time slept.
pub fn boot() -> (&'static mut [u8; SNAPSHOT_LEN], Duration) {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(16_000_000 / 10 - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
    // SAFETY: the peripherals can be taken only once, so this is the only reference, and any bytes are valid.
    let retained = unsafe { &mut *((RETAINED + size_of_val(rtc())) as *mut _) };
    (retained, Duration::from_secs(rtc()[1].load(Relaxed).into()))
}

pub fn idle(time: Duration) {
    let end = Uptime.now() + time;
    while Uptime.now() < end {
        cortex_m::asm::wfi();
    }
}

pub fn deep_sleep(time: Duration) -> ! {
    rtc()[0].store((seconds() + time.as_secs_ceil()) as u32, Relaxed);
    rtc()[1].store(time.as_secs_ceil() as u32, Relaxed);
    SCB::sys_reset()
}

/// Afterwards the time since the last snapshot is not known. Saying that none has passed can only make a limit stricter.
pub fn crash() -> ! {
    deep_sleep(Duration::ZERO)
}
