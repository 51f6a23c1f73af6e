//! Reading a trace, a line at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use weir_core::{Call, Duration, Instant, Outcome, Priority, ResourceId};
use weir_rules::suggestion;

use crate::input::decoded;

const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(expecting = "a JSON object such as {\"at_us\": 0}")]
struct Line {
    at_us: u64,
    resource: Option<String>,
    key: Option<TextOrNumber>,
    cost: Option<u32>,
    priority: Option<Priority>,
    duration_us: Option<u64>,
    outcome: Option<Ending>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a key is text or a number")]
enum TextOrNumber {
    Text(String),
    Number(serde_json::Number),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Ok,
    Error,
    Ignore,
    Lost,
}

/// A resource's position in the rule file, and its id in the engine.
pub type Resource = (usize, ResourceId);

/// One call of the trace.
pub struct Arrival {
    pub at: Instant,
    pub resource: Option<Resource>,
    key: Option<String>,
    cost: u32,
    priority: Option<Priority>,
    pub duration: Duration,
    /// `None` if it never reports.
    pub outcome: Option<Outcome>,
}

impl Arrival {
    pub fn call(&self) -> Call<'_> {
        let call = self.resource.map_or(Call::new(), |(_, id)| Call::to(id)).cost(self.cost);
        let call = self.key.as_deref().map_or(call, |key| call.key(key));
        self.priority.map_or(call, |priority| call.priority(priority))
    }
}

pub struct Trace {
    source: Box<dyn BufRead>,
    resources: HashMap<String, Resource>,
    buffer: Vec<u8>,
    line_number: u64,
}

impl Trace {
    pub fn new(source: Box<dyn Read>, resources: HashMap<String, Resource>) -> Self {
        Self {
            source: Box::new(BufReader::new(decoded(source))),
            resources,
            buffer: Vec::new(),
            line_number: 0,
        }
    }

    pub fn next_arrival(&mut self) -> Result<Option<Arrival>> {
        loop {
            self.buffer.clear();
            self.line_number += 1;
            let length = self.source.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.buffer)?;
            if length == 0 {
                return Ok(None);
            }
            ensure!(
                length as u64 <= MAX_LINE_BYTES,
                "line {}: a line can be at most 1 MiB",
                self.line_number
            );
            if !self.buffer.trim_ascii().is_empty() {
                return self.parse().map(Some).with_context(|| format!("line {}", self.line_number));
            }
        }
    }

    fn parse(&self) -> Result<Arrival> {
        let text = self.buffer.trim_ascii_end();
        // serde would read a list as the fields in order.
        ensure!(
            text.trim_ascii_start().starts_with(b"{"),
            "each line is one JSON object, such as {{\"at_us\": 0}}"
        );
        let line: Line = serde_json::from_slice(text).map_err(|error| explain(text, &error))?;
        Ok(Arrival {
            at: Instant::from_micros(line.at_us),
            resource: self.resource(line.resource.as_deref())?,
            key: line.key.map(|key| match key {
                TextOrNumber::Text(text) => text,
                TextOrNumber::Number(number) => number.to_string(),
            }),
            cost: line.cost.unwrap_or(1),
            priority: line.priority,
            duration: Duration::from_micros(line.duration_us.unwrap_or(0)),
            outcome: match line.outcome.unwrap_or(Ending::Ok) {
                Ending::Ok => Some(Outcome::Success),
                Ending::Error => Some(Outcome::Failure),
                Ending::Ignore => Some(Outcome::Ignored),
                Ending::Lost => None,
            },
        })
    }

    /// Rules with no resources have only system protection, which any call can face.
    fn resource(&self, name: Option<&str>) -> Result<Option<Resource>> {
        match name {
            _ if self.resources.is_empty() => Ok(None),
            None if self.resources.len() == 1 => Ok(self.resources.values().next().copied()),
            None => bail!("the rules have several resources, so each line needs a `resource`"),
            Some(name) => self.resources.get(name).map(|found| Some(*found)).ok_or_else(|| {
                anyhow!(
                    "the rules have no resource {name:?}{}",
                    suggestion(name, &mut self.resources.keys().map(String::as_str))
                )
            }),
        }
    }
}

/// Names the field at fault. Tracking it is slow, so only a line that has failed is read this way.
fn explain(text: &[u8], error: &serde_json::Error) -> anyhow::Error {
    let tracked =
        serde_path_to_error::deserialize::<_, Line>(&mut serde_json::Deserializer::from_slice(text));
    let field = tracked.err().map(|error| error.path().to_string()).filter(|path| path != "." && path != "?");
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    let message = message
        .replace("expected u64", "expected a whole number from 0")
        .replace("expected u32", "expected a whole number from 0 to 4294967295");
    anyhow!(field.map_or_else(|| message.clone(), |field| format!("{field}: {message}")))
}
