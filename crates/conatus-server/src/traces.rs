//! OpenTelemetry traces in the GenAI conventions, made from the events of conversations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use conatus_core::event::{CallEnd, Event, EventKind};
use conatus_core::model::{Finish, Message, Part, Usage};
use conatus_core::{Error, Host, Result, Service, StopReason, Summary};
use conatus_http::Route;
use opentelemetry::trace::{
    SpanContext, SpanKind, Status, TraceContextExt, Tracer, TracerProvider,
};
use opentelemetry::{Array, Context, Key, KeyValue, StringValue};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use parking_lot::Mutex;
use serde_json::json;

use crate::metrics::name;

/// How many waiting turns are remembered, so that each goes on in its own trace.
const MOST_PARKED: usize = 10_000;

/// Exports a span for each turn, model request and tool call, over OTLP/HTTP. It is a service of
/// the host.
///
/// ```
/// # fn main() -> conatus_core::Result {
/// let mut host = conatus_core::Host::builder();
/// if let Some(traces) = conatus_server::Traces::from_env()? {
///     host.service(traces);
/// }
/// # Ok(()) }
/// ```
pub struct Traces {
    provider: SdkTracerProvider,
    spans: Arc<Mutex<Spans>>,
}

impl Traces {
    /// Follows the standard `OTEL_*` variables. Unless they name an endpoint, there is nothing to
    /// export to.
    pub fn from_env() -> Result<Option<Self>> {
        let exporters = variable("OTEL_TRACES_EXPORTER").unwrap_or_else(|| "otlp".into());
        let is_wanted = exporters
            .split(',')
            .any(|exporter| exporter.trim() == "otlp")
            && variable("OTEL_SDK_DISABLED").is_none_or(|disabled| disabled != "true");
        let Some(endpoint) = otlp_variable("ENDPOINT").filter(|_| is_wanted) else {
            return Ok(None);
        };
        if let Some(protocol) =
            otlp_variable("PROTOCOL").filter(|protocol| protocol != "http/protobuf")
        {
            let problem = format!(
                "traces are sent as `http/protobuf`, and the OTLP protocol is set to {protocol:?}"
            );
            return Err(Error::msg(problem));
        }
        let service = Resource::builder()
            .build()
            .get(&Key::from_static_str("service.name"));
        let resource = match service.is_none_or(|name| name.as_str().starts_with("unknown_service"))
        {
            true => Resource::builder().with_service_name("conatus"),
            false => Resource::builder(),
        };
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(client(&endpoint)?)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        let content = variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        let content =
            content.is_some_and(|mode| matches!(&*mode, "true" | "span_only" | "span_and_event"));
        let spans = Spans {
            tracer: provider.tracer("conatus"),
            content,
            turns: HashMap::new(),
            parked: HashMap::new(),
        };
        Ok(Some(Self {
            provider,
            spans: Arc::new(Mutex::new(spans)),
        }))
    }
}

/// The exporter's own client would need the program to have installed a provider for TLS.
fn client(endpoint: &str) -> Result<reqwest::blocking::Client> {
    let endpoint = endpoint
        .parse()
        .map_err(|cause| Error::msg(format!("the OTLP endpoint is not a URL: {cause}")))?;
    let timeout = otlp_variable("TIMEOUT")
        .and_then(|milliseconds| milliseconds.parse().ok())
        .map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
    let builder = reqwest::blocking::ClientBuilder::from(Route::to(&endpoint).client()?);
    // A blocking client refuses to be built on a thread of the runtime.
    let built = std::thread::spawn(move || builder.timeout(timeout).build()).join();
    Ok(built.map_err(|_| Error::msg("the client for traces could not be started"))??)
}

fn moment(event: &Event) -> SystemTime {
    event.at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
}

fn otlp_variable(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

impl Service for Traces {
    const SUPPORTS_AGENTS: bool = true;

    async fn start(&mut self, host: &Host) -> Result {
        let spans = Arc::downgrade(&self.spans);
        host.records().observe(move |summary, event| {
            if let Some(spans) = spans.upgrade() {
                spans.lock().note(summary, event);
            }
        });
        Ok(())
    }

    async fn stop(&mut self) -> Result {
        // Dropping a span ends it.
        self.spans.lock().turns.clear();
        let provider = self.provider.clone();
        Ok(tokio::task::spawn_blocking(move || provider.shutdown()).await??)
    }
}

impl std::fmt::Debug for Traces {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Traces").finish_non_exhaustive()
    }
}

struct Spans {
    tracer: SdkTracer,
    content: bool,
    /// The turns that run now, by conversation. One that waits for a person or a model has no open
    /// span.
    turns: HashMap<String, Turn>,
    /// By conversation, the span that ended when its turn began to wait.
    parked: HashMap<String, SpanContext>,
}

