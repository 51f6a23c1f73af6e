//! Envoy's default access log format.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use jiff::fmt::temporal::DateTimeParser;
use regex::bytes::Regex;
use weir_core::Duration;

use super::Server;
use super::entry::{Ending, Entry, FORWARDED_FOR, instant, number, unless_dash};

pub const ENVOY: Server = Server { parse, has_whole_seconds: false };

/// The response flags for an upstream that was missing, full, unreachable, broken or too slow.
const UPSTREAM_FAULTS: [&str; 9] = ["UH", "UO", "UF", "UC", "UR", "LR", "UPE", "UT", "UMSDR"];
/// An injected fault stands in for an upstream, as it does in the proxy filter.
const INJECTED_FAULT: &str = "FI";

// Envoy escapes nothing, so a value can have quotes in it. The user agent takes any that are left over.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x-u) ^\s*\[(?<time>[^\]]+)\] \ "(?<method>\S+) \ (?<path>.*?) \ \S+"
        \ (?<status>\d{1,3}) \ (?<flags>[A-Z,]+|-) \ \d+ \ \d+ \ (?<duration>\d{1,12}|-) \ (?:(?<latency>\d{1,12})|\S+)
        \ "(?<forwarded>.*?)" \ "(?<agent>.*)" \ "(?<id>.*?)" \ "(?<host>\S*)" \ "(?<upstream>\S*)"$"#,
    )
    .expect("the pattern is valid")
});

fn parse(text: &[u8]) -> Result<Option<Entry<'_>>> {
    let fields = LINE.captures(text).context(
        "expected Envoy's default format, such as [2026-03-01T12:00:00.000Z] \"GET / HTTP/1.1\" 200 - 0 612 3 2 \
         \"192.0.2.1\" \"agent\" \"id\" \"example.com\" \"198.51.100.1:80\"",
    )?;
    let field = |name| unless_dash(fields.name(name)?.as_bytes());
    let at = instant(&fields["time"], DateTimeParser::new().parse_timestamp(&fields["time"]))?;
    if field("method").is_none() {
        return Ok(None);
    }

    let has_flag = |flag: &str| fields["flags"].split_str(",").any(|found| found == flag.as_bytes());
    let ending = match number(&fields["status"]) as u16 {
        status if UPSTREAM_FAULTS.into_iter().any(has_flag) => Ending::UpstreamFailed(status),
        0 => Ending::ClientLeft,
        status @ 400.. if field("upstream").is_none() && !has_flag(INJECTED_FAULT) => {
            Ending::TurnedAway(status)
        }
        status => Ending::Answered(status),
    };
    // The format has no field for the peer, but with `use_remote_address` Envoy has added it as the last entry.
    let (hops, peer) = match field("forwarded").and_then(|list| list.rsplit_once_str(",")) {
        Some((hops, peer)) => (hops, Some(peer)),
        None => (&[][..], field("forwarded")),
    };
    let headers = [
        (":method", field("method")),
        (":path", field("path")),
        (":authority", field("host")),
        ("user-agent", field("agent")),
        ("x-request-id", field("id")),
        (FORWARDED_FOR, field("forwarded")),
    ];
    let millis = |name| field(name).map(|digits| Duration::from_millis(number(digits)));
    Ok(Some(Entry {
        at,
        duration: Some(millis("duration").unwrap_or_default()),
        latency: millis("latency"),
        ending,
        peer,
        hops: Some(hops),
        headers: headers.map(|(name, value)| (name, value.map(Into::into))).into(),
    }))
}
