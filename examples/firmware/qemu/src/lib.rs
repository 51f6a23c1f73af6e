//! What the emulated boards have in common: a log, an executor, a way to stop, and raw registers.

#![no_std]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use defmt_semihosting as _;
use embassy_executor::{Spawner, raw::Executor};

static HAS_WORK: AtomicBool = AtomicBool::new(false);

// SAFETY: this is the one definition of the function that embassy calls when a task is woken.
#[unsafe(export_name = "__pender")]
fn pend(_: *mut ()) {
    HAS_WORK.store(true, Relaxed);
}

/// Runs embassy tasks. It stands in for `#[embassy_executor::main]`, which sleeps with `wfe`: QEMU spins on that,
/// and skips ahead only on `wfi`.
pub fn run_tasks(spawn: impl FnOnce(Spawner)) -> ! {
    let executor = &*cortex_m::singleton!(: Executor = Executor::new(core::ptr::null_mut())).unwrap();
    spawn(executor.spawner());
    loop {
        HAS_WORK.store(false, Relaxed);
        // SAFETY: only this loop polls, so no poll begins inside another.
        unsafe { executor.poll() };
        cortex_m::interrupt::free(|_| {
            if !HAS_WORK.load(Relaxed) {
                cortex_m::asm::wfi();
            }
        });
    }
}

/// Stops the emulator.
pub fn exit() -> ! {
    semihosting::process::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    semihosting::process::exit(1)
}

/// A peripheral's register.
#[derive(Clone, Copy)]
pub struct Register(usize);

impl Register {
    /// # Safety
    /// `address` must be a register of this board that has no way to reach memory.
    pub const unsafe fn at(address: usize) -> Self {
        Self(address)
    }

    pub fn read(self) -> u32 {
        // SAFETY: it is a register, as `at` requires.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: it is a register that cannot reach memory, as `at` requires.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

/// Defines embassy's time driver on SysTick, for a core clock of this many hertz, and `start_time` to start it.
/// A real board gets its driver from its HAL.
#[macro_export]
macro_rules! time_driver {
    ($hertz:literal) => {
        embassy_time_driver::time_driver_impl!(
            static DRIVER: systick_timer::SystickDriver<16> = systick_timer::SystickDriver::new($hertz, $hertz / 1_000 - 1)
        );

        defmt::timestamp!("{=u64:ms}", embassy_time::Instant::now().as_millis());

        #[cortex_m_rt::exception]
        fn SysTick() {
            DRIVER.systick_interrupt();
        }

        fn start_time() {
            DRIVER.start(&mut cortex_m::Peripherals::take().unwrap().SYST);
        }
    };
}
