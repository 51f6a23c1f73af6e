//! Identifiers for the names in a rule file, which can be any text.

use std::collections::HashMap;

use crate::error::Problem;

/// The identifiers that are taken, each with the path of what has it.
#[derive(Default)]
pub(super) struct Names(HashMap<String, String>);

impl Names {
    /// Takes the identifier that `join` makes of the label's ASCII words, which are in lower case.
    pub fn take(
        &mut self,
        path: &str,
        label: &str,
        join: fn(&[String]) -> String,
    ) -> Result<String, Problem> {
        let words =
            label.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = join(&words.map(str::to_ascii_lowercase).collect::<Vec<_>>());
        if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
            return Err(Problem::new(
                path,
                "to be an identifier, this name must begin with a letter from a to z",
            ));
        }
        match self.0.insert(name.clone(), path.into()) {
            Some(other) => Err(Problem::new(
                path,
                &format!("this would be `{name}` in the source, as {other} is; rename it"),
            )),
            None => Ok(name),
        }
    }
}

pub(super) fn constant(words: &[String]) -> String {
    words.join("_").to_ascii_uppercase()
}

pub(super) fn camel_case(words: &[String]) -> String {
    words.iter().map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}

/// C has one namespace for a whole program.
pub(super) fn prefixed(words: &[String]) -> String {
    format!("rules_{}", words.join("_"))
}
