//! A request goes to its most specific match, however its path is spelt.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Map, json};
use weir_rules::RuleFile;

use crate::input::{Input, Parts};

const WORDS: &str = "/ / / a a b A . .. \\ ; % %2f %2E %61 %25 %3b %3F = ? #";

/// The path as the manual describes it, with no final slash.
fn plain(path: &str) -> Vec<u8> {
    let decoded =
        percent_decode_str(path.split(['?', '#']).next().unwrap()).collect::<Vec<_>>().to_ascii_lowercase();
    let mut segments = vec![];
    for segment in decoded.split(|byte| b"/\\".contains(byte)) {
        match segment.split(|byte| *byte == b';').next().unwrap() {
            b"" | b"." => {}
            b".." => _ = segments.pop(),
            name => segments.push([b"/", name].concat()),
        }
    }
    segments.concat()
}

#[derive(Debug)]
struct Route {
    host: Option<&'static str>,
    method: Option<&'static str>,
    path: String,
    is_whole: bool,
}

impl Route {
    /// How specific it is, if it matches.
    fn rank(&self, method: &str, host: &str, path: &str) -> Option<impl Ord + use<>> {
        let (mut own, path) = (plain(&self.path), [plain(path), b"/".into()].concat());
        if self.is_whole || self.path.ends_with('/') || own.is_empty() {
            own.push(b'/');
        }
        let is_exact = self.method == Some(method);
        let matches = self.host.is_none_or(|own| own == host)
            && self.method.is_none_or(|own| is_exact || (own, method) == ("GET", "HEAD"))
            && if self.is_whole { path == own } else { path.starts_with(&own) };
        matches.then_some((self.host.is_some(), self.is_whole, own.len(), self.method.is_some(), is_exact))
    }
}

/// The same for templates, wildcard hosts and headers, with plain spellings.
fn check_templates(input: &mut Input) {
    let routes = input.several(6, |input| {
        let segments = input.several(3, |input| input.pick(&["a", "b", "{x}"]));
        let host = input.pick(&["", "", "*.example", "*.b.example", "a.b.example"]);
        (host, segments, input.any(), input.one_in(3))
    });
    let section =
        |(name, (host, segments, is_whole, has_header)): (usize, &(&str, Vec<&str>, bool, bool))| {
            let path = segments.iter().fold("/".to_owned(), |path, segment| path + segment + "/");
            let one = json!({
                if *is_whole { "path" } else { "path_prefix" }: path,
                "host": Some(host).filter(|host| !host.is_empty()),
                "headers": has_header.then(|| json!({ "h": "1" })),
            });
            (name.to_string(), json!({ "match": [one] }))
        };
    let file = json!({ "resources": routes.iter().enumerate().map(section).collect::<Map<_, _>>() });
    let rules = RuleFile::from_json(&file.to_string()).unwrap();

    let (host, header) =
        (input.pick(&["a.b.example", "c.b.example", "b.example", "example"]), input.pick(&["1", "2"]));
    let path = input.several(4, |input| input.pick(&["a", "b", "c"]));
    let ranks =
        routes.iter().enumerate().filter_map(|(index, (own_host, segments, is_whole, has_header))| {
            let matches = (own_host.is_empty()
                || own_host.strip_prefix('*').map_or(*own_host == host, |end| host.ends_with(end)))
                && (path.len() == segments.len() || !is_whole && path.len() > segments.len())
                && segments.iter().zip(&path).all(|(own, segment)| own == segment || *own == "{x}")
                && (!has_header || header == "1");
            let literals: Vec<_> = segments.iter().map(|segment| *segment != "{x}").collect();
            matches.then_some((
                own_host.len(),
                !own_host.starts_with('*'),
                literals,
                is_whole,
                has_header,
                !index,
            ))
        });
    let path = format!("/{}", path.join("/"));
    let found = rules.route(&Parts(&[(":authority", host), (":path", &path), ("h", header)]));
    assert_eq!(found, ranks.max().map(|(.., index)| !index), "{host}{path} {header} among {routes:?}");
}

/// Compares the router with a search of every route.
pub fn check(data: &[u8]) {
    let input = &mut Input::new(data);
    check_templates(input);
    let (hosts, methods) = (["a.example", "[::1]"], ["GET", "HEAD", "POST"]);
    let routes = input.several(5, |input| Route {
        host: input.maybe(4, |input| input.pick(&hosts)),
        method: input.maybe(3, |input| input.pick(&methods)),
        path: format!("/{}", input.text(3, WORDS).replace(['?', '#', '*'], "")),
        is_whole: input.any(),
    });
    let section = |(name, route): (usize, &Route)| {
        let mut section = json!({ if route.is_whole { "path" } else { "path_prefix" }: route.path });
        route.host.inspect(|host| section["host"] = json!(host));
        route.method.inspect(|method| section["methods"] = json!([method]));
        (name.to_string(), json!({ "match": section }))
    };
    let file = json!({ "resources": routes.iter().enumerate().map(section).collect::<Map<_, _>>() });
    let rules = match RuleFile::from_json(&file.to_string()) {
        Ok(rules) => rules,
        Err(problem) => return assert!(problem.message().contains("already matches"), "{problem}"),
    };

    let (method, host, path) =
        (input.pick(&methods), input.pick(&hosts), format!("/{}", input.text(8, WORDS)));
    let ranks = routes
        .iter()
        .enumerate()
        .filter_map(|(index, route)| Some((route.rank(method, host, &path)?, index)));
    let expected = ranks.max().map(|(_, index)| index);
    let user = percent_encode(input.text(3, WORDS).as_bytes(), NON_ALPHANUMERIC).to_string();
    for (host, path) in [
        (host.into(), path.clone()),
        (format!("{}:80", host.to_uppercase()), format!("/x/..{}", path.to_ascii_uppercase())),
        // What is already plain stays so. It is encoded, since a path is decoded only once.
        (host.into(), format!("/{}", percent_encode(&plain(&path), NON_ALPHANUMERIC))),
        (host.into(), format!("http://{user}@{host}{path}")),
    ] {
        let found = rules.route(&Parts(&[(":method", method), (":authority", &host), (":path", &path)]));
        assert_eq!(found, expected, "{method} {host} {path:?} among {routes:?}");
    }
}