struct Turn {
    span: Context,
    parent: Option<String>,
    request: Option<Context>,
    /// The model that is being asked or that answered last, as `PROVIDER:NAME`.
    model: Option<Arc<str>>,
    /// By the id of the call.
    calls: HashMap<String, Context>,
    /// By the specialist's conversation, the span of the call that it answers.
    delegations: HashMap<String, Context>,
}

impl Spans {
    fn note(&mut self, summary: &Summary, event: &Event) {
        let at = moment(event);
        let shown = self.content.then(|| event.redacted());
        let tracer = self.tracer.clone();
        let content = self.content;
        match &shown.as_ref().unwrap_or(event).kind {
            EventKind::TurnStarted { input, .. } => {
                let span = self.turn(summary, event).span.span();
                if let Some(trigger) = &input.trigger {
                    span.set_attribute(KeyValue::new("conatus.topic", trigger.topic.clone()));
                }
                span.set_attributes(
                    content.then(|| messages("gen_ai.input.messages", &input.message, None)),
                );
            }
            EventKind::ModelRequestStarted { model, .. } => {
                let turn = self.turn(summary, event);
                let span = begin(&tracer, &turn.span, "chat", model_name(model), summary, at);
                span.span().set_attribute(KeyValue::new(
                    "gen_ai.request.model",
                    model_name(model).to_owned(),
                ));
                turn.request = Some(span);
                turn.model = Some(model.clone());
            }
            EventKind::ModelAwaited { error, .. } => {
                if error.is_some()
                    && let Some(request) = self
                        .turns
                        .get(&summary.id)
                        .and_then(|turn| turn.request.as_ref())
                {
                    fail(request, "model_unavailable".into());
                }
                self.park(&summary.id, "awaiting_model", at);
            }
            EventKind::ModelResponseReceived {
                message,
                finish,
                usage,
                model,
                ..
            } => {
                let turn = self.turn(summary, event);
                let Some(request) = turn.request.take() else {
                    return;
                };
                let span = request.span();
                if let Some(model) = model {
                    span.update_name(format!("chat {}", model_name(model)));
                    span.set_attribute(KeyValue::new(
                        "gen_ai.response.model",
                        model_name(model).to_owned(),
                    ));
                    turn.model = Some(model.clone());
                }
                span.set_attributes(turn.model.as_deref().map(provider));
                let reasons = Array::from(vec![StringValue::from(name(finish))]);
                span.set_attribute(KeyValue::new(
                    "gen_ai.response.finish_reasons",
                    opentelemetry::Value::Array(reasons),
                ));
                span.set_attributes(tokens(*usage));
                span.set_attributes(
                    content.then(|| messages("gen_ai.output.messages", message, Some(*finish))),
                );
                span.end_with_timestamp(at);
            }
            EventKind::ToolCallStarted { call_id, tool, .. } => {
                self.turn(summary, event)
                    .call(&tracer, call_id, tool, summary, at);
            }
            EventKind::DelegationStarted {
                call_id,
                agent,
                delegated_to,
            } => {
                let turn = self.turn(summary, event);
                let span = turn.call(&tracer, call_id, &format!("ask_{agent}"), summary, at);
                turn.delegations.insert(delegated_to.clone(), span);
            }
            EventKind::ApprovalRequested { .. } => {
                self.park(&summary.id, &name(StopReason::AwaitingApproval), at)
            }
            EventKind::TurnEnded {
                stop_reason, usage, ..
            } => {
                self.turn(summary, event)
                    .span
                    .span()
                    .set_attributes(tokens(*usage));
                if let Some(turn) = self.turns.remove(&summary.id) {
                    turn.end(
                        &name(stop_reason),
                        *stop_reason != StopReason::FinalAnswer,
                        at,
                    );
                }
            }
            kind => {
                let Some(CallEnd {
                    result,
                    code,
                    duration_ms,
                    ..
                }) = kind.call_end()
                else {
                    return;
                };
                let turn = self.turn(summary, event);
                let began = at
                    .checked_sub(Duration::from_millis(duration_ms.unwrap_or(0).into()))
                    .unwrap_or(at);
                let call = turn.call(&tracer, &result.call_id, &result.name, summary, began);
                turn.calls.remove(&result.call_id);
                if result.is_error {
                    fail(&call, code.map_or_else(|| "_OTHER".into(), name));
                }
                call.span().set_attributes(
                    content
                        .then(|| KeyValue::new("gen_ai.tool.call.result", result.content.clone())),
                );
                call.span().end_with_timestamp(at);
            }
        }
    }

