//! What is wrong with a rule file, where, and what was probably meant.

use std::fmt;

use weir_core::ConfigError;

/// A fault in a rule file, or a warning about one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem(Box<Details>);

/// Boxed, since the loader passes a result up from nearly every line.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    path: String,
    message: String,
    is_wrong_kind: bool,
}

impl Problem {
    #[inline(never)]
    pub(crate) fn new(path: &str, message: &str) -> Self {
        Self(Box::new(Details { path: path.into(), message: message.into(), is_wrong_kind: false }))
    }

    /// Adds the line and column at which the parser was.
    pub(crate) fn found(mut self, place: &str, is_wrong_kind: bool) -> Self {
        if !place.is_empty() {
            self.0.message += &format!(" ({place})");
        }
        self.0.is_wrong_kind = is_wrong_kind;
        self
    }

    /// Whether the setting is unknown or its value of the wrong kind, as opposed to out of range.
    #[doc(hidden)]
    pub const fn is_wrong_kind(&self) -> bool {
        self.0.is_wrong_kind
    }

    /// The setting, such as `resources.login.limits[0].rate`. It is empty where the whole file is at fault.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path().is_empty() {
            out.write_str(self.message())
        } else {
            write!(out, "{}: {}", self.path(), self.message())
        }
    }
}

impl std::error::Error for Problem {}

/// A hint to append, naming the known word that is most like `word`. It is empty if none is much like it.
pub fn suggestion(word: &str, known: &mut dyn Iterator<Item = &str>) -> String {
    let word = word.to_ascii_lowercase();
    let likeness = known.map(|name| (strsim::jaro_winkler(&word, &name.to_ascii_lowercase()), name));
    let best = likeness.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// Where in the file a section is.
#[derive(Clone, Copy)]
pub(crate) struct At<'a>(pub &'a str);

impl At<'_> {
    #[inline(never)]
    pub fn fault(self, field: &str, message: &str) -> Problem {
        Problem::new(&format!("{}.{field}", self.0), message)
    }

    #[inline(never)]
    pub fn require(self, holds: bool, field: &str, message: &str) -> Result<(), Problem> {
        if holds { Ok(()) } else { Err(self.fault(field, message)) }
    }

    pub fn check<T>(self, result: Result<T, ConfigError>) -> Result<T, Problem> {
        result.map_err(|error| self.fault(error.field(), error.message()))
    }
}
