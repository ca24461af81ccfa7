//! Committing. The batches that gather during one transaction go together into the next, so they
//! keep their order and share one flush.
//!
//! A transaction takes two round trips: it locks and reads what its batches expect, and then writes
//! what those that hold add up to. It locks only the rows that it touches.

mod changes;
mod reading;
mod statements;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use conatus_core::store::{Batch, Entry, StoreError, Table, WakeRequest, Write, encode};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use self::changes::Changes;
use self::reading::Before;
use crate::database::{Database, statement};
use crate::error::Fault;
use crate::search::tokens;

/// A group takes no further batch once it has this many bytes, or this many changes.
const GROUP_BYTES: usize = 8 << 20;
const GROUP_WRITES: usize = 4096;

/// How long a group is tried while other transactions get in its way.
const LONGEST_CONTENTION: Duration = Duration::from_secs(30);
/// How often a group is tried on a new connection after it has lost one.
const MOST_RECONNECTS: u32 = 2;
/// How long the answer to a commit is sought. The row that has it is kept for much longer.
const LONGEST_DOUBT: Duration = Duration::from_mins(10);
const PAUSE_IN_DOUBT: Duration = Duration::from_millis(200);

/// Changes nothing if this group has been committed. If it is still being committed on a connection
/// that was lost, this waits for the outcome.
const NUMBER_GROUP: &str = "
    INSERT INTO writers VALUES ($1, $2, now())
    ON CONFLICT (id) DO UPDATE SET latest = $2, at = now() WHERE writers.latest < $2
    RETURNING id";

/// A transaction that notifies holds one lock for the whole server until it is on disk, so this
/// comes after the commit.
pub(crate) const NOTIFY: &str = "SELECT pg_notify(current_schema(), '')";

/// A batch that is ready to be written.
pub(crate) struct Commit {
    batch: Batch,
    /// For each event of the batch, its JSON and the tokens that find it.
    events: Vec<(String, Option<String>)>,
    /// For each row that it puts, what search knows of it, unless that depends on a stored row.
    entries: Vec<Option<Indexed>>,
    requests: Vec<WakeRequest>,
}

/// A row's entry, if it has one, with its tokens in place of its text.
#[derive(Clone)]
struct Indexed(Option<Entry>);

impl Indexed {
    fn of(table: Table, row: &str, companion: Option<&str>) -> Self {
        let entry = Entry::is_kept_for(table.0).then(|| Entry::of(table.0, row, companion));
        Self(entry.flatten().map(|entry| Entry {
            text: tokens(&entry.text),
            ..entry
        }))
    }
}

pub(crate) struct Queued(
    pub(crate) Commit,
    pub(crate) oneshot::Sender<Result<(), StoreError>>,
);

impl Commit {
    /// The slow work is done here, on the caller's thread and before any row is locked.
    pub(crate) fn new(batch: Batch, requests: Vec<WakeRequest>) -> Result<Self, StoreError> {
        let rows = batch.writes.iter().filter_map(|write| match write {
            Write::Put { table, key, value } => Some(((*table, key.as_str()), value.as_str())),
            _ => None,
        });
        let rows: HashMap<_, _> = rows.collect();
        let mut events = Vec::new();
        let mut entries = Vec::new();
        for write in &batch.writes {
            if let Write::Put { table, key, value } = write {
                let companion = match Entry::companion_table(table.0) {
                    Some(companions) => rows.get(&(companions, &**key)).copied().map(Some),
                    None => Some(None),
                };
                entries.push(companion.map(|companion| Indexed::of(*table, value, companion)));
            }
            if let Write::Append(event) = write {
                let companion = event.companion_row();
                let companion =
                    companion.and_then(|(table, key)| rows.get(&(table, &*key)).copied());
                let text = event.searchable_text(companion);
                events.push((encode(event)?, text.as_deref().map(tokens)));
            }
        }
        Ok(Self {
            batch,
            events,
            entries,
            requests,
        })
    }

    fn is_empty(&self) -> bool {
        self.batch.writes.is_empty() && self.requests.is_empty()
    }

    fn bytes(&self) -> usize {
        let rows = self.batch.writes.iter().map(|write| match write {
            Write::Put { value, .. } => value.len(),
            _ => 0,
        });
        let events = self.events.iter().map(|(json, _)| json.len());
        let sent = self.requests.iter().flat_map(|request| &request.row);
        rows.chain(events).chain(sent.map(|row| row.2.len())).sum()
    }

    /// Only the server knows which event is the last after this, so it ends its group.
    fn forgets(&self) -> bool {
        let forgets = |write: &Write| matches!(write, Write::Forget { .. });
        self.batch.writes.iter().any(forgets)
    }
}

