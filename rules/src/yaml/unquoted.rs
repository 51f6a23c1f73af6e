//! Reads YAML's unquoted `007` or `true` as the text that was typed, wherever the rules' schema expects text.
//!
//! A parser must be told that text is wanted before it shows what comes next, and some places take either
//! text or a mapping. So [`survey`] reads the document once, and [`Unquoted`] guides a second reading.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::LazyLock;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| crate::json_schema().into());

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Collection,
    Other,
}

/// The kind of each value in a document, in the order in which a parser meets them. A reading uses them up.
#[derive(Clone, Default)]
pub struct Kinds(RefCell<VecDeque<Kind>>);

/// Notes the kind of each value, as far as the document can be read.
pub fn survey<'de, D: Deserializer<'de>>(parser: D, kinds: &Kinds) -> Result<(), D::Error> {
    Place { schemas: choices(&SCHEMA), kinds }.deserialize(parser)
}

/// What a schema allows, with references followed.
fn choices(schema: &'static Value) -> Vec<&'static Value> {
    if let Some(named) = schema["$ref"].as_str().and_then(|name| SCHEMA.pointer(name.strip_prefix('#')?)) {
        return choices(named);
    }
    schema["anyOf"].as_array().map_or_else(|| vec![schema], |any| any.iter().flat_map(choices).collect())
}

/// A duration or a choice of words is a string too, but a number there is a mistake.
fn takes_any_text(schema: &Value) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    types.iter().any(|name| name == "string") && schema["pattern"].is_null() && schema["enum"].is_null()
}

/// One place in the document, and what may be there.
#[derive(Clone)]
struct Place<'a> {
    schemas: Vec<&'static Value>,
    kinds: &'a Kinds,
}

impl Place<'_> {
    fn note(&self, kind: Kind) {
        self.kinds.0.borrow_mut().push_back(kind);
    }

    fn inside(&self, part: impl Fn(&'static Value) -> &'static Value) -> Self {
        Self { schemas: self.schemas.iter().flat_map(|schema| choices(part(schema))).collect(), ..*self }
    }
}

impl<'de> DeserializeSeed<'de> for Place<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $scalar:ty),+) => {$(
        fn $visit<E: Error>(self, _: $scalar) -> Result<(), E> {
            self.note(if self.schemas.iter().copied().any(takes_any_text) { Kind::Text } else { Kind::Other });
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Place<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);
    scalars!(visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.note(Kind::Other);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.note(Kind::Collection);
        let item = self.inside(|schema| &schema["items"]);
        while list.next_element_seed(item.clone())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<(), A::Error> {
        self.note(Kind::Collection);
        while let Some(name) = mapping.next_key::<String>()? {
            let value = self
                .inside(|schema| schema["properties"].get(&name).unwrap_or(&schema["additionalProperties"]));
            mapping.next_value_seed(value)?;
        }
        Ok(())
    }
}

/// Wraps a parser, and in turn each of serde's helpers that leads to a value inside the document.
pub struct Unquoted<'a, T>(pub T, pub &'a Kinds);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Unquoted<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let kind = self.1.0.borrow_mut().pop_front();
        match kind {
            Some(Kind::Text) => self.0.deserialize_string(visitor),
            Some(Kind::Collection) => self.0.deserialize_any(Unquoted(visitor, self.1)),
            Some(Kind::Other) | None => self.0.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Unquoted<'_, V> {
    type Value = V::Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(out)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Unquoted(list, self.1))
    }

    fn visit_map<A: MapAccess<'de>>(self, mapping: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Unquoted(mapping, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Unquoted<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Unquoted(seed, self.1))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Unquoted<'_, A> {
    type Error = A::Error;

    /// A key is always text.
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(Unquoted(seed, &Kinds(RefCell::new([Kind::Text].into()))))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Unquoted(seed, self.1))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Unquoted<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Unquoted(parser, self.1))
    }
}
