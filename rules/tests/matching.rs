//! Templates, alternatives, headers and wildcard hosts.

use std::sync::Arc;

use serde_json::{Value, json};
use weir_core::{Call, Guard, Instant};
use weir_rules::http::{Exchange, Request};
use weir_rules::{Host, KeyPart, RuleFile};

/// A method, a URL with no scheme, and any headers, as in `GET a.example/x name:value`.
struct Line<'a>(&'a str);

impl Request for Line<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        let mut words = self.0.split(' ');
        let (method, url) = (words.next()?, words.next()?);
        let (host, path) = url.split_at(url.find('/')?);
        let mut all = [(":method", method), (":authority", host), (":path", path)]
            .into_iter()
            .chain(words.filter_map(|word| word.split_once(':')));
        all.find(|(known, _)| *known == name).map(|(_, value)| value.into())
    }

    fn peer(&self) -> Option<Vec<u8>> {
        self.header("peer")
    }

    fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
        None
    }
}

fn rules(file: Value) -> Arc<RuleFile> {
    Arc::new(RuleFile::from_json(&file.to_string()).unwrap())
}

#[track_caller]
fn assert_routes(matches: Value, cases: &[(&str, &str)]) {
    let resources =
        matches.as_object().unwrap().iter().map(|(name, one)| (name.clone(), json!({ "match": one })));
    let rules = rules(json!({ "resources": resources.collect::<serde_json::Map<_, _>>() }));
    assert_eq!(rules.warnings(), []);
    for (line, expected) in cases {
        assert_eq!(rules.name(rules.route(&Line(line))).unwrap_or(""), *expected, "{line}");
    }
}

/// Whether each request is admitted, all at one instant.
fn admitted<const N: usize>(file: Value, lines: [&str; N]) -> [bool; N] {
    let rules = rules(file);
    let mut engine = rules.engine(&Host::new(1));
    lines.map(|line| {
        let exchange = Exchange::new(&rules, &Line(line), rules.route(&Line(line)));
        let call =
            exchange.resource().and_then(|name| engine.resource(name)).map_or(Call::unmatched(), Call::to);
        engine.admit(Instant::ZERO, &exchange.call(call, &exchange.keys())).is_ok()
    })
}

#[test]
fn a_literal_segment_beats_a_parameter_and_a_dead_end_is_left() {
    let matches = json!({
        "orders": { "path": "/users/{id}/orders" },
        "mine": { "path": "/users/me/orders", "methods": ["GET"] },
        "me": { "path": "/users/me" },
        "user": { "path_prefix": "/users/{id}" },
        "pages": { "path": "/{site}/{page}" },
        "admin": { "path_prefix": "/admin/" },
        "braces": { "path": "/%7Bid%7D" },
    });
    assert_routes(
        matches,
        &[
            ("GET /users/7/orders/", "orders"),
            ("GET /users/me/orders", "mine"),
            ("POST /users/me/orders", "orders"),
            ("GET /users/me/x", "user"),
            ("GET /users/7", "user"),
            ("GET /shop/tea", "pages"),
            ("GET /admin/users", "admin"),
            ("GET /{id}", "braces"),
            ("GET /users", ""),
        ],
    );
}

#[test]
fn an_odd_parameter_does_not_escape_its_template_or_hide_another_path() {
    let matches = json!({ "orders": { "path": "/users/{id}/orders" }, "file": { "path": "/a/b/{name}" }, "admin": { "path_prefix": "/admin/" }, "rest": {} });
    assert_routes(
        matches,
        &[
            ("GET /users/a%2Fb/orders", "orders"),
            ("GET /users/a\\b/orders", "orders"),
            ("GET /users/;x/orders", "orders"),
            ("GET /users/%2e/orders", "orders"),
            ("GET /users%2f7%2forders", "orders"),
            ("GET /a/b/..%2f..%2fadmin", "admin"),
        ],
    );
}

#[test]
fn a_named_host_beats_the_longest_wildcard() {
    let matches = json!({
        "api": { "host": "api.example.com", "path": "/x" },
        "tenants": { "host": "*.example.com" },
        "europe": { "host": "*.EU.example.com" },
        "any": { "path": "/x" },
    });
    assert_routes(
        matches,
        &[
            ("GET api.example.com/x", "api"),
            ("GET api.example.com/y", "tenants"),
            ("GET a.b.Example.com.:80/x", "tenants"),
            ("GET a.eu.example.com/x", "europe"),
            ("GET example.com/x", "any"),
            ("GET badexample.com/x", "any"),
        ],
    );
}

