//! Finding a request's resource among many, beside the same among few.

use std::hint::black_box;

use weir_rules::http::Request;
use weir_rules::{KeyPart, RuleFile};

use crate::race::{Path, Race, repeat};

struct Get(String);

impl Request for Get {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        Some(if name == ":path" { &self.0 } else { "GET" }.into())
    }

    fn peer(&self) -> Option<Vec<u8>> {
        None
    }

    fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
        None
    }
}

/// Routes a request to each of the first `busy` resources in turn.
fn among(count: usize, busy: usize) -> impl FnMut(u64) -> u64 {
    let resource =
        |n| format!(r#""{n}": {{"match": {{"path": "/{n:05}/{{id}}/orders", "methods": ["GET"]}}}}"#);
    let resources = (0..count).map(resource).collect::<Vec<_>>().join(",");
    let rules = RuleFile::from_json(&format!(r#"{{"resources": {{{resources}}}}}"#)).unwrap();
    let requests: Vec<_> = (0..10_000).map(|n| Get(format!("/{:05}/7/orders", n * 7_919 % busy))).collect();
    let mut turn = 0;
    repeat(move || {
        turn = (turn + 1) % requests.len();
        rules.route(black_box(&requests[turn])).is_some()
    })
}

pub fn run() {
    for (name, busy) in [("matching 10 of 10,000", 10), ("matching all of 10,000", 10_000)] {
        if let Some(race) = Race::picked(name, Path::Admitting) {
            race.run(&mut among(10_000, busy), "10 of 10", &mut among(10, 10), None);
        }
    }
}
