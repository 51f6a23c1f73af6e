//! The `key` setting: what callers are told apart by.

use std::fmt;

use crate::error::suggestion;
use crate::http::pattern::is_param_name;
use crate::read::{Complaint, Found, Setting};
use crate::values::is_token;

/// Where a host finds one part of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyPart {
    /// `key`: whatever the caller passes.
    Given,
    /// `ip`: the client's address.
    Ip,
    /// `header:NAME`, with the name in lower case.
    Header(String),
    /// `cookie:NAME`.
    Cookie(String),
    /// `query:NAME`.
    Query(String),
    /// `property:PATH`, in Envoy.
    Property(String),
    /// `param:NAME`: the segment of the path that `{NAME}` matched.
    Param(String),
    /// `jwt:CLAIM`, in a token that the host has verified.
    Claim(String),
    /// `key:NAME`: one of several keys that the caller passes.
    Named(String),
}

impl KeyPart {
    pub(crate) fn read(text: &str) -> Result<Self, Complaint> {
        const KINDS: [&str; 9] = [
            "key",
            "ip",
            "header:NAME",
            "cookie:NAME",
            "query:NAME",
            "param:NAME",
            "jwt:CLAIM",
            "property:PATH",
            "key:NAME",
        ];
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (kind.trim(), name.trim()) {
            ("key", "") => Self::Given,
            ("ip", "") => Self::Ip,
            ("header", name) if is_token(name.strip_prefix(':').unwrap_or(name)) => {
                Self::Header(name.to_ascii_lowercase())
            }
            ("cookie", name) if is_token(name) => Self::Cookie(name.into()),
            ("query", name) if !name.is_empty() => Self::Query(name.into()),
            ("property", name) if !name.is_empty() => Self::Property(name.into()),
            ("param", name) if is_param_name(name) => Self::Param(name.into()),
            ("jwt", name) if !name.is_empty() => Self::Claim(name.into()),
            ("key", name) if is_param_name(name) => Self::Named(name.into()),
            (kind, _) => {
                let hint = suggestion(if kind == "claim" { "jwt" } else { kind }, &mut KINDS.into_iter());
                let kinds = KINDS.join("`, `");
                return Err(Complaint::Because(format!(
                    "cannot read \"{text}\": a key is one of `{kinds}`{hint}"
                )));
            }
        })
    }

    /// Whether only the caller can supply it.
    pub(crate) const fn is_given(&self) -> bool {
        matches!(self, Self::Given | Self::Named(_))
    }
}

impl Setting for KeyPart {
    fn blank() -> Self {
        Self::Given
    }

    fn expected(&self) -> &'static str {
        "a key such as ip or header:x-api-key"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        let Found::Text(text) = found else { return Err(Complaint::Kind) };
        *self = Self::read(text)?;
        Ok(())
    }
}

impl fmt::Display for KeyPart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given => out.write_str("key"),
            Self::Ip => out.write_str("ip"),
            Self::Header(name) => write!(out, "header:{name}"),
            Self::Cookie(name) => write!(out, "cookie:{name}"),
            Self::Query(name) => write!(out, "query:{name}"),
            Self::Property(path) => write!(out, "property:{path}"),
            Self::Param(name) => write!(out, "param:{name}"),
            Self::Claim(name) => write!(out, "jwt:{name}"),
            Self::Named(name) => write!(out, "key:{name}"),
        }
    }
}

/// What a limit, a bulkhead or an access list tells callers apart by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySource {
    parts: Vec<KeyPart>,
}

impl KeySource {
    /// The parts that together make the key. There is at least one.
    pub fn parts(&self) -> &[KeyPart] {
        &self.parts
    }
}

impl From<KeyPart> for KeySource {
    fn from(part: KeyPart) -> Self {
        Self { parts: vec![part] }
    }
}

impl Default for KeySource {
    fn default() -> Self {
        Self { parts: vec![KeyPart::Given] }
    }
}

impl Setting for KeySource {
    fn blank() -> Self {
        Self::default()
    }

    fn expected(&self) -> &'static str {
        "a key such as ip or header:x-api-key, or a list of them"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        self.parts.clear();
        if matches!(found, Found::List) { Ok(()) } else { self.part(None)?.set(found) }
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        self.parts.part(name)
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts
            .iter()
            .enumerate()
            .try_for_each(|(index, part)| write!(out, "{}{part}", if index == 0 { "" } else { " + " }))
    }
}
