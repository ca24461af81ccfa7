//! Prometheus metrics. Labels hold only names from the program: never a key, an id or anything that
//! a client sent.

mod family;
mod host;
mod turns;

use std::fmt;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use conatus_core::Host;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text::{CONTENT_TYPE, encode};
use prometheus_client::registry::Registry;

use self::family::Counters;
#[cfg(feature = "otel")]
pub(crate) use self::family::name;
use self::turns::Turns;

const PREFIX: &str = "conatus";

/// What the host does not count itself.
pub(crate) struct Metrics {
    registry: Registry,
    turns: Mutex<Turns>,
    responses: Counters,
}

impl Metrics {
    pub(crate) fn watch(host: &Host) -> Arc<Self> {
        let mut registry = Registry::with_prefix(PREFIX);
        let turns = Mutex::new(Turns::register(&mut registry));
        let help = "Responses, by the pattern of their route";
        let responses = Counters::register(&mut registry, "http_responses", help);
        let metrics = Arc::new(Self {
            registry,
            turns,
            responses,
        });

        // The host outlives a router that is dropped, and must not keep its metrics.
        let watcher = Arc::downgrade(&metrics);
        host.records().observe(move |summary, event| {
            if let Some(metrics) = watcher.upgrade() {
                metrics.turns.lock().note(&summary.agent, event);
            }
        });
        metrics
    }

    /// The host's figures as they are now, then those counted here, then the program's `own`.
    pub(crate) async fn scrape(
        &self,
        host: &Host,
        own: &[Arc<Registry>],
    ) -> Result<Response, fmt::Error> {
        let mut present = Registry::with_prefix(PREFIX);
        host::register(&mut present, host).await;

        let mut text = String::new();
        encode(&mut text, &present)?;
        encode(&mut text, &self.registry)?;
        for registry in own {
            encode(&mut text, registry)?;
        }
        Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
    }
}

/// Counts a response under its route's pattern.
pub(crate) async fn count(
    State(metrics): State<Arc<Metrics>>,
    request: Request,
    next: Next,
) -> Response {
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let route = pattern.as_ref().map_or("other", MatchedPath::as_str);
    let status = response.status();
    metrics
        .responses
        .add(&[("route", route), ("status", status.as_str())], 1);
    response
}
