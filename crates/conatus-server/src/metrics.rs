//! Prometheus text. Labels hold only names from the program: never a key, an id or anything that a
//! client sent.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use conatus_core::event::{Event, EventKind};
use conatus_core::model::Usage;
use conatus_core::tool::{Latency, ToolStats};
use conatus_core::{AgentAccount, AgentSnapshot, Host, Snapshot, Status, Summary, Totals, Turn};
use parking_lot::Mutex;
use serde::Serialize;

use crate::api::Api;

/// Where the count of pending approvals stops, so that a scrape stays cheap.
const MOST_COUNTED: usize = 1000;

/// What the host does not count itself.
#[derive(Default)]
pub(crate) struct Metrics {
    turns: Mutex<Turns>,
    requests: Mutex<BTreeMap<(String, StatusCode), u64>>,
}

#[derive(Default)]
struct Turns {
    /// By conversation, the turns whose model is being asked, from that request on. A turn that
    /// waits in the store has no entry.
    asking: HashMap<Arc<str>, Turn>,
    /// By agent, the model that it asks first.
    models: HashMap<String, Arc<str>>,
    /// By agent and model.
    replies: BTreeMap<(String, Arc<str>), (Usage, Latency)>,
    /// By agent and stop reason.
    ended: BTreeMap<(String, String), u64>,
    /// By agent and verdict.
    decided: BTreeMap<(String, String), u64>,
}

impl Metrics {
    pub(crate) fn watch(host: &Host) -> Arc<Self> {
        let metrics = Arc::<Self>::default();
        let watcher = Arc::downgrade(&metrics);
        host.records().observe(move |summary, event| {
            if let Some(metrics) = watcher.upgrade() {
                metrics.turns.lock().note(summary, event);
            }
        });
        metrics
    }
}

impl Turns {
    fn note(&mut self, Summary { agent, .. }: &Summary, event: &Event) {
        match &event.kind {
            EventKind::ModelRequestStarted { model, .. } => {
                let mut turn = Turn::at(event);
                turn.apply(event);
                self.asking.insert(event.conversation.clone(), turn);
                self.models.insert(agent.clone(), model.clone());
            }
            EventKind::ModelAwaited { usage, .. } => {
                self.asking.remove(&event.conversation);
                // Empty replies cost tokens too, and no later event counts them.
                if let Some(model) = self.models.get(agent).filter(|_| usage.total() > 0) {
                    let (tokens, _) = self
                        .replies
                        .entry((agent.clone(), model.clone()))
                        .or_default();
                    *tokens += *usage;
                }
            }
            EventKind::ModelResponseReceived { .. } => {
                let Some(mut turn) = self.asking.remove(&event.conversation) else {
                    return;
                };
                turn.apply(event);
                let Some(round) = turn.rounds.pop() else {
                    return;
                };
                let taken = round.duration().unwrap_or_default();
                let series = (agent.clone(), round.model);
                let (tokens, latency) = self.replies.entry(series).or_default();
                *tokens += round.usage;
                latency.sum = latency.sum.saturating_add(taken);
                latency.count += 1;
                for (bucket, bound) in latency.buckets.iter_mut().zip(Latency::BOUNDS) {
                    *bucket += u64::from(taken.as_secs_f64() <= bound);
                }
            }
            EventKind::ApprovalDecided { decision, .. } => {
                *self
                    .decided
                    .entry((agent.clone(), name(decision.verdict)))
                    .or_default() += 1;
            }
            EventKind::TurnEnded { stop_reason, .. } => {
                self.asking.remove(&event.conversation);
                *self
                    .ended
                    .entry((agent.clone(), name(stop_reason)))
                    .or_default() += 1;
            }
            _ => {}
        }
    }

