//! The blackboard and the directory.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use conatus_core::society::{Entry, Fact, SocietyError};
use conatus_core::store::StoreError;
use conatus_core::{Error, Page};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::paging::Paging;
use crate::api::Api;
use crate::error::{ApiError, ApiResult};
use crate::redaction::Redaction;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Below {
    /// Only keys that begin with this.
    #[serde(default)]
    prefix: String,
}

pub(super) async fn blackboard(
    State(api): State<Api>,
    Query(Below { prefix }): Query<Below>,
    Query(page): Query<Paging>,
    Query(redaction): Query<Redaction>,
) -> ApiResult<Json<Page<Fact>>> {
    let mut facts = api
        .host
        .blackboard()
        .list(&prefix, page.after(), page.limit())
        .await
        .map_err(refusal)?;
    for fact in &mut facts.items {
        // Under its key, since that may be what marks it as a secret.
        let mut named = json!({&fact.key: fact.value.take()});
        redaction.json(&mut named);
        fact.value = named[&fact.key].take();
    }
    Ok(Json(facts))
}

pub(super) async fn directory(
    State(api): State<Api>,
    Query(page): Query<Paging>,
) -> ApiResult<Json<Page<Entry>>> {
    Ok(Json(
        api.host
            .directory()
            .list(page.after(), page.limit())
            .await
            .map_err(refusal)?,
    ))
}

fn refusal(error: Error) -> ApiError {
    match (
        error.downcast_ref::<SocietyError>(),
        error.downcast_ref::<StoreError>(),
    ) {
        (Some(SocietyError::Off(_)), _) => ApiError::new(StatusCode::CONFLICT, "no_society", error),
        (Some(_), _) => ApiError::invalid(error),
        (_, Some(cause)) => cause.clone().into(),
        _ => ApiError::internal(error),
    }
}
