//! Flash with a budget of erases.

use embedded_storage::nor_flash::NorFlashErrorKind::{NotAligned, Other, OutOfBounds};
use embedded_storage::nor_flash::{
    ErrorType, NorFlashError, NorFlashErrorKind, check_erase, check_read, check_write,
};

use crate::*;

const SECTOR: u32 = 256;

/// Sixteen sectors. It writes down each call, with its range.
#[derive(Default)]
struct Chip {
    calls: Vec<(&'static str, u32, u32)>,
    is_worn_out: bool,
    /// It has smaller sectors too, and so accepts ranges that `ERASE_SIZE` does not divide.
    is_uneven: bool,
}

impl ErrorType for Chip {
    type Error = NorFlashErrorKind;
}

macro_rules! flash_traits {
    ($storage:ident $(, $async:ident $await:tt)?) => {
        impl $storage::nor_flash::ReadNorFlash for Chip {
            const READ_SIZE: usize = 2;

            $($async)? fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
                self.calls.push(("read", offset, bytes.len() as u32));
                check_read(self, offset, bytes.len()).map(|()| bytes.fill(offset as u8))
            }

            fn capacity(&self) -> usize {
                16 * SECTOR as usize
            }
        }

        impl $storage::nor_flash::NorFlash for Chip {
            const WRITE_SIZE: usize = 4;
            const ERASE_SIZE: usize = SECTOR as usize;

            $($async)? fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
                self.calls.push(("erase", from, to));
                if !self.is_uneven {
                    check_erase(self, from, to)?;
                }
                $(sleep(10).$await;)?
                if self.is_worn_out { Err(Other) } else { Ok(()) }
            }

            $($async)? fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
                self.calls.push(("write", offset, bytes.len() as u32));
                check_write(self, offset, bytes.len())
            }
        }

        impl $storage::nor_flash::MultiwriteNorFlash for Chip {}
    };
}

flash_traits!(embedded_storage);
flash_traits!(embedded_storage_async, async await);

fn budget(sectors: u32) -> TokenBucket {
    TokenBucket::new(Rate::per_hour(1), sectors)
}

fn refused(hours: u64) -> Result<(), BusError<NorFlashErrorKind>> {
    Err(BusError::Refused(Refusal::after(Reason::RateLimited, Duration::from_secs(hours * 3_600)), None))
}

/// Defines `drive`, which makes random calls, good and bad, and gives all that a driver could see.
macro_rules! drive {
    ($($async:ident $await:tt)?) => {
        $($async)? fn drive<F: MultiwriteNorFlash>(flash: &mut F) -> Vec<String> {
            let mut seen = vec![format!("{:?}", [F::READ_SIZE, F::WRITE_SIZE, F::ERASE_SIZE, flash.capacity()])];
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..1_000 {
                let [from, to] = [(); 2].map(|()| random.u32(..20) * SECTOR + random.u32(..8) / 7);
                let mut bytes = vec![0; random.usize(..9)];
                let result = match random.u8(..3) {
                    0 => flash.read(from, &mut bytes)$(.$await)?,
                    1 => flash.write(from, &bytes)$(.$await)?,
                    _ => flash.erase(from, to)$(.$await)?,
                };
                seen.push(format!("{:?} {bytes:?}", result.map_err(|error| error.kind())));
            }
            seen
        }
    };
}

mod blocking_code {
    use embedded_storage::nor_flash::{MultiwriteNorFlash, NorFlash, ReadNorFlash};

    use super::*;

    drive!();

    #[test]
    fn with_nothing_to_refuse_the_flash_gets_the_same_calls() {
        let (mut bare, guard) =
            (Chip::default(), blocking((retry(3), CountBreaker::<1>::new(), budget(9_999))));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        assert_eq!(drive(&mut flash), drive(&mut bare));
        assert_eq!(flash.into_inner().calls, bare.calls);
    }

    #[test]
    fn an_erase_is_admitted_whole_or_not_at_all_and_reads_and_writes_go_on() {
        let guard = blocking(budget(4));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        assert_eq!(
            [3, 3, 1, 1].map(|count| flash.erase(0, count * SECTOR)),
            [Ok(()), refused(2), Ok(()), refused(1)]
        );
        assert_eq!((flash.write(0, &[0; 4]), flash.read(0, &mut [0; 2])), (Ok(()), Ok(())));
        assert_eq!(
            flash.inner().calls,
            [("erase", 0, 768), ("erase", 0, 256), ("write", 0, 4), ("read", 0, 2)]
        );

        let error = flash.erase(0, 5 * SECTOR).unwrap_err();
        assert_eq!((error, error.kind()), (BusError::Refused(Refusal::new(Reason::TooCostly), None), Other));
    }