    fn write(&self, out: &mut Text) {
        out.family("turns_total", "counter", "Turns that have ended.");
        for ((agent, reason), count) in &self.ended {
            out.sample(&[("agent", agent), ("stop_reason", reason)], count);
        }
        out.family(
            "approvals_total",
            "counter",
            "Approvals of assistants that have ended.",
        );
        for ((agent, verdict), count) in &self.decided {
            out.sample(&[("agent", agent), ("verdict", verdict)], count);
        }
        out.family(
            "tokens_total",
            "counter",
            "Tokens of each agent's own requests.",
        );
        for ((agent, model), (usage, _)) in &self.replies {
            out.sample(
                &[("agent", agent), ("model", model), ("type", "input")],
                usage.input_tokens,
            );
            out.sample(
                &[("agent", agent), ("model", model), ("type", "output")],
                usage.output_tokens,
            );
        }
        out.family(
            "cached_tokens_total",
            "counter",
            "The input tokens that were read from the provider's cache.",
        );
        for ((agent, model), (usage, _)) in &self.replies {
            out.sample(
                &[("agent", agent), ("model", model)],
                usage.cached_input_tokens,
            );
        }
        out.family(
            "model_reply_duration_seconds",
            "histogram",
            "The time to a model's whole reply, retries included.",
        );
        for ((agent, model), (_, latency)) in &self.replies {
            out.histogram(&[("agent", agent), ("model", model)], latency);
        }
    }
}

/// Counts a response under its route's pattern.
pub(crate) async fn count(State(api): State<Api>, request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("other", MatchedPath::as_str)
        .to_owned();
    let response = next.run(request).await;
    *api.metrics
        .requests
        .lock()
        .entry((route, response.status()))
        .or_default() += 1;
    response
}

pub(crate) async fn scrape(State(api): State<Api>) -> Response {
    let mut out = Text::default();
    write_kernel(&api.host.snapshot(), &mut out);
    write_status(&api.host.status().await, &mut out);
    write_tools(&api.host.tools().tool_stats(), &mut out);
    api.metrics.turns.lock().write(&mut out);
    // The other figures matter most when the store fails.
    if let Ok(pending) = api
        .host
        .records()
        .pending_approvals(None, MOST_COUNTED)
        .await
    {
        out.family(
            "approvals_pending",
            "gauge",
            "Calls that wait for a person, counted up to 1000.",
        );
        out.sample(&[], pending.items.len());
    }
    out.family(
        "http_responses_total",
        "counter",
        "Responses, by the pattern of their route.",
    );
    for ((route, status), count) in api.metrics.requests.lock().iter() {
        out.sample(&[("route", route), ("status", status.as_str())], count);
    }
    (
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        out.text,
    )
        .into_response()
}

fn write_status(status: &Status, out: &mut Text) {
    out.family("ok", "gauge", "Whether the status has no problem.");
    out.sample(&[], u8::from(status.ok));
    let mut oldest = BTreeMap::new();
    for problem in &status.problems {
        oldest
            .entry((&*problem.kind, problem.agent.as_deref().unwrap_or_default()))
            .or_insert(problem.since);
    }
    out.family(
        "problem_since_seconds",
        "gauge",
        "The Unix time at which a problem that there is now began.",
    );
    for ((kind, agent), since) in oldest {
        out.sample(&[("kind", kind), ("agent", agent)], since.as_second());
    }
    out.family(
        "events_waiting",
        "gauge",
        "Events that wait, by what they wait for.",
    );
    for (agent, account) in &status.agents {
        for (waiting_for, count) in &account.waiting {
            out.sample(&[("agent", agent), ("for", &name(waiting_for))], count);
        }
    }
    out.family("dead_letters", "gauge", "Events that are dead letters.");
    for (agent, account) in &status.agents {
        out.sample(&[("agent", agent)], account.dead_letters);
    }
    out.family(
        "events_total",
        "counter",
        "Events that have been closed, by their state.",
    );
    for (agent, AgentAccount { totals, .. }) in &status.agents {
        let Totals {
            filtered,
            merged,
            answered,
            cancelled,
            ..
        } = totals;
        for (state, count) in [
            ("filtered", filtered),
            ("merged", merged),
            ("answered", answered),
            ("cancelled", cancelled),
        ] {
            out.sample(&[("agent", agent), ("state", state)], count);
        }
    }
    out.family(
        "brakes_total",
        "counter",
        "Events on which a brake has acted.",
    );
    for (agent, account) in &status.agents {
        for (brake, count) in &account.totals.brakes {
            out.sample(&[("agent", agent), ("brake", &name(brake))], count);
        }
    }
}

