//! The server's HTTP interface. `docs/fleets.md` describes it.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use weir_core::internal::{Action, Grant};
use weir_rules::fleet::wire::{LeaseRequest, OrdersAnswer, OrdersRequest, ReportAnswer};

use super::first_release::SingleLease;
use super::keys::{self, KeyRequest, Usage};
use super::nodes::{self, Report};
use super::redis::Redis;
use super::switches::Move;
use super::{Server, access, console, lock};

const MAX_BODY_BYTES: usize = 16 << 10;
/// The first release's nodes report 700 bytes for each of up to 10,000 resources, besides their names.
const MAX_NODE_BYTES: usize = 16 << 20;

type Answer<T> = Result<T, (StatusCode, String)>;

fn refusing(status: StatusCode) -> impl Fn(anyhow::Error) -> (StatusCode, String) {
    move |error| (status, format!("{error:#}\n"))
}

fn bad_request(error: anyhow::Error) -> (StatusCode, String) {
    refusing(StatusCode::UNPROCESSABLE_ENTITY)(error)
}

fn unavailable(error: anyhow::Error) -> (StatusCode, String) {
    refusing(StatusCode::SERVICE_UNAVAILABLE)(error)
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .merge(console::router())
        .route("/rules", get(rules))
        .route("/v1/lease", post(single_lease))
        .route("/v1/switch", post(switch))
        .route("/v1/usage", post(usage))
        .route("/v1/reset", post(reset))
        .route("/v1/block", post(block))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .route("/v1/report", post(report).layer(DefaultBodyLimit::max(MAX_NODE_BYTES)))
        .route("/v2/lease", post(lease).layer(DefaultBodyLimit::max(MAX_NODE_BYTES)))
        .route("/v2/orders", post(orders).layer(DefaultBodyLimit::max(MAX_NODE_BYTES)))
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
) -> Answer<Json<Vec<u64>>> {
    let trip = request.trip().map_err(|problem| bad_request(anyhow!(problem)))?;
    let grants = server.carry_out(Some(&request.node), &trip).await.map_err(unavailable)?;
    Ok(Json(grants.iter().flat_map(Grant::numbers).collect()))
}

async fn single_lease(
    State(server): State<Arc<Server>>,
    Json(request): Json<SingleLease>,
) -> Answer<Json<[u64; 3]>> {
    let grants = server.carry_out(None, &request.trip().map_err(bad_request)?).await.map_err(unavailable)?;
    Ok(Json(request.answer(grants.first().copied().unwrap_or_default())))
}

async fn orders(
    State(server): State<Arc<Server>>,
    Json(request): Json<OrdersRequest>,
) -> Answer<Json<OrdersAnswer>> {
    request.check().map_err(|problem| bad_request(anyhow!(problem)))?;
    server.orders(&request).await.map(Json).map_err(unavailable)
}

async fn report(
    State(server): State<Arc<Server>>,
    Json(mut report): Json<Report>,
) -> Answer<Json<ReportAnswer>> {
    let version = lock(&server.rules).current.clone();
    nodes::trim(&mut report, &version).map_err(bad_request)?;
    let nodes = {
        let mut nodes = lock(&server.nodes);
        nodes.take(report, false).map_err(refusing(StatusCode::TOO_MANY_REQUESTS))?;
        nodes.count()
    };
    Ok(Json(ReportAnswer { nodes, switches: lock(&server.switches).all().map(Move::for_nodes).collect() }))
}

async fn operate(server: &Server, request: &KeyRequest, action: Action) -> Answer<Option<Usage>> {
    let version = lock(&server.rules).current.clone();
    let targets = request.targets(&version, action).map_err(bad_request)?;
    let usage = keys::operate(server, &version, &targets, action).await.map_err(unavailable)?;
    request.log(action);
    Ok(usage)
}

async fn usage(State(server): State<Arc<Server>>, Json(request): Json<KeyRequest>) -> Answer<Json<Usage>> {
    let usage = operate(&server, &request, Action::Read).await?;
    usage
        .map(Json)
        .ok_or_else(|| unavailable(anyhow!("these limits are each node's own, and no node has answered")))
}

async fn reset(State(server): State<Arc<Server>>, Json(request): Json<KeyRequest>) -> Answer<StatusCode> {
    operate(&server, &request, Action::Reset).await.and(Ok(StatusCode::NO_CONTENT))
}

async fn block(State(server): State<Arc<Server>>, Json(request): Json<KeyRequest>) -> Answer<StatusCode> {
    operate(&server, &request, request.block().map_err(bad_request)?).await.and(Ok(StatusCode::NO_CONTENT))
}

async fn switch(State(server): State<Arc<Server>>, Json(moved): Json<Move>) -> Answer<StatusCode> {
    let version = lock(&server.rules).current.clone();
    moved.check(&version.rules, &lock(&server.switches)).map_err(bad_request)?;
    lock(&server.switches).set(moved).map_err(refusing(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(StatusCode::NO_CONTENT)
}
