//! A URL that a node calls.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

/// A URL, with its secrets taken out of it and put where they are sent.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// `http` or `https`.
    pub scheme: String,
    /// The host, and any port.
    pub authority: String,
    /// The path, and any query.
    pub path: String,
    /// The value of the header of that name.
    pub authorization: Option<String>,
}

/// A URL's scheme, its `user:password`, its host and port, and the rest.
fn split(url: &str) -> Option<(&str, Option<&str>, &str, &str)> {
    let (scheme, rest) = url.split_once(':')?;
    let rest = rest.strip_prefix("//")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (credentials, host) = authority.rsplit_once('@').unzip();
    Some((scheme, credentials, host.unwrap_or(authority), path))
}

/// A URL as it may be shown.
pub fn without_credentials(url: &str) -> String {
    split(url).map_or(url.into(), |(scheme, _, host, path)| [scheme, "://", host, path].concat())
}

impl Endpoint {
    /// Reads an HTTP URL. A token takes the place of any `user:password` in it.
    pub fn new(url: &str, token: Option<&str>) -> Option<Self> {
        let (scheme, credentials, authority, path) = split(url)
            .filter(|(scheme, _, host, _)| matches!(*scheme, "http" | "https") && !host.is_empty())?;
        let basic = credentials.map(|credentials| {
            let colon = (!credentials.contains(':')).then_some(b':');
            ["Basic ", &STANDARD.encode(percent_decode_str(credentials).chain(colon).collect::<Vec<_>>())]
                .concat()
        });
        let authorization = token.filter(|token| !token.is_empty()).map(|token| ["Bearer ", token].concat());
        Some(Self {
            scheme: scheme.into(),
            authority: authority.into(),
            path: path.into(),
            authorization: authorization.or(basic),
        })
    }

    /// A route of the server that this is the root of.
    pub fn route(&self, path: &str) -> Self {
        Self { path: [self.path.trim_end_matches('/'), path].concat(), ..self.clone() }
    }

    /// The URL, which holds no password.
    pub fn url(&self) -> String {
        [&self.scheme, "://", &self.authority, &self.path].concat()
    }

    /// Its host's name.
    pub fn host(&self) -> &str {
        self.authority.rsplit_once(':').map_or(&self.authority, |(host, _)| host)
    }
}
