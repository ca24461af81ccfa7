//! Dead letters: looking at them, retrying and discarding.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use conatus_core::{DeadLetter, Page};
use serde_json::{Value, json};

use super::paging::Paging;
use crate::api::{Api, detached};
use crate::error::{ApiError, ApiResult};
use crate::redaction::Redaction;

pub(super) async fn list(
    State(api): State<Api>,
    Query(page): Query<Paging>,
    Query(redaction): Query<Redaction>,
) -> ApiResult<Json<Page<Value>>> {
    let Page { items, next } = api
        .host
        .records()
        .dead_letters(page.after(), page.limit())
        .await?;
    let items = items
        .iter()
        .map(|letter| describe(letter, redaction))
        .collect::<ApiResult<_>>()?;
    Ok(Json(Page { items, next }))
}

pub(super) async fn show(
    State(api): State<Api>,
    Path(id): Path<String>,
    Query(redaction): Query<Redaction>,
) -> ApiResult<Json<Value>> {
    describe(
        &api.host
            .records()
            .dead_letter(&id)
            .await?
            .ok_or_else(unknown)?,
        redaction,
    )
    .map(Json)
}

pub(super) async fn retry(
    State(api): State<Api>,
    Path(id): Path<String>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let existed = api.host.records().retry_dead_letter(&id).await?;
    existed
        .then(|| (StatusCode::ACCEPTED, Json(json!({"id": id}))))
        .ok_or_else(unknown)
}

pub(super) async fn retry_all(State(api): State<Api>) -> ApiResult<(StatusCode, Json<Value>)> {
    let retried =
        detached(async move { Ok(api.host.records().retry_dead_letters().await?) }).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"retried": retried}))))
}

pub(super) async fn discard(
    State(api): State<Api>,
    Path(id): Path<String>,
) -> ApiResult<Json<Value>> {
    let existed = api.host.records().discard_dead_letter(&id).await?;
    existed.then(|| Json(json!({"id": id}))).ok_or_else(unknown)
}

fn describe(letter: &DeadLetter, redaction: Redaction) -> ApiResult<Value> {
    let mut described = serde_json::to_value(letter).map_err(ApiError::internal)?;
    for field in ["percept", "error", "report"] {
        if let Some(value) = described.get_mut(field) {
            redaction.json(value);
        }
    }
    Ok(described)
}

fn unknown() -> ApiError {
    ApiError::not_found("dead letter with this id")
}
