//! Devices that take turns on a bus.

use embedded_hal_async::i2c::I2c;
use embedded_hal_async::spi::SpiDevice;
use embedded_hal_bus::spi::NoDelay;

use crate::mocks::{HANGS, Mock, Reply::*};
use crate::*;

type Sensor = AsyncShared<Measured<(Retry, CountBreaker<4>, Timeout)>, Virtual>;

/// Its breaker opens on one failure, or one slow call.
fn sensor(retry: Retry, timeout: u64) -> Sensor {
    let breaker = CountBreaker::new()
        .consecutive_failures(1)
        .min_calls(1)
        .slow_call(ms(timeout))
        .slow_rate(Share::percent(1));
    shared(Measured::new((retry, breaker.open_for(ms(100)), Timeout::new(ms(timeout)))))
}

fn state(sensor: &Sensor) -> BreakerState {
    sensor.with(|guard, now| guard.inner().1.state(now))
}

#[tokio::test(start_paused = true)]
async fn one_of_two_sensors_hangs_and_the_breaker_of_the_other_stays_closed() {
    let mock = Mock::default();
    let bus: &SharedBus<_> = &SharedBus::new(mock.clone());
    // The one that hangs holds the bus for ten times the other's timeout, and leaves it stuck.
    let (bad, good) = (sensor(retry(1), 50), sensor(retry(1), 5));
    let poll = |(guard, address)| async move {
        let mut device = bus.i2c::<&Sensor>(guard).recover(|bus, trouble| {
            if trouble.on_bus() {
                bus.unstick();
            }
        });
        let mut readings = 0;
        for _ in 0..50 {
            readings += u32::from(device.read(address, &mut [0]).await.is_ok());
            sleep(10).await;
        }
        readings
    };
    assert_eq!(tasks([(&bad, HANGS), (&good, 1)].map(poll)).await, [0, 50]);
    assert_eq!((state(&bad), state(&good)), (BreakerState::Open, BreakerState::Closed));

    let count = |what| mock.history().iter().filter(|done| **done == what).count();
    assert_eq!([count("hang"), count("recover"), count("fail")], [5, 5, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_transfer_dropped_while_it_waits_for_the_bus_is_not_held_against_its_device() {
    let bus: SharedBus<_> = SharedBus::new(Mock::new([Slowly(40)]));
    let (slow, other) = (sensor(retry(1), 50), sensor(retry(1), 5));
    let (mut first, mut second, mut bytes) = (bus.i2c(&slow), bus.i2c(&other), [[0]; 2]);
    let [one, two] = &mut bytes;
    let results =
        tokio::join!(biased; first.read(1, one), tokio::time::timeout(ms(30).into(), second.read(2, two)));
    assert!(results.0.is_ok() && results.1.is_err());
    assert_eq!(state(&other), BreakerState::Closed);
    assert_eq!(second.read(2, two).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_the_bus_ends_at_the_deadline_of_the_run_and_blames_nobody() {
    let bus: &SharedBus<_> = &SharedBus::new(Mock::new([Slowly(40)]));
    let guards = [sensor(retry(1), 50), sensor(retry(1).deadline(ms(20)), 5)];
    let read =
        |guard| async move { (bus.i2c::<&Sensor>(guard).read(1, &mut [0]).await, guard.clock().millis()) };
    assert_eq!(tasks(guards.iter().map(read)).await, [(Ok(()), 40), (Err(BusError::TimedOut), 20)]);
    assert_eq!(state(&guards[1]), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_during_the_wait_for_the_bus_stops_the_transfer() {
    let mock = Mock::new([Hang]);
    let (bus, guard) = (&SharedBus::<_>::new(mock.clone()), &sensor(retry(1), 10));
    let results = tasks([(); 2].map(|()| async { bus.i2c(guard).read(1, &mut [0]).await })).await;
    assert!(matches!(results[..], [Err(BusError::TimedOut), Err(BusError::Refused(_, None))]), "{results:?}");
    assert_eq!(mock.history(), ["hang"]);
}

#[tokio::test(start_paused = true)]
async fn the_bus_is_free_during_the_pause_before_a_retry() {
    let bus: &SharedBus<_> = &SharedBus::new(Mock::new([Fail]));
    let guards = [shared(retry(2)), shared(retry(2))];
    let read = |guard| async move {
        bus.i2c::<&AsyncShared<Retry, Virtual>>(guard)
            .read(1, &mut [0])
            .await
            .map(|()| guard.clock().millis())
    };
    assert_eq!(tasks(guards.iter().map(read)).await, [Ok(5), Ok(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_blocking_transfer_that_finds_the_bus_held_is_refused_and_charged_nothing() {
    let bus: SharedBus<_> = SharedBus::new(Mock::new([Slowly(5)]));
    let (task, interrupt) = (sensor(retry(1), 50), blocking(TokenBucket::new(Rate::per_hour(1), 1)));
    let write = || embedded_hal::i2c::I2c::write(&mut bus.i2c(&interrupt), 2, &[0]);
    let mut device = bus.i2c(&task);
    let (_, refused) = tokio::join!(biased; device.write(1, &[0]), async { write() });
    assert_eq!(refused, Err(BusError::Refused(Refusal::new(Reason::BulkheadFull), None)));
    assert_eq!(write(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_finds_the_queue_for_the_bus_full_keeps_the_error_before_it() {
    let bus = &SharedBus::<_, 1>::new(Mock::new([Absent, Slowly(40)]));
    let guard = &shared(retry(2));
    let results = tasks([(); 3].map(|()| async { bus.i2c(guard).read(1, &mut [0]).await })).await;
    let refused = BusError::Refused(Refusal::new(Reason::BulkheadFull), Some(crate::mocks::NACK));
    assert_eq!(results, [Err(refused), Ok(()), Ok(())]);
}

/// Generic code sees the bus's own error, where the pin cannot fail.
fn spi_device<B: embedded_hal_async::spi::SpiBus, P: Policy>(
    bus: &SharedBus<B>,
    pin: impl embedded_hal::digital::OutputPin<Error = std::convert::Infallible>,
    guard: &AsyncShared<P, Virtual>,
) -> impl SpiDevice<Error = BusError<B::Error>> {
    bus.spi(pin, NoDelay, guard)
}

#[tokio::test(start_paused = true)]
async fn a_pin_that_cannot_fail_adds_nothing_to_the_error_of_the_bus() {
    let (bus, guard) = (SharedBus::new(Mock::new([Fail])), shared(retry(1)));
    let result = spi_device(&bus, Mock::default(), &guard).write(&[1]).await;
    assert_eq!(result, Err(BusError::Failed(embedded_hal::spi::ErrorKind::Overrun)));
}

#[tokio::test(start_paused = true)]
async fn a_chip_select_is_released_however_a_transaction_ends() {
    let mock = Mock::new([Hang, Hang]);
    let (bus, guard) = (SharedBus::<_>::new(mock.clone()), shared(Timeout::new(ms(10))));
    let mut device = bus.spi(mock.clone(), NoDelay, &guard).recover(|bus, _| bus.unstick());
    assert_eq!(device.write(&[1]).await, Err(BusError::TimedOut));
    assert!(tokio::time::timeout(ms(5).into(), device.write(&[1])).await.is_err());

    let guard = blocking(retry(1));
    let mut device = bus.spi(mock.clone(), NoDelay, &guard).recover(|bus, _| bus.unstick());
    assert_eq!(embedded_hal::spi::SpiDevice::write(&mut device, &[1]), Ok(()));
    assert_eq!(
        mock.history().join(" "),
        "select hang release recover select hang release recover select succeed release"
    );
}

#[tokio::test(start_paused = true)]
async fn a_blocking_transfer_does_not_take_a_free_bus_from_a_task_whose_turn_it_is() {
    let bus: SharedBus<_> = SharedBus::new(Mock::new([Slowly(5)]));
    let (task, interrupt) = (sensor(retry(1), 50), blocking(CountBreaker::<4>::new()));
    let write = || embedded_hal::i2c::I2c::write(&mut bus.i2c(&interrupt), 3, &[0]);
    let (mut first, mut second) = (bus.i2c(&task), bus.i2c(&task));
    let (refused, waited) = tokio::join!(biased;
        async { first.write(1, &[0]).await.and_then(|()| write()) },
        second.write(2, &[0]),
    );
    assert_eq!((refused, waited), (Err(BusError::Refused(Refusal::new(Reason::BulkheadFull), None)), Ok(())));
    assert_eq!(write(), Ok(()));
}
