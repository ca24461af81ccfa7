//! One call to a remote tool, and what its reply or failure means here.

use std::borrow::Cow;
use std::sync::Arc;

use conatus_core::tool::{ErrorCode, Invocation, ToolError};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorCode as RpcCode,
    RequestMetaObject, ResourceContents,
};
use serde_json::Value;

use super::faults::{never_connected, transport_fault};
use super::status::Shared;
use crate::{CORRELATION_ID, IDEMPOTENCY_KEY};

/// Sends the call once. Dropping the future tells the server that the call is cancelled.
pub(super) async fn run(
    shared: Arc<Shared>,
    name: Cow<'static, str>,
    call: Invocation,
) -> Result<Value, ToolError> {
    let link = shared.link().await?;
    let mut meta = RequestMetaObject::new();
    meta.insert(CORRELATION_ID.to_owned(), (*call.correlation_id).into());
    if let Some(key) = call.idempotency_key {
        meta.insert(IDEMPOTENCY_KEY.to_owned(), key.into());
    }
    let mut request = CallToolRequestParams::new(name);
    request.meta = Some(meta);
    if let Value::Object(arguments) = call.arguments {
        request.arguments = Some(arguments);
    }
    let error = tokio::select! {
        biased;
        reply = link.peer.call_tool_once(request) => match reply {
            Ok(CallToolResponse::Complete(result)) => return into_value(result),
            Ok(_) => return Err(ToolError::failed("the server asked for more input, which this client cannot give")),
            Err(error) => error,
        },
        () = link.closed.cancelled() => ServiceError::TransportClosed,
    };
    let mut fault = fault(&error);
    fault.message = shared.client.printable(&format!(
        "the server `{}` failed: {fault}",
        shared.client.name
    ));
    if matches!(error, ServiceError::McpError(_)) {
        return Err(fault);
    }
    if matches!(error, ServiceError::TransportClosed) {
        link.closed.cancel();
    }
    let status = fault
        .details
        .as_ref()
        .and_then(|details| details["status"].as_u64());
    if status.is_none() {
        link.refresh.notify_one();
    }
    let turned_away =
        fault.code == ErrorCode::BadCredentials || status == Some(429) || never_connected(&error);
    Err(if turned_away || call.effect.is_safe_to_repeat() {
        fault
    } else {
        fault.uncertain()
    })
}

fn into_value(result: CallToolResult) -> Result<Value, ToolError> {
    let text = || {
        result
            .content
            .iter()
            .map(as_text)
            .collect::<Vec<_>>()
            .join("\n")
    };
    match (&result.structured_content, result.is_error == Some(true)) {
        (Some(structured), true) if result.content.is_empty() => {
            Err(ToolError::failed(structured.to_string()))
        }
        (None, true) if result.content.is_empty() => {
            Err(ToolError::failed("the tool failed, and gave no reason"))
        }
        (_, true) => Err(ToolError::failed(text())),
        (None | Some(Value::Null), false) => Ok(text().into()),
        (Some(_), false) => Ok(result.structured_content.unwrap_or_default()),
    }
}

/// A result is text to a model, so anything else is named and left out.
fn as_text(block: &ContentBlock) -> Cow<'_, str> {
    match block {
        ContentBlock::Text(text) => text.text.as_str().into(),
        ContentBlock::Image(image) => format!("[an image ({}), not shown]", image.mime_type).into(),
        ContentBlock::Audio(audio) => {
            format!("[a recording ({}), not shown]", audio.mime_type).into()
        }
        ContentBlock::ResourceLink(link) => {
            format!("[a link to {}: {}]", link.name, link.uri).into()
        }
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text.as_str().into(),
            ResourceContents::BlobResourceContents { uri, .. } => {
                format!("[the file {uri}, not shown]").into()
            }
            _ => "[a resource, not shown]".into(),
        },
        _ => "[content of an unknown kind, not shown]".into(),
    }
}

pub(super) fn fault(error: &ServiceError) -> ToolError {
    match error {
        ServiceError::McpError(error) if error.code == RpcCode::INVALID_PARAMS => {
            ToolError::invalid(&*error.message)
        }
        ServiceError::McpError(error) => {
            ToolError::failed(&*error.message).detail("rpc_code", error.code.0)
        }
        ServiceError::TransportSend(error) => transport_fault(error),
        ServiceError::TransportClosed => ToolError::failed("the connection was closed").retryable(),
        ServiceError::ResponseTooLarge { max_line_length } => {
            ToolError::failed(format!("its reply is longer than {max_line_length} bytes"))
        }
        other => ToolError::new(ErrorCode::Unhandled, other.to_string()),
    }
}