#[test]
fn more_conditions_beat_fewer_and_any_alternative_will_do() {
    let matches = json!({
        "plain": [{ "path": "/x" }, { "path": "/y" }],
        "writes": { "path": "/x", "methods": ["POST"] },
        "canary": { "path": "/x", "headers": { "X-Canary": "1" } },
        "both": { "path": "/x", "headers": { "x-canary": "1", "x-zone": "EU" } },
    });
    assert_routes(
        matches,
        &[
            ("GET /y", "plain"),
            ("GET /x x-canary:2", "plain"),
            ("GET /x x-canary:1", "canary"),
            ("POST /x x-canary:1", "writes"),
            ("POST /x x-canary:1 x-zone:EU", "both"),
            ("GET /x x-canary:1 x-zone:eu", "canary"),
        ],
    );
}

#[test]
fn a_request_is_asked_no_more_among_ten_thousand_resources_than_among_ten() {
    struct Counting<'a>(Line<'a>, std::cell::Cell<u32>);
    impl Request for Counting<'_> {
        fn header(&self, name: &str) -> Option<Vec<u8>> {
            self.1.set(self.1.get() + 1);
            self.0.header(name)
        }
        fn peer(&self) -> Option<Vec<u8>> {
            None
        }
        fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
            None
        }
    }
    let [few, many] = [10, 10_000].map(|count| {
        let resource = |number: u32| {
            (
                format!("r{number}"),
                json!({ "match": { "path": "/{id}", "headers": { "t": number.to_string() } } }),
            )
        };
        let rules =
            rules(json!({ "resources": (0..count).map(resource).collect::<serde_json::Map<_, _>>() }));
        let request = Counting(Line("GET /a t:7"), 0.into());
        assert_eq!(rules.name(rules.route(&request)), Some("r7"));
        request.1.get()
    });
    assert_eq!(few, many);
}

#[test]
fn a_resource_that_another_hides_is_a_warning() {
    let rules = rules(
        json!({ "resources": { "a": { "match": { "path": "/u/{id}" } }, "b": { "match": [{ "path": "/v" }, { "path": "/u/{name}" }] } } }),
    );
    assert_eq!(
        rules.warnings()[0].to_string(),
        "resources.b.match[1]: \"a\" already matches these requests, and so hides this"
    );
    assert_eq!(rules.route(&Line("GET /u/1")), Some(0));
}

#[test]
fn a_parameter_is_a_key_however_it_is_spelt_and_wherever_it_stands() {
    let matches = json!([{ "path": "/users/{id}" }, { "path_prefix": "/v2/{org}/users/{id}/" }]);
    let file = json!({ "resources": { "api": { "match": matches, "limits": [{ "rate": "1/h", "key": "param:id" }] } } });
    let lines = [
        "GET /users/a",
        "GET /USERS/%61?x",
        "GET /v2/o/users/a/x",
        "GET /users/A",
        "GET /users/a%2Fb",
        "GET /users/a%2fb",
    ];
    assert_eq!(admitted(file, lines), [true, false, false, true, true, false]);
}

#[test]
fn an_ipv6_client_is_listed_by_its_address_and_limited_by_its_prefix() {
    let global = json!({ "access": { "key": "ip", "allow": ["2001:db8::/64"] }, "limits": [{ "rate": "2/h", "key": "ip" }] });
    let lines = [
        "GET / peer:2001:db8:0:1::1",
        "GET / peer:2001:db8::1",
        "GET / peer:2001:db8::2",
        "GET / peer:2001:db8::3",
    ];
    assert_eq!(admitted(json!({ "global": global }), lines), [false, true, true, false]);
}

#[test]
fn a_request_can_give_its_priority() {
    let section = json!({ "match": {}, "priority": "low", "priority_from": "header:p" });
    let file = json!({ "resources": { "api": section }, "system": { "switch_off_below": "critical" } });
    assert_eq!(
        admitted(file, ["GET / p:Critical", "GET / p:normal", "GET / p:urgent", "GET /"]),
        [true, false, false, false]
    );
}
