//! Finds the resource that a request is a call to.
//!
//! The routes are a tree: a host, then a path's segments, then a method and headers. All its edges are in one hash table,
//! so a request costs a lookup for each part, however many resources there are.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Request;
use super::path::{ENCODED_SLASH, before, plain_host, plain_path, strict_path};
use super::pattern::Segment;
use crate::error::Problem;
use crate::file::{Document, MatchSection};
use crate::order::sort;

/// How many different sets of header names the routes of one host and path can have. Each costs a lookup.
const MAX_CONDITIONS: usize = 16;
/// The routes that name no host begin here, and so do the edges to hosts.
const ROOT: u32 = 0;

#[derive(Clone, Copy)]
enum Edge {
    Host,
    /// The end of a host's name, from a dot.
    Domain,
    Segment,
    /// The start of a segment, in which a prefix ends.
    Partial,
    /// These two lead to routes, by a method and headers: where the path ends here, and where it only begins here.
    Whole,
    Prefix,
}

/// What some routes ask of a request besides its host and path.
#[derive(Clone, Debug, PartialEq)]
struct Conditions {
    has_method: bool,
    /// Sorted.
    headers: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct Node {
    has_segments: bool,
    /// The lengths of its partial edges, longest first.
    partials: Vec<usize>,
    param: Option<u32>,
    /// The conditions of the whole paths and of the prefixes that end here, the most first.
    conditions: [Vec<Conditions>; 2],
}

#[derive(Clone, Debug)]
struct Route {
    resource: usize,
    /// Each with the position of its segment.
    params: Vec<(String, usize)>,
    /// The length of its host, its literal segments, and all its segments.
    detail: [usize; 3],
    /// Whether it is a resource's only match, and has no parameter, wildcard or header.
    is_plain: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Router {
    /// From a node's number, a kind of edge and its text, to the number of a node or a route.
    edges: HashMap<Vec<u8>, u32, FixedState>,
    nodes: Vec<Node>,
    routes: Vec<Route>,
    /// Of the matches that others hide.
    pub warnings: Vec<Problem>,
    longest_domain: usize,
    // A host's calls are dear, so a request is asked only for what some route needs.
    uses_hosts: bool,
    uses_methods: bool,
    uses_paths: bool,
    has_params: bool,
}

fn spell(key: &mut Vec<u8>, node: u32, edge: Edge, text: &[u8]) {
    key.clear();
    key.extend_from_slice(&(node << 3 | edge as u32).to_le_bytes());
    key.extend(text.iter().map(u8::to_ascii_lowercase));
}

fn spell_header(key: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [b"\n", name.as_bytes(), b":", value] {
        key.extend_from_slice(part);
    }
}

impl Router {
    pub fn new(file: &Document) -> Result<Self, Problem> {
        let mut router = Self { nodes: vec![Node::default()], ..Self::default() };
        for (resource, (name, section)) in file.resources.iter().enumerate() {
            let Some(matches) = &section.matches else { continue };
            for (field, one) in matches.with_fields() {
                let problem = |message: &str| Problem::new(&format!("resources.{name}.{field}"), message);
                let Some(earlier) = router.add(resource, one, !matches.is_list).map_err(problem)? else {
                    continue;
                };
                let (earlier, is_plain) =
                    (&router.routes[earlier], router.routes.last().is_some_and(|it| it.is_plain));
                let message =
                    format!("\"{}\" already matches these requests", file.resources[earlier.resource].0);
                if is_plain && earlier.is_plain {
                    return Err(problem(&message));
                } else if earlier.resource != resource {
                    router.warnings.push(problem(&format!("{message}, and so hides this")));
                }
            }
        }
        Ok(router)
    }

    fn add_node(&mut self) -> u32 {
        self.nodes.push(Node::default());
        self.nodes.len() as u32 - 1
    }

    fn child(&mut self, node: u32, edge: Edge, text: &[u8]) -> u32 {
        let mut key = Vec::new();
        spell(&mut key, node, edge, text);
        self.edges.get(&key).copied().unwrap_or_else(|| {
            let child = self.add_node();
            self.edges.insert(key, child);
            child
        })
    }

