//! `weir generate`: a rule file as source for firmware.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use weir_rules::RustOptions;

use crate::input::{print_warnings, read_rules};

#[derive(Args)]
#[command(group = ArgGroup::new("language").required(true))]
pub struct Options {
    /// Print Rust, for weir-embedded
    #[arg(long, group = "language")]
    rust: bool,
    /// Print C, for Weir's C library
    #[arg(long, group = "language")]
    c: bool,
    /// Print the header that goes with that C
    #[arg(long, group = "language")]
    c_header: bool,
    /// In Rust, use this ConstClock in place of embassy's, such as crate::Uptime
    #[arg(long, value_name = "TYPE", conflicts_with_all = ["c", "c_header"])]
    clock: Option<String>,
    /// In Rust, make smaller guards that no task can await
    #[arg(long, conflicts_with_all = ["c", "c_header"])]
    blocking: bool,
    /// A rule file: JSON if its name ends in .json, and otherwise YAML
    rules: PathBuf,
}

pub fn source(options: &Options) -> Result<String> {
    let rules = read_rules(&options.rules)?;
    let source = if options.rust {
        let rust = options.clock.iter().fold(RustOptions::new(), |rust, clock| rust.clock(clock));
        rules.to_rust(&if options.blocking { rust.blocking() } else { rust })
    } else if options.c {
        rules.to_c()
    } else {
        rules.to_c_header()
    };
    source
        .inspect(|_| _ = print_warnings(&options.rules, &rules))
        .with_context(|| options.rules.display().to_string())
}
