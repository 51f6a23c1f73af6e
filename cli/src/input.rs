//! Opening the files that people hand to the command.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, UserMessageFormatter};
use weir_rules::{MAX_FILE_BYTES, RuleFile};

use crate::filled::Filled;
use crate::unquoted::{Kinds, Unquoted, survey};

/// UTF-8, from text in UTF-8 or, with a byte-order mark, UTF-16.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    RuleFile::check_size(bytes.len())?;
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        anyhow!("line {line} is not UTF-8; save the file as UTF-8")
    })
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

pub fn read_rules(path: &Path) -> Result<RuleFile> {
    let read = || {
        let text = read_text(path)?;
        // JSON goes through the very parser that the proxy filter uses.
        anyhow::Ok(if is_json(path) { RuleFile::from_json(&text)? } else { from_yaml(&text, &kinds(&text))? })
    };
    read().with_context(|| path.display().to_string())
}

/// The rules in the text of this file, and the JSON that other hosts are given for them.
pub fn rules_as_json(path: &Path, text: &str) -> Result<(RuleFile, String)> {
    let json = if is_json(path) { text.into() } else { yaml_to_json(text)? };
    Ok((RuleFile::from_json(&json)?, json))
}

fn yaml_to_json(text: &str) -> Result<String> {
    let kinds = kinds(text);
    // This gives a fault its line.
    from_yaml(text, &kinds.clone())?;
    let json = serde_saphyr::with_deserializer_from_str_with_options(text, yaml_options(), |parser| {
        Value::deserialize(Unquoted(parser, &kinds))
    })?;
    Ok(json.to_string())
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // Room for the most resources that a file may have, however many of them share an anchor.
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, enforce_alias_anchor_ratio: false },
    }
}

/// For reading a document without knowing what is text. A key such as 123e4567 is no float.
fn untyped_yaml_options() -> serde_saphyr::Options {
    let mut options = yaml_options();
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options
}

fn kinds(text: &str) -> Kinds {
    let kinds = Kinds::default();
    // A fault ends the survey, and `from_yaml` then reports it with its place.
    _ = serde_saphyr::with_deserializer_from_str_with_options(text, untyped_yaml_options(), |parser| {
        survey(parser, &kinds)
    });
    kinds
}

fn from_yaml(text: &str, kinds: &Kinds) -> Result<RuleFile> {
    let mut problem = None;
    let rules = serde_saphyr::with_deserializer_from_str_with_options(text, yaml_options(), |parser| {
        RuleFile::from_parser(Unquoted(parser, kinds), describe)
            .map_err(|found| serde::de::Error::custom(problem.insert(found)))
    });
    let rules = rules.map_err(|error| problem.map_or_else(|| anyhow!(describe(&error)), Into::into))?;
    refuse_blanks(text)?;
    Ok(rules)
}

fn refuse_blanks(text: &str) -> Result<()> {
    let mut path = String::new();
    let read =
        serde_saphyr::with_deserializer_from_str_with_options(text, untyped_yaml_options(), |parser| {
            serde_path_to_error::deserialize::<_, Filled>(parser).map_err(|error| {
                path = error.path().to_string();
                error.into_inner()
            })
        });
    read.map(drop).map_err(|error| anyhow!("{path}: {}", describe(&error)))
}

fn describe(error: &serde_saphyr::Error) -> String {
    let message = error.render_with_formatter(&UserMessageFormatter);
    let may_be_template = message.contains("expected ',' or '}'");
    message + if may_be_template { "; text with braces, such as \"/users/{id}\", needs quotes" } else { "" }
}