/// Commits what is queued, until the queue is closed and empty.
pub(crate) async fn serve(database: Arc<Database>, queue: mpsc::UnboundedReceiver<Queued>) {
    let mut writer = Writer {
        database,
        queue,
        number: 0,
        in_doubt: None,
    };
    while let Some(first) = writer.queue.recv().await {
        let (group, answers) = writer.gather(first);
        let outcome = writer.commit(&group).await;
        for (place, answer) in answers.into_iter().enumerate() {
            let _ = answer.send(match &outcome {
                Ok(held) if held[place] => Ok(()),
                Ok(_) => Err(StoreError::Conflict),
                Err(error) => Err(error.clone()),
            });
        }
    }
}

struct Writer {
    database: Arc<Database>,
    queue: mpsc::UnboundedReceiver<Queued>,
    /// The number of the group that is being committed.
    number: i64,
    /// Which of its batches held, from when its commit is sent until the outcome is known.
    in_doubt: Option<Vec<bool>>,
}

type Answers = Vec<oneshot::Sender<Result<(), StoreError>>>;

impl Writer {
    fn gather(&mut self, first: Queued) -> (Vec<Commit>, Answers) {
        let mut group = Vec::new();
        let mut answers = Vec::new();
        let mut bytes = 0;
        let mut writes = 0;
        let mut next = Some(first);
        while let Some(Queued(commit, answer)) = next {
            bytes += commit.bytes();
            writes += commit.batch.writes.len() + commit.requests.len();
            let is_last = bytes >= GROUP_BYTES || writes >= GROUP_WRITES || commit.forgets();
            group.push(commit);
            answers.push(answer);
            next = if is_last {
                None
            } else {
                self.queue.try_recv().ok()
            };
        }
        (group, answers)
    }

    /// Says which of the batches held, and so took effect.
    async fn commit(&mut self, group: &[Commit]) -> Result<Vec<bool>, StoreError> {
        if group.iter().all(Commit::is_empty) {
            // Such a batch only asks whether the earlier ones are through and the server answers.
            self.database.read(&[statement!("SELECT 1")]).await?;
            return Ok(vec![true; group.len()]);
        }
        self.number += 1;
        self.in_doubt = None;
        let began = Instant::now();
        let mut reconnects = 0;
        loop {
            let fault = match self.attempt(group).await {
                Ok(held) => return Ok(held),
                Err(fault) => fault,
            };
            tracing::debug!(%fault, "a commit is not through");
            match fault {
                Fault::Contended(_) if began.elapsed() < LONGEST_CONTENTION => {
                    sleep(Duration::from_millis(fastrand::u64(..10))).await;
                }
                Fault::Unreachable(_) if reconnects < MOST_RECONNECTS => reconnects += 1,
                _ if self.in_doubt.is_none() => return Err(fault.into()),
                _ if began.elapsed() >= LONGEST_DOUBT => {
                    let doubt = "so it is not known whether a change was stored";
                    return Err(StoreError::Failed(format!("{fault}, {doubt}")));
                }
                _ => {
                    // Those behind it were never sent, and their senders should not have to wait.
                    while let Ok(Queued(_, answer)) = self.queue.try_recv() {
                        let _ = answer.send(Err(fault.clone().into()));
                    }
                    sleep(PAUSE_IN_DOUBT).await;
                }
            }
        }
    }

    async fn attempt(&mut self, group: &[Commit]) -> Result<Vec<bool>, Fault> {
        let mut connection = self.database.connection().await?;
        let mut before = Before::wanted_by(group);
        let mut statements = vec![
            statement!("BEGIN"),
            statement!(NUMBER_GROUP, self.database.id, self.number),
        ];
        statements.extend(before.statements());
        let mut results = connection.send(&statements).await?.into_iter().skip(1);
        let is_new = results.next().is_some_and(|rows| !rows.is_empty());
        if let Some(held) = self.in_doubt.take().filter(|_| !is_new) {
            return Ok(held);
        }
        before.take_in(results);

        let mut changes = Changes::after(before);
        let held = Vec::from_iter(group.iter().map(|commit| changes.add(commit)));
        let mut statements = changes.statements();
        statements.push(statement!("COMMIT"));
        if !changes.wakes.is_empty() {
            statements.push(statement!(NOTIFY));
        }
        self.in_doubt = Some(held.clone());
        match connection.finish(&statements).await {
            // The server can refuse every write, as when its disk is full, and then the question
            // whether this one took effect too. Reading still tells.
            Err(fault @ Fault::Refused(_)) if !self.is_committed().await? => {
                self.in_doubt = None;
                Err(fault)
            }
            finished => finished.map(|_| held),
        }
    }

    /// For a group whose transaction the server has ended.
    async fn is_committed(&self) -> Result<bool, Fault> {
        let sql = "SELECT FROM writers WHERE id = $1 AND latest = $2";
        let look = [statement!(sql, self.database.id, self.number)];
        Ok(self.database.run(&look).await?.concat().len() == 1)
    }
}
