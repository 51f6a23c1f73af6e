//! A URL, as Envoy calls it: through a cluster.

use weir_core::Duration;

use crate::Proxy;

#[derive(Clone)]
pub struct Endpoint {
    cluster: String,
    scheme: String,
    authority: String,
    path: String,
    authorization: Option<String>,
}

impl Endpoint {
    pub fn new(field: &str, url: &str, cluster: Option<&str>, token: Option<&str>) -> Result<Self, String> {
        let parts = url
            .split_once("://")
            .filter(|(scheme, rest)| matches!(*scheme, "http" | "https") && !rest.is_empty());
        let (scheme, rest) = parts.ok_or_else(|| format!("fleet.{field}: expected an HTTP URL"))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        Ok(Self {
            cluster: cluster.unwrap_or(host).into(),
            scheme: scheme.into(),
            authority: authority.into(),
            path: path.into(),
            authorization: token.map(|token| format!("Bearer {token}")),
        })
    }

    pub fn under(&self, path: &str) -> Self {
        Self { path: format!("{}{path}", self.path), ..self.clone() }
    }

    fn call(
        &self,
        proxy: &impl Proxy,
        method: &str,
        path: &str,
        header: Option<(&str, &str)>,
        body: &str,
        timeout: Duration,
    ) -> Option<u32> {
        let path = format!("{}{path}", self.path);
        let path = if path.is_empty() { "/" } else { &path };
        let mut headers = vec![
            (":method", method),
            (":scheme", &self.scheme),
            (":authority", &self.authority),
            (":path", path),
        ];
        headers.extend(header);
        headers.extend(self.authorization.as_deref().map(|value| ("authorization", value)));
        proxy.call(&self.cluster, &headers, body.as_bytes(), timeout)
    }

    pub fn get(&self, proxy: &impl Proxy, tag: Option<&str>, timeout: Duration) -> Option<u32> {
        self.call(proxy, "GET", "", tag.map(|tag| ("if-none-match", tag)), "", timeout)
    }

    pub fn post(&self, proxy: &impl Proxy, path: &str, json: &str, timeout: Duration) -> Option<u32> {
        self.call(proxy, "POST", path, Some(("content-type", "application/json")), json, timeout)
    }
}
