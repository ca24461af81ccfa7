//! The status: the account added up, and what is wrong in plain words.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Records;
use super::account::{AccountEntry, Totals, WaitingFor};
use crate::clock::elapsed;
use crate::event::{Ended, EventState, redact_json};
use crate::store::{Batch, StoreError, Table};

/// An event that has waited this long for its turn or for a busy model is a problem.
const LONG_WAIT: Duration = Duration::from_mins(15);
/// A trouble is over once it has not been met for this long.
const LINGER: Duration = Duration::from_secs(10);
/// How many entries of the account one status reads, so that a large backlog does not slow it.
const MOST_COUNTED: usize = 10_000;
const PROBES: Table = Table("probes");

/// Whether the agents are doing their work, and if not, why.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// Whether there is no problem.
    pub ok: bool,
    /// Whether the host is a dry run, in which only tools that read are run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// What is wrong, oldest first.
    pub problems: Vec<Problem>,
    /// The account by agent. Events to which no agent listens are under the empty name.
    pub agents: BTreeMap<String, AgentAccount>,
    /// When this process began to count the [`Totals`].
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub counted_since: Timestamp,
}

/// Something that keeps an agent from its work, or that a person should look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind, such as `model` or `dead_letters`.
    pub kind: String,
    /// The agent, if it is one agent's.
    pub agent: Option<String>,
    /// The conversation, if the message names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// What is wrong, as a sentence. It is redacted, as an event is.
    pub message: String,
    /// Since when.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
}

/// The events of one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentAccount {
    /// Those that wait now, by what they wait for.
    pub waiting: BTreeMap<WaitingFor, u64>,
    /// Those that are dead letters now.
    pub dead_letters: u64,
    /// Those that this process has closed.
    #[serde(flatten)]
    pub totals: Totals,
}

impl Problem {
    /// A problem that is no single agent's.
    pub fn new(kind: &str, message: impl Into<String>, since: Timestamp) -> Self {
        Self {
            kind: kind.into(),
            agent: None,
            conversation: None,
            message: message.into(),
            since,
        }
    }

    /// The problem of work that cannot go on for this error, and the subject under which it is
    /// reported.
    pub(crate) fn held_up(error: &StoreError, since: Timestamp) -> (&'static str, Self) {
        match error {
            StoreError::Newer(_) => (
                "newer",
                Self::new("newer_format", format!("Work is waiting: {error}"), since),
            ),
            StoreError::Failed(cause) => ("store", store_problem(cause, since)),
            _ => ("store", store_problem(&error.to_string(), since)),
        }
    }

    /// Makes it an agent's.
    #[must_use]
    pub fn of(self, agent: &str) -> Self {
        Self {
            agent: Some(agent.into()),
            ..self
        }
    }
}

impl Status {
    pub(crate) fn add(&mut self, mut problem: Problem) {
        redact_json(&mut problem.message);
        let place = self
            .problems
            .partition_point(|other| other.since <= problem.since);
        self.problems.insert(place, problem);
        self.ok = false;
    }
}

/// What this process has seen that is in no row.
pub(super) struct Observations {
    began: Timestamp,
    totals: Mutex<BTreeMap<String, Totals>>,
    /// By agent, the turns that have ended with an answer.
    answers: Mutex<BTreeMap<String, u64>>,
    /// By subject, with when each was last met.
    troubles: Mutex<BTreeMap<String, (Problem, Instant)>>,
    /// Since when no write has succeeded.
    store_failing_since: Mutex<Option<Timestamp>>,
}

impl Observations {
    pub(super) fn new(began: Timestamp) -> Self {
        Self {
            began,
            totals: Mutex::default(),
            answers: Mutex::default(),
            troubles: Mutex::default(),
            store_failing_since: Mutex::default(),
        }
    }

