//! Bulkheads.

use crate::object::Object;
use crate::status::Status;

/// A bound on the calls in flight.
#[repr(C)]
pub struct Bulkhead {
    private_pointers: [usize; 2],
}

impl Object for Bulkhead {
    type Value = weir_core::Bulkhead;
}

/// `max_concurrent` is from 1 to 65,535.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_bulkhead_init(bulkhead: *mut Bulkhead, max_concurrent: u32) -> Status {
    let make = || weir_core::Bulkhead::try_new(max_concurrent).or(Err(Status::WEIR_BAD_MAX_CONCURRENT));
    // SAFETY: the pointer is valid.
    unsafe { Bulkhead::init(bulkhead, make) }
}
