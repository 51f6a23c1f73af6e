//! The core's `TokenBucket` on its own. A `Limiter` reaches its algorithm through a table, which links all that is in it.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use weir_core::{Duration, Instant, Rate, Snapshot, TokenBucket};

use crate::object::{Object, array, array_mut};
use crate::status::Status;

pub const WEIR_BUCKET_SNAPSHOT_LENGTH: usize = 24;
const _: () = assert!(WEIR_BUCKET_SNAPSHOT_LENGTH == TokenBucket::SNAPSHOT_LEN);

/// A token bucket for the smallest chips. It has no other settings, and cannot be in a guard, so it takes far less flash
/// than a `weir_limiter`.
#[repr(C)]
pub struct Bucket {
    private_words: [u64; 10],
}

impl Object for Bucket {
    type Value = TokenBucket;
}

/// It holds `burst` tokens (by default, `count`), starts full, and regains `count` in each `period_us`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_bucket_init(
    bucket: *mut Bucket,
    count: u32,
    period_us: u64,
    burst: u32,
) -> Status {
    let make = || {
        let rate = Rate::try_new(count, Duration::from_micros(period_us)).or(Err(Status::WEIR_BAD_RATE))?;
        TokenBucket::try_new(rate, if burst == 0 { count } else { burst }).or(Err(Status::WEIR_BAD_BURST))
    };
    // SAFETY: the pointer is valid.
    unsafe { Bucket::init(bucket, make) }
}

/// Spends `cost` if it can be had at once. `retry_after_us` may be NULL. It is given the time to come back, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_bucket_try_acquire(
    bucket: *mut Bucket,
    now_us: u64,
    cost: u32,
    retry_after_us: Option<&mut MaybeUninit<u64>>,
) -> Status {
    // SAFETY: the pointer is valid, and the caller holds the lock.
    let bucket = unsafe { Bucket::value(bucket) };
    Status::of(|| Status::tell(bucket?.try_acquire(Instant::from_micros(now_us), cost), retry_after_us))
}

/// Writes `WEIR_BUCKET_SNAPSHOT_LENGTH` bytes. See `weir_snapshot`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_bucket_snapshot(
    bucket: *mut Bucket,
    now_us: u64,
    buffer: *mut c_void,
    capacity: usize,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointers are valid, and the caller holds the lock.
        let (bucket, buffer) = unsafe { (Bucket::value(bucket)?, array_mut(buffer.cast(), capacity)?) };
        bucket.snapshot(Instant::from_micros(now_us), buffer).map(drop).or(Err(Status::WEIR_BUFFER_TOO_SMALL))
    })
}

/// See `weir_resume`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_bucket_resume(
    bucket: *mut Bucket,
    now_us: u64,
    slept_us: u64,
    bytes: *const c_void,
    length: usize,
) -> Status {
    Status::of(|| {
        // SAFETY: the pointers are valid, and the caller holds the lock.
        let (bucket, bytes) = unsafe { (Bucket::value(bucket)?, array(bytes.cast(), length)?) };
        Ok(bucket.resume(Instant::from_micros(now_us), Duration::from_micros(slept_us), bytes)?)
    })
}
