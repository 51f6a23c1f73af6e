//! The caller's memory: objects that hold a Rust value, and arrays.

use core::ptr::NonNull;
use core::slice;

use crate::status::Status;

/// What is really in an object.
#[repr(C)]
pub(crate) struct Marked<T> {
    value: T,
    /// The object's own address. Zeroed memory lacks it, and so does a copy, which would share the original's storage.
    mark: usize,
}

/// A C struct whose fields are only room for a Rust value.
pub(crate) trait Object: Sized {
    type Value;

    #[inline(always)]
    fn marked(this: *mut Self) -> Result<*mut Marked<Self::Value>, Status> {
        const {
            assert!(size_of::<Marked<Self::Value>>() <= size_of::<Self>());
            assert!(align_of::<Marked<Self::Value>>() <= align_of::<Self>());
        }
        Ok(NonNull::new(this).ok_or(Status::WEIR_NULL_POINTER)?.cast().as_ptr())
    }

    /// Puts in the value that `make` gives, unless that fails.
    ///
    /// # Safety
    /// `this` is null or valid, and nothing else refers to it.
    #[inline(always)]
    unsafe fn init(this: *mut Self, make: impl FnOnce() -> Result<Self::Value, Status>) -> Status {
        Status::of(|| {
            let marked = Self::marked(this)?;
            let value = make()?;
            // SAFETY: it is valid, and has the size and the alignment.
            unsafe { marked.write(Marked { value, mark: this.addr() }) };
            Ok(())
        })
    }

    /// Makes it as if it had never been initialised.
    ///
    /// # Safety
    /// As for [`init`](Self::init).
    #[inline(always)]
    unsafe fn clear(this: *mut Self) {
        if let Ok(marked) = Self::marked(this) {
            // SAFETY: it is valid, and has the size and the alignment.
            unsafe { (*marked).mark = 0 };
        }
    }

    /// # Safety
    /// `this` is null or valid, and nothing else refers to it while the result is in use.
    #[inline(always)]
    unsafe fn value<'a>(this: *mut Self) -> Result<&'a mut Self::Value, Status> {
        let marked = Self::marked(this)?;
        // SAFETY: it is valid, and the mark shows that `init` has written the value.
        unsafe {
            if (*marked).mark == this.addr() {
                Ok(&mut (*marked).value)
            } else {
                Err(Status::WEIR_NOT_INITIALISED)
            }
        }
    }
}

/// The value behind a pointer that must not be null.
#[inline(always)]
pub(crate) fn required<T>(pointer: Option<T>) -> Result<T, Status> {
    pointer.ok_or(Status::WEIR_NULL_POINTER)
}

/// Only an empty array may be null.
#[inline(always)]
fn start<T>(items: *mut T, count: usize) -> Result<NonNull<T>, Status> {
    if count == 0 { Ok(NonNull::dangling()) } else { required(NonNull::new(items)) }
}

/// # Safety
/// `items` is null, or points to `count` of them, which nothing changes while the result is in use.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize) -> Result<&'a [T], Status> {
    // SAFETY: as above.
    start(items.cast_mut(), count).map(|start| unsafe { slice::from_raw_parts(start.as_ptr(), count) })
}

/// # Safety
/// `items` is null, or points to `count` of them, to which nothing else refers while the result is in use.
#[inline(always)]
pub(crate) unsafe fn array_mut<'a, T>(items: *mut T, count: usize) -> Result<&'a mut [T], Status> {
    // SAFETY: as above.
    start(items, count).map(|start| unsafe { slice::from_raw_parts_mut(start.as_ptr(), count) })
}

/// # Safety
/// `text` is null, or ends in a zero and does not change while the result is in use.
pub(crate) unsafe fn text<'a>(text: *const core::ffi::c_char) -> Result<&'a [u8], Status> {
    // SAFETY: as above.
    required(NonNull::new(text.cast_mut()))
        .map(|text| unsafe { core::ffi::CStr::from_ptr(text.as_ptr()) }.to_bytes())
}