    /// Takes note of how a commit went, which was to end these entries.
    pub(super) fn note_commit(
        &self,
        result: &Result<(), StoreError>,
        ended: &[Ended],
        now: impl Fn() -> Timestamp,
    ) {
        match result {
            Ok(()) => {
                *self.store_failing_since.lock() = None;
                for entry in ended {
                    self.totals
                        .lock()
                        .entry(entry.agent.clone())
                        .or_default()
                        .add(entry);
                }
            }
            Err(StoreError::Failed(cause)) => {
                let since = *self.store_failing_since.lock().get_or_insert_with(now);
                self.note("store", store_problem(cause, since));
            }
            Err(_) => {}
        }
    }

    fn note(&self, subject: &str, mut problem: Problem) {
        let mut troubles = self.troubles.lock();
        troubles.retain(|_, (_, met)| met.elapsed() < LINGER);
        if let Some((earlier, _)) = troubles.get(subject) {
            problem.since = problem.since.min(earlier.since);
        }
        troubles.insert(subject.into(), (problem, Instant::now()));
    }
}

fn store_problem(cause: &str, since: Timestamp) -> Problem {
    Problem::new(
        "store",
        format!("The store is failing, so events are refused and work waits: {cause}"),
        since,
    )
}

/// The open entries of one agent that have one kind of problem.
struct Group {
    count: u64,
    since: Timestamp,
    latest: AccountEntry,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    DeadLetter,
    ModelDown,
    Slowed,
    LongWait,
    AgentGone,
}

impl Records {
    pub(super) fn count_answer(&self, agent: &str) {
        let mut answers = self.0.observations.answers.lock();
        *answers.entry(agent.into()).or_default() += 1;
    }

    /// The turns that an assistant has answered in this process, as a specialist too.
    pub(crate) fn answers_of(&self, agent: &str) -> u64 {
        let answers = self.0.observations.answers.lock();
        answers.get(agent).copied().unwrap_or_default()
    }

    /// Adds a problem to this process's [status](Self::status). It lasts while it is reported again,
    /// at least every few seconds, under the same subject.
    pub fn note_trouble(&self, subject: &str, problem: Problem) {
        self.0.observations.note(subject, problem);
    }

    /// The status as far as the records tell it. [`Host::status`](crate::Host::status) adds what a
    /// running host knows.
    pub async fn status(&self) -> Status {
        self.status_of_agents(|_| true).await
    }

    /// `exists` says whether there is an agent of a name to handle its events.
    pub(crate) async fn status_of_agents(&self, exists: impl Fn(&str) -> bool) -> Status {
        let observations = &self.0.observations;
        let now = self.clock().now();
        let mut status = Status {
            ok: true,
            dry_run: self.is_dry_run(),
            problems: Vec::new(),
            agents: BTreeMap::new(),
            counted_since: observations.began,
        };
        let mut groups: BTreeMap<(String, Trouble), Group> = BTreeMap::new();
        let read = self.visit_counted_entries(|entry| {
            let agent = entry.agent.clone().unwrap_or_default();
            let account = status.agents.entry(agent.clone()).or_default();
            account.dead_letters += u64::from(entry.state == EventState::DeadLetter);
            if let Some(waiting_for) = entry.waiting_for {
                *account.waiting.entry(waiting_for).or_default() += 1;
            }
            if let Some(trouble) = Trouble::of(&entry, exists(&agent), now) {
                let first = || Group {
                    count: 0,
                    since: entry.since,
                    latest: entry.clone(),
                };
                groups
                    .entry((agent, trouble))
                    .or_insert_with(first)
                    .add(entry);
            }
        });
        match read.await {
            Ok(None) => {}
            Ok(Some(problem)) => status.add(problem),
            Err(error) => {
                let (subject, problem) = Problem::held_up(&error, now);
                self.note_trouble(subject, problem);
            }
        }
        match self.consumer_problems().await {
            Ok(problems) => {
                for problem in problems {
                    status.add(problem);
                }
            }
            Err(error) => {
                let (subject, problem) = Problem::held_up(&error, now);
                self.note_trouble(subject, problem);
            }
        }
        for ((agent, trouble), group) in groups {
            status.add(group.problem(&agent, trouble));
        }
        for (agent, totals) in observations.totals.lock().iter() {
            status.agents.entry(agent.clone()).or_default().totals = totals.clone();
        }
        for (problem, _) in observations
            .troubles
            .lock()
            .values()
            .filter(|(_, met)| met.elapsed() < LINGER)
        {
            status.add(problem.clone());
        }
        status
    }

