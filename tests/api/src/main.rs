//! `weir-api RUSTDOC_JSON CORE_JSON` prints a crate's public items, a line each.
//! The second file is `weir-core`'s, and says which of its types are public.

mod rewrite;

use std::collections::HashMap;

use anyhow::{Result, bail};

/// No promise is made about these traits. `bytemuck`'s are for Weir's own storage.
const UNPROMISED: [&str; 4] = ["Freeze for", "Unpin for", "UnwindSafe for", "impl bytemuck::"];

/// An `impl` and its members, or any other item alone.
type Block = Vec<String>;

fn read(path: &str) -> Result<Vec<Block>> {
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let mut blocks: Vec<Block> = Vec::new();
    let mut impls: HashMap<_, usize> = HashMap::new();
    for item in api.items() {
        let line = item.to_string();
        if let Some(block) = item.parent_id().and_then(|id| impls.get(&id)).map(|at| &mut blocks[*at]) {
            // The line for a trait's implementation stands for its methods.
            let is_implied = block[0].contains(" for ") && line.starts_with("pub fn");
            if !is_implied && !block.contains(&line) {
                block.push(line);
                block[1..].sort();
            }
            continue;
        }
        // `impl`s that begin alike are merged, since it is no change to split one between files.
        let at = blocks.iter().position(|block| block[0] == line).unwrap_or(blocks.len());
        if is_impl(&line) {
            impls.insert(item.id(), at);
        }
        if at == blocks.len() {
            blocks.push(vec![line]);
        }
    }
    blocks.retain(|block| !UNPROMISED.iter().any(|name| block[0].contains(name)));
    Ok(blocks)
}

fn is_impl(line: &str) -> bool {
    line.trim_start_matches("unsafe ").starts_with("impl")
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, core_path] = &arguments[..] else { bail!("usage: weir-api RUSTDOC_JSON CORE_JSON") };
    let core = if path == core_path { Vec::new() } else { read(core_path)? };
    for line in rewrite::without_private_names(&read(path)?, &core) {
        println!("{line}");
    }
    Ok(())
}
