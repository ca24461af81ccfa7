//! Delivering a percept.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use conatus_core::{Delivery, Percept};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Api;
use crate::body::JsonBody;
use crate::error::{ApiError, ApiResult};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPercept {
    topic: String,
    #[serde(default)]
    payload: Value,
    key: Option<String>,
    id: Option<String>,
}

pub(super) async fn deliver(
    State(api): State<Api>,
    JsonBody(NewPercept { topic, payload, key, id }): JsonBody<NewPercept>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    // An unset variable in a script gives a blank id, and every later percept would be dropped as its repeat.
    for (field, text) in [("topic", Some(&topic)), ("key", key.as_ref()), ("id", id.as_ref())] {
        if text.is_some_and(|text| text.trim().is_empty()) {
            return Err(ApiError::invalid(format_args!("`{field}` is blank")));
        }
    }
    let mut percept = Percept::new(topic.clone(), payload);
    if let Some(key) = key {
        percept = percept.with_key(key);
    }
    if let Some(id) = id {
        percept = percept.with_id(id);
    }
    let (agents, duplicate) = match api.admit(api.host.deliver(percept)).await? {
        Delivery::Stored(0) => {
            let message = format!("no agent listens to the topic {topic:?}, so nothing was stored");
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "unrouted", message));
        }
        Delivery::Stored(agents) => (agents, false),
        Delivery::Duplicate => (0, true),
    };
    Ok((StatusCode::ACCEPTED, Json(json!({"agents": agents, "duplicate": duplicate}))))
}
