//! The shape of `conatus.toml`. The comments here are the descriptions in its JSON Schema.
//!
//! A key that is needed is still optional here, so that the rest of its table can be checked
//! without it.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use conatus::engine::Missed;
use conatus::model::{Effort, Price, Usd};
use conatus::tool::{Effect, Policies};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::people::PersonTable;
use super::rules::{Approval, Rule};
use super::schemas::{self, PoliciesSchema};
use super::subscription_table::TopicOrTable;
use super::values::{self, Period, Variable};
use super::verify::Verify;

/// A Conatus project. Paths are relative to this file, and secrets are named by variable.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "conatus.toml")]
pub(super) struct File {
    /// How long `conatus run` keeps finished conversations. By default it keeps them all.
    pub(super) retention: Option<Period>,
    /// How many programs may run as tools at once: 64 by default. Further calls wait.
    pub(super) max_programs: Option<NonZeroU16>,
    /// Where people reach the dashboard, for the links in notices and in Slack: by default the
    /// address that `conatus run` listens on.
    pub(super) dashboard_url: Option<String>,
    /// The models, by the names that agents use. Agents use `default` unless they name another.
    pub(super) models: BTreeMap<String, Model>,
    /// The agents, by name.
    pub(super) agents: BTreeMap<String, Agent>,
    /// Programs and HTTP endpoints as tools, by name.
    pub(super) tools: BTreeMap<String, Tool>,
    /// ProtoScript projects, whose exports become tools.
    pub(super) scripts: BTreeMap<String, Scripts>,
    /// MCP servers. Their tools are called `mcp::<server>::<tool>`.
    pub(super) mcp: BTreeMap<String, Mcp>,
    /// The policies of the tools that have none of their own.
    #[schemars(with = "PoliciesSchema")]
    pub(super) policies: Policies,
    /// Schedules. Each has the topic `schedule/<name>`.
    pub(super) schedules: BTreeMap<String, Schedule>,
    /// Webhooks. Each is served at `POST /hooks/<name>`, and its topics begin with its name.
    pub(super) webhooks: BTreeMap<String, Webhook>,
    /// The people who use the API and decide approvals, by name.
    pub(super) people: BTreeMap<String, PersonTable>,
    /// A Slack app. Its topics begin with `slack`.
    pub(super) slack: Option<Slack>,
    /// Where notices of answers, waits and failures go, by name.
    pub(super) notify: BTreeMap<String, super::notify::Table>,
    /// What the project plays until it is given its real services.
    pub(super) demo: Option<super::demo::Table>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Model {
    /// `PROVIDER:NAME`, such as `openai:gpt-4.1-mini`, `ollama:qwen3:8b` or
    /// `scripted:replies.json`.
    pub(super) name: Option<String>,
    /// The server's address, in place of the provider's own.
    pub(super) base_url: Option<String>,
    /// The variable that holds the key, in place of the provider's usual one.
    pub(super) api_key_env: Option<Variable>,
    /// The context window, to which requests are fitted.
    pub(super) context_tokens: Option<NonZeroU32>,
    /// Sends only this many of the latest messages.
    pub(super) window: Option<NonZeroUsize>,
    /// How freely the model picks its words.
    pub(super) temperature: Option<f64>,
    /// The output cap.
    pub(super) max_output_tokens: Option<NonZeroU32>,
    /// How hard the model thinks.
    #[schemars(schema_with = "schemas::effort_schema")]
    #[serde(deserialize_with = "values::any_case")]
    pub(super) reasoning: Option<Effort>,
    /// Dollars a million tokens. Known models need none.
    pub(super) price: Option<Price>,
    /// Whether requests carry the provider's cache controls, as they do by default.
    pub(super) prompt_caching: Option<bool>,
    /// How often a failed request is tried again: 2 by default.
    pub(super) retries: Option<u32>,
    /// A ceiling on the requests under way at once. Without it, the host finds the provider's own.
    pub(super) concurrency: Option<NonZeroUsize>,
    /// How long a reply may take in all: 1 hour by default.
    pub(super) timeout: Option<Period>,
    /// How long the server may send nothing: 10 minutes by default.
    pub(super) idle_timeout: Option<Period>,
    /// Other `[models]` to try, in order, when this one fails.
    pub(super) fallbacks: Vec<String>,
    /// Extra fields for the body of each request.
    pub(super) fields: Map<String, Value>,
    /// Extra headers.
    pub(super) headers: BTreeMap<String, String>,
    /// Extra headers whose values are secrets, each with the variable that holds it.
    pub(super) headers_env: BTreeMap<String, Variable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Agent {
    /// What it is good at, for the agents that may delegate to it.
    pub(super) description: Option<String>,
    /// What the model is told ahead of every conversation.
    pub(super) instructions: Option<String>,
    /// A text file with its instructions, in place of `instructions`.
    pub(super) instructions_file: Option<PathBuf>,
    /// The roles by which other agents find it with `directory_find`.
    pub(super) roles: Vec<String>,
    /// One of the `[models]`: `default` unless set.
    pub(super) model: Option<String>,
    /// One of the `[models]` that writes its summaries, in place of its own.
    pub(super) summary_model: Option<String>,
    /// The tokens of earlier turns beyond which they are summarised: 32,000 by default.
    pub(super) history_tokens: Option<std::num::NonZeroU64>,
    /// The tools that it may call, as names or globs.
    pub(super) tools: Vec<String>,
    /// Tools that it may not call, although `tools` matches them.
    pub(super) deny: Vec<String>,
    /// Folders of Agent Skills, which it loads with the tool `use_skill`.
    pub(super) skills: Vec<PathBuf>,
    /// The tokens that its tools' definitions may take, beyond which it loads them with
    /// `find_tools`: by default a fifth of the model's window, and at most 6,000.
    pub(super) tool_tokens: Option<NonZeroU32>,
    /// Agents that it may ask. Each is offered as the tool `ask_<name>`.
    pub(super) delegates: Vec<String>,
    /// Whether it can ask a person, with the tool `ask_person`, and who may answer for how long.
    #[schemars(schema_with = "schemas::questions_schema")]
    pub(super) questions: Approval,
    /// Whether it has a memory: the tools `remember`, `recall` and `forget`.
    pub(super) memory: bool,
    /// Whether it can set itself a later turn in its conversation, with the tool `follow_up`.
    pub(super) follow_ups: bool,
    /// What wakes it: topic patterns such as `alerts/*` or `github/#`, or tables with a `topic`.
    pub(super) on: Vec<TopicOrTable>,
    /// Limits on its tokens and dollars, with those of its specialists.
    #[schemars(schema_with = "schemas::budget_schema")]
    pub(super) budget: Budget,
    /// The model requests of one turn: 8 by default, and 25 for a turn that an event starts.
    pub(super) max_rounds: Option<NonZeroU32>,
    /// The model requests of one turn together with its specialists': 200 by default.
    pub(super) max_requests: Option<NonZeroU32>,
    /// How often in a row an unsafe call runs with the same arguments, within a turn: 3 by default.
    pub(super) max_repeats: Option<NonZeroU32>,
    /// The turns that events start in one conversation within an hour: 120 by default. Further
    /// events wait.
    pub(super) turns_per_hour: Option<NonZeroU32>,
    /// The tool calls of one reply: 8 by default.
    pub(super) max_calls_per_round: Option<NonZeroUsize>,
    /// The characters that are kept of a tool's result: 100,000 by default.
    pub(super) max_result_chars: Option<NonZeroUsize>,
    /// The levels of specialists below its turns: 4 by default.
    pub(super) max_depth: Option<NonZeroUsize>,
    /// Policies for its own calls of tools that have none.
    #[schemars(with = "PoliciesSchema")]
    pub(super) policies: Policies,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tool {
    /// What it does, and when a model should use it.
    pub(super) description: Option<String>,
    /// The program and its arguments. It reads JSON on standard input and prints the result. No
    /// shell is involved.
    pub(super) command: Option<Vec<String>>,
    /// Words that follow `command`, in which `{name}` stands for an argument. Those in a list of
    /// their own are left out or repeated together.
    pub(super) args: Vec<super::templates::Arg>,
    /// A request to make, in place of `command`.
    pub(super) http: Option<super::http_tools::Http>,
    /// Each argument's type, such as `string`, `integer?` or `string[]`, a list of its choices, or a
    /// table with `type`, `description`, `choices`, `min`, `max`, `default` and `optional`.
    pub(super) parameters: Option<Map<String, Value>>,
    /// A shell with only these grants, in place of `command`. Its one argument is `command`.
    pub(super) shell: Option<super::shell::Shell>,
    /// A file with the JSON Schema of the arguments, in place of `parameters`.
    pub(super) schema: Option<PathBuf>,
    /// A file with a JSON Schema that every result must match.
    pub(super) output_schema: Option<PathBuf>,
    /// What a call does to the world, which decides retries, approval and recovery: `write` by
    /// default, and `pure` for a `GET`.
    #[schemars(schema_with = "schemas::effect_schema")]
    #[serde(deserialize_with = "values::any_case")]
    pub(super) effect: Option<Effect>,
    /// Whether a person must approve each call. By default that is so for `external` tools alone.
    #[schemars(schema_with = "schemas::approval_schema")]
    pub(super) approval: Option<Approval>,
    /// A condition in CEL on `args`, `tool`, `agent`, `topic`, `person` and `context`. A call of which it holds
    /// is denied.
    pub(super) deny_when: Option<String>,
    /// How to find out, after a crash in a call, whether it took effect.
    pub(super) verify: Option<Verify>,
    /// How long a call may take: 2 minutes by default.
    pub(super) timeout: Option<Period>,
    /// Variables for the program.
    pub(super) env: BTreeMap<String, String>,
    /// Variables to pass on to the program. Their values are removed from what it prints.
    pub(super) secret_env: Vec<Variable>,
    /// Whether the program is kept from the host's data, secrets and project: true by default. One
    /// that uses `sudo` needs false.
    pub(super) sandbox: Option<bool>,
    /// Fields of the arguments to hide in logs, such as `card.number`.
    pub(super) redact: Vec<String>,
    /// Retries, limits and caching.
    #[schemars(with = "PoliciesSchema")]
    pub(super) policies: Policies,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scripts {
    /// The project's `agentkit.json`.
    pub(super) manifest: Option<PathBuf>,
    /// What its tools do to the world: `idempotent` by default, and `pure` for rules that keep no
    /// state.
    #[schemars(schema_with = "schemas::effect_schema")]
    #[serde(deserialize_with = "values::any_case")]
    pub(super) effect: Option<Effect>,
    /// Whether a person must approve the calls of its tools.
    #[schemars(schema_with = "schemas::approval_schema")]
    pub(super) approval: Option<Approval>,
    /// A condition in CEL on `args`, `tool`, `agent`, `topic`, `person` and `context`. A call of which it holds
    /// is denied.
    pub(super) deny_when: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mcp {
    /// The program and its arguments, for a server on standard input and output.
    pub(super) command: Option<Vec<String>>,
    /// The address of a server on streamable HTTP.
    pub(super) url: Option<String>,
    /// A file of servers that was written for another client, in place of `command` or `url`.
    pub(super) import: Option<PathBuf>,
    /// How to log in, where the server's own way of registering a client will not do.
    pub(super) oauth: Option<OAuth>,
    /// Whether the server may ask a person during a call, and who may answer for how long.
    #[schemars(schema_with = "schemas::questions_schema")]
    pub(super) questions: Option<Approval>,
    /// The tools that run at once, as the server's names or globs.
    pub(super) allow: Vec<String>,
    /// The tools that need approval.
    pub(super) ask: Vec<String>,
    /// Who approves those, which of their calls, and how long a request stays open.
    #[schemars(schema_with = "schemas::rule_schema")]
    pub(super) approval: Rule,
    /// A condition in CEL on `args`, `tool`, `agent`, `topic`, `person` and `context`. A call of which it holds
    /// is denied.
    pub(super) deny_when: Option<String>,
    /// Effect levels by name or glob. A tool with none is never repeated.
    #[schemars(schema_with = "schemas::effects_schema")]
    pub(super) effects: BTreeMap<String, Effect>,
    /// Whether to believe the server's hints that a tool only reads or is idempotent.
    pub(super) trusted: bool,
    /// Whether a model is shown the images in results: true by default.
    pub(super) images: Option<bool>,
    /// Whether to speak protocol 2026-07-28 from the start, without trying the older handshake.
    pub(super) stateless: bool,
    /// Tools with the hash of their definition. One that has changed needs approval.
    pub(super) pins: BTreeMap<String, String>,
    /// The variable that holds a bearer token.
    pub(super) token_env: Option<Variable>,
    /// Variables for the program.
    pub(super) env: BTreeMap<String, String>,
    /// Variables to pass on to the program. Their values are removed from its results.
    pub(super) secret_env: Vec<Variable>,
    /// Whether the program is kept from the host's data, secrets and project: true by default. One
    /// that uses `sudo` needs false.
    pub(super) sandbox: Option<bool>,
    /// Headers for each request.
    pub(super) headers: BTreeMap<String, String>,
    /// Headers whose values are secrets, each with the variable that holds it.
    pub(super) headers_env: BTreeMap<String, Variable>,
    /// How long a call may take: 2 minutes by default.
    pub(super) timeout: Option<Period>,
    /// How long the server may take to start: 60 seconds by default.
    pub(super) startup_timeout: Option<Period>,
    /// Retries, limits and caching.
    #[schemars(with = "PoliciesSchema")]
    pub(super) policies: Policies,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OAuth {
    /// A client that was registered beforehand.
    pub(super) client_id: Option<String>,
    /// The variable that holds its secret.
    pub(super) client_secret_env: Option<Variable>,
    /// The scopes to ask for, in place of those that the server names.
    pub(super) scopes: Vec<String>,
    /// The port of `http://localhost:PORT/callback`, to which the browser returns.
    pub(super) port: Option<std::num::NonZeroU16>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Schedule {
    /// A cron expression, such as `30 2 * * *` or `@daily`.
    pub(super) cron: Option<String>,
    /// The time between runs, in place of `cron`.
    pub(super) every: Option<Period>,
    /// With `every`, also fires at the very first start, which a restart does not repeat.
    pub(super) immediately: bool,
    /// The zone of `cron`, such as `America/New_York`: UTC by default.
    pub(super) timezone: Option<String>,
    /// What becomes of runs that fell due while no host ran: by default the latest runs once, late.
    #[schemars(schema_with = "schemas::missed_schema")]
    #[serde(deserialize_with = "values::any_case")]
    pub(super) missed: Missed,
    /// Lets a run start while the one before is still under way. By default it waits.
    pub(super) overlap: bool,
    /// What the agents are told.
    pub(super) message: Option<String>,
    /// Keeps all runs in one conversation. Without it, each begins a new one.
    pub(super) key: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Webhook {
    /// Who sends it, and so how it is checked.
    #[schemars(with = "WebhookKind")]
    #[serde(deserialize_with = "values::any_case")]
    pub(super) kind: Option<WebhookKind>,
    /// The variable that holds its secret or token. Without one, `alertmanager` and `token` take
    /// the API's token.
    pub(super) secret_env: Option<Variable>,
    /// A JSON Pointer into the payload, such as `/order/id`. One value is one conversation.
    pub(super) key: Option<String>,
    /// How long a repeat is dropped: 7 days by default, and 24 hours for Alertmanager.
    pub(super) repeat_window: Option<Period>,
    /// For `standard`, how far the signed time may be off: 5 minutes by default.
    pub(super) tolerance: Option<Period>,
    /// For `github`, whether comments by bots wake agents. By default they do not.
    pub(super) bots: Option<bool>,
    /// For `alertmanager`, whether the queued firing notices of a group share a turn, as they do by
    /// default.
    pub(super) merge: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum WebhookKind {
    Github,
    Alertmanager,
    Standard,
    Token,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Slack {
    /// The variable that holds the bot token.
    pub(super) bot_token_env: Option<Variable>,
    /// The variable that holds the signing secret, for `POST /slack/events`.
    pub(super) signing_secret_env: Option<Variable>,
    /// The variable that holds the app-level token, for Socket Mode.
    pub(super) app_token_env: Option<Variable>,
    /// Where the Web API is: `https://slack.com/api` by default.
    pub(super) api_url: Option<String>,
    /// The id of the channel for approvals of work that did not begin in Slack.
    pub(super) approvals_channel: Option<String>,
    /// Emoji that make a request of any message.
    pub(super) reactions: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Budget {
    pub(super) tokens_per_turn: Option<u64>,
    pub(super) tokens_per_day: Option<u64>,
    pub(super) usd_per_turn: Option<Usd>,
    pub(super) usd_per_day: Option<Usd>,
}
