//! NOR flash behind a guard, which budgets its erases.

use embedded_storage::nor_flash::{ErrorType, MultiwriteNorFlash, NorFlash, NorFlashError, ReadNorFlash};
use embedded_storage_async::nor_flash::{
    MultiwriteNorFlash as AsyncMultiwriteNorFlash, NorFlash as AsyncNorFlash,
    ReadNorFlash as AsyncReadNorFlash,
};
use weir_core::Fault;

use super::bus::Wired;
use super::error::BusError;
use super::recovery::Recovery;
use super::transfer::{AsyncGuard, BlockingGuard, Job};
use super::{Effect, Guarded, Habits};

#[derive(Debug)]
pub struct OverFlash;

/// What [`Guarded::flash`] gives. `R` is a [`RecoveryFn`](crate::RecoveryFn), if it has one.
pub type GuardedFlash<F, G, R = ()> = Guarded<Wired<F>, G, <F as ErrorType>::Error, OverFlash, R>;

impl<F: ErrorType, G> GuardedFlash<F, G> {
    /// Guards a flash against wear. An erase is one call that costs 1 for each sector of `ERASE_SIZE`, so all of it
    /// is admitted or none. Once it has begun it stays charged, even if it fails or its future is dropped.
    ///
    /// Reads and writes pass straight through. A range that is unaligned or out of bounds is a call that costs
    /// nothing, and so gets the flash's own error unless the guard is refusing every call. If the flash erases it
    /// all the same, it is charged afterwards.
    pub const fn flash(flash: F, guard: G) -> Self {
        Self::new(Wired::new(flash), guard, OverFlash)
    }
}

/// The range of an erase, as the guard sees it.
struct Erase {
    /// How many it touches.
    sectors: u32,
    /// Whether it is aligned and in bounds, so that every flash must accept it.
    is_valid: bool,
}

impl Erase {
    fn new(from: u32, to: u32, sector_size: usize, capacity: usize) -> Self {
        let size = u32::try_from(sector_size).unwrap_or(u32::MAX).max(1);
        let is_in_bounds = from <= to && usize::try_from(to).is_ok_and(|to| to <= capacity);
        Self {
            sectors: to.div_ceil(size).saturating_sub(from / size),
            is_valid: is_in_bounds && from.is_multiple_of(size) && to.is_multiple_of(size),
        }
    }
}

impl<E> Habits<E> {
    /// An invalid range still goes through the guard, at no cost, since a flash whose sectors differ in size may
    /// accept it. The work gives the number of sectors, to settle with.
    fn erase_job(&self, erase: &Erase) -> (Job<u32>, impl Fn(E) -> Fault<E> + Copy) {
        let (mut job, judge) = self.job(Effect::Writes);
        let &Erase { sectors, is_valid } = erase;
        job.call = job.call.cost(if is_valid { sectors } else { 0 });
        if !is_valid {
            job.real_cost = Some(|sectors| *sectors);
        }
        (job, move |error| if is_valid { judge(error) } else { Fault::ignored(error) })
    }
}

impl<A, G, E: NorFlashError, R> ErrorType for Guarded<A, G, E, OverFlash, R> {
    type Error = BusError<E>;
}

impl<F: ReadNorFlash, G, R> ReadNorFlash for Guarded<Wired<F>, G, F::Error, OverFlash, R> {
    const READ_SIZE: usize = F::READ_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.inner().read(offset, bytes).map_err(BusError::Failed)
    }

    fn capacity(&self) -> usize {
        self.route.access.bus.capacity()
    }
}

impl<F: NorFlash, G: BlockingGuard, R: Recovery<F>> NorFlash
    for Guarded<Wired<F>, G, F::Error, OverFlash, R>
{
    const WRITE_SIZE: usize = F::WRITE_SIZE;
    const ERASE_SIZE: usize = F::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        let erase = Erase::new(from, to, F::ERASE_SIZE, self.inner().capacity());
        let (job, judge) = self.habits.erase_job(&erase);
        self.route.blocking(job, |flash, _| flash.erase(from, to).map(|()| erase.sectors).map_err(judge))?;
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        self.inner().write(offset, bytes).map_err(BusError::Failed)
    }
}

impl<F: MultiwriteNorFlash, G: BlockingGuard, R: Recovery<F>> MultiwriteNorFlash
    for Guarded<Wired<F>, G, F::Error, OverFlash, R>
{
}

impl<F: AsyncReadNorFlash, G, R> AsyncReadNorFlash for Guarded<Wired<F>, G, F::Error, OverFlash, R> {
    const READ_SIZE: usize = F::READ_SIZE;

    async fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.inner().read(offset, bytes).await.map_err(BusError::Failed)
    }

    fn capacity(&self) -> usize {
        self.route.access.bus.capacity()
    }
}

impl<F: AsyncNorFlash, G: AsyncGuard, R: Recovery<F>> AsyncNorFlash
    for Guarded<Wired<F>, G, F::Error, OverFlash, R>
{
    const WRITE_SIZE: usize = F::WRITE_SIZE;
    const ERASE_SIZE: usize = F::ERASE_SIZE;

    async fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        let erase = Erase::new(from, to, F::ERASE_SIZE, self.inner().capacity());
        let (job, judge) = self.habits.erase_job(&erase);
        let work =
            async |flash: &mut F, _| flash.erase(from, to).await.map(|()| erase.sectors).map_err(judge);
        self.route.awaited(job, work).await?;
        Ok(())
    }

    async fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        self.inner().write(offset, bytes).await.map_err(BusError::Failed)
    }
}

impl<F: AsyncMultiwriteNorFlash, G: AsyncGuard, R: Recovery<F>> AsyncMultiwriteNorFlash
    for Guarded<Wired<F>, G, F::Error, OverFlash, R>
{
}
