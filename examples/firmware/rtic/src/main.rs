//! Under RTIC, an interrupt and a task share one uplink of ten messages a second. The interrupt drops what it may
//! not send, and the task waits its turn. It runs on the emulated Cortex-M0, with no embassy-time.

#![no_std]
#![no_main]

use defmt::info;
use defmt_semihosting as _;
use rtic_monotonics::systick::prelude::*;
use weir_embedded::{AsyncShared, AsyncSleep, Call, Clock, Duration, Instant, Rate, TokenBucket};

systick_monotonic!(Mono, 1_000);
defmt::timestamp!("{=u64:ms}", Mono::now().as_ticks());

/// RTIC's monotonic, whose tick is a millisecond, as a clock for guards.
struct Uptime;

impl Clock for Uptime {
    fn now(&self) -> Instant {
        Instant::from_millis(Mono::now().as_ticks())
    }
}

impl AsyncSleep for Uptime {
    async fn wait_until(&self, deadline: Instant) {
        // Rounded up, or the task would wake early and spin.
        let tick = deadline.as_micros().div_ceil(1_000);
        Mono::delay_until(fugit::MonotonicTimerInstantU64::from_ticks(tick)).await;
    }
}

/// A guard has its own lock, so it is a plain `static`, and not one of RTIC's shared resources.
static UPLINK: AsyncShared<TokenBucket, Uptime> =
    AsyncShared::with_clock(TokenBucket::new(Rate::per_second(10), 2), Uptime);

#[rtic::app(device = nrf51_pac, dispatchers = [SWI0])]
mod app {
    use super::*;

    #[shared]
    struct Shared {}

    #[local]
    struct Local {
        input: nrf51_pac::TIMER0,
    }

    #[init]
    fn init(cx: init::Context) -> (Shared, Local) {
        Mono::start(cx.core.SYST, 16_000_000);
        start_chatter(&cx.device.TIMER0);
        report::spawn().unwrap();
        (Shared {}, Local { input: cx.device.TIMER0 })
    }

    #[task(binds = TIMER0, priority = 2, local = [input, edges: u32 = 0])]
    fn alarm(cx: alarm::Context) {
        cx.local.input.events_compare[0].reset();
        *cx.local.edges += 1;
        if let Ok(_permit) = UPLINK.try_acquire() {
            info!("sent alarm {}", *cx.local.edges);
        }
    }

    #[task(priority = 1)]
    async fn report(_: report::Context) {
        for number in 1..=8 {
            Mono::delay(250.millis()).await;
            // While it waits, the next token is kept for it.
            match UPLINK.acquire(Call::new().wait_up_to(Duration::from_secs(1))).await {
                Ok(_permit) => info!("sent report {}", number),
                Err(refusal) => info!("dropped report {}: {}", number, refusal),
            }
        }
        semihosting::process::exit(0);
    }

    #[idle]
    fn idle(_: idle::Context) -> ! {
        loop {
            cortex_m::asm::wfi();
        }
    }
}

/// A timer stands in for an input that chatters 1,000 times a second.
fn start_chatter(timer: &nrf51_pac::TIMER0) {
    // SAFETY: a prescaler may be up to 9, and 4 gives 1 MHz.
    timer.prescaler.write(|w| unsafe { w.bits(4) });
    // SAFETY: any count may be compared with.
    timer.cc[0].write(|w| unsafe { w.bits(1_000) });
    timer.shorts.write(|w| w.compare0_clear().enabled());
    timer.intenset.write(|w| w.compare0().set());
    // SAFETY: writing 1 triggers a task.
    timer.tasks_start.write(|w| unsafe { w.bits(1) });
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    semihosting::process::exit(1)
}
