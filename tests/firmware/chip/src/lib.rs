//! The traffic that every probe is measured on. A probe is a program with one policy in it.
//!
//! The host counts the instructions between two `sev`s, and takes a `yield` after them to mean "admitted".

#![no_std]

pub mod i2c;

use core::arch::asm;
use core::future::poll_fn;
use core::hint::black_box;
use core::task::Poll;

use cortex_m as _;
use weir_embedded::{AsyncSleep, Clock, ConstClock, Instant, Outcome, Sleep};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(1)
}

static mut NOW: u64 = 0;

/// A clock that costs two loads.
pub struct Scripted;

impl Clock for Scripted {
    #[inline(always)]
    fn now(&self) -> Instant {
        // SAFETY: there are no interrupts, and no reference to it.
        Instant::from_micros(unsafe { (&raw const NOW).read_volatile() })
    }
}

impl ConstClock for Scripted {
    const NEW: Self = Self;
}

impl Sleep for Scripted {}

impl AsyncSleep for Scripted {
    fn wait_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        poll_fn(move |_| if self.now() < deadline { Poll::Pending } else { Poll::Ready(()) })
    }
}

/// How many calls, how many microseconds apart, and how they end. `None` never does.
const SCRIPT: [(u32, u32, Option<Outcome>); 7] = [
    (60, 345_678, Some(Outcome::Success)),
    (30, 1_234, Some(Outcome::Success)),
    (60, 345_678, Some(Outcome::Failure)),
    (40, 345_678, Some(Outcome::Success)),
    (2, 3_600_000_000, Some(Outcome::Success)),
    (30, 234_567, Some(Outcome::Success)),
    (6, 345_678, None),
];

/// Plays the script, some hours after boot so that the time needs all of its two words.
/// Each part of it is cut to `most` calls.
pub fn drive(call: fn(Option<Outcome>) -> bool, most: u32) -> ! {
    let mut now = 1 << 34;
    for &(calls, gap, outcome) in black_box(&SCRIPT) {
        for _ in 0..calls.min(black_box(most)) {
            now += u64::from(gap);
            let call = black_box(call);
            // SAFETY: there are no interrupts and no reference to `NOW`, and these instructions are only hints.
            unsafe {
                (&raw mut NOW).write_volatile(now);
                asm!("sev");
                let is_admitted = call(outcome);
                asm!("sev");
                if is_admitted {
                    asm!("yield");
                }
            }
        }
    }
    semihosting::process::exit(0)
}

/// Defines a probe. With a `static`, it is of that policy in a `Shared` guard, each call admitted and recorded.
/// With a `static mut`, it is of the value alone, which is given the time.
/// With a `snapshot`, each call makes one of the value and resumes it, and a call that fails finds it damaged.
/// Each is hidden from the optimiser, which would otherwise work the settings into the code.
#[macro_export]
macro_rules! probe {
    (static $type:ty = $policy:expr) => {
        static GUARD: weir_embedded::Shared<$type, $crate::Scripted> = weir_embedded::Shared::new($policy);

        $crate::probe!(guard GUARD);
    };
    (guard $guard:ident) => {
        $crate::probe!(|outcome| {
            let result = core::hint::black_box(&$guard).try_acquire().map(|permit| match outcome {
                Some(outcome) => permit.finish(outcome),
                None => core::mem::forget(permit),
            });
            result.inspect_err(|refusal| _ = core::hint::black_box(refusal)).is_ok()
        });
    };
    (static mut $type:ty = $value:expr; $call:expr) => {
        static mut VALUE: $type = $value;

        $crate::probe!(|_| {
            let call: fn(&mut $type, weir_embedded::Instant) -> bool = $call;
            let value = core::hint::black_box(&raw mut VALUE);
            // SAFETY: there are no interrupts, so this is the only reference.
            call(unsafe { &mut *value }, weir_embedded::Clock::now(&$crate::Scripted))
        });
    };
    (snapshot $type:ty = $value:expr) => {
        static mut VALUE: $type = $value;
        // SAFETY: nothing else has this name, by which the host finds its size.
        #[unsafe(no_mangle)]
        static mut RETAINED: [u8; <$type as weir_embedded::Snapshot>::SNAPSHOT_LEN] = [0; _];

        $crate::probe!(|outcome| {
            use core::hint::black_box;
            use weir_embedded::{Clock, Duration, Outcome, Snapshot};

            let (value, retained, now) = (black_box(&raw mut VALUE), black_box(&raw mut RETAINED), $crate::Scripted.now());
            // SAFETY: there are no interrupts, so these are the only references.
            let (value, retained) = unsafe { (&mut *value, &mut *retained) };
            _ = black_box(value.snapshot(now, black_box(retained)));
            retained[7] ^= u8::from(outcome == Some(Outcome::Failure));
            black_box(value.resume(now, black_box(Duration::from_secs(60)), black_box(retained))).is_ok()
        }, 1);
    };
    ($call:expr) => {
        $crate::probe!($call, u32::MAX);
    };
    ($call:expr, $most:expr) => {
        #[cortex_m_rt::entry]
        fn main() -> ! {
            $crate::drive($call, $most)
        }
    };
}
