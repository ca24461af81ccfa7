//! The command line. The comments here are its help.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use conatus::model::Effort;

use crate::commands::{
    BacktestCommand, EvalCommand, FollowUpsCommand, InitCommand, LoginCommand, MigrateCommand,
    NotesCommand,
};
use crate::finding::Finding;
use crate::project::Period;

const EXAMPLES: &str = "\
Examples:
  conatus init hello && cd hello    Write a project that needs no key
  conatus chat                      Talk to its agent
  conatus run                       Run it, with its triggers and the dashboard
  conatus ask --model ollama:qwen3:8b 'Why is the sky blue?'

Exit status: 0 done, 1 failed, 2 wrong usage or configuration.";

/// Runs agents that keep going, as a conatus.toml describes them.
#[derive(Parser)]
#[command(name = "conatus", version, after_help = EXAMPLES, max_term_width = 110)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The form of the log on standard error. CONATUS_LOG filters it, as in `conatus=debug`
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "CONATUS_LOG_FORMAT",
        default_value = "text"
    )]
    #[arg(display_order = 100)]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a project that runs at once, without a key
    Init(InitCommand),
    /// Find the mistakes in a project, without calling a model or a tool
    Check {
        /// A conatus.toml, or its folder
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Start the MCP servers, and say how their tools are changed for each model too
        #[arg(long)]
        mcp: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Run the agents, their triggers, the API and the dashboard until SIGINT or SIGTERM
    Run(Run),
    /// Have the running host take up the edited project, as SIGHUP does
    Reload {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        output: Output,
    },
    /// Say whether the agents are doing their work, or what has become of one event
    Status(Status),
    /// Show tokens and dollars by day, agent and model
    Usage(Usage),
    /// Talk to an agent
    Chat(Chat),
    /// Ask a model for one reply, with no project and no tools
    Ask(Ask),
    /// List a project's tools, or call one
    Tools(Tools),
    /// List the tool calls that wait for a person, or decide one
    Approvals(Approvals),
    /// Make a token for one of the project's people and show it once, or revoke theirs
    Token(PersonToken),
    /// List the conversations, or show what happened in one
    Log(Log),
    /// List what the agents remember, or add, correct or delete a note
    Notes(NotesCommand),
    /// List the follow-ups that the agents have set, or cancel one
    FollowUps(FollowUpsCommand),
    /// Have a conversation's next turn begin afresh, and keep its record
    Reset(crate::commands::OneConversation),
    /// Erase a conversation for good, with all that came from it
    Erase(crate::commands::OneConversation),
    /// Write a conversation as JSON, with those of its specialists
    Export(Export),
    /// Store exported conversations: ours, or Agent Kit's
    Import(Import),
    /// Check a recorded conversation against today's instructions, tools and limits, running
    /// nothing
    Replay(Replay),
    /// Run the cases in evals/ on the real model, with no unsafe tool, or make a case of a past
    /// conversation
    Eval(EvalCommand),
    /// List the past events and calls that today's file would treat differently, running nothing
    Backtest(BacktestCommand),
    /// List the percepts that could not be handled, or retry or discard them
    DeadLetters(DeadLetters),
    /// Copy the data to a new folder, also while a host runs
    Backup {
        /// The folder for the copy. Give it to --data to use it
        to: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Move everything, with the work that waits, between a data folder, PostgreSQL and Restate
    Migrate(MigrateCommand),
    /// Offer chosen tools and agents to an MCP client, over standard input and output
    Mcp(OfferMcp),
    /// Log in to an MCP server that wants OAuth, through a browser
    Login(LoginCommand),
    /// Delete the login to an MCP server
    Logout(LoginCommand),
    /// Print the JSON Schema of conatus.toml, for editors
    Schema,
    /// Print a shell's completions for this command
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    /// Print one JSON value
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// Where a project and its data are.
#[derive(Args)]
pub(crate) struct Place {
    /// A conatus.toml, or its folder
    #[arg(long, global = true, value_name = "PATH", default_value = ".")]
    pub(crate) project: PathBuf,
    /// The data folder [default: .conatus beside the file]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct PersonToken {
    /// The person, as in [people.NAME]
    pub(crate) name: String,
    /// Revoke their tokens, the one in their `token_env` too
    #[arg(long)]
    pub(crate) revoke: bool,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

/// A project whose agents are to run.
#[derive(Args)]
pub(crate) struct Setup {
    /// A conatus.toml, or its folder
    #[arg(default_value = ".")]
    pub(crate) path: PathBuf,
    /// The data folder [default: .conatus beside the file]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Use this model for every agent: PROVIDER:NAME, or one of the file's [models]
    #[arg(long, value_name = "M")]
    pub(crate) model: Option<String>,
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) setup: Setup,
    /// The address of the API and the dashboard. Port 0 takes a free one. A dry run's default port
    /// is 6061
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6060")]
    #[arg(default_value_if("dry_run", "true", "127.0.0.1:6061"))]
    pub(crate) listen: String,
    /// Run only pure tools, record the other calls and tell nobody, with data apart from the real
    /// host's
    #[arg(long, conflicts_with_all = ["database", "restate"])]
    pub(crate) dry_run: bool,
    /// Also answer to this host name, such as a reverse proxy's. May be repeated
    #[arg(long, value_name = "NAME")]
    pub(crate) allow_host: Vec<String>,
    #[command(flatten)]
    pub(crate) cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// Be one worker on the PostgreSQL database at this URL, and keep the records there.
    /// CONATUS_DATABASE_URL does the same, for every command
    #[arg(long, value_name = "URL", conflicts_with = "restate")]
    pub(crate) database: Option<String>,
    /// Be one worker of the Restate cluster whose ingress is at this URL, and keep the records
    /// there
    #[arg(long, value_name = "URL")]
    pub(crate) restate: Option<String>,
    /// Where Restate calls this worker [default: 127.0.0.1:9080]
    #[arg(long, value_name = "IP:PORT", requires = "restate")]
    pub(crate) restate_listen: Option<std::net::SocketAddr>,
    /// Accept only calls that Restate has signed with this public key. Needed beyond loopback. May
    /// be repeated
    #[arg(long, value_name = "KEY", requires = "restate")]
    pub(crate) restate_key: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Status {
    /// The event to look up, by the id with which it was acknowledged
    pub(crate) id: Option<String>,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Usage {
    /// Only this agent's
    #[arg(long, value_name = "A")]
    pub(crate) agent: Option<String>,
    /// The first day, such as 2030-01-31 [default: the last 30 days]
    #[arg(long, value_name = "DAY")]
    pub(crate) since: Option<conatus::store::TimeBound>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    pub(crate) until: Option<conatus::store::TimeBound>,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Chat {
    #[command(flatten)]
    pub(crate) setup: Setup,
    /// The agent [default: the conversation's, or the one that no other delegates to]
    #[arg(long, value_name = "A")]
    pub(crate) agent: Option<String>,
    /// Continue this conversation, or start one with this id
    #[arg(long, value_name = "ID")]
    pub(crate) conversation: Option<String>,
    /// Run only pure tools and record the other calls, with data apart from the real conversations
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Run one turn on this message, and exit
    #[arg(short, long, allow_hyphen_values = true)]
    pub(crate) message: Option<String>,
    /// Print the turn's result as JSON
    #[arg(long, requires = "message")]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Ask {
    /// What to ask, or - to read it from standard input
    pub(crate) prompt: String,
    /// PROVIDER:NAME, such as openai:gpt-4.1-mini or ollama:qwen3:8b
    #[arg(long, value_name = "M")]
    pub(crate) model: String,
    /// The server's address, in place of the provider's own
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// The variable that holds the key, in place of the provider's usual one
    #[arg(long, value_name = "VARIABLE")]
    pub(crate) api_key_env: Option<String>,
    /// What the model is told ahead of the prompt
    #[arg(long, value_name = "TEXT")]
    pub(crate) instructions: Option<String>,
    /// A PNG, JPEG, GIF or WebP file, or a URL, for the model to look at. May be repeated
    #[arg(long)]
    pub(crate) image: Vec<String>,
    /// How freely the model picks its words
    #[arg(long, value_name = "T", value_parser = temperature)]
    pub(crate) temperature: Option<f64>,
    /// The output cap
    #[arg(long, value_name = "N")]
    pub(crate) max_output_tokens: Option<std::num::NonZeroU32>,
    /// How hard the model thinks
    #[arg(long, value_name = "EFFORT", value_parser = PossibleValuesParser::new(["none", "low", "medium", "high"]).try_map(named::<Effort>))]
    pub(crate) reasoning: Option<Effort>,
    /// How often a failed request is tried again [default: 2]
    #[arg(long, value_name = "N")]
    pub(crate) retries: Option<u32>,
    /// How long the reply may take, as in 90s [default: 1h]
    #[arg(long, value_name = "DURATION")]
    pub(crate) timeout: Option<Period>,
    /// Ask for the reply in one piece
    #[arg(long)]
    pub(crate) no_stream: bool,
    #[command(flatten)]
    pub(crate) output: Output,
}

fn named<T: serde::de::DeserializeOwned>(name: String) -> Result<T, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("expected a number from 0 up")
}

#[derive(Args)]
pub(crate) struct Tools {
    #[command(subcommand)]
    pub(crate) action: ToolsAction,
    /// A conatus.toml or an agentkit.json, or its folder
    #[arg(long, global = true, value_name = "PATH", default_value = ".")]
    pub(crate) project: PathBuf,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Subcommand)]
pub(crate) enum ToolsAction {
    /// List the tools, with their effect levels. --json adds the schemas
    List,
    /// Call a tool through the whole pipeline, and print its result as JSON
    Call {
        /// The tool, or - to answer each {"tool": …, "arguments": …} line of standard input
        name: String,
        /// A JSON object [default: {}]
        #[arg(value_name = "ARGUMENTS_JSON")]
        arguments: Option<String>,
        /// Run a tool that needs approval
        #[arg(long)]
        approve: bool,
    },
    /// Have the running host load its scripts again
    Reload {
        /// The data folder [default: .conatus beside the file]
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct Approvals {
    #[command(subcommand)]
    pub(crate) action: Option<ApprovalsAction>,
    #[command(flatten)]
    pub(crate) finding: Finding,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Subcommand)]
pub(crate) enum ApprovalsAction {
    /// Show what waits, with the exact arguments (the default)
    List,
    /// Let a call run. With no host running, this also continues its turn
    Approve {
        #[command(flatten)]
        decide: Decide,
        /// Make the call with this JSON object, in place of all of the agent's arguments
        #[arg(long, value_name = "JSON")]
        arguments: Option<String>,
    },
    /// Refuse a call, or decline a question. With no host running, this also continues its turn
    Deny(Decide),
    /// Answer a question. With no host running, this also continues its turn
    Answer {
        #[command(flatten)]
        decide: Decide,
        /// Any text, or one of the question's choices
        #[arg(allow_negative_numbers = true)]
        answer: String,
    },
    /// Show one approval or question, and how it ended if it has
    Show {
        /// The approval or question
        id: String,
    },
}

#[derive(Args)]
pub(crate) struct Decide {
    /// The approval or question
    pub(crate) id: String,
    /// Why. The model reads this
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
    /// Who decides, for the record [default: your user name]. With [people], the token in
    /// CONATUS_TOKEN says who
    #[arg(long, value_name = "NAME")]
    pub(crate) by: Option<String>,
    /// Continue the turn on this model
    #[arg(long, value_name = "M")]
    pub(crate) model: Option<String>,
}

#[derive(Args)]
pub(crate) struct Log {
    /// The conversation to show
    pub(crate) id: Option<String>,
    /// Go on showing events as they happen; without an id, those of the newest conversation
    #[arg(short, long)]
    pub(crate) follow: bool,
    /// Show what the model was sent for the request with this number, which the story gives
    #[arg(
        long,
        value_name = "SEQUENCE",
        requires = "id",
        conflicts_with = "follow"
    )]
    pub(crate) sent: Option<u64>,
    /// How many conversations to list
    #[arg(short = 'n', long, value_name = "N", default_value = "50", conflicts_with_all = ["id", "follow"])]
    pub(crate) limit: usize,
    /// Go on from the list that gave this as `next`
    #[arg(long, value_name = "NEXT", conflicts_with_all = ["id", "follow"])]
    pub(crate) after: Option<String>,
    /// List only those in this state
    #[arg(long, conflicts_with_all = ["id", "follow"])]
    #[arg(value_parser = PossibleValuesParser::new(["idle", "running", "awaiting_approval", "waiting"]).try_map(named::<conatus::ConversationState>))]
    pub(crate) state: Option<conatus::ConversationState>,
    #[command(flatten)]
    pub(crate) finding: Finding,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Export {
    /// The conversation
    pub(crate) id: String,
    /// Write to this new file, private to you, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// Hide the values of arguments and results that are named like secrets
    #[arg(long)]
    pub(crate) redact: bool,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Import {
    /// An export, or a folder of Agent Kit's conversations
    pub(crate) source: PathBuf,
    /// The agent that gets them [default: the one that an export names, or the project's main
    /// agent]
    #[arg(long, value_name = "A")]
    pub(crate) agent: Option<String>,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Replay {
    /// A conversation's id, or a file that `conatus export` wrote
    pub(crate) conversation: String,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct DeadLetters {
    #[command(subcommand)]
    pub(crate) action: Option<DeadLettersAction>,
    #[command(flatten)]
    pub(crate) finding: Finding,
    #[command(flatten)]
    pub(crate) place: Place,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Subcommand)]
pub(crate) enum DeadLettersAction {
    /// List them, newest first (the default)
    List,
    /// Show one, with its percept
    Show {
        /// The dead letter
        id: String,
    },
    /// Hand one or all to their agents again, in the host that runs now or the next one
    Retry {
        /// The dead letter
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Hand back all of them, oldest first
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Remove one for good
    Discard {
        /// The dead letter
        id: String,
    },
}

#[derive(Args)]
#[command(group(clap::ArgGroup::new("offer").required(true).multiple(true)))]
pub(crate) struct OfferMcp {
    #[command(flatten)]
    pub(crate) setup: Setup,
    /// Offer the tools that match this name or glob. May be repeated
    #[arg(long, value_name = "PATTERN", group = "offer")]
    pub(crate) tool: Vec<String>,
    /// Offer this agent as the tool ask_<name>. May be repeated
    #[arg(long, value_name = "A", group = "offer")]
    pub(crate) agent: Vec<String>,
}

impl Command {
    /// Whether standard output is one JSON value, so that a failure must be one too.
    pub(crate) fn prints_json(&self) -> bool {
        match self {
            Self::Check { output, .. }
            | Self::Reload { output, .. }
            | Self::Backtest(BacktestCommand { output, .. })
            | Self::Status(Status { output, .. })
            | Self::Usage(Usage { output, .. })
            | Self::Ask(Ask { output, .. })
            | Self::Tools(Tools { output, .. })
            | Self::Approvals(Approvals { output, .. })
            | Self::Log(Log { output, .. })
            | Self::Import(Import { output, .. })
            | Self::Replay(Replay { output, .. })
            | Self::DeadLetters(DeadLetters { output, .. }) => output.json,
            Self::Chat(chat) => chat.json,
            Self::Eval(eval) => eval.output.json,
            Self::FollowUps(follow_ups) => follow_ups.output.json,
            Self::Reset(one) | Self::Erase(one) => one.output.json,
            Self::Migrate(migrate) => migrate.output.json,
            Self::Notes(notes) => notes.output.json,
            _ => false,
        }
    }
}
