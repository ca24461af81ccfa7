//! Each assistant as a model of OpenAI's Chat Completions API. One request is one new conversation.

mod request;
mod stream;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use conatus_core::{StopReason, TurnResult};
use serde_json::{Map, Value, json};

use super::conversations::{assistant, begin_turn};
use super::events::Follower;
use crate::api::{Api, detached};
use crate::body::JsonBody;
use crate::error::{ApiError, ApiResult};
use request::Request;

pub(super) async fn models(State(api): State<Api>) -> Json<Value> {
    let assistants = api.host.agents().iter().filter(|agent| agent.assistant);
    Json(
        json!({"object": "list", "data": assistants.map(|agent| describe(&agent.name)).collect::<Vec<_>>()}),
    )
}

pub(super) async fn model(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> ApiResult<Json<Value>> {
    Ok(Json(describe(assistant(&api.host, Some(&name))?.name())))
}

fn describe(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "conatus"})
}

pub(super) async fn complete(
    State(api): State<Api>,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> ApiResult {
    let Request {
        model,
        history,
        message,
        stream,
        include_usage,
        unused,
    } = Request::read(fields)?;
    let conversation = assistant(&api.host, Some(&model))?.conversation();
    let id = conversation.id().to_owned();
    let created = api.host.records().clock().now().as_second();
    let completion = Completion {
        conversation: id.clone(),
        model,
        created,
    };
    let (follower, turn) = detached(async move {
        let stored = history.len() as u64;
        api.admit(conversation.add(history)).await?;
        let follower = stream.then(|| Follower::new(api.host.records(), &id, stored, false));
        Ok((follower, begin_turn(api, id, message).await?))
    })
    .await?;
    let id = HeaderValue::from_str(&completion.conversation).map_err(ApiError::internal)?;
    let mut response = match follower {
        Some(follower) => stream::respond(completion, follower, turn, include_usage),
        None => turn
            .await
            .and_then(|result| completion.whole(&result))
            .into_response(),
    };
    let headers = response.headers_mut();
    headers.insert("conatus-conversation", id);
    // OpenAI's clients would send a failed request again, and the new turn would repeat this one's
    // tools.
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    if !unused.is_empty() {
        headers.insert(
            "conatus-unused-fields",
            unused.join(", ").try_into().map_err(ApiError::internal)?,
        );
    }
    Ok(response)
}

/// What all parts of one response share.
struct Completion {
    conversation: String,
    model: String,
    created: i64,
}

impl Completion {
    fn object(&self, kind: &str, choices: Value) -> Value {
        let id = format!("chatcmpl-{}", self.conversation);
        json!({"id": id, "object": kind, "created": self.created, "model": self.model, "choices": choices})
    }

    fn whole(&self, result: &TurnResult) -> ApiResult<Json<Value>> {
        let content = notice(result)?.or_else(|| result.answer.clone());
        let message = json!({"role": "assistant", "content": content, "refusal": null});
        let choice =
            json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
        let mut completion = self.object("chat.completion", json!([choice]));
        completion["usage"] = usage(result);
        completion["conatus"] = outcome(result);
        Ok(Json(completion))
    }
}

/// What is said in place of an answer, if the turn waits. A turn that has ended without an answer
/// is an error.
fn notice(result: &TurnResult) -> ApiResult<Option<String>> {
    let (status, code) = match result.stop_reason {
        StopReason::FinalAnswer => return Ok(None),
        StopReason::AwaitingApproval => {
            let calls = result
                .approvals
                .iter()
                .map(|approval| format!("`{}` (approval {})", approval.tool, approval.id));
            return Ok(Some(format!(
                "This is not an answer yet. The agent is waiting for a person's approval to call {}. \
                 Once that is decided, it goes on in the conversation {}.",
                calls.collect::<Vec<_>>().join(" and "),
                result.conversation,
            )));
        }
        StopReason::MaxRounds => (StatusCode::UNPROCESSABLE_ENTITY, "max_rounds"),
        StopReason::ToolCallLimit => (StatusCode::UNPROCESSABLE_ENTITY, "tool_call_limit"),
        StopReason::Budget => (StatusCode::UNPROCESSABLE_ENTITY, "budget"),
        StopReason::Cancelled => (StatusCode::CONFLICT, "cancelled"),
        StopReason::Failed => (StatusCode::BAD_GATEWAY, "failed"),
    };
    let cause = result.error.as_deref().unwrap_or(code);
    Err(ApiError::new(
        status,
        code,
        format_args!("the turn stopped without an answer: {cause}"),
    ))
}

fn usage(TurnResult { usage, .. }: &TurnResult) -> Value {
    json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.total()})
}

fn outcome(result: &TurnResult) -> Value {
    let approvals: Vec<_> = result
        .approvals
        .iter()
        .map(|approval| &approval.id)
        .collect();
    json!({"conversation": result.conversation, "stop_reason": result.stop_reason, "approvals": approvals})
}
