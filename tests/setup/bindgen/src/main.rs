//! `weir-bindgen MODULE FOLDER` runs wasm-bindgen. As a library its version is in the lock file, beside the module's.

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

/// A panic is a trap in any case, and nobody reads its message.
const PANICS: [&str; 6] =
    ["::panicking::", "unwrap_failed", "expect_failed", "_fail", "::cell::panic_", "raw_vec::handle_error"];

fn main() -> Result<()> {
    let [_, module, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: weir-bindgen MODULE FOLDER");
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name("weir").web(true)?.typescript(true).omit_default_module_path(true);
    let mut output = bindgen.generate_output()?;

    let functions = &mut output.wasm_mut().funcs;
    let is_panic = |name: &str| {
        ["core", "alloc", "std"].iter().any(|library| name.starts_with(library))
            && PANICS.iter().any(|part| name.contains(part))
    };
    let panics: Vec<_> = functions
        .iter()
        .filter(|function| function.name.as_deref().is_some_and(is_panic))
        .map(|f| f.id())
        .collect();
    for panic in panics {
        let mut body = functions.get_mut(panic).kind.unwrap_local_mut().builder_mut().func_body();
        body.instrs_mut().clear();
        body.unreachable();
    }
    output.emit(folder)
}
