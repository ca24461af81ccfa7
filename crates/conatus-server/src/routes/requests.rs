//! Approvals for calls that a client makes itself, as `conatus mcp` does beside a host.

use axum::Json;
use axum::extract::{Path, State};
use conatus_core::tool::ApprovalRule;
use conatus_core::{Approval, DecideError};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::api::Api;
use crate::body::JsonBody;
use crate::error::ApiResult;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewApproval {
    agent: String,
    tool: String,
    arguments: Map<String, Value>,
    #[serde(default)]
    rule: ApprovalRule,
}

pub(super) async fn raise(State(api): State<Api>, JsonBody(new): JsonBody<NewApproval>) -> ApiResult<Json<Approval>> {
    Ok(Json(api.host.records().request_approval(&new.agent, &new.tool, new.arguments.into(), new.rule).await?))
}

pub(super) async fn withdraw(State(api): State<Api>, Path(id): Path<String>) -> ApiResult<Json<Approval>> {
    Ok(Json(api.host.records().withdraw_request(&id).await?.ok_or(DecideError::Unknown)?))
}
