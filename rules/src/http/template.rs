//! A response's body or header, with values put into it. Each is escaped for where it goes.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::error::{Problem, suggestion};
use crate::key::KeyPart;
use crate::quoted;

const MAX_VALUES: usize = 32;
/// A client writes some of the values, so longer ones are cut short.
const MAX_VALUE_BYTES: usize = 1_024;
const NAMES: [&str; 4] = ["reason", "retry_after", "limit", "resource"];

/// What could end a header, or one part of its value.
const IN_HEADER: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%').add(b',').add(b';').add(b'<').add(b'>');
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Reason,
    RetryAfter,
    Limit,
    Resource,
    /// The request's key whose name has this identity.
    Key(u64),
}

/// Where a value goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Text,
    /// Between JSON's quotes.
    JsonString,
    /// Anywhere else in JSON.
    Json,
    Markup,
    Header,
    Url,
}

impl Place {
    pub fn in_body(content_type: &str) -> Self {
        match content_type.to_ascii_lowercase() {
            kind if kind.contains("json") || kind.contains("script") => Self::Json,
            kind if kind.contains("html") || kind.contains("xml") => Self::Markup,
            kind if kind.contains("urlencoded") => Self::Url,
            _ => Self::Text,
        }
    }

    pub fn in_header(name: &str) -> Self {
        if matches!(name, "location" | "content-location" | "link" | "refresh") {
            Self::Url
        } else {
            Self::Header
        }
    }

    pub fn escape(self, value: &[u8]) -> String {
        let text = String::from_utf8_lossy(value);
        match self {
            Self::Text => text.into(),
            Self::Json => quoted(&text),
            Self::JsonString => {
                let string = quoted(&text);
                string[1..string.len() - 1].into()
            }
            // Numbered references are safe in an attribute too, with or without quotes.
            Self::Markup => text.chars().fold(String::new(), |mut escaped, letter| {
                match letter {
                    '&' | '<' | '>' | '"' | '\'' | '`' | '=' | '\\' | ..=' ' => {
                        escaped += &format!("&#{};", letter as u32)
                    }
                    _ => escaped.push(letter),
                }
                escaped
            }),
            Self::Header => percent_encode(value, IN_HEADER).to_string(),
            Self::Url => percent_encode(value, IN_URL).to_string(),
        }
    }
}

/// Each value with the text before it, and then the text after the last.
#[derive(Clone, Debug, Default)]
pub(super) struct Template(Vec<(String, Value, Place)>, String);

/// Gives the identity of a key's name, and has requests read for it.
pub(crate) type NameKey<'a> = &'a mut dyn FnMut(KeyPart) -> Result<u64, Problem>;

/// The word between the braces at the start of this text, if it could name a value. JSON's and CSS's own could not.
fn placeholder(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('{')?;
    let word = &rest[..rest.find(['{', '}', ' ', '"', '\n'])?];
    let is_name = word.starts_with(|first: char| first.is_ascii_alphabetic())
        && word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_' || byte == b'-');
    (rest[word.len()..].starts_with('}') && (is_name || KeyPart::read(word).is_ok())).then_some(word)
}

impl Template {
    /// `path` is where the rule file has this text.
    pub fn new(path: &str, mut text: &str, mut place: Place, name_key: NameKey<'_>) -> Result<Self, Problem> {
        let (mut template, mut is_escaped) = (Self::default(), false);
        while let Some(letter) = text.chars().next() {
            let doubled = text
                .strip_prefix('{')
                .and_then(placeholder)
                .filter(|word| text[word.len() + 3..].starts_with('}'));
            if let Some(word) = doubled {
                template.1 += &text[1..word.len() + 3];
                text = &text[word.len() + 4..];
            } else if let Some(word) = placeholder(text) {
                if template.0.len() == MAX_VALUES {
                    return Err(Problem::new(path, "at most 32 values can be put into this"));
                }
                template.0.push((
                    std::mem::take(&mut template.1),
                    Value::named(path, word, name_key)?,
                    place,
                ));
                text = &text[word.len() + 2..];
            } else {
                place = match (place, letter) {
                    (Place::Json, '"') => Place::JsonString,
                    (Place::JsonString, '"') if !is_escaped => Place::Json,
                    _ => place,
                };
                is_escaped = letter == '\\' && !is_escaped;
                template.1.push(letter);
                text = &text[letter.len_utf8()..];
            }
        }
        Ok(template)
    }

    /// A value that is not known is `null` where JSON needs one, and otherwise nothing.
    pub fn fill(&self, value_of: &dyn Fn(Value) -> Option<Vec<u8>>) -> String {
        let mut filled = String::new();
        for (text, value, place) in &self.0 {
            filled += text;
            filled += &match value_of(*value) {
                Some(number) if *value == Value::RetryAfter => Place::Text.escape(&number),
                Some(text) => place.escape(&text[..text.len().min(MAX_VALUE_BYTES)]),
                None if *place == Place::Json => "null".into(),
                None => String::new(),
            };
        }
        filled + &self.1
    }
}

impl Value {
    fn named(path: &str, word: &str, name_key: NameKey<'_>) -> Result<Self, Problem> {
        if let Some(known) = NAMES.iter().position(|name| *name == word) {
            return Ok([Self::Reason, Self::RetryAfter, Self::Limit, Self::Resource][known]);
        }
        let part = KeyPart::read(word).map_err(|_| {
            let hint = suggestion(word, &mut NAMES.into_iter());
            let known =
                "; there are {reason}, {retry_after}, {limit}, {resource} and keys such as {header:NAME}";
            let help = if hint.is_empty() { known } else { &hint };
            Problem::new(
                path,
                &format!("unknown value {{{word}}} (for that very text, write {{{{{word}}}}}){help}"),
            )
        })?;
        name_key(part).map(Self::Key)
    }
}
