//! Sets the size of the module's stack.

fn main() {
    // Data follows the stack, and an address under 1 MiB is a byte shorter. Nothing here recurses deeply.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size=131072");
    }
}