    /// Adds a route. Returns an earlier one that takes some of the very same requests.
    fn add(
        &mut self,
        resource: usize,
        one: &MatchSection,
        is_only: bool,
    ) -> Result<Option<usize>, &'static str> {
        let host = plain_host(one.host.as_deref().unwrap_or_default().as_bytes());
        let mut node = match host.strip_prefix(b"*") {
            _ if host.is_empty() => ROOT,
            Some(domain) => {
                self.longest_domain = self.longest_domain.max(domain.len());
                self.child(ROOT, Edge::Domain, domain)
            }
            None => self.child(ROOT, Edge::Host, &host),
        };
        let (segments, mut params) = (one.segments(), Vec::new());
        for (position, segment) in segments.iter().enumerate() {
            let parent = node as usize;
            node = match segment {
                Segment::Literal(text) => {
                    self.nodes[parent].has_segments = true;
                    self.child(node, Edge::Segment, text)
                }
                Segment::Partial(text) => {
                    let lengths = &mut self.nodes[parent].partials;
                    if let Err(place) = lengths.binary_search_by(|length| text.len().cmp(length)) {
                        lengths.insert(place, text.len());
                    }
                    self.child(node, Edge::Partial, text)
                }
                Segment::Param(name) => {
                    params.push((name.to_string(), position));
                    let child = self.nodes[parent].param.unwrap_or_else(|| self.add_node());
                    *self.nodes[parent].param.insert(child)
                }
            };
        }
        self.uses_hosts |= !host.is_empty();
        self.uses_methods |= !one.methods.is_empty();
        self.uses_paths |= one.path.is_some() || !segments.is_empty();
        self.has_params |= !params.is_empty();
        let is_plain = is_only && params.is_empty() && one.headers.is_empty() && !host.starts_with(b"*");
        let detail = [host.len(), segments.len() - params.len(), segments.len()];
        self.routes.push(Route { resource, params, detail, is_plain });
        self.add_conditions(node, one)
    }

    /// Leads from a node to the latest route.
    fn add_conditions(&mut self, node: u32, one: &MatchSection) -> Result<Option<usize>, &'static str> {
        let mut headers: Vec<_> =
            one.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        sort(&mut headers, |(name, _)| name.as_bytes().into());
        let names = headers.iter().map(|(name, _)| name.clone()).collect();
        let new = Conditions { has_method: !one.methods.is_empty(), headers: names };
        let known = &mut self.nodes[node as usize].conditions[usize::from(one.path.is_none())];
        if !known.contains(&new) {
            if known.len() == MAX_CONDITIONS {
                return Err("the matches of one host and path can have at most 16 different sets of headers");
            }
            let rank = |it: &Conditions| (it.headers.len() + usize::from(it.has_method), it.has_method);
            known.insert(known.partition_point(|it| rank(it) >= rank(&new)), new);
        }

        let (any_method, mut earlier) = ([String::new()], None);
        for method in if one.methods.is_empty() { &any_method[..] } else { &one.methods } {
            let mut key = Vec::new();
            spell(
                &mut key,
                node,
                if one.path.is_some() { Edge::Whole } else { Edge::Prefix },
                method.as_bytes(),
            );
            headers.iter().for_each(|(name, value)| spell_header(&mut key, name, value.trim().as_bytes()));
            match self.edges.get(&key) {
                Some(route) => earlier = Some(*route as usize),
                None => _ = self.edges.insert(key, self.routes.len() as u32 - 1),
            }
        }
        Ok(earlier)
    }

    pub fn resource(&self, request: &dyn Request) -> Option<usize> {
        self.find(request).map(|(route, _)| route.resource)
    }

    /// The value of a parameter, if the request matches this resource by a path that has it.
    pub fn param(&self, request: &dyn Request, resource: usize, name: &str) -> Option<Vec<u8>> {
        let (route, path) = self.find(request).filter(|(route, _)| route.resource == resource)?;
        let (_, position) = route.params.iter().find(|(known, _)| known == name)?;
        let value = path.split(|byte| *byte == b'/').nth(position + 1)?;
        Some(value.iter().map(|&byte| if byte == ENCODED_SLASH { b'/' } else { byte }).collect())
    }

