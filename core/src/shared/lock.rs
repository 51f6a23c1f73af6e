//! The locks that a shared guard can sit behind.

use core::cell::{RefCell, RefMut};

use critical_section::CriticalSection;

use crate::wait::list::{Root, WaitList};

/// Gives one caller at a time access to a value, and to the list of the calls that wait for it.
pub trait Lock {
    /// What it protects.
    type Value;

    /// Its wait list. A lock that cannot wake anyone has a bare [`Root`].
    type List<'a>: WaitList;

    /// Runs `action`, and then wakes the waiters that it has asked the list to. `None` means that this very caller
    /// already holds the lock.
    fn with<T>(&self, action: impl FnOnce(&mut Self::Value, &mut Self::List<'_>) -> T) -> Option<T>;
}

/// No lock, for one thread with no interrupts.
#[derive(Debug)]
pub struct NoLock<T>(pub(super) RefCell<T>);

impl<T> Lock for NoLock<T> {
    type Value = T;
    type List<'a> = Root;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T, &mut Root) -> R) -> Option<R> {
        Some(action(&mut *self.0.try_borrow_mut().ok()?, &mut { Root::NEW }))
    }
}

/// The application's `critical-section` implementation.
#[derive(Debug)]
pub struct SectionLock<T>(critical_section::Mutex<NoLock<T>>);

impl<T> SectionLock<T> {
    /// A lock around this value.
    pub const fn new(value: T) -> Self {
        Self(critical_section::Mutex::new(NoLock(RefCell::new(value))))
    }

    /// The value, for a caller that is in a critical section already, unless that caller has it.
    #[inline(always)]
    pub fn borrow<'a>(&'a self, section: CriticalSection<'a>) -> Option<RefMut<'a, T>> {
        self.0.borrow(section).0.try_borrow_mut().ok()
    }
}

impl<T> Lock for SectionLock<T> {
    type Value = T;
    type List<'a> = Root;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T, &mut Root) -> R) -> Option<R> {
        critical_section::with(
            #[inline(always)]
            |section| self.0.borrow(section).with(action),
        )
    }
}
