//! Finds a setting that has no value.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Any document with no blank in it. In YAML, `breaker:` looks like a breaker and is none, and it is also how a
/// file looks when it is cut short.
pub struct Filled;

impl<'de> Deserialize<'de> for Filled {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident: $scalar:ty),+) => {$(
        fn $visit<E: Error>(self, _: $scalar) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Filled {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value")
    }

    accept!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);
    accept!(visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Err(E::custom(
            "there is nothing under it; give it a value ({} for a section's defaults), or remove it",
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Self, A::Error> {
        while mapping.next_entry::<String, Self>()?.is_some() {}
        Ok(self)
    }
}
