//! The kinds of value that a rule file is made of, read so that each error says what was expected.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use weir_core::Share;
use weir_core::internal::MAX_LIMITS;

use crate::error::suggestion;
use crate::file::LimitSection;

/// The most entries in any one mapping: resources, named limits, or a limit's overrides.
pub const MAX_NAMES: usize = 10_000;

/// Implements `Deserialize` with a visitor that has the given methods.
macro_rules! deserialize {
    ($type:ty, $expecting:literal, $($methods:tt)+) => {
        deserialize! { $type, deserialize_any, $expecting, $($methods)+ }
    };
    ($type:ty, $hint:ident, $expecting:literal, $($methods:tt)+) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Reader;

                impl<'de> Visitor<'de> for Reader {
                    type Value = $type;

                    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                        out.write_str($expecting)
                    }

                    $($methods)+
                }

                input.$hint(Reader)
            }
        }
    };
}

pub(crate) use deserialize;

/// A mapping, in the file's order. A name that comes twice is an error, not a silent replacement.
#[derive(Clone, Debug)]
pub(crate) struct Named<T>(Vec<(String, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Named<T> {
    type Target = [(String, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Named<T> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }
}

/// The first name that was already there.
pub(crate) fn first_repeat<'a>(names: &mut dyn Iterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let mut seen = std::collections::BTreeSet::new();
    names.enumerate().find(|(_, name)| !seen.insert(*name))
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Reader<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Reader<T> {
            type Value = Named<T>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a mapping from names to their settings")
            }

            /// A heading with nothing under it, in YAML.
            fn visit_unit<E>(self) -> Result<Named<T>, E> {
                Ok(Named::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Named<T>, A::Error> {
                let mut named = Named::default();
                while let Some(name) = map.next_key()? {
                    if named.len() == MAX_NAMES {
                        return Err(A::Error::custom(format_args!(
                            "there can be at most {MAX_NAMES} of these"
                        )));
                    }
                    named.0.push((name, map.next_value::<Option<T>>()?.unwrap_or_default()));
                }
                if let Some((_, name)) = first_repeat(&mut named.names()) {
                    return Err(A::Error::custom(format_args!("\"{name}\" is here twice")));
                }
                Ok(named)
            }
        }

        input.deserialize_any(Reader(PhantomData))
    }
}

/// The file's format version. Only one exists so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version;

deserialize! { Version, "the number 1",
    fn visit_u64<E: Error>(self, version: u64) -> Result<Version, E> {
        match version {
            1 => Ok(Version),
            _ => Err(E::custom(format_args!("this release reads rule files of version 1, not {version}"))),
        }
    }
}

/// A share, as `0.5` or `50%`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction(pub Share);

deserialize! { Fraction, "a share from 0 to 1, such as 0.5 or 50%",
    fn visit_f64<E: Error>(self, share: f64) -> Result<Fraction, E> {
        if !(0.0..=1.0).contains(&share) {
            return Err(E::custom("a share is from 0 to 1; for a half, write 0.5 or 50%"));
        }
        Ok(Fraction(Share::millionths((share * 1e6).round() as u32)))
    }

    fn visit_u64<E: Error>(self, share: u64) -> Result<Fraction, E> {
        self.visit_f64(share as f64)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Fraction, E> {
        match text.trim().strip_suffix('%').map(serde_json::from_str::<f64>) {
            Some(Ok(percent)) => self.visit_f64(percent / 100.0),
            _ => Err(E::invalid_value(serde::de::Unexpected::Str(text), &self)),
        }
    }
}

/// An HTTP status, or a class of them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Status {
    Exactly(u16),
    Class(u16),
}

deserialize! { Status, "an HTTP status such as 503, or a class such as 5xx",
    fn visit_u64<E: Error>(self, status: u64) -> Result<Status, E> {
        match status {
            100..=599 => Ok(Status::Exactly(status as u16)),
            _ => Err(E::invalid_value(serde::de::Unexpected::Unsigned(status), &self)),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Status, E> {
        match (text.as_bytes(), text.parse()) {
            ([class @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'], _) => Ok(Status::Class((class - b'0').into())),
            (_, Ok(status)) => self.visit_u64(status),
            _ => Err(E::invalid_value(serde::de::Unexpected::Str(text), &self)),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(status) => write!(out, "{status}"),
            Self::Class(class) => write!(out, "{class}xx"),
        }
    }
}

/// A network, or one address.
#[derive(Clone, Debug)]
pub(crate) struct Network(pub cidr::IpCidr);

deserialize! { Network, "an address, or a network such as 192.0.2.0/24",
    fn visit_str<E: Error>(self, text: &str) -> Result<Network, E> {
        text.parse().map(Network).map_err(|error| E::custom(format_args!("cannot read \"{text}\" as a network: {error}")))
    }
}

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
}

/// Whether this can be the name of a header or a method (RFC 9110, section 5.6.2).
pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

impl FromStr for KeyPart {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        match (kind.trim(), name.trim()) {
            ("key", "") => Ok(Self::Given),
            ("ip", "") => Ok(Self::Ip),
            ("header", name) if is_token(name.strip_prefix(':').unwrap_or(name)) => {
                Ok(Self::Header(name.to_ascii_lowercase()))
            }
            ("cookie", name) if is_token(name) => Ok(Self::Cookie(name.into())),
            ("query", name) if !name.is_empty() => Ok(Self::Query(name.into())),
            ("property", name) if !name.is_empty() => Ok(Self::Property(name.into())),
            (kind, _) => Err(format!(
                "cannot read \"{text}\": a key is `key`, `ip`, `header:NAME`, `cookie:NAME`, `query:NAME` or `property:PATH`{}",
                suggestion(kind, ["key", "ip", "header:NAME", "cookie:NAME", "query:NAME", "property:PATH"])
            )),
        }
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
        }
    }
}

/// What a limit, a bulkhead or an access list tells callers apart by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySource(Vec<KeyPart>);

impl KeySource {
    /// The parts that together make the key. There is at least one.
    pub fn parts(&self) -> &[KeyPart] {
        &self.0
    }
}

impl Default for KeySource {
    fn default() -> Self {
        Self(vec![KeyPart::Given])
    }
}

deserialize! { KeySource, "a key such as ip or header:x-api-key, or a list of them",
    fn visit_str<E: Error>(self, text: &str) -> Result<KeySource, E> {
        Ok(KeySource(vec![text.parse().map_err(E::custom)?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<KeySource, A::Error> {
        let mut parts = Vec::new();
        while let Some(part) = list.next_element::<String>()? {
            parts.push(part.parse().map_err(A::Error::custom)?);
        }
        if parts.is_empty() { Err(A::Error::invalid_length(0, &self)) } else { Ok(KeySource(parts)) }
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(index, part)| write!(out, "{}{part}", if index == 0 { "" } else { " + " }))
    }
}

/// One of a resource's limits.
#[derive(Clone, Debug)]
pub(crate) enum LimitUse {
    Named(String),
    Inline(Box<LimitSection>),
}

deserialize! { LimitUse, "a limit's settings, or the name of one under the top-level `limits`",
    fn visit_str<E: Error>(self, name: &str) -> Result<LimitUse, E> {
        Ok(LimitUse::Named(name.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<LimitUse, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(LimitUse::Inline)
    }
}

/// A resource's limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct LimitList(pub Vec<LimitUse>);

deserialize! { LimitList, "a list of limits (in YAML, begin each with a dash)",
    fn visit_unit<E>(self) -> Result<LimitList, E> {
        Ok(LimitList::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<LimitList, A::Error> {
        let mut limits = Vec::new();
        while let Some(limit) = list.next_element()? {
            if limits.len() == MAX_LIMITS {
                return Err(A::Error::custom(format_args!("a resource can have at most {MAX_LIMITS} limits")));
            }
            limits.push(limit);
        }
        Ok(LimitList(limits))
    }
}
