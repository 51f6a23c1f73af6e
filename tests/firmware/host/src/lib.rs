//! Builds firmware, and runs it in QEMU.

pub mod c;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// An emulated chip.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    /// What people call it.
    pub name: &'static str,
    /// QEMU's board.
    pub machine: &'static str,
    target: &'static str,
    c_flags: &'static [&'static str],
}

/// The micro:bit's Cortex-M0.
pub const M0: Chip =
    Chip { name: "M0", machine: "microbit", target: "thumbv6m-none-eabi", c_flags: &["-mcpu=cortex-m0"] };
/// The MPS2's Cortex-M4.
pub const M4: Chip = Chip {
    name: "M4",
    machine: "mps2-an386",
    target: "thumbv7em-none-eabihf",
    c_flags: &["-mcpu=cortex-m4", "-mfloat-abi=hard"],
};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.."))
}

/// What a command prints.
///
/// # Panics
/// If it fails.
pub fn output(command: &mut Command) -> String {
    // Some build scripts watch what cargo tells a test about its own package, and would run again.
    let is_ours =
        |name: &str| ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    let output =
        command.stderr(Stdio::inherit()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed, after printing:\n{text}");
    text
}

impl Chip {
    /// Builds the programs of the workspace in this folder, and gives the folder that they are in.
    pub fn build(self, workspace: &str) -> PathBuf {
        let target = repository().join("target");
        output(
            Command::new(env!("CARGO"))
                .current_dir(repository().join(workspace))
                .args(["build", "-q", "--locked", "--release", "--target", self.target, "--target-dir"])
                .arg(&target),
        );
        target.join(self.target).join("release")
    }

    /// Builds and runs a program, and gives its decoded log.
    pub fn run(self, workspace: &str, program: &str) -> String {
        let program = self.build(workspace).join(program);
        output(
            Command::new(repository().join("examples/firmware/qemu/run.sh")).arg(self.machine).arg(program),
        )
    }
}
