//! Requests: which resource they match, who they are from, and what they are told.

use std::sync::Arc;

use serde_json::{Value, json};
use weir_core::internal::{CallState, Cause, Claim};
use weir_core::{Call, Guard, Instant};
use weir_rules::http::{Client, Ending, Exchange, Occasion, Request};
use weir_rules::{Host, KeyPart, RuleFile};

/// Headers, with the connection's address under `peer`.
struct Parts<'a>(&'a [(&'a str, &'a str)]);

impl Request for Parts<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
    }

    fn peer(&self) -> Option<Vec<u8>> {
        self.header("peer")
    }

    fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
        None
    }
}

fn rules(file: &Value) -> Arc<RuleFile> {
    Arc::new(RuleFile::from_json(&file.to_string()).unwrap())
}

/// The status and headers that each request gets, all at one instant, from a resource named `api`.
fn answers(http: Value, section: Value, requests: &[&[(&str, &str)]]) -> Vec<(u16, String)> {
    let rules = rules(&json!({ "http": http, "resources": { "api": section } }));
    let mut engine = rules.engine(&Host::new(1));
    let answer = |parts: &&[(&str, &str)]| {
        let exchange = Exchange::new(&rules, &Parts(parts), Some(0));
        let keys = exchange.keys();
        let decision =
            engine.decide(Instant::ZERO, &exchange.call(Call::new(), &keys), &mut Claim::default());
        let (status, headers) = match decision.answer.verdict() {
            Ok(_) => (200, exchange.headers(decision.quota, 200, &|_| None)),
            Err(no) => {
                let (cause, quota) = (Cause::Refused(no), decision.quota);
                let limit = engine.refusing_limit(&Call::new(), cause);
                let reply = exchange.reply(&mut Occasion { cause, quota, limit, last_good: None });
                (reply.status, reply.headers)
            }
        };
        (status, headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect())
    };
    requests.iter().map(answer).collect()
}

fn statuses(http: Value, limit: Value, requests: &[&[(&str, &str)]]) -> Vec<u16> {
    answers(http, json!({ "limits": [limit] }), requests).into_iter().map(|(status, _)| status).collect()
}

fn are_one_client(http: Value, key: Value, first: &[(&str, &str)], second: &[(&str, &str)]) -> bool {
    statuses(http, json!({ "rate": "1/h", "key": key }), &[first, second]) == [200, 429]
}

#[test]
fn the_most_specific_match_wins_however_the_request_is_spelt() {
    let rules = rules(&json!({ "resources": {
        "rest": { "match": {} },
        "api": { "match": { "path_prefix": "/api/" } },
        "writes": { "match": { "path_prefix": "/api/", "methods": ["POST"] } },
        "users": { "match": { "path_prefix": "/api/user" } },
        "login": { "match": { "path": "/api/login", "methods": ["GET"] } },
        "admin": { "match": { "host": "Admin.example" } },
        "unmatched": {},
    } }));
    let route = |method, host, path| {
        let position = rules.route(&Parts(&[(":method", method), (":authority", host), (":path", path)]));
        rules.resources().nth(position.unwrap()).unwrap()
    };
    for (method, host, path, resource) in [
        ("GET", "", "/apis", "rest"),
        ("OPTIONS", "", "*", "rest"),
        ("GET", "", "/api", "api"),
        ("post", "", "/api/login", "writes"),
        ("POST", "", "/api/users/7", "users"),
        ("HEAD", "", "/api/login", "login"),
        ("GET", "", "/api/login/more", "api"),
        ("GET", "ADMIN.example.:8080", "/api/login", "admin"),
    ] {
        assert_eq!(route(method, host, path), resource, "{method} {host}{path}");
    }
    for path in [
        "/api/login/?a=/b",
        "//API///login#x",
        "/api/./x/../login",
        "/../api/x/%2e%2E/%6cogin",
        "/api%2flogin",
        "/api\\login",
        "/x/..;/api;v=1/login;s",
        "https://other.example/api/login",
        "https://a%2f:%5c@other.example/api/login",
    ] {
        assert_eq!(route("GET", "", path), "login", "{path}");
    }
}

#[test]
fn an_address_is_one_key_however_it_is_spelt() {
    for (first, second, is_same) in [
        ("192.0.2.1", "::ffff:192.0.2.1", true),
        ("192.0.2.1:80", "[::ffff:c000:201]:81", true),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", false),
        ("2001:db8::1", "2001:DB8::192.0.2.1", true),
        ("2001:db8::192.0.2.1", "192.0.2.1", false),
        ("2001:db8:0:ff::1", "2001:db8::1%eth0", true),
        ("2001:db8:0:100::1", "2001:db8::1", false),
    ] {
        assert_eq!(
            are_one_client(json!({}), json!("ip"), &[("peer", first)], &[("peer", second)]),
            is_same,
            "{second}"
        );
    }
    assert!(!are_one_client(
        json!({ "ipv6_prefix": 128 }),
        json!("ip"),
        &[("peer", "::1")],
        &[("peer", "::2")]
    ));
}

