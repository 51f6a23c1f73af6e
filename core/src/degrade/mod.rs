//! Doing less on purpose: shedding, switches, access lists, dry runs and fallbacks.

pub(crate) mod access;
pub(crate) mod dry_run;
pub(crate) mod last_good;
pub(crate) mod pressure;
pub(crate) mod priority;
pub(crate) mod switch;
pub(crate) mod system;
