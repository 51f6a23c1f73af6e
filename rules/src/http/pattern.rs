//! A `match`, as it is written: its checks, and the segments of its path.

use super::path::plain_path;
use crate::error::{At, Problem};
use crate::file::MatchSection;
use crate::values::{is_header_value, is_token};

const MAX_SEGMENTS: usize = 128;
const MAX_PARAMS: usize = 16;
const MAX_HEADERS: usize = 8;

pub(super) enum Segment<'a> {
    Literal(Vec<u8>),
    Param(&'a str),
    /// The end of a prefix that has no final slash, which is plain text.
    Partial(Vec<u8>),
}

/// The name in a segment such as `{id}`.
pub(crate) fn param_name(segment: &str) -> Option<&str> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    is_param_name(name).then_some(name)
}

pub(crate) fn is_param_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

impl MatchSection {
    /// Its `path` or its `path_prefix`, with the name of that setting.
    pub fn pattern(&self) -> (&'static str, &str) {
        match &self.path {
            Some(path) => ("path", path),
            None => ("path_prefix", self.path_prefix.as_deref().unwrap_or("/")),
        }
    }

    pub fn params(&self) -> impl Iterator<Item = &str> {
        self.pattern().1.split('/').filter_map(param_name)
    }

    pub(super) fn segments(&self) -> Vec<Segment<'_>> {
        let (_, pattern) = self.pattern();
        let plain = plain_path(pattern.as_bytes());
        let mut segments = Vec::new();
        for text in plain.split(|byte| *byte == b'/').filter(|text| !text.is_empty()) {
            // Braces that were percent-encoded are only text.
            let name = text.strip_prefix(b"{").and_then(|text| text.strip_suffix(b"}"));
            let param = self.params().find(|param| Some(param.as_bytes()) == name);
            segments.push(param.map_or_else(|| Segment::Literal(text.into()), Segment::Param));
        }
        if let Some(last) = segments.last_mut().filter(|_| self.path.is_none() && !pattern.ends_with('/'))
            && let Segment::Literal(text) = last
        {
            *last = Segment::Partial(std::mem::take(text));
        }
        segments
    }

    pub fn check(&self, at: At<'_>) -> Result<(), Problem> {
        if self.path.is_some() && self.path_prefix.is_some() {
            return Err(Problem::new(at.0, "a match has path or path_prefix, not both"));
        }
        let (field, path) = self.pattern();
        at.require(
            path.starts_with('/') && !path.contains(['?', '#', '*']),
            field,
            "a path begins with /, and has no query and no *; write {name} for any one segment, or use path_prefix",
        )?;
        at.require(self.params().count() <= MAX_PARAMS, field, "a path can have at most 16 parameters")?;
        at.require(self.segments().len() <= MAX_SEGMENTS, field, "a path can have at most 128 segments")?;

        at.require(self.methods.len() <= 32, "methods", "there can be at most 32 of these")?;
        let is_method =
            |method: &String| is_token(method) && !method.bytes().any(|byte| byte.is_ascii_lowercase());
        at.require(
            self.methods.iter().all(is_method),
            "methods",
            "a method is one word in capitals, such as POST",
        )?;

        let is_host = self.host.as_deref().is_none_or(|host| {
            let has_port = host.contains(':') && !host.ends_with(']');
            let name = host.strip_prefix("*.").unwrap_or(host);
            !name.is_empty() && !name.contains(['/', ' ', '*']) && !has_port
        });
        at.require(
            is_host,
            "host",
            "a host is a name such as api.example.com or *.example.com, with no scheme or port",
        )?;

        at.require(self.headers.len() <= MAX_HEADERS, "headers", "there can be at most 8 of these")?;
        for (index, (name, value)) in self.headers.iter().enumerate() {
            let field = format!("headers.{name}");
            at.require(is_token(name) && is_header_value(value), &field, crate::values::NOT_A_HEADER)?;
            at.require(value.len() <= 1_024, &field, "this can be at most 1024 bytes")?;
            let is_first =
                !self.headers[..index].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name));
            at.require(is_first, &field, "this header is here twice")?;
        }
        Ok(())
    }
}
