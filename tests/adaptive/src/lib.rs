//! Judges concurrency limits on a seeded simulation of a service with workers and an endless queue.

pub mod cases;
pub mod limits;
pub mod service;
