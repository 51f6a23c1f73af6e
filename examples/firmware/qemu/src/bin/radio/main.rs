//! A battery node sends on three bands, each with its duty cycle, within one daily budget. The rules are in `rules.yaml`.
//! It keeps them through deep sleep, which ends in a reset, and through a crash. It runs on the emulated Cortex-M0, with
//! no executor and no time driver.

#![no_std]
#![no_main]

mod board;

mod rules {
    include!(concat!(env!("OUT_DIR"), "/radio.rs"));
}

use defmt::{info, warn};
use weir_embedded::{Call, Clock, Duration, Refusal, Snapshot};

use crate::board::Uptime;

const FRAME_EVERY: Duration = Duration::from_secs(60);
const CRASH_AT: u64 = 10 * 60;
const END_AT: u64 = 28 * 60 * 60;

/// Charges the first band that has room. If none has, it gives the shortest wait.
fn choose_band(airtime: u32) -> Result<&'static str, Duration> {
    let mut shortest = Duration::MAX;
    for (name, band) in [("a", &rules::BAND_A), ("b", &rules::BAND_B), ("c", &rules::BAND_C)] {
        match band.try_acquire_with(Call::new().cost(airtime)).as_ref().map_err(Refusal::retry_after) {
            Ok(_) => return Ok(name),
            Err(wait) => shortest = shortest.min(wait.unwrap_or(Duration::MAX)),
        }
    }
    Err(shortest)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let (retained, slept) = board::boot();
    match rules::state().resume(Uptime.now(), slept, retained) {
        Ok(()) => info!("resumed {} bytes, after {} s", rules::SNAPSHOT_LEN, slept.as_secs_ceil()),
        Err(error) => info!("starting afresh: {}", error),
    }

    for airtime in [2_790, 1_480, 2_790, 820].into_iter().cycle() {
        if board::seconds() >= END_AT {
            break;
        }
        let band = choose_band(airtime);
        // Before sending, so that a crash cannot make the node forget a frame.
        rules::state().snapshot(Uptime.now(), retained).unwrap();
        match band {
            Ok(band) => info!("sent {} ms on band {}", airtime, band),
            Err(wait) => board::deep_sleep(wait),
        }
        board::idle(FRAME_EVERY);
        if board::seconds() == CRASH_AT {
            warn!("crashing");
            board::crash();
        }
    }
    emulated::exit()
}
