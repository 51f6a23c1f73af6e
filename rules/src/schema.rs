//! The JSON Schema of the values that are not plain sections.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use weir_core::internal::MAX_LIMITS;

use crate::file::{Document, LimitSection};
use crate::key::KeySource;
use crate::network::Network;
use crate::read::MAX_NAMES;
use crate::values::{Fraction, LimitList, Named, Status, Version};

/// The rule file's JSON Schema. It checks names and kinds of value; loading the file checks the rest.
pub fn json_schema() -> Schema {
    let mut schema = schemars::schema_for!(Document);
    schema.insert("title".into(), "Weir rules".into());
    schema
}

// These stand in for the core's types.
pub(crate) struct Duration;
pub(crate) struct Rate;
pub(crate) struct Priority;
pub(crate) struct Mode;
pub(crate) struct MissingKey;
pub(crate) struct WhenDown;

macro_rules! schemas {
    ($($type:ident($generator:pat) => $schema:tt)+) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

schemas! {
    Duration(_) => { "type": "string", "pattern": r"^\s*[0-9.]+\s*[A-Za-zµ]+\s*$", "examples": ["250ms", "2s", "15min"] }
    Rate(_) => { "type": "string", "pattern": r"^\s*[0-9]+\s*/\s*[0-9.]*\s*[A-Za-zµ]+\s*$", "examples": ["100/s", "5/10min"] }
    Priority(_) => { "enum": ["low", "normal", "critical"] }
    Mode(_) => { "enum": ["enforce", "dry_run", "disabled"] }
    MissingKey(_) => { "enum": ["share", "skip", "refuse"] }
    WhenDown(_) => { "enum": ["local", "admit", "refuse"] }
    Version(_) => { "const": 1 }
    Fraction(_) => { "anyOf": [{ "type": "number", "minimum": 0, "maximum": 1 }, { "type": "string", "pattern": r"%\s*$" }] }
    Status(_) => { "anyOf": [{ "type": "integer", "minimum": 100, "maximum": 599 }, { "type": "string", "pattern": "^[1-5]([0-9]{2}|[xX]{2})$" }] }
    Network(_) => { "type": "string", "examples": ["192.0.2.0/24", "2001:db8::1"] }
    KeySource(_) => {
        "type": ["string", "array"],
        "items": { "type": "string" },
        "minItems": 1,
        "examples": ["key", "ip", "header:x-api-key", "cookie:session", "query:token", ["ip", "header:x-user"]]
    }
    LimitList(generator) => {
        "type": ["array", "null"],
        "maxItems": MAX_LIMITS,
        "items": { "anyOf": [{ "type": "string" }, generator.subschema_for::<LimitSection>()] }
    }
}

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let values = generator.subschema_for::<Option<T>>();
        json_schema!({ "type": ["object", "null"], "maxProperties": MAX_NAMES, "additionalProperties": values })
    }
}
