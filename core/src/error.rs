//! Errors in settings. They arise at construction, never during a decision.

use core::fmt;

/// A setting that cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ConfigError {
    field: &'static str,
    message: &'static str,
}

impl ConfigError {
    pub(crate) const fn new(field: &'static str, message: &'static str) -> Self {
        Self { field, message }
    }

    /// The setting's name, as the rule file spells it.
    pub const fn field(&self) -> &'static str {
        self.field
    }

    /// What is wrong with it.
    pub const fn message(&self) -> &'static str {
        self.message
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.message)
    }
}

impl core::error::Error for ConfigError {}

/// Returns a [`ConfigError`] unless the condition holds. `?` is not yet allowed in a `const fn`.
macro_rules! require {
    ($condition:expr, $field:literal, $message:literal) => {
        if $condition {
        } else {
            return Err($crate::ConfigError::new($field, $message));
        }
    };
}

/// Unwraps in a `const fn`, so that a bad setting in a `static` is a compile error with its message.
macro_rules! or_panic {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => panic!("{}", error.message()),
        }
    };
}

pub(crate) use {or_panic, require};
