//! A temperature sensor hangs its bus, and later comes back. It runs on the emulated Cortex-M4, and reads
//! QEMU's TMP105 through the `tmp1x2` driver, which knows nothing of Weir.

#![no_std]
#![no_main]

mod bus;

use core::sync::atomic::Ordering;

use defmt::{info, warn};
use embassy_time::{Instant, Ticker, Timer};
use tmp1x2::{SlaveAddr, Tmp1x2};
use weir_embedded::{
    AsyncShared, Clock, CountBreaker, Duration, EmbassyClock, Event, Guarded, LastGood, Retry, Timeout,
};

use crate::bus::{Bus, CLOCK_IS_HELD};

emulated::time_driver!(25_000_000);

type Policies = (Retry, CountBreaker<8>, Timeout);

static SENSOR: AsyncShared<Policies, EmbassyClock, fn(Event)> = AsyncShared::with_listener(
    (
        Retry::new(2).backoff(Duration::from_millis(20)),
        CountBreaker::new().consecutive_failures(4).open_for(Duration::from_secs(1)),
        Timeout::new(Duration::from_millis(10)),
    ),
    EmbassyClock,
    |event| warn!("{}", event.change()),
);

#[embassy_executor::task]
async fn thermometer() {
    let bus = Guarded::i2c(Bus, &SENSOR).recover(|bus, _| bus.unstick());
    let mut sensor = Tmp1x2::new(bus, SlaveAddr::default());
    let mut last_good = LastGood::<(), f32, 1>::new(Duration::from_secs(60));

    let mut ticker = Ticker::every(embassy_time::Duration::from_millis(400));
    loop {
        match sensor.read_temperature().await {
            Ok(celsius) => {
                last_good.remember(EmbassyClock.now(), (), celsius);
                info!("{} C", celsius);
            }
            Err(tmp1x2::Error::I2C(error)) => match last_good.recall(EmbassyClock.now(), &()) {
                Some(celsius) => info!("{} C, the last good value: {}", celsius, error),
                None => warn!("no reading: {}", error),
            },
        }
        ticker.next().await;
    }
}

#[embassy_executor::task]
async fn fault() {
    Timer::at(Instant::from_millis(1_000)).await;
    CLOCK_IS_HELD.store(true, Ordering::Relaxed);
    warn!("the sensor hangs");
    Timer::at(Instant::from_millis(3_500)).await;
    CLOCK_IS_HELD.store(false, Ordering::Relaxed);
    warn!("the sensor is back");
}

/// It must keep its schedule whatever the sensor does.
#[embassy_executor::task]
async fn control_loop() {
    let (beats, mut latest) = (1_000, 0);
    for beat in 1..=beats {
        let due = Instant::from_millis(beat * 5);
        Timer::at(due).await;
        latest = latest.max(due.elapsed().as_micros());
    }
    info!("the control loop ran {} times, at most {} us late", beats, latest);
    emulated::exit();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    start_time();
    emulated::run_tasks(|spawner| {
        spawner.spawn(thermometer().unwrap());
        spawner.spawn(fault().unwrap());
        spawner.spawn(control_loop().unwrap());
    })
}
