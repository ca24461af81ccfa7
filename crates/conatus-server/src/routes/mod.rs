//! The routes of the API. One table makes both the router and the OpenAPI document, so they cannot
//! differ.

mod approvals;
mod conversations;
mod dead_letters;
mod events;
mod host;
mod openai;
mod openapi;
mod paging;
pub(crate) mod percepts;
mod society;
mod tools;
mod turns;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{self, MethodRouter};

use crate::api::Api;

/// What a route asks of its callers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    Token,
}

/// An operation. Its schemas and parameters are named as in `components.json`.
struct Route {
    method: &'static str,
    path: &'static str,
    handler: MethodRouter<Api>,
    access: Access,
    id: &'static str,
    summary: &'static str,
    parameters: &'static [&'static str],
    body: Option<&'static str>,
    status: u16,
    /// (media type, schema)
    responses: Vec<(&'static str, &'static str)>,
}

const PAGED: &[&str] = &["after", "limit"];

fn table() -> Vec<Route> {
    vec![
        get("/health", host::health)
            .named(
                "health",
                "Says that the process is alive and takes requests.",
            )
            .gives("Health")
            .open(),
        get("/api/openapi.json", openapi::document)
            .named("getOpenApi", "This document.")
            .gives("Object"),
        get("/api/status", host::status)
            .named(
                "getStatus",
                "Whether the agents are doing their work, and if not, why and since when.",
            )
            .gives("Status"),
        get("/api/snapshot", host::snapshot)
            .named("getSnapshot", "The state of the kernel.")
            .gives("Snapshot"),
        get("/api/agents", host::agents)
            .named("listAgents", "The agents.")
            .gives("Agent[]"),
        get("/api/triggers", host::triggers)
            .named(
                "listTriggers",
                "The sources of percepts, with the agents that each can wake.",
            )
            .gives("Trigger[]"),
        get("/api/usage", host::usage)
            .named(
                "listUsage",
                "Tokens by agent and day, the latest day first.",
            )
            .with(PAGED)
            .gives("DailyUsage[]"),
        get("/api/tools", tools::list)
            .named("listTools", "The tools, and how the last reload went.")
            .gives("Catalog"),
        post("/api/tools/reload", tools::reload)
            .named("reloadTools", "Reloads scripts.")
            .gives("Catalog"),
        post("/api/percepts", percepts::deliver)
            .named(
                "deliverPercept",
                "Stores a percept for the agents that listen to its topic.",
            )
            .takes("NewPercept")
            .status(202)
            .gives("Delivery"),
        get("/api/percepts/{*id}", percepts::account)
            .named(
                "getAccount",
                "What has become of an event: one entry for each agent.",
            )
            .gives("AccountEntry[]"),
        get("/api/conversations", conversations::list)
            .named("listConversations", "The conversations, newest first.")
            .with(PAGED)
            .gives("Summary[]"),
        post("/api/conversations", conversations::create)
            .named("createConversation", "Stores an empty conversation.")
            .takes("NewConversation")
            .gives("Created"),
        get("/api/conversations/{id}", conversations::export)
            .named(
                "exportConversation",
                "A conversation with all its events, and those of its specialists.",
            )
            .with(&["redact"])
            .gives("Export"),
        get("/api/conversations/{id}/summary", conversations::summary)
            .named("getSummary", "A conversation at a glance.")
            .gives("Summary"),
        get("/api/conversations/{id}/events", events::of_conversation)
            .named(
                "listEvents",
                "A conversation's events: one page, or all of them and then live.",
            )
            .with(&[
                "after_sequence",
                "limit",
                "redact",
                "delegated",
                "turns",
                "last_event_id",
            ])
            .gives("Event[]")
            .streams(),
        get("/api/conversations/{id}/turns/{number}", turns::one)
            .named("getTurn", "One turn, with its rounds and calls.")
            .with(&["redact"])
            .gives("Turn"),
        post("/api/conversations/{id}/turns", conversations::turn)
            .named(
                "runTurn",
                "Stores a message, and answers once its turn ends or waits for a person.",
            )
            .takes("NewTurn")
            .gives("TurnResult"),
        post("/api/conversations/{id}/messages", conversations::message)
            .named(
                "sendMessage",
                "Stores a message, and answers without waiting for its turn.",
            )
            .takes("NewTurn")
            .status(202)
            .gives("StoredMessage"),
        post("/api/conversations/{id}/cancel", conversations::cancel)
            .named("cancelTurn", "Cancels the open turn.")
            .gives("Cancelled"),
        post("/api/import", conversations::import)
            .named(
                "importConversations",
                "Stores one export or an array of them: all, or none.",
            )
            .with(&["agent"])
            .takes("Import")
            .gives("Imported"),
        get("/api/events", events::of_all)
            .named("followEvents", "The events of all conversations, live.")
            .streams(),
        get("/api/approvals", approvals::list)
            .named(
                "listApprovals",
                "The calls that wait for a person, oldest first.",
            )
            .with(PAGED)
            .gives("Approval[]"),
        get("/api/approvals/{id}", approvals::show)
            .named("getApproval", "One approval, pending or ended.")
            .gives("Approval"),
        post("/api/approvals/{id}", approvals::decide)
            .named("decideApproval", "Approves or denies a call.")
            .takes("NewDecision")
            .gives("Approval"),
        post("/api/approvals", approvals::raise)
            .named(
                "requestApproval",
                "Asks for approval of a call that the client will make itself.",
            )
            .takes("NewApproval")
            .gives("Approval"),
        delete("/api/approvals/{id}", approvals::withdraw)
            .named(
                "withdrawApproval",
                "Withdraws an approval that a client asked for.",
            )
            .gives("Approval"),
        get("/api/dead-letters", dead_letters::list)
            .named(
                "listDeadLetters",
                "The percepts that could not be handled, newest first.",
            )
            .with(&["after", "limit", "redact"])
            .gives("DeadLetter[]"),
        post("/api/dead-letters/retry", dead_letters::retry_all)
            .named(
                "retryDeadLetters",
                "Hands every dead letter to its agent again.",
            )
            .status(202)
            .gives("Retried"),
        get("/api/dead-letters/{id}", dead_letters::show)
            .named("getDeadLetter", "One dead letter.")
            .with(&["redact"])
            .gives("DeadLetter"),
        delete("/api/dead-letters/{id}", dead_letters::discard)
            .named("discardDeadLetter", "Removes a dead letter for good.")
            .gives("Created"),
        post("/api/dead-letters/{id}/retry", dead_letters::retry)
            .named("retryDeadLetter", "Hands a dead letter to its agent again.")
            .status(202)
            .gives("Created"),
        get("/api/blackboard", society::blackboard)
            .named(
                "listFacts",
                "The facts on the blackboard, in the order of their keys.",
            )
            .with(&["prefix", "after", "limit", "redact"])
            .gives("Fact[]"),
        get("/api/directory", society::directory)
            .named("listDirectory", "The directory.")
            .with(PAGED)
            .gives("Entry[]"),
        get("/metrics", host::metrics)
            .named("getMetrics", "Prometheus text.")
            .gives_as("text/plain", "Text"),
        get("/v1/models", openai::models)
            .named("listModels", "The assistants, as models.")
            .gives("Models"),
        get("/v1/models/{model}", openai::model)
            .named("getModel", "One assistant, as a model.")
            .gives("Model"),
        post("/v1/chat/completions", openai::complete)
            .named(
                "createChatCompletion",
                "Runs one turn in a new conversation that has the given history.",
            )
            .takes("CompletionRequest")
            .gives("Completion")
            .streams(),
    ]
}