    /// A request's route, and its path as that route read it.
    fn find(&self, request: &dyn Request) -> Option<(&Route, Vec<u8>)> {
        let part = |is_used: bool, name| is_used.then(|| request.header(name)).flatten().unwrap_or_default();
        let (host, target) =
            (plain_host(&part(self.uses_hosts, ":authority")), part(self.uses_paths, ":path"));
        let method = part(self.uses_methods, ":method");
        let mut search = Search { router: self, request, method: &method, key: Vec::with_capacity(64) };

        let path = plain_path(&target);
        let found = search.host(&host, &path).map(|route| (route, path));
        // Most routers take `a%2Fb` for one parameter, where a file server takes it for two segments.
        let Some(strict) = self.has_params.then(|| strict_path(&target)).flatten() else { return found };
        let is_closer = |route: &&Route| found.as_ref().is_none_or(|(found, _)| route.detail > found.detail);
        let closer = search.host(&host, &strict).filter(|route| !route.params.is_empty()).filter(is_closer);
        closer.map(|route| (route, strict)).or(found)
    }
}

/// One request's way through the tree. At each fork it tries the most specific edge first.
struct Search<'a, 'b> {
    router: &'a Router,
    request: &'b dyn Request,
    method: &'b [u8],
    key: Vec<u8>,
}

impl<'a> Search<'a, '_> {
    fn follow(&mut self, node: u32, edge: Edge, text: &[u8]) -> Option<u32> {
        spell(&mut self.key, node, edge, text);
        self.router.edges.get(&self.key).copied()
    }

    fn host(&mut self, host: &[u8], path: &[u8]) -> Option<&'a Route> {
        let dots = (host.len().saturating_sub(self.router.longest_domain).max(1)..host.len())
            .filter(|at| host[*at] == b'.');
        let whole = Some((Edge::Host, host)).filter(|_| !host.is_empty());
        for (edge, text) in whole.into_iter().chain(dots.map(|at| (Edge::Domain, &host[at..]))) {
            if let Some(route) = self.follow(ROOT, edge, text).and_then(|node| self.path(node, &path[1..])) {
                return Some(route);
            }
        }
        self.path(ROOT, &path[1..])
    }

    /// `rest` is the segments that are left, each with a slash after it. This recurses as deep as a route's path goes.
    fn path(&mut self, at: u32, rest: &[u8]) -> Option<&'a Route> {
        let node = &self.router.nodes[at as usize];
        let Some(end) = rest.iter().position(|byte| *byte == b'/') else {
            return self.route(at, Edge::Whole).or_else(|| self.route(at, Edge::Prefix));
        };
        let (segment, rest) = (&rest[..end], &rest[end + 1..]);
        let literal = node.has_segments.then(|| self.follow(at, Edge::Segment, segment)).flatten();
        literal
            .and_then(|child| self.path(child, rest))
            .or_else(|| {
                node.partials.iter().find_map(|length| {
                    let child = self.follow(at, Edge::Partial, segment.get(..*length)?)?;
                    self.route(child, Edge::Prefix)
                })
            })
            .or_else(|| self.path(node.param?, rest))
            .or_else(|| self.route(at, Edge::Prefix))
    }

    fn route(&mut self, at: u32, edge: Edge) -> Option<&'a Route> {
        let router = self.router;
        router.nodes[at as usize].conditions[usize::from(matches!(edge, Edge::Prefix))].iter().find_map(
            |conditions| {
                let methods: &[&[u8]] = match self.method {
                    _ if !conditions.has_method => &[b""],
                    b"" => &[],
                    // Servers answer HEAD by running GET.
                    method if method.eq_ignore_ascii_case(b"HEAD") => &[b"HEAD", b"GET"],
                    method => &[method],
                };
                // Some servers read only the first of a header's lines, so a second must not avoid the match.
                let ends: &[&[u8]] = if conditions.headers.is_empty() { &[b""] } else { &[b"", b","] };
                methods.iter().find_map(|method| {
                    ends.iter().find_map(|end| {
                        spell(&mut self.key, at, edge, method);
                        for name in &conditions.headers {
                            let value = self.request.whole_header(name)?;
                            spell_header(&mut self.key, name, before(&value, end).trim_ascii());
                        }
                        router.routes.get(*router.edges.get(&self.key)? as usize)
                    })
                })
            },
        )
    }
}
