//! What is kept of one item from attempt to attempt: its recorded steps, and its rows.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::attempt_end::AttemptEnd;
use super::stats::ItemOutcome;
use crate::event::Arrival;
use crate::record::inbox::{Answer, INBOX, InboxRow, RUNS, Run, STEPS, Step, write_answer};
use crate::store::{Batch, Scan, StoreError, decode, encode};
use crate::{AccountEntry, Address, Clock, Percept, Records};

/// What is remembered of one item from attempt to attempt. An in-memory item has one only if it
/// needs one.
pub(crate) struct StepLog {
    pub(crate) id: String,
    pub(crate) stored: Option<Stored>,
    /// How the item is counted when its handler succeeds, if not as a success.
    pub(crate) outcome: Option<ItemOutcome>,
    record: Option<Box<Recorded>>,
}

#[derive(Default)]
struct Recorded {
    steps: BTreeMap<u32, Step>,
    times: Vec<Timestamp>,
    /// What the store does not have yet.
    unsaved: Vec<u32>,
    saved_times: usize,
    execution: Execution,
}

/// How far the running attempt has got.
#[derive(Default)]
struct Execution {
    next_step: u32,
    next_time: usize,
    random: Option<fastrand::Rng>,
    interruption: Option<AttemptEnd>,
}

impl StepLog {
    pub(crate) fn new(records: &Records) -> Self {
        Self {
            id: records.new_id(),
            stored: None,
            outcome: None,
            record: None,
        }
    }

    pub(crate) fn stored(id: String, stored: Stored) -> Self {
        Self {
            id,
            stored: Some(stored),
            outcome: None,
            record: None,
        }
    }

    fn record(&mut self) -> &mut Recorded {
        self.record.get_or_insert_default()
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.record
            .as_ref()
            .is_some_and(|record| !record.steps.is_empty())
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.record.is_some()
    }

    pub(crate) fn interruption(&mut self) -> Option<AttemptEnd> {
        self.record.as_mut()?.execution.interruption.take()
    }

    pub(crate) fn rewound(mut self: Box<Self>) -> Box<Self> {
        if let Some(record) = &mut self.record {
            record.execution = Execution::default();
        }
        self
    }

    /// Adds what the store has to what is in memory.
    pub(crate) async fn load(&mut self, records: &Records) -> Result<(), StoreError> {
        let prefix = format!("{}/", self.id);
        let mut times = Vec::new();
        for (key, row) in records.store().scan(STEPS, Scan::prefix(&prefix)).await? {
            match key
                .strip_prefix(&prefix)
                .and_then(|rest| rest.strip_prefix('s')?.parse().ok())
            {
                Some(index) => {
                    self.record().steps.entry(index).or_insert(decode(&row)?);
                }
                None => times.extend(decode::<Vec<Timestamp>>(&row)?),
            }
        }
        if !times.is_empty() && times.len() >= self.record().times.len() {
            self.record().saved_times = times.len();
            self.record().times = times;
        }
        Ok(())
    }

    /// Frees what [`load`](Self::load) can bring back.
    pub(crate) fn unload(&mut self) {
        self.record = None;
    }

    /// Adds to `batch` what the store lacks. Call [`saved`](Self::saved) once that is committed.
    pub(crate) fn write_unsaved(&self, batch: &mut Batch) -> Result<(), StoreError> {
        let Some(record) = &self.record else {
            return Ok(());
        };
        for (index, step) in record
            .unsaved
            .iter()
            .filter_map(|index| record.steps.get_key_value(index))
        {
            self.write_step(*index, step, batch)?;
        }
        if let Some(times) = record
            .times
            .get(record.saved_times..)
            .filter(|times| !times.is_empty())
        {
            batch.put(
                STEPS,
                format!("{}/t{:012}", self.id, record.saved_times),
                encode(&times)?,
            );
        }
        Ok(())
    }

    pub(crate) fn write_step(
        &self,
        index: u32,
        step: &Step,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        batch.put(STEPS, format!("{}/s{index:06}", self.id), encode(step)?);
        Ok(())
    }

    pub(crate) fn saved(&mut self) {
        let record = self.record();
        record.unsaved.clear();
        record.saved_times = record.times.len();
    }