    /// Hands `visit` the open entries that a status counts. If there are more, that is a problem.
    async fn visit_counted_entries(
        &self,
        mut visit: impl FnMut(AccountEntry),
    ) -> Result<Option<Problem>, StoreError> {
        let mut oldest = self.clock().now();
        let mut dead_letters = HashSet::new();
        let read = self.visit_open_entries(MOST_COUNTED, |entry| {
            oldest = oldest.min(entry.since);
            dead_letters.extend(entry.dead_letter.clone());
            visit(entry);
        });
        if read.await? {
            return Ok(None);
        }
        // The backlog must not hide that there are dead letters.
        for entry in self.latest_dead_entries().await? {
            if dead_letters.insert(entry.dead_letter.clone().unwrap_or_default()) {
                visit(entry);
            }
        }
        let message = format!(
            "More than {MOST_COUNTED} events are waiting or are dead letters. The status reads no more than that, so \
             its counts are too low"
        );
        Ok(Some(Problem::new("backlog", message, oldest)))
    }

    /// Finds out whether the store takes writes, for a host that may have had nothing to write.
    pub(crate) async fn probe_store(&self) {
        let observations = &self.0.observations;
        let mut batch = Batch::default();
        // An empty batch costs no flush. It shows a store that is gone, but not that a full disk
        // has room again.
        if observations.store_failing_since.lock().is_some() {
            batch.put(
                PROBES,
                "status",
                self.clock().now().as_millisecond().to_string(),
            );
        }
        // The commit reports its own failure.
        let _ = self.commit(batch).await;
    }
}

impl Trouble {
    fn of(entry: &AccountEntry, agent_exists: bool, now: Timestamp) -> Option<Self> {
        if entry.state == EventState::DeadLetter {
            return Some(Self::DeadLetter);
        }
        match entry.waiting_for? {
            _ if !agent_exists => Some(Self::AgentGone),
            WaitingFor::Model if entry.detail.is_some() => Some(Self::ModelDown),
            WaitingFor::Time => Some(Self::Slowed),
            WaitingFor::Turn | WaitingFor::Model if elapsed(entry.since, now) >= LONG_WAIT => {
                Some(Self::LongWait)
            }
            _ => None,
        }
    }
}

impl Group {
    fn add(&mut self, entry: AccountEntry) {
        self.count += 1;
        self.since = self.since.min(entry.since);
        if entry.since > self.latest.since {
            self.latest = entry;
        }
    }

    fn problem(&self, agent: &str, trouble: Trouble) -> Problem {
        let count = self.count;
        let (events, are) = if count == 1 {
            ("event", "is")
        } else {
            ("events", "are")
        };
        let subject = format!("{count} {events} of `{agent}`");
        let detail = self.latest.detail.as_deref().unwrap_or_default();
        let (kind, message) = match trouble {
            Trouble::DeadLetter if count == 1 => (
                "dead_letters",
                format!("{subject} is a dead letter: {detail}"),
            ),
            Trouble::DeadLetter => (
                "dead_letters",
                format!("{subject} are dead letters. The latest: {detail}"),
            ),
            Trouble::ModelDown => (
                "model",
                format!("{subject} {are} waiting for a model that is failing: {detail}"),
            ),
            Trouble::Slowed => {
                let conversation = self.latest.conversation.as_deref().unwrap_or_default();
                let why = format!(
                    "the conversation {conversation} keeps waking, and has had its turns for the hour"
                );
                ("slowed", format!("{subject} {are} being slowed: {why}"))
            }
            Trouble::LongWait => (
                "backlog",
                format!("{subject} {are} still without an answer after 15 minutes"),
            ),
            Trouble::AgentGone => (
                "agent_gone",
                format!("{subject} {are} waiting, and this host has no such agent"),
            ),
        };
        let conversation = self.latest.conversation.clone();
        Problem {
            conversation: conversation.filter(|_| trouble == Trouble::Slowed),
            ..Problem::new(kind, message, self.since).of(agent)
        }
    }
}
