//! Runs the real `weir` binary on files in a scratch folder.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub struct Ran {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command.args(arguments).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { succeeded: output.status.success(), stdout, stderr }
    }

    pub fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.0.path().join(name)).ok()
    }

    /// The plot of `rules.yaml` on the file named `trace`.
    pub fn plot(&self, options: &[&str]) -> String {
        let ran = self.run(&[&["replay", "--plot", "plot.svg", "rules.yaml", "trace"], options].concat());
        assert!(ran.succeeded, "{}", ran.stderr);
        self.read("plot.svg").unwrap()
    }

    /// The decisions on the file named `trace`.
    pub fn replay(&self, rules: &str) -> Vec<Value> {
        let ran = self.run(&["replay", "--json", rules, "trace"]);
        assert!(ran.succeeded, "{}", ran.stderr);
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The same text as editors and shells save it.
pub fn savings(text: &str) -> [Vec<u8>; 5] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [text.into(), text.trim_end().into(), text.replace('\n', " \n\n").into(), marked.into(), utf16]
}
