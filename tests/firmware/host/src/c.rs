//! Builds C against `dist/c`, and runs it on an emulated chip or on the host.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Chip, output, repository};

const WARNINGS: [&str; 6] = ["-Wall", "-Wextra", "-Wshadow", "-Wundef", "-pedantic", "-Werror"];

/// The target that this machine is.
pub fn host_target() -> String {
    output(Command::new("rustc").args(["--print", "host-tuple"])).trim().into()
}

/// The library that `make dist` wrote for a target.
pub fn library(target: &str) -> PathBuf {
    repository().join("dist/c").join(target).join("libweir.a")
}

/// A compiler that finds `weir.h` and `board.h`, and takes any warning for an error.
pub fn compiler(name: &str) -> Command {
    let mut command = Command::new(name);
    command.current_dir(repository()).args(WARNINGS).args(["-Idist/c", "-Iexamples/firmware/freertos"]);
    command
}

/// Builds a program for a chip, or else for the host. `arguments` are its sources, and any flags.
pub fn build(chip: Option<Chip>, arguments: &[&str], program: &Path) {
    let mut command = compiler(if chip.is_some() { "arm-none-eabi-gcc" } else { "cc" });
    command
        .args([
            "-std=c99",
            "-Os",
            "-ffunction-sections",
            "-fdata-sections",
            "-Wl,--gc-sections,-z,noexecstack",
        ])
        .args(arguments);
    match chip {
        Some(chip) => command
            .args(chip.c_flags)
            .args(["-nostartfiles", "--specs=nano.specs"])
            .args(["-Texamples/firmware/freertos/microbit.ld", "examples/firmware/freertos/board.c"]),
        None => command.args([
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
            "tests/firmware/c/host_board.c",
        ]),
    };
    output(
        command
            .arg(library(&chip.map_or_else(host_target, |chip| chip.target.into())))
            .arg("-o")
            .arg(program),
    );
}

/// Builds and runs a program, and gives what it prints.
pub fn run(chip: Option<Chip>, arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    build(chip, arguments, &program);
    match chip {
        Some(chip) => output(
            Command::new(repository().join("examples/firmware/freertos/qemu.sh"))
                .arg(chip.machine)
                .arg(program),
        ),
        None => output(&mut Command::new(program)),
    }
}

/// One call of `replay.c`. The fields are those of its `step`.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Step {
    pub at_us: u64,
    pub duration_us: u64,
    pub cost: u32,
    pub guard: usize,
    pub key: usize,
    pub fails: bool,
    pub priority: usize,
    pub restart: u8,
    pub can_wait: bool,
    pub withdraws: bool,
}

/// Plays calls through the C that is generated from these rules. Key 0 is none, and the others are `keys`.
pub fn replay(chip: Option<Chip>, rules: &weir_rules::RuleFile, keys: &[&str], steps: &[Step]) -> String {
    let guards: String =
        rules.resources().map(|name| format!("&rules_{}_guard,", name.replace(' ', "_"))).collect();
    let bytes =
        |key: &&str| format!("\"{}\",", key.bytes().map(|byte| format!("\\x{byte:x}")).collect::<String>());
    let keys: String = keys.iter().map(bytes).collect();
    let line = |step: &Step| {
        let Step { at_us, duration_us, cost, guard, key, fails, priority, restart, can_wait, withdraws } =
            step;
        format!(
            "{{{at_us},{duration_us},{cost},{guard},{key},{fails},{priority},{restart},{can_wait},{withdraws}}},\n"
        )
    };
    let script = format!(
        "#define SAVED_ROOM {}\nstatic const weir_guard *const guards[] = {{{guards}}};\n\
         static const char *const keys[] = {{NULL, {keys}}};\nstatic const step steps[] = {{\n{}}};\n",
        if chip.is_some() { 1 } else { 1 << 16 },
        steps.iter().map(line).collect::<String>()
    );
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in
        [("rules.c", rules.to_c().unwrap()), ("rules.h", rules.to_c_header().unwrap()), ("script.h", script)]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let folder = folder.path().display();
    run(chip, &["tests/firmware/c/replay.c", &format!("{folder}/rules.c"), &format!("-I{folder}")])
}
