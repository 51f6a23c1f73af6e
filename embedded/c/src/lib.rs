//! Weir for C. It checks pointers and converts types, and the core decides. cbindgen makes the header from this source,
//! so the comments on what is public are written for C.
//!
//! Every `unsafe` here rests on the contract at the top of the header, in `cbindgen.toml`.

#![no_std]

mod breaker;
mod bucket;
mod bulkhead;
mod guard;
mod limiter;
mod object;
mod retry;
mod state;
mod status;
mod ticket;

/// Nothing defines this symbol, and `dist.sh` fails if the library needs it. That is the proof that nothing can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}

/// Applies each listed setting that is not zero, through the rule's method of the same name.
macro_rules! apply {
    ($rule:ident: $($setting:ident($value:expr $(, $convert:path)?) else $status:ident,)+) => {$(
        if $value != 0 {
            let value = $value;
            $(let value = $convert(value);)?
            $rule = $rule.$setting(value).or(Err($crate::status::Status::$status))?;
        }
    )+};
}

use apply;

/// A setting in parts per million.
fn share(ppm: u32, fault: status::Status) -> Result<weir_core::Share, status::Status> {
    if ppm <= 1_000_000 { Ok(weir_core::Share::millionths(ppm)) } else { Err(fault) }
}
