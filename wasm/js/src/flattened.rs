//! A serde deserializer for a JavaScript value that has been flattened into numbers and strings.
//! A JSON parser in wasm would cost 7 KB.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen]
extern "C" {
    /// See `ts/flattened.ts`.
    pub type Flattened;

    #[wasm_bindgen(method, js_name = next)]
    fn number(this: &Flattened) -> f64;

    #[wasm_bindgen(method, js_name = next)]
    fn text(this: &Flattened) -> String;

    #[wasm_bindgen(method)]
    fn peek(this: &Flattened) -> f64;
}

/// An error with no details, since the rule loader records those itself.
#[derive(Debug)]
pub struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

impl std::error::Error for Stopped {}

impl Error for Stopped {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

impl<'de> Deserializer<'de> for &Flattened {
    type Error = Stopped;

    /// The numbers are those of `Kind` in `ts/flattened.ts`.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stopped> {
        match self.number() as u8 {
            1 => visitor.visit_bool(self.number() != 0.0),
            2 => visitor.visit_f64(self.number()),
            3 => visitor.visit_str(&self.text()),
            4 => {
                let mut items = Parts(self, self.number() as usize);
                // Whatever is left unread would be taken for the next value.
                visitor
                    .visit_seq(&mut items)
                    .and_then(|list| if items.1 == 0 { Ok(list) } else { Err(Stopped) })
            }
            5 => visitor.visit_map(Parts(self, self.number() as usize)),
            6 => visitor.visit_bytes(&[]),
            _ => visitor.visit_unit(),
        }
    }

    /// A Redis client can be set to give numbers as text, which JavaScript converts on the way here.
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stopped> {
        if matches!(self.number() as u8, 2 | 3) {
            visitor.visit_u64(self.number() as u64)
        } else {
            Err(Stopped)
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stopped> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stopped> {
        if self.peek() == 0.0 { self.deserialize_any(visitor) } else { visitor.visit_some(self) }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// How many of a list's items, or of a mapping's entries, are still to come.
struct Parts<'a>(&'a Flattened, usize);

impl<'de> SeqAccess<'de> for Parts<'_> {
    type Error = Stopped;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stopped> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        seed.deserialize(self.0).map(Some)
    }
}

impl<'de> MapAccess<'de> for Parts<'_> {
    type Error = Stopped;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stopped> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stopped> {
        seed.deserialize(self.0)
    }
}