    #[test]
    fn a_failed_erase_stays_charged_and_is_not_retried() {
        let guard = blocking((budget(2), retry(3)));
        let mut flash = Guarded::flash(Chip { is_worn_out: true, ..Chip::default() }, &guard);
        assert_eq!([(); 2].map(|()| flash.erase(0, 2 * SECTOR)), [Err(BusError::Failed(Other)), refused(2)]);
        assert_eq!(flash.inner().calls.len(), 1);
    }

    /// For guards that allow one sector.
    fn assert_bad_ranges_are_free(policy: impl Policy) {
        let guard = blocking((policy, CountBreaker::<1>::new()));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        for has_budget in [true, false] {
            let ranges = [(1, SECTOR), (0, SECTOR + 1), (SECTOR, 0), (0, 17 * SECTOR), (0, u32::MAX)];
            assert_eq!(
                ranges.map(|(from, to)| flash.erase(from, to)),
                [NotAligned, NotAligned, OutOfBounds, OutOfBounds, OutOfBounds]
                    .map(|kind| Err(BusError::Failed(kind)))
            );
            assert_eq!(flash.erase(0, SECTOR).is_ok(), has_budget);
        }
    }

    #[test]
    fn a_bad_range_gets_the_error_of_the_flash_and_costs_nothing() {
        assert_bad_ranges_are_free(budget(1));
        assert_bad_ranges_are_free(FixedWindow::new(Rate::per_hour(1)));
        assert_bad_ranges_are_free(SlidingWindow::<4>::new(Rate::per_hour(1)));
        assert_bad_ranges_are_free(SlidingLog::<4>::new(Rate::per_hour(1)));
    }

    #[test]
    fn a_guard_that_refuses_every_call_keeps_a_bad_range_from_the_flash_too() {
        let guard = blocking(LeakyBucket::new(Rate::per_hour(1)));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        assert_eq!([SECTOR, 1].map(|to| flash.erase(0, to)), [Ok(()), refused(1)]);
    }

    /// How many of ten erases of half a sector get through.
    fn uneven_erases(policy: impl Policy) -> usize {
        let guard = blocking(policy);
        let mut flash = Guarded::flash(Chip { is_uneven: true, ..Chip::default() }, &guard);
        (0..10).filter(|_| flash.erase(0, SECTOR / 2).is_ok()).count()
    }

    #[test]
    fn a_flash_that_accepts_unaligned_ranges_overspends_by_one_erase() {
        let rate = Rate::per_hour(3);
        let erases = [
            uneven_erases(budget(3)),
            uneven_erases(FixedWindow::new(rate)),
            uneven_erases(SlidingWindow::<4>::new(rate)),
            uneven_erases(SlidingLog::<4>::new(rate)),
        ];
        assert_eq!(erases, [4; 4]);
    }
}

mod async_code {
    use embedded_storage_async::nor_flash::{MultiwriteNorFlash, NorFlash};

    use super::*;

    drive!(async await);

    #[tokio::test(start_paused = true)]
    async fn with_nothing_to_refuse_the_flash_gets_the_same_calls() {
        let (mut bare, guard) =
            (Chip::default(), shared((retry(3), CountBreaker::<1>::new(), budget(9_999))));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        assert_eq!(drive(&mut flash).await, drive(&mut bare).await);
        assert_eq!(flash.into_inner().calls, bare.calls);
    }

    #[tokio::test(start_paused = true)]
    async fn an_erase_that_is_dropped_part_way_stays_charged_and_frees_its_slot() {
        let guard = shared((budget(3), Bulkhead::new(1)));
        let mut flash = Guarded::flash(Chip::default(), &guard);
        assert_eq!(polled_at_most(1, flash.erase(0, 2 * SECTOR)).await, None);
        assert!(matches!(flash.erase(0, 2 * SECTOR).await, Err(BusError::Refused(..))));
        assert_eq!(flash.erase(0, SECTOR).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_erase_that_is_dropped_while_it_waits_costs_nothing() {
        let guard = shared(budget(1));
        let mut flash = Guarded::flash(Chip::default(), &guard).calls(Call::new().wait_up_to(Duration::MAX));
        assert_eq!(flash.erase(0, SECTOR).await, Ok(()));
        assert!(tokio::time::timeout(ms(1_000).into(), flash.erase(0, SECTOR)).await.is_err());
        assert_eq!(flash.erase(0, SECTOR).await, Ok(()));
        assert_eq!((guard.clock().millis(), flash.inner().calls.len()), (3_600_010, 2));
    }
}
