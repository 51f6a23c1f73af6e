//! Finds the resource that a request is a call to.

use super::Request;
use super::path::{plain_host, plain_path};
use crate::error::Problem;
use crate::file::Document;
use crate::order::sort;

const WHOLE_PATH: u8 = b'=';
const PREFIX: u8 = b'*';

/// Each route is one string: its method (or none), a space, its host (or none), its path, and the kind of path.
/// A request tries the strings that it could match, the most specific first, so its cost hardly grows with the rules.
#[derive(Clone, Debug, Default)]
pub(crate) struct Router {
    /// Sorted, each with its resource's position in the file.
    routes: Vec<(Vec<u8>, usize)>,
    /// The different lengths of the prefixes, longest first.
    prefix_lengths: Vec<usize>,
    // A host's calls are dear, so a request is asked only for what some route needs.
    uses_hosts: bool,
    uses_methods: bool,
    uses_paths: bool,
}

fn spell(route: &mut Vec<u8>, method: &[u8], host: &[u8], path: &[u8], kind: u8) {
    route.clear();
    for part in [method, b" ", host, path, &[kind]] {
        route.extend_from_slice(part);
    }
}

impl Router {
    pub fn new(file: &Document) -> Result<Self, Problem> {
        let mut router = Self::default();
        for (position, (_, section)) in file.resources.iter().enumerate() {
            let Some(matches) = &section.matches else { continue };
            let prefix = matches.path_prefix.as_deref().unwrap_or("/");
            let mut path = plain_path(matches.path.as_deref().unwrap_or(prefix).as_bytes());
            let kind = if matches.path.is_some() { WHOLE_PATH } else { PREFIX };
            if kind == PREFIX {
                path.truncate(path.len() - usize::from(!prefix.ends_with('/')));
                if !router.prefix_lengths.contains(&path.len()) {
                    router.prefix_lengths.push(path.len());
                }
            }
            let host = plain_host(matches.host.as_deref().unwrap_or_default().as_bytes());
            router.uses_hosts |= !host.is_empty();
            router.uses_methods |= !matches.methods.is_empty();
            router.uses_paths |= kind == WHOLE_PATH || path.len() > 1;

            let any_method = [String::new()];
            for method in if matches.methods.is_empty() { &any_method[..] } else { &matches.methods } {
                let mut route = Vec::new();
                spell(&mut route, method.as_bytes(), &host, &path, kind);
                router.routes.push((route, position));
            }
        }
        sort(&mut router.prefix_lengths, |length| (!length).to_be_bytes().into());
        sort(&mut router.routes, |(route, _)| route.clone());

        let Some([(_, first), (_, second)]) = router.routes.windows(2).find(|pair| pair[0].0 == pair[1].0)
        else {
            return Ok(router);
        };
        Err(Problem::new(
            &format!("resources.{}.match", file.resources[*second].0),
            &format!("\"{}\" already matches these requests", file.resources[*first].0),
        ))
    }

    /// A named host comes first, then a whole path, then the longest prefix, and then a named method.
    pub fn resource(&self, request: &dyn Request) -> Option<usize> {
        let part = |is_used: bool, name| is_used.then(|| request.header(name)).flatten().unwrap_or_default();
        let host = plain_host(&part(self.uses_hosts, ":authority"));
        let method = part(self.uses_methods, ":method").to_ascii_uppercase();
        let path = plain_path(&part(self.uses_paths, ":path"));

        // Servers answer HEAD by running GET.
        let methods: &[&[u8]] = match &method[..] {
            b"" => &[b""],
            b"HEAD" => &[b"HEAD", b"GET", b""],
            method => &[method, b""],
        };
        let is_named = !host.is_empty() && !host.contains(&b'/');
        let mut route = Vec::with_capacity(method.len() + host.len() + path.len() + 2);
        for host in &[&host[..], b""][usize::from(!is_named)..] {
            let prefixes =
                self.prefix_lengths.iter().filter_map(|length| Some((path.get(..*length)?, PREFIX)));
            for (path, kind) in [(&path[..], WHOLE_PATH)].into_iter().chain(prefixes) {
                for method in methods {
                    spell(&mut route, method, host, path, kind);
                    if let Ok(found) = self.routes.binary_search_by(|(known, _)| known.cmp(&route)) {
                        return Some(self.routes[found].1);
                    }
                }
            }
        }
        None
    }
}
