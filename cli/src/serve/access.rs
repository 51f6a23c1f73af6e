//! Who may use the server: whoever has its token, and never another site's page.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt, Host};
use subtle::ConstantTimeEq;

use super::Server;

/// Nodes send it as a bearer token, and a browser as the password for any user name.
fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let is_token = |given: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    headers.typed_get::<Authorization<Bearer>>().is_some_and(|given| is_token(given.token()))
        || headers.typed_get::<Authorization<Basic>>().is_some_and(|given| is_token(given.password()))
}

/// A page can point its own name at loopback, and is then of the same origin as the console.
fn names_loopback(headers: &HeaderMap) -> bool {
    headers.typed_get::<Host>().is_some_and(|host| {
        let name = host.hostname().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

/// A browser would add the token to another site's request by itself.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let authority =
        origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, authority)| authority);
    // Behind a proxy that changes the host, the browser's own word will do.
    authority.is_none_or(|authority| headers.get(header::HOST).is_none_or(|host| host != authority))
        && headers.get("sec-fetch-site").is_none_or(|site| site != "same-origin")
}

pub async fn check(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    match &server.token {
        Some(token) if !has_token(headers, token) => {
            let challenge =
                [(header::WWW_AUTHENTICATE, r#"Basic realm="Weir: give the token as the password""#)];
            (StatusCode::UNAUTHORIZED, challenge, "this needs the server's token\n").into_response()
        }
        None if !names_loopback(headers) => {
            (StatusCode::FORBIDDEN, "with no token, the host must be localhost or a loopback address\n")
                .into_response()
        }
        _ if is_from_another_site(headers) => {
            (StatusCode::FORBIDDEN, "other sites cannot use this\n").into_response()
        }
        _ => next.run(request).await,
    }
}
