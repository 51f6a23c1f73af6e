//! Fills settings in from any serde parser, and says where and why when it cannot.
//!
//! One visitor serves every type. Derived ones, with their error messages, are a third of a wasm module.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

use crate::error::{Problem, suggestion};
use crate::order::repeated;

/// The most entries in a mapping, such as the resources, that has no limit of its own.
pub const MAX_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 1_024;

/// What the file has in one place. The contents of a list or a mapping follow.
#[derive(Clone, Copy)]
pub(crate) enum Found<'a> {
    Nothing,
    Flag(bool),
    Number(f64),
    Text(&'a str),
    List,
    Mapping,
    /// Something that no setting takes.
    Other,
}

pub(crate) enum Complaint {
    /// It is the wrong kind of value.
    Kind,
    /// It is the right kind, but not one of those expected.
    Range,
    Because(String),
    /// It names a setting that does not exist.
    Unknown(String),
}

/// Finds the name of a `setting`, or a `value`, among those known.
pub(crate) fn position(what: &str, name: &str, known: &[&str]) -> Result<usize, Complaint> {
    known.iter().position(|known| *known == name).ok_or_else(|| {
        let hint = suggestion(name, &mut known.iter().copied());
        let help = if hint.is_empty() { format!("; there are `{}`", known.join("`, `")) } else { hint };
        let message = format!("unknown {what} `{name}`{help}");
        if what == "setting" { Complaint::Unknown(message) } else { Complaint::Because(message) }
    })
}

/// A place in the rules that can be read into.
pub(crate) trait Setting {
    /// What it is before it has been read.
    fn blank() -> Self
    where
        Self: Sized;

    /// What it should be, in words.
    fn expected(&self) -> &'static str;

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint>;

    /// The place for a mapping's entry or, with no name, for a list's next item.
    fn part(&mut self, _name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        Err(Complaint::Kind)
    }

    /// The most entries that it can have, if it is a mapping.
    fn max_names(&self) -> usize {
        MAX_NAMES
    }

    /// Whether YAML's `123` or `true` is meant as text here.
    fn is_text(&self) -> bool {
        false
    }
}

impl<T: Setting> Setting for Option<T> {
    fn blank() -> Self {
        None
    }

    fn expected(&self) -> &'static str {
        // Only a value that was there can have been the wrong one.
        self.as_ref().map_or("", T::expected)
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        if matches!(found, Found::Nothing) { Ok(()) } else { self.insert(T::blank()).set(found) }
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        self.as_mut().ok_or(Complaint::Kind)?.part(name)
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn blank() -> Self {
        Self::new()
    }

    fn expected(&self) -> &'static str {
        "a list"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        if matches!(found, Found::List | Found::Nothing) { Ok(()) } else { Err(Complaint::Kind) }
    }

    fn part(&mut self, _: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        let index = self.len();
        self.push(T::blank());
        Ok(&mut self[index])
    }
}

/// Where the reader is, and why it stopped. The parser's own error then adds only the line and column.
#[derive(Default)]
struct Progress {
    path: String,
    fault: Option<(String, bool)>,
}

impl Progress {
    fn stop<E: Error>(&mut self, complaint: Complaint, expected: &str) -> E {
        self.fault = Some(match complaint {
            Complaint::Kind => (format!("expected {expected}"), true),
            Complaint::Range => (format!("expected {expected}"), false),
            Complaint::Because(message) => (message, false),
            Complaint::Unknown(message) => (message, true),
        });
        E::custom("")
    }
}

/// Reads one value. `UNTYPED` is for a format in which text need not be quoted.
struct Reader<'a, const UNTYPED: bool> {
    setting: &'a mut dyn Setting,
    progress: &'a mut Progress,
}

impl<const UNTYPED: bool> Reader<'_, UNTYPED> {
    fn set<E: Error>(&mut self, found: Found<'_>) -> Result<(), E> {
        self.setting.set(found).map_err(|complaint| self.progress.stop(complaint, self.setting.expected()))
    }

    fn part<E: Error>(&mut self, name: Option<&str>) -> Result<Reader<'_, UNTYPED>, E> {
        let setting = self.setting.part(name).map_err(|complaint| self.progress.stop::<E>(complaint, ""))?;
        Ok(Reader { setting, progress: self.progress })
    }
}

impl<'de, const UNTYPED: bool> DeserializeSeed<'de> for Reader<'_, UNTYPED> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if UNTYPED && self.setting.is_text() {
            parser.deserialize_string(self)
        } else {
            parser.deserialize_any(self)
        }
    }
}

/// A list's next item, if the parser finds one.
struct Item<'a, 'b, const UNTYPED: bool>(&'a mut Reader<'b, UNTYPED>, usize);

impl<'de, const UNTYPED: bool> DeserializeSeed<'de> for Item<'_, '_, UNTYPED> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let item = self.0.part(None)?;
        item.progress.path += &format!("[{}]", self.1);
        item.deserialize(parser)
    }
}

impl<'de, const UNTYPED: bool> Visitor<'de> for Reader<'_, UNTYPED> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.setting.expected())
    }

    fn visit_unit<E: Error>(mut self) -> Result<(), E> {
        self.set(Found::Nothing)
    }

    fn visit_bool<E: Error>(mut self, flag: bool) -> Result<(), E> {
        self.set(Found::Flag(flag))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(mut self, number: f64) -> Result<(), E> {
        self.set(Found::Number(number))
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<(), E> {
        self.set(Found::Text(text))
    }

    fn visit_bytes<E: Error>(mut self, _: &[u8]) -> Result<(), E> {
        self.set(Found::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        self.set(Found::List)?;
        let (parent, mut index) = (self.progress.path.len(), 0);
        while list.next_element_seed(Item(&mut self, index))?.is_some() {
            self.progress.path.truncate(parent);
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut mapping: A) -> Result<(), A::Error> {
        self.set(Found::Mapping)?;
        let (parent, mut names) = (self.progress.path.len(), Vec::new());
        let complaint = loop {
            let mut name = String::new();
            let key = Reader::<UNTYPED> { setting: &mut name, progress: self.progress };
            if mapping.next_key_seed(key)?.is_none() {
                let Some(again) = repeated(&names) else { return Ok(()) };
                break format!("\"{again}\" is here twice");
            }
            if names.len() == self.setting.max_names() {
                break format!("there can be at most {} of these", names.len());
            }
            if name.len() > MAX_NAME_BYTES {
                break format!("a name can be at most {MAX_NAME_BYTES} bytes");
            }
            self.progress.path += if parent == 0 { "" } else { "." };
            self.progress.path += &name;
            mapping.next_value_seed(self.part(Some(&name))?)?;
            self.progress.path.truncate(parent);
            names.push(name);
        };
        Err(self.progress.stop(Complaint::Because(complaint), ""))
    }
}

/// Reads a whole file into `setting`. `describe` words the parser's errors.
pub(crate) fn read<'de, D: Deserializer<'de>, const UNTYPED: bool>(
    setting: &mut dyn Setting,
    parser: D,
    describe: impl Fn(&D::Error) -> String,
) -> Result<(), Problem> {
    let mut progress = Progress::default();
    let Err(error) = Reader::<UNTYPED> { setting, progress: &mut progress }.deserialize(parser) else {
        return Ok(());
    };
    let (path, said) = (progress.path, describe(&error));
    Err(match progress.fault {
        Some((message, is_wrong_kind)) => Problem::new(&path, &message).found(said.trim(), is_wrong_kind),
        None => Problem::new(&path, &said),
    })
}