#[test]
fn only_trusted_hops_of_x_forwarded_for_count() {
    for (hops, first, second, is_same) in [
        (1, "198.51.100.1, 192.0.2.9:5001", "198.51.100.2, 192.0.2.9:5002", true),
        (1, "192.0.2.8", "192.0.2.9", false),
        (0, "192.0.2.8", "192.0.2.9", true),
        (2, "192.0.2.8,192.0.2.1", "192.0.2.9,192.0.2.1", false),
        (2, "192.0.2.8", "192.0.2.9", true),
        (1, "junk", "other junk", true),
    ] {
        let from = |forwarded| [("peer", "203.0.113.1"), ("x-forwarded-for", forwarded)];
        assert_eq!(
            are_one_client(json!({ "trusted_hops": hops }), json!("ip"), &from(first), &from(second)),
            is_same,
            "{second}"
        );
    }
}

#[test]
fn listed_and_exempt_addresses_are_found_in_any_spelling() {
    let limit = json!({ "rate": "1/h", "key": "ip", "overrides": { "2001:DB8:0::7": { "rate": "2/h" } } });
    let thrice = |peer| {
        statuses(json!({ "exempt": ["::ffff:192.0.2.0/120"] }), limit.clone(), &[&[("peer", peer)][..]; 3])
    };
    assert_eq!(
        ["2001:db8::7", "2001:db8::8", "192.0.2.5"].map(thrice),
        [[200, 200, 429], [200, 429, 429], [200; 3]]
    );
}

#[test]
fn cookies_queries_and_lists_make_keys() {
    for (key, first, second, is_same) in [
        (json!("cookie:s"), [("cookie", "xs=1; s=a")], [("cookie", "s=\"%61\";s=b")], true),
        (json!("cookie:s"), [("cookie", "s=a")], [("cookie", "s=b")], false),
        (json!("query:t"), [(":path", "/?t=a+b&u=1")], [(":path", "/x?u=2&%74=a%20b&t=c")], true),
        (json!("query:t"), [(":path", "/?t=a")], [(":path", "/?t=b")], false),
        (json!("header:a"), [("a", "")], [("b", "1")], true),
        (json!(["header:a", "header:b"]), [("a", "x")], [("b", "x")], false),
    ] {
        assert_eq!(are_one_client(json!({}), key, &first, &second), is_same, "{second:?}");
    }
    let strict = json!({ "rate": "1/h", "key": ["header:a", "header:b"], "missing_key": "refuse" });
    assert_eq!(statuses(json!({}), strict, &[&[("a", "x")], &[("a", "x"), ("b", "y")]]), [403, 200]);
}

#[test]
fn a_stated_cost_is_never_free() {
    let section = json!({ "cost": 5, "cost_header": "X-Cost", "limits": [{ "rate": "20/h" }] });
    for (stated, told) in
        [("7", "r=13"), ("0", "r=19"), ("-1", "r=15"), ("", "r=15"), ("99999999999999", "too_costly")]
    {
        let answer = answers(json!({}), section.clone(), &[&[("x-cost", stated)]]);
        assert!(answer[0].1.contains(told), "{stated}: {answer:?}");
    }
}

#[test]
fn each_dialect_has_its_headers() {
    for (dialect, headers) in [
        ("draft_11", "ratelimit-policy: \"api\";q=1;w=2\nratelimit: \"api\";r=0;t=2\n"),
        ("draft_12", "ratelimit-policy: \"api\";q=1;w=2\nratelimit: \"api\";a=0;w=2\n"),
        ("x_ratelimit", "x-ratelimit-limit: 1\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 2\n"),
        ("none", ""),
    ] {
        let told = answers(
            json!({ "rate_limit_headers": dialect }),
            json!({ "limits": [{ "rate": "1/1500ms" }] }),
            &[&[], &[]],
        );
        let limit = if dialect == "none" { "" } else { "x-weir-limit: api[0]\n" };
        let refusal =
            format!("content-type: text/plain\nx-weir-reason: rate_limited\n{limit}retry-after: 2\n");
        assert_eq!(told, [(200, headers.into()), (429, format!("{refusal}{headers}"))]);
    }
}

#[test]
fn a_name_cannot_break_out_of_a_header() {
    let rules = rules(&json!({ "resources": { "a\"\r\nb: é": { "limits": [{ "rate": "5/100ms" }] } } }));
    let mut engine = rules.engine(&Host::new(1));
    let decision = engine.decide(Instant::ZERO, &Call::new().with_quota(true), &mut Claim::default());
    assert_eq!(
        Exchange::new(&rules, &Parts(&[]), Some(0)).headers(decision.quota, 200, &|_| None)[0].1,
        "\"a___b: _\";q=50;w=1"
    );
}

#[test]
fn what_a_request_holds_can_end_on_another_thread() {
    let rules = rules(&json!({ "resources": { "api": { "bulkhead": { "max_concurrent": 1 } } } }));
    let (mut engine, mut state) = (rules.engine(&Host::new(1)), CallState::default());
    let exchange = Exchange::new(&rules, &Parts(&[]), Some(0));
    let mut ticket = engine.for_call(&mut state).admit(Instant::ZERO, &Call::new()).unwrap();
    let finish = move || {
        let outcome = exchange.outcome(Ending::Answered(200), Client::Waiting);
        engine.for_call(&mut state).finish(Instant::ZERO, &mut ticket, outcome);
        engine
    };
    assert!(std::thread::spawn(finish).join().unwrap().admit(Instant::ZERO, &Call::new()).is_ok());
}
