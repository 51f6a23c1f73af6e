//! A filter that does nothing, to measure what any wasm filter costs.

#![cfg(target_family = "wasm")]

use proxy_wasm::traits::{Context, HttpContext};

struct Empty;

impl Context for Empty {}
impl HttpContext for Empty {}

// SAFETY: the host calls this name first, and nothing else in the module has it.
#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    proxy_wasm::set_http_context(|_, _| Box::new(Empty));
}