/// The routes that have this access. The caller puts the guards around them.
pub(crate) fn router(access: Access) -> Router<Api> {
    let routes = table().into_iter().filter(|route| route.access == access);
    routes.fold(Router::new(), |router, route| {
        router.route(route.path, route.handler)
    })
}

fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Api>) -> Route {
    Route::new("get", path, routing::get(handler))
}

fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Api>) -> Route {
    Route::new("post", path, routing::post(handler))
}

fn delete<T: 'static>(path: &'static str, handler: impl Handler<T, Api>) -> Route {
    Route::new("delete", path, routing::delete(handler))
}

impl Route {
    fn new(method: &'static str, path: &'static str, handler: MethodRouter<Api>) -> Self {
        let (id, summary, parameters, body, responses) = Default::default();
        Self {
            method,
            path,
            handler,
            access: Access::Token,
            id,
            summary,
            parameters,
            body,
            status: 200,
            responses,
        }
    }

    fn named(self, id: &'static str, summary: &'static str) -> Self {
        Self {
            id,
            summary,
            ..self
        }
    }

    fn open(self) -> Self {
        Self {
            access: Access::Open,
            ..self
        }
    }

    fn with(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    fn takes(self, schema: &'static str) -> Self {
        Self {
            body: Some(schema),
            ..self
        }
    }

    fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// `Name[]` is a page of `Name`.
    fn gives(self, schema: &'static str) -> Self {
        self.gives_as("application/json", schema)
    }

    fn streams(self) -> Self {
        self.gives_as("text/event-stream", "Text")
    }

    fn gives_as(mut self, media_type: &'static str, schema: &'static str) -> Self {
        self.responses.push((media_type, schema));
        self
    }
}
