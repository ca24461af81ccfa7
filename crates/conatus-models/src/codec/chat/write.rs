//! Requests.

use std::borrow::Cow;

use bytes::Bytes;
use conatus_core::model::{Effort, Message, Output, Part, Request, Role, ToolChoice};
use serde::Serialize;
use serde_json::{Value, json};

use crate::codec::body::{Body, Items};
use crate::codec::history::{self, Naming};
use crate::codec::{Target, schema};
use crate::failure::Failure;
use crate::preset::Vendor;

#[derive(Serialize)]
struct ChatHead<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<StreamOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<schema::Declaration<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Default, Serialize)]
struct ChatMessage<'a> {
    role: &'a str,
    content: Option<ChatContent<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<&'a Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ChatCall<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ChatContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ChatCall<'a> {
    id: Cow<'a, str>,
    function: ChatFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct ChatFunction<'a> {
    name: Cow<'a, str>,
    arguments: String,
}

pub(super) fn request(
    target: &Target,
    request: Request<'_>,
    stream: bool,
) -> Result<Bytes, Failure> {
    let mut body = Body::open(target, request, &head(target, request, stream), "messages")?;
    let (system, messages) = history::system(request, false);
    if let Some(system) = system {
        body.push(&ChatMessage::new("system", system))?;
    }
    let mut previous = Role::System;
    for message in messages {
        if target.vendor == Vendor::Mistral
            && (previous, message.role()) == (Role::Tool, Role::User)
        {
            // Mistral refuses a user's message straight after a result, as when a turn was
            // cancelled.
            body.push(&ChatMessage::new("assistant", "OK.".into()))?;
        }
        body.message(message, |items| encode(target, message, items))?;
        previous = message.role();
    }
    Ok(body.close())
}

fn head<'a>(target: &'a Target, request: Request<'a>, stream: bool) -> ChatHead<'a> {
    let settings = request.settings;
    let is_openai = target.is_openai();
    let mut only = None;
    let tool_choice = settings
        .tool_choice
        .as_ref()
        .filter(|_| !request.tools.is_empty())
        .map(|choice| match choice {
            ToolChoice::Tool(name) if is_openai => {
                json!({"type": "function", "function": {"name": name}})
            }
            // Some servers take a named choice for `auto`. Requiring a call of the only tool works
            // on all.
            ToolChoice::Tool(name) => {
                only = Some(&**name);
                json!("required")
            }
            choice => json!(choice),
        });
    let tools = request
        .tools
        .iter()
        .filter(|tool| only.is_none_or(|only| only == &*tool.name));
    // Other servers enforce a form with a grammar, which leaves the model no way to call a tool.
    let output = settings
        .output
        .as_ref()
        .filter(|_| is_openai || request.tools.is_empty());
    ChatHead {
        model: &target.model,
        stream,
        stream_options: (stream && target.vendor != Vendor::Mistral).then_some(StreamOptions { include_usage: true }),
        temperature: settings.temperature,
        max_tokens: settings.max_output_tokens.filter(|_| !is_openai),
        max_completion_tokens: settings.max_output_tokens.filter(|_| is_openai),
        reasoning_effort: settings.reasoning,
        response_format: output.map(|output| match output {
            Output::Schema(own) if target.vendor != Vendor::DeepSeek => {
                json!({"type": "json_schema", "json_schema": schema::named(own.as_json(), is_openai)})
            }
            _ => json!({"type": "json_object"}),
        }),
        tool_choice,
        tools: tools.map(|tool| schema::Declaration::new(tool, target.vendor != Vendor::Xai)).collect(),
    }
}

fn encode(target: &Target, message: &Message, items: &mut Items<'_>) -> Result<(), Failure> {
    let naming = match target.vendor {
        Vendor::Mistral => Naming::Nine,
        Vendor::OpenAi | Vendor::Azure => Naming::Plain,
        _ => Naming::Free,
    };
    for result in message.tool_results() {
        let item = ChatMessage::new("tool", history::flagged(result));
        items.push(&ChatMessage {
            tool_call_id: Some(naming.id(&result.call_id)),
            ..item
        })?;
    }
    let text = history::text(message);
    match message.role() {
        Role::Assistant => assistant(target, naming, message, items),
        role if history::images(message).next().is_some() => {
            let images = history::images(message).map(history::image_url);
            let images = images.map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
            let parts = images
                .chain((!text.is_empty()).then(|| json!({"type": "text", "text": text})))
                .collect();
            items.push(&ChatMessage {
                role: history::role_name(role),
                content: Some(ChatContent::Parts(parts)),
                ..ChatMessage::default()
            })
        }
        _ if text.is_empty() && message.tool_results().next().is_some() => Ok(()),
        role => items.push(&ChatMessage::new(history::role_name(role), text)),
    }
}

fn assistant(
    target: &Target,
    naming: Naming,
    message: &Message,
    items: &mut Items<'_>,
) -> Result<(), Failure> {
    let mut item = ChatMessage {
        role: "assistant",
        ..ChatMessage::default()
    };
    let mut thinking = Vec::new();
    let mut extra_content = None;
    for part in message.parts() {
        if let Part::ToolCall(call) = part {
            let arguments = serde_json::to_string(&history::arguments(call))?;
            let function = ChatFunction {
                name: naming.name(&call.name),
                arguments,
            };
            item.tool_calls.push(ChatCall {
                id: naming.id(&call.id),
                function,
                extra_content: extra_content.take(),
            });
        } else if let Some(own) = target.own(part) {
            match own.opaque["field"].as_str() {
                Some("reasoning_content") => item
                    .reasoning_content
                    .get_or_insert_default()
                    .push_str(&own.text),
                Some("reasoning") => item.reasoning.get_or_insert_default().push_str(&own.text),
                Some("thinking") => thinking.push(json!({"type": "text", "text": own.text})),
                _ => {}
            }
            item.reasoning_details.extend(
                own.opaque["reasoning_details"]
                    .as_array()
                    .into_iter()
                    .flatten(),
            );
            extra_content = own.opaque.get("extra_content").or(extra_content);
        }
    }
    if !item.reasoning_details.is_empty() {
        item.reasoning = None;
    }
    if target.vendor == Vendor::DeepSeek && !item.tool_calls.is_empty() {
        // DeepSeek wants the field on every call, even one that another provider made.
        item.reasoning_content.get_or_insert_default();
    }
    let text = history::text(message);
    if text.is_empty() && item.tool_calls.is_empty() {
        return Ok(());
    }
    item.content = if thinking.is_empty() {
        (!text.is_empty()).then_some(ChatContent::Text(text))
    } else {
        let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
        Some(ChatContent::Parts(
            [json!({"type": "thinking", "thinking": thinking})]
                .into_iter()
                .chain(text)
                .collect(),
        ))
    };
    items.push(&item)
}

impl<'a> ChatMessage<'a> {
    fn new(role: &'a str, text: Cow<'a, str>) -> Self {
        Self {
            role,
            content: Some(ChatContent::Text(text)),
            ..Self::default()
        }
    }
}