fn write_kernel(snapshot: &Snapshot, out: &mut Text) {
    out.family(
        "items_total",
        "counter",
        "Percepts offered to an agent, by how they ended.",
    );
    for agent in &snapshot.agents {
        for (outcome, count) in serde_json::json!(agent.outcomes)
            .as_object()
            .into_iter()
            .flatten()
        {
            out.sample(&[("agent", &agent.id), ("outcome", outcome)], count);
        }
    }
    let mut gauge = |name, help, read: fn(&AgentSnapshot) -> usize| {
        out.family(name, "gauge", help);
        for agent in &snapshot.agents {
            out.sample(&[("agent", &agent.id)], read(agent));
        }
    };
    gauge("queued_items", "Items that wait.", |agent| {
        agent.queue_length
    });
    gauge("instances", "Instances in memory.", |agent| agent.instances);
    gauge(
        "running_instances",
        "Instances that are handling an item.",
        |agent| agent.running,
    );
    for (name, help, count) in [
        (
            "duplicates_total",
            "Deliveries dropped as repeats.",
            snapshot.duplicates,
        ),
        (
            "unrouted_total",
            "Percepts that no agent listens to.",
            snapshot.unrouted,
        ),
        (
            "faults_total",
            "Contained failures of policies, runners and the store.",
            snapshot.faults,
        ),
    ] {
        out.family(name, "counter", help);
        out.sample(&[], count);
    }
}

fn write_tools(tools: &BTreeMap<Arc<str>, ToolStats>, out: &mut Text) {
    let mut counter = |name, help, read: fn(&ToolStats) -> u64| {
        out.family(name, "counter", help);
        for (tool, stats) in tools.iter() {
            out.sample(&[("tool", tool)], read(stats));
        }
    };
    counter("tool_calls_total", "Calls of a tool.", |stats| {
        stats.invoked
    });
    counter(
        "tool_retries_total",
        "Attempts after a call's first.",
        |stats| stats.retries,
    );
    counter(
        "tool_cache_hits_total",
        "Calls answered from the cache.",
        |stats| stats.cache_hits,
    );
    out.family(
        "tool_errors_total",
        "counter",
        "Calls that failed or were refused.",
    );
    for (tool, stats) in tools {
        for (code, count) in &stats.errors {
            out.sample(&[("tool", tool), ("code", &name(code))], count);
        }
    }
    out.family(
        "tool_duration_seconds",
        "histogram",
        "The time of a call, waits and retries included.",
    );
    for (tool, stats) in tools.iter() {
        out.histogram(&[("tool", tool)], &stats.total);
    }
}

/// The name that a variant has in JSON.
pub(crate) fn name(variant: impl Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or("other")
        .into()
}

/// The text format, written one family at a time.
#[derive(Default)]
struct Text {
    text: String,
    family: &'static str,
}

impl Text {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        writeln!(
            self.text,
            "# HELP conatus_{name} {help}\n# TYPE conatus_{name} {kind}"
        )
        .ok();
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.line("", labels, value);
    }

    fn histogram(&mut self, labels: &[(&str, &str)], latency: &Latency) {
        let bounds = Latency::BOUNDS
            .iter()
            .map(f64::to_string)
            .chain(["+Inf".into()]);
        for (bound, count) in bounds.zip(latency.buckets.iter().chain([&latency.count])) {
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.line("_sum", labels, latency.sum.as_secs_f64());
        self.line("_count", labels, latency.count);
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| {
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        };
        let labels: Vec<_> = labels
            .iter()
            .map(|(label, text)| format!("{label}=\"{}\"", escaped(text)))
            .collect();
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        writeln!(self.text, "conatus_{}{suffix}{labels} {value}", self.family).ok();
    }
}
