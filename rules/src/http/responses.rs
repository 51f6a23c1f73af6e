//! `responses`: what Weir answers for each cause, in place of the plain text.

use weir_core::Reason;

use super::reply::{Reply, add};
use super::template::{NameKey, Place, Template, Value};
use crate::error::{At, Problem};
use crate::file::ResponseSection;
use crate::read::{Complaint, position};
use crate::values::{NOT_A_HEADER, Named, is_header_value, is_token};

const MAX_BODY_BYTES: usize = 64 << 10;
/// For any cause that has no response of its own.
const DEFAULT: &str = "default";

/// What a response can be for.
pub(crate) fn causes() -> Vec<&'static str> {
    Reason::REFUSALS.iter().map(|reason| reason.name()).chain(["timed_out", DEFAULT]).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Response {
    status: Option<u16>,
    headers: Vec<(String, Template)>,
    body: Option<Template>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Responses(Vec<(String, Response)>);

impl Responses {
    /// `at` is the section that has them.
    pub fn new(
        at: At<'_>,
        sections: &Named<ResponseSection>,
        name_key: NameKey<'_>,
    ) -> Result<Self, Problem> {
        let mut responses = Vec::new();
        for (cause, section) in sections.iter() {
            let path = format!("{}.responses.{cause}", at.0);
            if cause == "failed" {
                return Err(Problem::new(
                    &path,
                    "a failure keeps the upstream's response; to replace that, use fallback",
                ));
            }
            if let Err(Complaint::Because(why)) = position("cause", cause, &causes()) {
                return Err(Problem::new(&path, &why));
            }
            responses.push((cause.clone(), Response::new(At(&path), section, name_key)?));
        }
        Ok(Self(responses))
    }

    pub(super) fn find(&self, cause: &str) -> Option<&Response> {
        let named = |name| self.0.iter().find(|(known, _)| known == name);
        named(cause).or_else(|| named(DEFAULT)).map(|(_, response)| response)
    }
}

/// Checks the status and the headers of a response or a fallback.
pub(crate) fn check_head(at: At<'_>, status: Option<u16>, headers: &Named<String>) -> Result<(), Problem> {
    at.require(
        status.is_none_or(|status| (200..600).contains(&status)),
        "status",
        "a status is from 200 to 599",
    )?;
    headers.iter().try_for_each(|(name, value)| {
        at.require(is_token(name) && is_header_value(value), &format!("headers.{name}"), NOT_A_HEADER)
    })
}

impl Response {
    fn new(at: At<'_>, section: &ResponseSection, name_key: NameKey<'_>) -> Result<Self, Problem> {
        check_head(at, section.status, &section.headers)?;
        at.require(section.headers.len() <= 32, "headers", "there can be at most 32 of these")?;
        let (mut headers, mut place) = (Vec::new(), Place::Text);
        for (name, value) in section.headers.iter() {
            let (field, name) = (format!("headers.{name}"), name.to_ascii_lowercase());
            at.require(value.len() <= 4_096, &field, "this can be at most 4096 bytes")?;
            at.require(
                !matches!(&*name, "content-length" | "transfer-encoding"),
                &field,
                "the server sets this",
            )?;
            if name == "content-type" {
                at.require(
                    !value.contains('{'),
                    &field,
                    "this says how values are escaped, so it cannot have one",
                )?;
                place = Place::in_body(value);
            }
            let value =
                Template::new(&format!("{}.{field}", at.0), value, Place::in_header(&name), name_key)?;
            headers.push((name, value));
        }
        let is_short = section.body.as_ref().is_none_or(|body| body.len() <= MAX_BODY_BYTES);
        at.require(is_short, "body", "this can be at most 64 KiB")?;
        let body =
            section.body.as_ref().map(|body| Template::new(&format!("{}.body", at.0), body, place, name_key));
        Ok(Self { status: section.status, headers, body: body.transpose()? })
    }

    /// Lays it over a plain reply. A header that comes out empty is left out.
    pub fn apply(&self, reply: &mut Reply, value_of: &dyn Fn(Value) -> Option<Vec<u8>>) {
        reply.status = self.status.unwrap_or(reply.status);
        for (name, template) in &self.headers {
            let value = template.fill(value_of);
            if !value.trim().is_empty() {
                add(&mut reply.headers, name.clone(), value);
            }
        }
        if let Some(body) = &self.body {
            reply.body = body.fill(value_of).into_bytes();
        }
        if matches!(reply.status, 204 | 205 | 304) {
            reply.body.clear();
        }
    }
}
