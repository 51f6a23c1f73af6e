//! What is wrong with a rule file, where, and what was probably meant.

use std::fmt;

use weir_core::ConfigError;

/// A fault in a rule file, or a warning about one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    path: String,
    message: String,
}

impl Problem {
    pub(crate) fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// A fault that the parser found. serde lists the names that it knows, and one may be what was meant.
    pub(crate) fn from_parser(path: &str, message: &str) -> Self {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let unknown = quoted.next().filter(|_| message.contains("unknown "));
        let hint = unknown.map_or_else(String::new, |name| suggestion(name, quoted));
        let mut message = message.to_owned();
        for (name, most) in [("u8", "255"), ("u16", "65535"), ("u32", "4294967295")] {
            let plain = format!("expected a whole number from 0 to {most}");
            message = message
                .replace(&format!("expected {name}"), &plain)
                .replace(&format!("invalid {name}"), &plain);
        }
        Self::new(if path == "." { "" } else { path }, message + &hint)
    }

    /// The setting, such as `resources.login.limits[0].rate`. It is empty where the whole file is at fault.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            out.write_str(&self.message)
        } else {
            write!(out, "{}: {}", self.path, self.message)
        }
    }
}

impl std::error::Error for Problem {}

/// A hint to append, naming the known word that is most like `word`. It is empty if none is much like it.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_ascii_lowercase();
    let likeness =
        known.into_iter().map(|name| (strsim::jaro_winkler(&word, &name.to_ascii_lowercase()), name));
    let best = likeness.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// Where in the file a section is.
#[derive(Clone, Copy)]
pub(crate) struct At<'a>(pub &'a str);

impl At<'_> {
    pub fn fault(self, field: &str, message: impl Into<String>) -> Problem {
        Problem::new(format!("{}.{field}", self.0), message)
    }

    pub fn require(self, holds: bool, field: &str, message: &str) -> Result<(), Problem> {
        if holds { Ok(()) } else { Err(self.fault(field, message)) }
    }

    pub fn check<T>(self, result: Result<T, ConfigError>) -> Result<T, Problem> {
        result.map_err(|error| self.fault(error.field(), error.message()))
    }
}