    /// Ends the spans of a turn that begins to wait, and those of its coordinators.
    fn park(&mut self, conversation: &str, reason: &str, at: SystemTime) {
        let mut waiting = Some(conversation.to_owned());
        while let Some((id, mut turn)) = waiting.and_then(|id| self.turns.remove_entry(&id)) {
            if self.parked.len() < MOST_PARKED {
                self.parked
                    .insert(id, turn.span.span().span_context().clone());
            }
            waiting = turn.parent.take();
            turn.end(reason, false, at);
        }
    }

    /// The event's turn. Its span begins here if the turn is new, or goes on after a wait or a
    /// restart.
    fn turn(&mut self, summary: &Summary, event: &Event) -> &mut Turn {
        let coordinator = summary
            .parent
            .as_ref()
            .and_then(|parent| self.turns.get_mut(parent));
        let above = coordinator.and_then(|turn| turn.delegations.remove(&summary.id));
        let before = self
            .parked
            .remove(&summary.id)
            .map(|span| Context::new().with_remote_span_context(span));
        let above = above.or(before).unwrap_or_default();
        self.turns.entry(summary.id.clone()).or_insert_with(|| {
            let span = begin(
                &self.tracer,
                &above,
                "invoke_agent",
                &summary.agent,
                summary,
                moment(event),
            );
            span.span()
                .set_attribute(KeyValue::new("conatus.turn", i64::from(event.turn)));
            let parent = summary.parent.clone();
            Turn {
                span,
                parent,
                request: None,
                model: None,
                calls: HashMap::new(),
                delegations: HashMap::new(),
            }
        })
    }
}

impl Turn {
    /// The span of a call, which begins `at` unless it has begun.
    fn call(
        &mut self,
        tracer: &SdkTracer,
        id: &str,
        tool: &str,
        summary: &Summary,
        at: SystemTime,
    ) -> Context {
        let span = self.calls.entry(id.into()).or_insert_with(|| {
            let span = begin(tracer, &self.span, "execute_tool", tool, summary, at);
            span.span()
                .set_attribute(KeyValue::new("gen_ai.tool.name", tool.to_owned()));
            span.span()
                .set_attribute(KeyValue::new("gen_ai.tool.call.id", id.to_owned()));
            span
        });
        span.clone()
    }

    fn end(self, reason: &str, failed: bool, at: SystemTime) {
        self.span
            .span()
            .set_attribute(KeyValue::new("conatus.stop_reason", reason.to_owned()));
        // An attribute that is set twice is exported twice, so the provider is set only once it is
        // settled.
        for span in self.request.iter().chain([&self.span]) {
            span.span()
                .set_attributes(self.model.as_deref().map(provider));
        }
        for span in self
            .request
            .iter()
            .chain(self.calls.values())
            .chain([&self.span])
        {
            if failed {
                fail(span, reason.into());
            }
            span.span().end_with_timestamp(at);
        }
    }
}

fn begin(
    tracer: &SdkTracer,
    parent: &Context,
    operation: &'static str,
    subject: &str,
    summary: &Summary,
    at: SystemTime,
) -> Context {
    let kind = if operation == "chat" {
        SpanKind::Client
    } else {
        SpanKind::Internal
    };
    let span = tracer
        .span_builder(format!("{operation} {subject}"))
        .with_kind(kind)
        .with_start_time(at);
    let span = span.with_attributes([
        KeyValue::new("gen_ai.operation.name", operation),
        KeyValue::new("gen_ai.agent.name", summary.agent.clone()),
        KeyValue::new("gen_ai.conversation.id", summary.id.clone()),
    ]);
    Context::new().with_span(span.start_with_context(tracer, parent))
}

/// Only the kind of failure is told, since its message can quote content.
fn fail(span: &Context, kind: String) {
    span.span().set_attribute(KeyValue::new("error.type", kind));
    span.span().set_status(Status::error(""));
}

fn tokens(usage: Usage) -> [KeyValue; 2] {
    [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
    ]
    .map(|(key, count)| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)))
}

fn model_name(model: &str) -> &str {
    model.split_once(':').map_or(model, |(_, name)| name)
}

fn provider(model: &str) -> KeyValue {
    let name = match model
        .split_once(':')
        .map_or("unknown", |(provider, _)| provider)
    {
        "openai-responses" => "openai",
        "azure" => "azure.ai.openai",
        "gemini" => "gcp.gemini",
        same => same,
    };
    KeyValue::new("gen_ai.provider.name", name.to_owned())
}

fn messages(key: &'static str, message: &Message, finish: Option<Finish>) -> KeyValue {
    let parts = message.parts().iter().filter_map(|part| match part {
        Part::Text { text } => Some(json!({"type": "text", "content": text})),
        Part::ToolCall(call) => {
            Some(json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}))
        }
        _ => None,
    });
    let mut written = json!({"role": message.role(), "parts": parts.collect::<Vec<_>>()});
    if let Some(finish) = finish {
        written["finish_reason"] = name(finish).into();
    }
    KeyValue::new(key, json!([written]).to_string())
}
