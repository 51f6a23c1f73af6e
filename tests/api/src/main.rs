//! `weir-api RUSTDOC_JSON` prints a crate's public items, a line each.

use std::collections::HashSet;

use anyhow::{Context, Result};

/// No promise is made about these traits. `bytemuck`'s are for Weir's own storage.
const UNPROMISED: [&str; 4] = ["Freeze for", "Unpin for", "UnwindSafe for", "impl bytemuck::"];

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: weir-api RUSTDOC_JSON")?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;

    // The line for a trait's implementation stands for its methods.
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let impls: HashSet<_> =
        api.items().filter(|item| is_trait_impl(&item.to_string())).map(|item| item.id()).collect();
    let mut seen = HashSet::new();
    for item in api.items() {
        let line = item.to_string();
        let is_implied =
            line.starts_with("pub fn") && item.parent_id().is_some_and(|parent| impls.contains(&parent));
        if !is_implied && !UNPROMISED.iter().any(|name| line.contains(name)) && seen.insert(line.clone()) {
            println!("{line}");
        }
    }
    Ok(())
}
