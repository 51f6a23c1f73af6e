//! Opening the files that people hand to the command.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;
use weir_rules::{MAX_FILE_BYTES, RuleFile};

/// UTF-8, from text in UTF-8 or, with a byte-order mark, UTF-16.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source)
}

fn read_text(path: &Path) -> Result<String> {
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
        anyhow::Ok(if is_json(path) { RuleFile::from_json(&text)? } else { from_yaml(&text)?.0 })
    };
    read().with_context(|| path.display().to_string())
}

/// The rules, and the JSON that other hosts are given for them.
pub fn read_rules_as_json(path: &Path) -> Result<(RuleFile, String)> {
    let read = || {
        let mut text = read_text(path)?;
        if !is_json(path) {
            text = from_yaml(&text)?.1.to_string();
        }
        anyhow::Ok((RuleFile::from_json(&text)?, text))
    };
    read().with_context(|| path.display().to_string())
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // Room for the most resources that a file may have, however many of them share an anchor.
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, enforce_alias_anchor_ratio: false },
    }
}

/// The rules, and the file as JSON.
fn from_yaml(text: &str) -> Result<(RuleFile, Value)> {
    let describe = |error: &serde_saphyr::Error| error.render_with_formatter(&UserMessageFormatter);
    let mut problem = None;
    let rules = serde_saphyr::with_deserializer_from_str_with_options(text, yaml_options(), |parser| {
        RuleFile::from_parser(parser, describe)
            .map_err(|found| serde::de::Error::custom(problem.insert(found)))
    });
    let rules = rules.map_err(|error| problem.map_or_else(|| anyhow!(describe(&error)), Into::into))?;

    // `breaker:` looks like a breaker, and is none. It is also how a file looks when it is cut short.
    let file = serde_saphyr::from_str_with_options(text, yaml_options())?;
    if let Some(path) = first_blank(&file) {
        let path = path.strip_prefix('.').unwrap_or(&path);
        bail!(
            "{path}: there is nothing under it; give it a value ({{}} for a section's defaults), or remove it"
        );
    }
    Ok((rules, file))
}

/// The path of the first setting that has no value.
fn first_blank(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| first_blank(item).map(|rest| format!("[{index}]{rest}"))),
        Value::Object(settings) => {
            settings.iter().find_map(|(name, value)| first_blank(value).map(|rest| format!(".{name}{rest}")))
        }
        _ => None,
    }
}
