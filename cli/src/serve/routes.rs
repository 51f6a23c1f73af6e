//! The server's HTTP interface. `docs/fleets.md` describes it.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use serde_json::{Value, json};

use super::leases::LeaseRequest;
use super::nodes::Report;
use super::redis::Redis;
use super::switches::Move;
use super::{Server, access, console, lock};

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_REPORT_BYTES: usize = 2 << 20;

type Answer<T> = Result<T, (StatusCode, String)>;

fn refusing(status: StatusCode) -> impl Fn(anyhow::Error) -> (StatusCode, String) {
    move |error| (status, format!("{error:#}\n"))
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .merge(console::router())
        .route("/rules", get(rules))
        .route("/v1/lease", post(lease))
        .route("/v1/switch", post(switch))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .route("/v1/report", post(report).layer(DefaultBodyLimit::max(MAX_REPORT_BYTES)))
        .layer(middleware::from_fn_with_state(server.clone(), access::check))
        .route("/health", get("ok\n"))
        .route("/health/store", get(store_health))
        .with_state(server)
}

/// Anyone may ask, so it gives no cause.
async fn store_health(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    if server.redis.as_ref().is_none_or(Redis::is_answering) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is not answering\n")
    }
}

async fn rules(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    let version = lock(&server.rules).current.clone();
    let tag = format!("\"{}\"", version.name);
    let condition = headers.typed_get::<IfNoneMatch>().zip(tag.parse::<ETag>().ok());
    let caching = [(header::ETAG, tag), (header::CACHE_CONTROL, "no-cache".into())];
    if condition.is_some_and(|(condition, tag)| !condition.precondition_passes(&tag)) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(header::CONTENT_TYPE, "application/json")], version.json.clone()).into_response()
}

async fn lease(
    State(server): State<Arc<Server>>,
    Json(request): Json<LeaseRequest>,
) -> Answer<Json<[u64; 3]>> {
    let ask = request.checked().map_err(refusing(StatusCode::UNPROCESSABLE_ENTITY))?;
    let answer = match &server.redis {
        Some(redis) => redis.lease(&request.key, &ask).await,
        None => {
            let grant = lock(&server.ledgers).take(request.key, &ask);
            grant.map(|grant| [grant.tokens.into(), grant.left.into(), grant.whole_in.as_micros()])
        }
    };
    answer.map(Json).map_err(refusing(StatusCode::SERVICE_UNAVAILABLE))
}

async fn report(State(server): State<Arc<Server>>, Json(mut report): Json<Report>) -> Answer<Json<Value>> {
    let version = lock(&server.rules).current.clone();
    report.trim(&version.rules).map_err(refusing(StatusCode::UNPROCESSABLE_ENTITY))?;
    let nodes = {
        let mut nodes = lock(&server.nodes);
        nodes.take(report, false).map_err(refusing(StatusCode::TOO_MANY_REQUESTS))?;
        nodes.count()
    };
    let switches = lock(&server.switches);
    let switches: Vec<_> =
        switches.all().map(|moved| (&moved.resource, moved.control, &moved.position)).collect();
    Ok(Json(json!({ "nodes": nodes, "switches": switches })))
}

async fn switch(State(server): State<Arc<Server>>, Json(moved): Json<Move>) -> Answer<StatusCode> {
    let version = lock(&server.rules).current.clone();
    moved
        .check(&version.rules, &lock(&server.switches))
        .map_err(refusing(StatusCode::UNPROCESSABLE_ENTITY))?;
    lock(&server.switches).set(moved).map_err(refusing(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(StatusCode::NO_CONTENT)
}