    /// Says in `batch` that the handler has recorded something, so that a crash does not count
    /// against its percept.
    pub(crate) fn note_progress(&mut self, batch: &mut Batch) -> Result<(), StoreError> {
        if let Some(stored) = self.stored.as_mut().filter(|stored| !stored.run.progress) {
            stored.run = Run {
                progress: true,
                crashes: 0,
                suspected: 0,
                ..stored.run
            };
            stored.running_alone = None;
            batch.put(RUNS, &stored.key, encode(&stored.run)?);
        }
        Ok(())
    }

    /// Takes the next place among the steps of this attempt, and gives what an earlier attempt
    /// recorded there.
    pub(crate) fn next_step(&mut self) -> (u32, Option<&Step>) {
        let record = self.record();
        let index = record.execution.next_step;
        record.execution.next_step = index.saturating_add(1);
        (index, record.steps.get(&index))
    }

    /// Puts a step in memory, and returns what was in its place.
    pub(crate) fn remember(&mut self, index: u32, step: Step) -> Option<Step> {
        let record = self.record();
        record.unsaved.push(index);
        record.steps.insert(index, step)
    }

    /// Undoes [`remember`](Self::remember), which returned `before`.
    pub(crate) fn restore(&mut self, index: u32, before: Option<Step>) {
        let steps = &mut self.record().steps;
        match before {
            Some(before) => steps.insert(index, before),
            None => steps.remove(&index),
        };
    }

    /// The next reading of the time: the one that an earlier attempt got, or else `clock`'s.
    pub(crate) fn next_time(&mut self, clock: Clock) -> Timestamp {
        let record = self.record();
        let index = record.execution.next_time;
        record.execution.next_time += 1;
        if let Some(time) = record.times.get(index) {
            return *time;
        }
        let now = clock.now();
        record.times.push(now);
        now
    }

    /// This attempt's generator, seeded from the item's id.
    pub(crate) fn random(&mut self) -> &mut fastrand::Rng {
        let seed = self.id.bytes().fold(0_u64, |seed, digit| {
            seed.wrapping_mul(0x0100_0000_01b3) ^ u64::from(digit)
        });
        let random = &mut self.record().execution.random;
        random.get_or_insert_with(|| fastrand::Rng::with_seed(seed))
    }

    /// Decides how the attempt ends, unless that is decided already.
    pub(crate) fn interrupt(&mut self, end: AttemptEnd) {
        self.record().execution.interruption.get_or_insert(end);
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.record
            .as_ref()
            .is_some_and(|record| record.execution.interruption.is_some())
    }
}

/// What the kernel keeps in memory of a stored percept.
#[derive(Default)]
pub(crate) struct Stored {
    /// The key of its row.
    pub(crate) key: String,
    pub(crate) run: Run,
    /// The store may hold steps of it.
    pub(crate) begun: bool,
    /// Its answer is to be stored.
    pub(crate) asked: bool,
    /// It is suspected of a crash and is being tried alone, until this is dropped.
    pub(crate) running_alone: Option<oneshot::Sender<()>>,
    /// Its place in the account, while the kernel keeps the entry.
    pub(crate) arrival: Option<Arrival>,
    /// About how many bytes its payload has.
    pub(crate) size: usize,
    /// Held while a large payload is in memory.
    pub(crate) memory: Option<OwnedSemaphorePermit>,
}

impl Stored {
    /// What is kept of a stored percept that has been read from the row `key`.
    pub(crate) fn of(inbox_row: &InboxRow, key: String, run: Run, begun: bool) -> Self {
        let size = inbox_row.percept.stored_size();
        Self {
            key,
            run,
            begun,
            asked: inbox_row.asked,
            arrival: inbox_row.arrival.clone(),
            size,
            ..Self::default()
        }
    }

    /// Its entry in the account, if the kernel keeps one.
    pub(crate) fn entry(&self, percept: &Percept, to: &Address) -> Option<AccountEntry> {
        Some(AccountEntry::of(
            percept,
            Some(to.agent()),
            self.arrival.as_ref()?,
        ))
    }

    /// Adds to `batch` that the stored percept `id` has been dealt with, with this answer.
    pub(crate) fn acknowledge(
        &self,
        id: &str,
        answer: Answer<'_>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        batch.delete(INBOX, &self.key).delete(RUNS, &self.key);
        if self.asked {
            write_answer(id, answer, batch)
        } else {
            Ok(())
        }
    }
}
