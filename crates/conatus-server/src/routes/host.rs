//! The host as a whole: its health, its agents, what wakes them and what they cost.

use axum::Json;
use axum::extract::{Query, State};
use conatus_core::engine::Filter;
use conatus_core::{AgentInfo, DailyUsage, Page, Percept, Snapshot, Status};
use schemars::JsonSchema;
use serde::Serialize;

use super::paging::{Paging, whole};
use crate::Trigger;
use crate::api::Api;
use crate::error::{ApiError, ApiResult};

/// The process is alive and takes requests.
#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
}

pub(super) async fn health(State(api): State<Api>) -> ApiResult<Json<Health>> {
    api.check_running()?;
    Ok(Json(Health { status: "ok" }))
}

pub(super) async fn status(State(api): State<Api>) -> Json<Status> {
    Json(api.host.status().await)
}

pub(super) async fn snapshot(State(api): State<Api>) -> Json<Snapshot> {
    Json(api.host.snapshot())
}

pub(super) async fn metrics(State(api): State<Api>) -> ApiResult {
    let scraped = api
        .metrics
        .scrape(&api.host, &api.settings.registries)
        .await;
    scraped.map_err(ApiError::internal)
}

pub(super) async fn agents(State(api): State<Api>) -> Json<Page<AgentInfo>> {
    whole(api.host.agents().iter().cloned())
}

pub(super) async fn usage(
    State(api): State<Api>,
    Query(page): Query<Paging>,
) -> ApiResult<Json<Page<DailyUsage>>> {
    Ok(Json(
        api.host.records().usage(page.after(), page.limit()).await?,
    ))
}

/// A source of percepts.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Trigger")]
pub(super) struct ListedTrigger {
    #[serde(flatten)]
    trigger: Trigger,
    /// The agents that it can wake.
    agents: Vec<String>,
}

pub(super) async fn triggers(State(api): State<Api>) -> Json<Page<ListedTrigger>> {
    whole(api.settings.triggers.iter().map(|trigger| {
        let hears = |agent: &&AgentInfo| {
            agent
                .topics
                .iter()
                .any(|pattern| overlap(pattern, &trigger.topic))
        };
        let agents = api
            .host
            .agents()
            .iter()
            .filter(hears)
            .map(|agent| agent.name.clone())
            .collect();
        ListedTrigger {
            trigger: trigger.clone(),
            agents,
        }
    }))
}

/// Whether some topic matches both patterns. Wildcards only end a pattern, so one then matches the
/// other's stem or text.
fn overlap(one: &str, other: &str) -> bool {
    let covers = |pattern: &str, other: &str| {
        let matches =
            |topic: &str| Filter::topic(pattern).matches(&Percept::signal(topic.to_owned()));
        matches(other) || other.strip_suffix("/#").is_some_and(matches)
    };
    covers(one, other) || covers(other, one)
}
