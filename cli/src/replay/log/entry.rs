//! One line of an access log, and the request that the rules' HTTP side sees in it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use weir_core::{Duration, Instant};
use weir_rules::KeyPart;
use weir_rules::http::{Client, Ending, Request};

pub const FORWARDED_FOR: &str = "x-forwarded-for";

pub struct Entry<'a> {
    pub at: Instant,
    pub duration: Option<Duration>,
    /// Until the response's headers, where the log tells that from the duration.
    pub latency: Option<Duration>,
    /// The status that the client was sent, or 0.
    pub status: u16,
    pub ending: Ending,
    pub client: Client,
    pub peer: Option<&'a [u8]>,
    /// X-Forwarded-For as it arrived, and empty if it did not, where the line records that.
    pub hops: Option<&'a [u8]>,
    /// Those that the line has a field for, `:method` and `:path` among them, with `None` for one not sent.
    pub headers: Vec<(&'static str, Option<Cow<'a, [u8]>>)>,
}

/// Both servers write a dash for a value that is not there.
pub fn unless_dash(field: &[u8]) -> Option<&[u8]> {
    (field != b"-").then_some(field)
}

/// Reads a field that its pattern has held to a few digits.
pub fn number(digits: &[u8]) -> u64 {
    digits
        .iter()
        .filter(|byte| byte.is_ascii_digit())
        .fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
}

/// Unix time, so that fixed windows are aligned to UTC, as in the proxy.
pub fn instant(text: &[u8], time: Result<Timestamp, jiff::Error>) -> Result<Instant> {
    let fault = || format!("cannot read the time \"{}\"", text.escape_ascii());
    let micros = u64::try_from(time.with_context(fault)?.as_microsecond());
    Ok(Instant::from_micros(micros.ok().context("it is before 1970").with_context(fault)?))
}

/// An entry as a request, which notes what the rules asked of it that the log does not record.
pub struct Asked<'a> {
    pub entry: &'a Entry<'a>,
    pub unrecorded: RefCell<BTreeSet<String>>,
}

impl Asked<'_> {
    fn lacks(&self, what: String) -> Option<Vec<u8>> {
        self.unrecorded.borrow_mut().insert(what);
        None
    }
}

impl Request for Asked<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        match self.entry.headers.iter().find(|(known, _)| *known == name) {
            Some((_, value)) => value.as_deref().map(Vec::from),
            None if name == ":authority" => self.lacks("the host".into()),
            None => self.lacks(format!("the header {name}")),
        }
    }

    fn forwarded_for(&self) -> Option<Vec<u8>> {
        self.entry.hops.map(Vec::from).or_else(|| self.lacks("X-Forwarded-For (for trusted_hops)".into()))
    }

    fn peer(&self) -> Option<Vec<u8>> {
        let address = self.entry.peer.filter(|peer| weir_rules::http::address(peer).is_some());
        address.map(Vec::from).or_else(|| self.lacks("the client's address".into()))
    }

    fn claim(&self, _: &[&str]) -> Option<Vec<u8>> {
        self.lacks("a token's claims".into())
    }

    fn key(&self, part: &KeyPart) -> Option<Vec<u8>> {
        self.lacks(format!("the key `{part}`"))
    }
}
