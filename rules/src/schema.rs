//! The JSON Schema of the values that are not plain sections.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use weir_core::internal::MAX_LIMITS;

use crate::file::{Document, LimitSection, MatchSection, OverrideSection, ResponseSection};
use crate::key::{KeyPart, KeySource};
use crate::network::Network;
use crate::rate::UtcOffset;
use crate::values::{FallbackCause, Fraction, LimitList, Matches, Named, OwnRate, Status, Version};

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
pub(crate) struct Responses;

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
    UtcOffset(_) => { "type": "string", "pattern": r"^\s*[+-][01][0-9]:[0-5][0-9]\s*$", "examples": ["+08:00", "-05:00"] }
    FallbackCause(_) => { "enum": FallbackCause::names() }
    OwnRate(generator) => { "anyOf": [generator.subschema_for::<OverrideSection>(), { "const": "unlimited" }] }
    Matches(generator) => {
        "anyOf": [
            generator.subschema_for::<MatchSection>(),
            { "type": "array", "minItems": 1, "maxItems": Matches::MAX, "items": generator.subschema_for::<MatchSection>() }
        ]
    }
    Responses(generator) => {
        "type": ["object", "null"],
        "additionalProperties": false,
        "properties": serde_json::Map::from_iter(
            crate::http::responses::causes().into_iter().map(|cause| (cause.into(), generator.subschema_for::<ResponseSection>().into()))
        )
    }
    KeyPart(_) => { "type": "string", "examples": ["header:x-plan", "jwt:plan"] }
    KeySource(_) => {
        "type": ["string", "array"],
        "items": { "type": "string" },
        "minItems": 1,
        "examples": ["key", "ip", "header:x-api-key", "cookie:session", "query:token", "param:id", "jwt:sub", ["ip", "header:x-user"]]
    }
    LimitList(generator) => {
        "type": ["array", "null"],
        "maxItems": MAX_LIMITS,
        "items": { "anyOf": [{ "type": "string" }, generator.subschema_for::<LimitSection>()] }
    }
}

impl<T: JsonSchema, const MAX: usize> JsonSchema for Named<T, MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let values = generator.subschema_for::<Option<T>>();
        json_schema!({ "type": ["object", "null"], "maxProperties": MAX, "additionalProperties": values })
    }
}
