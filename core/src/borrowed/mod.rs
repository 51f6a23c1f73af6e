//! Policies whose algorithm and sizes are chosen at run time, in storage that the caller owns. The C library is made of these.
//!
//! Each works through a table of functions, so a program links only the algorithms that it names. The exception is
//! restoring, which can convert from any algorithm, and so links them all.

pub(crate) mod breaker;
pub(crate) mod limiter;
