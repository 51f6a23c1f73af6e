//! Reads a trace a line at a time, and gives each fault its place.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Error, Result, anyhow};

use super::log::{ENVOY, NGINX};
use super::{Format, jsonl};
use crate::input::decoded;

const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct LineReader {
    source: Box<dyn BufRead>,
    format: Format,
    buffer: Vec<u8>,
    line_number: u64,
    has_parsed_any: bool,
}

impl LineReader {
    pub fn new(source: Box<dyn Read>, format: Format) -> Self {
        let source = Box::new(BufReader::new(decoded(source)));
        Self { source, format, buffer: Vec::new(), line_number: 0, has_parsed_any: false }
    }

    /// Parses the next line that is not blank.
    pub fn parse_next<T>(&mut self, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        loop {
            self.buffer.clear();
            self.line_number += 1;
            let length = self.source.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.buffer)?;
            if length == 0 {
                return Ok(None);
            }
            let text = self.buffer.trim_ascii_end();
            // Many lines of a log would pass for one long one.
            if text.contains(&b'\r') {
                return Err(self.place(anyhow!("a line ends in CR alone; save the file with LF or CRLF")));
            }
            if length as u64 > MAX_LINE_BYTES {
                return Err(self.place(anyhow!("a line can be at most 1 MiB")));
            }
            if !text.is_empty() {
                let parsed =
                    parse(text).map_err(|error| self.place(self.wrong_format(text).unwrap_or(error)))?;
                self.has_parsed_any = true;
                return Ok(Some(parsed));
            }
        }
    }

    pub fn place(&self, error: Error) -> Error {
        error.context(format!("line {}", self.line_number))
    }

    fn wrong_format(&self, text: &[u8]) -> Option<Error> {
        if self.has_parsed_any {
            return None;
        }
        let (format, advice) = if jsonl::is_line(text) {
            let format = if self.format == Format::Http { Format::Http } else { Format::Jsonl };
            (format, "this looks like JSON lines; use --format jsonl")
        } else if (NGINX.parse)(text).is_ok() {
            (Format::Nginx, "this looks like an nginx access log; use --format nginx")
        } else if (ENVOY.parse)(text).is_ok() {
            (Format::Envoy, "this looks like an Envoy access log; use --format envoy")
        } else {
            return None;
        };
        (format != self.format).then(|| anyhow!(advice))
    }
}
