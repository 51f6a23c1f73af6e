//! A device that has its bus to itself.

use embedded_hal::i2c::{Error, Operation};
use embedded_hal::spi::Operation as Spi;

use crate::mocks::{Mock, NACK, Reply::*};
use crate::*;

/// A sensor that takes each command and then refuses the read, for this many readings.
fn half_dead(readings: usize) -> Mock {
    Mock::new([Answer, Absent].repeat(readings))
}

/// One opens on three failures in a row, and the other when most of ten calls fail.
fn breakers() -> [CountBreaker<10>; 2] {
    let breaker = |rate| CountBreaker::new().failure_rate(Share::percent(rate));
    [breaker(100).consecutive_failures(3), breaker(60)]
}

mod blocking_code {
    use embedded_hal::i2c::I2c;
    use embedded_hal::spi::SpiDevice;

    use super::*;

    #[test]
    fn a_stuck_bus_is_recovered_once_before_the_retry() {
        let (bus, guard) = (Mock::new([Jam]), blocking(retry(3)));
        let mut device = Guarded::i2c(bus.clone(), &guard).recover(|bus, _| bus.unstick());
        assert_eq!(device.write_read(1, &[0], &mut [0]), Ok(()));
        assert_eq!(device.read(1, &mut [0]), Ok(()));
        assert_eq!(bus.history(), ["fail", "recover", "succeed", "succeed"]);
        assert_eq!(guard.clock().now(), Instant::from_millis(5));
    }

    #[test]
    fn a_write_is_not_retried_but_the_bus_is_recovered_before_the_next_transfer() {
        let (bus, guard) = (Mock::new([Jam]), blocking(retry(3)));
        let mut device = Guarded::i2c(bus.clone(), &guard).recover(|bus, trouble| {
            assert!(trouble.on_bus() && !trouble.in_device());
            bus.unstick();
        });
        assert!(matches!(device.write(1, &[0, 1]), Err(BusError::Failed(_))));
        assert_eq!(bus.history(), ["fail"]);
        assert_eq!(device.write(1, &[0, 1]), Ok(()));
        assert_eq!(bus.history(), ["fail", "recover", "succeed"]);
    }

    #[test]
    fn an_open_breaker_is_waited_out_only_if_it_ends_in_time() {
        let guard = blocking(CountBreaker::<1>::new().open_for(ms(100)));
        let bus = Mock::new([Fail]);
        let read = |patience| {
            Guarded::i2c(bus.clone(), &guard).calls(Call::new().wait_up_to(ms(patience))).read(1, &mut [0])
        };
        assert!(matches!(read(0), Err(BusError::Failed(_))));
        assert_eq!(read(99), Err(BusError::Refused(Refusal::after(Reason::BreakerOpen, ms(100)), None)));
        assert_eq!((read(100), guard.clock().now()), (Ok(()), Instant::from_millis(100)));
    }

    #[test]
    fn a_users_policy_delays_a_transfer_from_inside_a_wrapper_and_beside_a_breaker() {
        struct Delay;

        impl Policy for Delay {
            type Claim = ();

            fn check(&mut self, _: Instant, _: &Call<'_>) -> Verdict {
                Ok(ms(7))
            }

            fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
                Ok(())
            }
        }

        struct Plain<P>(P);

        impl<P: Policy> Wrapper for Plain<P> {
            type Inner = P;

            fn wrapped(&self) -> &P {
                &self.0
            }

            fn wrapped_mut(&mut self) -> &mut P {
                &mut self.0
            }
        }

