//! The locks that a shared guard can sit behind.

use core::cell::RefCell;

/// Gives one caller at a time access to a value.
#[allow(unused_variables)]
pub trait Lock {
    /// What it protects.
    type Value;

    /// Whether [`wake`](Self::wake) does anything.
    const WAKES: bool = false;

    /// Runs `action` on the value. `None` means that this very caller already holds the lock.
    fn with<T>(&self, action: impl FnOnce(&mut Self::Value) -> T) -> Option<T>;

    /// Wakes the waiter whose turn it is, or with `None` all of them. It is called outside the lock.
    #[inline]
    fn wake(&self, waiter: Option<u64>) {}
}

/// No lock, for one thread with no interrupts.
#[derive(Debug)]
pub struct NoLock<T>(pub(super) RefCell<T>);

impl<T> Lock for NoLock<T> {
    type Value = T;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        Some(action(&mut *self.0.try_borrow_mut().ok()?))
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
}

impl<T> Lock for SectionLock<T> {
    type Value = T;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        critical_section::with(
            #[inline(always)]
            |section| self.0.borrow(section).with(action),
        )
    }
}
