//! The console: one page, made here. Its script only fetches it again each second, and sends the operator's clicks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::Router;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Deserialize;
use weir_core::Reason;

use super::nodes::{HISTORY_SECONDS, Node, Rates};
use super::switches::{Control, Switches};
use super::{Server, lock};
use crate::chart::{self, Chart, Series};

/// The page has room for this many, and a filter for finding the others.
const RESOURCES_SHOWN: usize = 20;
const MOVES_SHOWN: usize = 12;
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

pub fn router() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(page))
        .route("/console.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("console.css"))))
        .route("/console.js", get(([(header::CONTENT_TYPE, "text/javascript")], include_str!("console.js"))))
}

#[derive(Deserialize)]
struct Filter {
    #[serde(default)]
    filter: String,
}

fn buttons(switches: &Switches, resource: Option<&str>, control: Control) -> Markup {
    let (current, name) =
        (switches.position(resource, control), if control == Control::Switch { "switch" } else { "breaker" });
    html! {
        .buttons role="group" aria-label=(name) {
            @for (position, label) in control.positions() {
                button data-resource=[resource] data-control=(name) data-position=(position)
                    aria-pressed=(*position == current) { (label) }
            }
        }
    }
}

fn figure(label: &str, value: f32, unit: &str, colour: Option<chart::Colour>) -> Markup {
    html! {
        li {
            @if let Some(colour) = colour {
                svg width="10" height="10" { rect width="10" height="10" rx="2" fill=(chart::hex(colour)) {} }
            }
            (label) b { (format!("{value:.*}", usize::from(value > 0.0 && value < 10.0))) (unit) }
        }
    }
}

/// `history` has the newest second first.
fn charts(history: &[Rates]) -> Markup {
    let series = |colour, value: &dyn Fn(&Rates) -> f32| {
        let points = history.iter().enumerate().map(|(age, rates)| (-(age as f64), value(rates).into()));
        Series { colour, points: points.collect() }
    };
    let draw = |stack: &[Series], width| {
        let chart = Chart { size: (width, 150), seconds: 1.0 - HISTORY_SECONDS as f64..0.0, stack };
        PreEscaped(chart.svg().unwrap_or_default())
    };
    let reasons = Reason::REFUSALS.iter().copied().enumerate();
    let reasons: Vec<_> =
        reasons.filter(|(index, _)| history.iter().any(|rates| rates.refused[*index] > 0.0)).collect();
    let mut calls = vec![series(chart::ADMITTED, &|rates| rates.admitted)];
    calls.extend(
        reasons
            .iter()
            .map(|&(index, reason)| series(chart::colour_of(reason), &|rates| rates.refused[index])),
    );
    let now = history.first().copied().unwrap_or_default();
    html! {
        figure {
            ul {
                (figure("admitted", now.admitted, "/s", Some(chart::ADMITTED)))
                @for (index, reason) in reasons { (figure(reason.name(), now.refused[index], "/s", Some(chart::colour_of(reason)))) }
                @if now.failed > 0.0 { (figure("failed", now.failed, "/s", None)) }
                @if now.degraded > 0.0 { (figure("degraded", now.degraded, "/s", None)) }
            }
            (draw(&calls, 560))
        }
        figure {
            ul { (figure("mean latency", now.mean_latency_ms(), " ms", Some(chart::LATENCY))) }
            (draw(&[series(chart::LATENCY, &Rates::mean_latency_ms)], 300))
        }
    }
}

fn resource(
    name: &str,
    has_breaker: bool,
    history: &[Rates],
    nodes: &BTreeMap<&str, Node<'_>>,
    switches: &Switches,
) -> Markup {
    html! {
        article aria-label=(name) {
            header {
                h2 { (name) }
                (buttons(switches, Some(name), Control::Switch))
                @if has_breaker { (buttons(switches, Some(name), Control::Breaker)) }
            }
            .charts { @if history.is_empty() { p.quiet { "No calls yet." } } @else { (charts(history)) } }
            ul.breakers {
                @for (node, state) in nodes.iter().filter_map(|(node, seen)| Some((node, seen.breakers.get(name)?))) {
                    li class=(state.name()) { (node) b { (state.name().replace('_', "-")) } }
                }
            }
        }
    }
}

fn sidebar(version: &str, nodes: &BTreeMap<&str, Node<'_>>, switches: &Switches) -> Markup {
    let mut moves: Vec<_> = switches.all().collect();
    moves.sort_by_key(|moved| std::cmp::Reverse(moved.at));
    html! {
        section aria-label="Nodes" {
            h2 { "Nodes " span.quiet { (nodes.len()) } }
            ul {
                @for (name, node) in nodes {
                    li {
                        span { (name) }
                        @for tag in &node.versions { code.stale[*tag != version] title="Its rules" { (tag) } }
                        @if let Some(problem) = node.problem { p.problem { (problem) } }
                    }
                }
            }
        }
        section aria-label="Switches" {
            h2 { "Latest switches" }
            @if moves.is_empty() { p.quiet { "None has been moved." } }
            ul {
                @for moved in moves.iter().take(MOVES_SHOWN) {
                    li {
                        span { (moved.describe()) }
                        time.quiet { (humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(moved.at.min(1 << 46)))) }
                    }
                }
            }
        }
    }
}

async fn page(
    State(server): State<Arc<Server>>,
    Query(Filter { filter }): Query<Filter>,
) -> impl IntoResponse {
    let (version, problem) = {
        let live = lock(&server.rules);
        (live.current.clone(), live.problem.clone())
    };
    let problems = [
        problem.map(|problem| format!("The last good rules are still in force. {problem}")),
        server.redis.as_ref().and_then(|redis| lock(&redis.problem).clone()),
        lock(&server.memory.problem).clone(),
    ];
    let (reported, switches) = (lock(&server.nodes), lock(&server.switches));
    let nodes = reported.by_name();
    let matching: Vec<_> =
        version.rules.resources().enumerate().filter(|(_, name)| name.contains(&filter)).collect();

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Weir" }
                link rel="stylesheet" href="console.css";
                script type="module" src="console.js" {}
            }
            body {
                nav {
                    h1 { "Weir" }
                    span.quiet { "rules " code { (version.name) } }
                    input type="search" placeholder="Filter resources" aria-label="Filter resources";
                    section aria-label="All resources" { "All resources" (buttons(&switches, None, Control::Switch)) }
                }
                #problems role="alert" { @for problem in problems.iter().flatten() { p.problem { (problem) } } }
                main {
                    @for &(position, name) in matching.iter().take(RESOURCES_SHOWN) {
                        @let history: Vec<_> = reported.history.get(name).into_iter().flatten().copied().collect();
                        (resource(name, version.rules.has_breaker(position), &history, &nodes, &switches))
                    }
                    @if matching.len() > RESOURCES_SHOWN {
                        p.quiet { (matching.len() - RESOURCES_SHOWN) " more. Use the filter to find them." }
                    }
                }
                aside { (sidebar(&version.name, &nodes, &switches)) }
            }
        }
    };
    (
        [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")],
        Html(page.into_string()),
    )
}