        let guard = blocking(Measured::new(Plain((CountBreaker::<4>::new(), Delay))));
        assert_eq!(Guarded::i2c(Mock::default(), &guard).read(1, &mut [0]), Ok(()));
        assert_eq!(guard.clock().now(), Instant::from_millis(7));
    }

    #[test]
    fn only_reads_are_retried_unless_the_user_asks() {
        let attempts = |operations: &mut [Operation<'_>]| {
            [false, true].map(|asks| {
                let (bus, guard) = (Mock::new([Fail, Fail]), blocking(retry(2)));
                let device = Guarded::i2c(bus.clone(), &guard);
                assert!(
                    if asks { device.retry_writes() } else { device }.transaction(1, operations).is_err()
                );
                bus.history().len()
            })
        };
        let write = || Operation::Write(&[1]);
        assert_eq!(attempts(&mut [Operation::Read(&mut [0])]), [2, 2]);
        assert_eq!(attempts(&mut [write(), Operation::Read(&mut [0]), Operation::Read(&mut [0])]), [2, 2]);
        assert_eq!(attempts(&mut [write()]), [1, 2]);
        assert_eq!(attempts(&mut [Operation::Read(&mut [0]), write()]), [1, 2]);
        assert_eq!(attempts(&mut [write(), write(), Operation::Read(&mut [0])]), [1, 2]);
    }

    #[test]
    fn an_spi_transfer_in_place_is_never_retried() {
        let attempts = |operations: &mut [Spi<'_, u8>]| {
            [false, true].map(|asks| {
                let (bus, guard) = (Mock::new([Fail, Fail]), blocking(retry(2)));
                let device = Guarded::spi(bus.clone(), &guard);
                assert!(if asks { device.retry_writes() } else { device }.transaction(operations).is_err());
                bus.history().len()
            })
        };
        assert_eq!(
            attempts(&mut [Spi::DelayNs(5), Spi::Write(&[1]), Spi::Read(&mut [0]), Spi::DelayNs(5)]),
            [2, 2]
        );
        assert_eq!(attempts(&mut [Spi::Transfer(&mut [0], &[1])]), [1, 2]);
        assert_eq!(attempts(&mut [Spi::TransferInPlace(&mut [1]), Spi::Read(&mut [0])]), [1, 1]);
    }

    #[test]
    fn an_error_that_is_no_failure_reaches_the_driver_as_it_was() {
        let (bus, guard) = (Mock::new([Absent, Absent]), blocking((retry(3), CountBreaker::<1>::new())));
        let mut device = Guarded::i2c(bus.clone(), &guard)
            .failures(|error| *error != NACK)
            .recover(|bus, _| bus.unstick());
        let kinds = [(); 3].map(|()| device.read(1, &mut [0]).map_err(|error| error.kind()));
        assert_eq!(kinds, [Err(NACK), Err(NACK), Ok(())]);
        assert_eq!(bus.history(), ["absent", "absent", "succeed"]);
    }

    #[test]
    fn a_refused_retry_keeps_the_kind_of_the_error_before_it() {
        let guard = || blocking((retry(2), CountBreaker::<1>::new()));
        let error = Guarded::i2c(Mock::new([Absent]), &guard()).read(1, &mut [0]).unwrap_err();
        assert!(matches!(error, BusError::Refused(_, Some(NACK))));
        assert_eq!(error.kind(), NACK);

        let error = Guarded::spi(Mock::new([Fail]), &guard()).read(&mut [0]).unwrap_err();
        assert!(matches!(error, BusError::Refused(..)));
        assert_eq!(embedded_hal::spi::Error::kind(&error), embedded_hal::spi::ErrorKind::Overrun);

        let broken = embedded_io::ErrorKind::BrokenPipe;
        let error = BusError::Refused(Refusal::new(Reason::BreakerOpen), Some(broken));
        assert_eq!(embedded_io::Error::kind(&error), broken);
    }

    #[test]
    fn an_open_breaker_keeps_off_the_bus_and_recovery_comes_before_its_probe() {
        let (bus, guard) = (
            Mock::new([Jam]),
            blocking(
                CountBreaker::<1>::new()
                    .open_for(ms(1_000))
                    .slow_call(ms(10))
                    .slow_rate(Share::percent(1))
                    .consecutive_failures(1),
            ),
        );
        let mut device = Guarded::i2c(bus.clone(), &guard).recover(|bus, trouble| {
            assert!(trouble.in_device());
            // A power cycle is slow, and that is not held against the probe.
            guard.clock().advance(ms(500));
            bus.unstick();
        });
        assert!(device.read(1, &mut [0]).is_err());
        assert_eq!(
            device.read(1, &mut [0]),
            Err(BusError::Refused(Refusal::after(Reason::BreakerOpen, ms(1_000)), None))
        );
        guard.clock().advance(ms(1_000));
        assert_eq!(device.read(1, &mut [0]), Ok(()));
        assert_eq!(bus.history(), ["fail", "recover", "succeed"]);
        assert_eq!(guard.with(|breaker, now| breaker.state(now)), BreakerState::Closed);
    }

    fn measure<B: I2c>(bus: &mut B) -> Result<(), B::Error> {
        bus.write(1, &[0])?;
        bus.read(1, &mut [0])
    }

    #[test]
    fn a_breaker_on_single_transactions_misses_a_sensor_that_refuses_only_reads() {
        for guard in breakers().map(blocking) {
            let mut device = Guarded::i2c(half_dead(50), &guard);
            assert_eq!([(); 50].map(|()| measure(&mut device)), [Err(BusError::Failed(NACK)); 50]);
            assert_eq!(guard.with(|breaker, now| breaker.state(now)), BreakerState::Closed);
        }
    }

    #[test]
    fn a_breaker_on_whole_readings_opens_for_a_sensor_that_refuses_only_reads() {
        for (guard, readings) in breakers().map(blocking).iter().zip([3, 10]) {
            let mut device = Guarded::i2c(half_dead(50), guard);
            assert!((0..50).all(|_| device.run_blocking(|bus, _| Ok(measure(bus)?)).is_err()));
            assert_eq!(device.inner().history(), ["succeed", "absent"].repeat(readings));
            assert_eq!(guard.with(|breaker, now| breaker.state(now)), BreakerState::Open);
        }
    }

    #[test]
    fn a_low_battery_sheds_a_low_priority_device() {
        let guard = blocking(SystemProtection::new([Gauge::below(20).sheds_only_low()]));
        let mut display = Guarded::i2c(Mock::default(), &guard).calls(Call::new().priority(Priority::Low));
        let mut alarm = Guarded::i2c(Mock::default(), &guard);
        let mut work_at = |charge| {
            guard.with(|system, now| system.set_gauge(now, 0, charge));
            guard.clock().advance(ms(60_000));
            (display.write(1, &[0]).is_ok(), alarm.write(2, &[0]).is_ok())
        };
        assert_eq!(
            [50, 19, 21, 30].map(&mut work_at),
            [(true, true), (false, true), (false, true), (true, true)]
        );
    }
}

mod async_code {
    use embedded_hal_async::i2c::I2c;
    use embedded_hal_async::spi::SpiDevice;

    use super::*;

    fn watched() -> Measured<(CountBreaker<9>, Timeout)> {
        Measured::new((CountBreaker::new().slow_call(ms(10)), Timeout::new(ms(10))))
    }

    #[tokio::test(start_paused = true)]
    async fn a_transfer_that_stays_pending_is_cut_short_and_fails_once() {
        let guard = shared(watched());
        assert_eq!(Guarded::i2c(Mock::new([Hang]), &guard).read(1, &mut [0]).await, Err(BusError::TimedOut));
        assert_eq!(guard.clock().millis(), 10);
        assert_eq!(guard.with(|guard, _| (guard.stats().failed(), guard.stats().in_flight())), (1, 0));
    }

    #[tokio::test]
    async fn a_transfer_that_blocks_cannot_be_cut_short_and_is_slow() {
        let guard = shared(watched());
        let block = async |_: &mut Mock, _| {
            std::thread::sleep(ms(50).into());
            Ok::<_, Fault<()>>(())
        };
        assert_eq!(Guarded::i2c(Mock::default(), &guard).run(block).await, Ok(()));
        assert_eq!(guard.with(|guard, _| (guard.stats().failed(), guard.stats().slow())), (0, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_times_out_is_not_retried_and_a_read_is() {
        let (bus, guard) = (Mock::new([Hang, Hang]), shared((retry(2), Timeout::new(ms(10)))));
        let mut device = Guarded::spi(bus.clone(), &guard).recover(|bus, _| bus.unstick());
        assert_eq!(device.write(&[1]).await, Err(BusError::TimedOut));
        assert_eq!(device.read(&mut [0]).await, Ok(()));
        assert_eq!(bus.history(), ["hang", "recover", "hang", "recover", "succeed"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_recovery_that_hangs_is_dropped_at_its_limit() {
        let guard = shared((retry(2), Timeout::new(ms(10))));
        let mut device = Guarded::i2c(Mock::new([Fail, Slowly(9)]), &guard)
            .recover_within(ms(100), async |_, _| std::future::pending().await);
        assert_eq!(device.read(1, &mut [0]).await, Ok(()));
        assert_eq!(guard.clock().millis(), 5 + 100 + 9);
    }

    #[tokio::test(start_paused = true)]
    #[expect(deprecated)]
    async fn recover_async_still_serves_an_async_driver() {
        let (bus, guard) = (Mock::new([Jam]), shared(retry(2)));
        let mut device = Guarded::i2c(bus.clone(), &guard).recover_async(ms(100), async |bus, _| {
            sleep(10).await;
            bus.unstick();
        });
        assert_eq!((device.read(1, &mut [0]).await, guard.clock().millis()), (Ok(()), 5 + 10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_whole_reading_is_one_call_and_sets_its_device_up_again() {
        let (bus, guard) = (Mock::new([Answer, Fail]), shared(Measured::new(retry(2))));
        let reading = async |bus: &mut Mock, attempt: Attempt| {
            if attempt.should_recover() {
                bus.note("set up");
            }
            I2c::write(bus, 1, &[0]).await?;
            Ok(I2c::read(bus, 1, &mut [0]).await?)
        };
        assert_eq!(Guarded::i2c(bus.clone(), &guard).run(reading).await, Ok(()));
        assert_eq!(bus.history(), ["succeed", "fail", "set up", "succeed", "succeed"]);
        assert_eq!(guard.with(|guard, _| (guard.stats().admitted(), guard.stats().failed())), (2, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_breaker_on_whole_readings_opens_for_a_sensor_that_refuses_only_reads() {
        let measure = async |bus: &mut Mock, _| {
            I2c::write(bus, 1, &[0]).await?;
            Ok(I2c::read(bus, 1, &mut [0]).await?)
        };
        for (guard, readings) in breakers().map(shared).iter().zip([3, 10]) {
            let mut device = Guarded::i2c(half_dead(50), guard);
            for _ in 0..readings {
                assert_eq!(device.run(measure).await, Err(RunError::Failed(NACK)));
            }
            assert!(matches!(device.run(measure).await, Err(RunError::Refused(..))));
        }
    }
}
