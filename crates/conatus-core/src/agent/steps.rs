//! Recorded steps: what a handler gets back, instead of doing again, when it runs a second time.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::digest::digest;
use crate::kernel::{AttemptEnd, Outcome, Stored};
use crate::record::inbox::{RUNS, Run, STEPS, Step, StepState, encode_bounded};
use crate::store::{Batch, Scan, StoreError, decode, encode};
use crate::{Context, Error, Records, Result, Transaction};

/// The most steps that the handling of one percept may take.
const MOST_STEPS: u32 = 100_000;

/// What is remembered of one item from attempt to attempt. An in-memory item has one only if it
/// needs one.
pub(crate) struct StepLog {
    pub(crate) id: String,
    pub(crate) stored: Option<Stored>,
    /// How the item is counted when its handler succeeds, if not as a success.
    pub(crate) outcome: Option<Outcome>,
    record: Option<Box<Record>>,
}

#[derive(Default)]
struct Record {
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

/// The place of one step, and what an earlier attempt recorded there.
pub(crate) struct Slot {
    pub(super) index: u32,
    name: String,
    input: String,
    pub(super) recorded: Option<StepState>,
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

    fn record(&mut self) -> &mut Record {
        self.record.get_or_insert_default()
    }

    pub(super) fn has_steps(&self) -> bool {
        self.record
            .as_ref()
            .is_some_and(|record| !record.steps.is_empty())
    }

    pub(super) fn has_rows(&self) -> bool {
        self.record.is_some()
    }

    pub(super) fn interruption(&mut self) -> Option<AttemptEnd> {
        self.record.as_mut()?.execution.interruption.take()
    }

    pub(super) fn rewound(mut self: Box<Self>) -> Box<Self> {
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

    fn saved(&mut self) {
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
}

impl Context {
    /// Does a named piece of I/O once, and records its result.
    ///
    /// When the handler runs again, a step that succeeded returns its result without `work` being
    /// run, and one that failed runs again. So does one that a crash cut short: make `work` safe to
    /// repeat, or use [`call_tool`](Self::call_tool). If the step at this place had another name or
    /// `input`, the percept fails for good.
    pub async fn step<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        input: impl Serialize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let slot = self.slot(name, input)?;
        if let Some(result) = self.recorded(&slot) {
            return result;
        }
        let value = work.await?;
        self.record_value(&slot, &value, Batch::default()).await?;
        Ok(value)
    }

    /// Takes one step for each input, all at once, and returns the results in the order of the
    /// inputs.
    ///
    /// Each is recorded as it finishes. If some fail, the rest still finish, and the error is the
    /// earliest input's.
    pub async fn steps<
        I: Serialize,
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    >(
        &mut self,
        name: &str,
        inputs: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> F,
    ) -> Result<Vec<T>> {
        let mut results = BTreeMap::new();
        let mut running = FuturesUnordered::new();
        for input in inputs {
            let slot = self.slot(name, &input)?;
            match self.recorded(&slot) {
                Some(result) => {
                    results.insert(slot.index, result);
                }
                None => running.push(futures_util::FutureExt::map(work(input), |result| {
                    (slot, result)
                })),
            }
        }
        while let Some((slot, result)) = running.next().await {
            if let Ok(value) = &result {
                self.record_value(&slot, value, Batch::default()).await?;
            }
            results.insert(slot.index, result);
        }
        results.into_values().collect()
    }

    /// The time of day. When the handler runs again, each call gives what it gave before.
    pub fn now(&mut self) -> Timestamp {
        let clock = self.records().clock();
        let record = self.step_log().record();
        let now = record
            .times
            .get(record.execution.next_time)
            .copied()
            .unwrap_or_else(|| {
                record.times.push(clock.now());
                record.times[record.times.len() - 1]
            });
        record.execution.next_time += 1;
        now
    }

    /// A generator seeded from the item's id, so that every attempt draws the same numbers. It is
    /// not for secrets.
    pub fn random(&mut self) -> &mut fastrand::Rng {
        let step_log = self.step_log();
        let seed = step_log.id.bytes().fold(0_u64, |seed, digit| {
            seed.wrapping_mul(0x0100_0000_01b3) ^ u64::from(digit)
        });
        step_log
            .record()
            .execution
            .random
            .get_or_insert_with(|| fastrand::Rng::with_seed(seed))
    }

    /// Waits. It is an error if the attempt is cancelled meanwhile. For a long wait, use
    /// [`send_after`](Self::send_after).
    pub async fn sleep(&mut self, duration: Duration) -> Result {
        let cancel = self.cancellation();
        match tokio::time::timeout(duration, cancel.cancelled()).await {
            Ok(reason) => Err(Error::msg(format_args!(
                "the wait was cancelled: {reason:?}"
            ))),
            Err(_) => Ok(()),
        }
    }

    /// A step that reads and changes [tables](crate::TypedTable) and sends percepts, in the same
    /// commit that records it. So it takes effect exactly once, however often the handler runs.
    ///
    /// It takes effect at once, and stays even if the handler then fails. A store that fails holds
    /// the percept up, and costs it no attempt. See [`Transaction`] for how `change` is run.
    pub async fn transact<T, F>(
        &mut self,
        name: &str,
        input: impl Serialize,
        change: impl Fn(Transaction) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let slot = self.slot(name, input)?;
        if let Some(result) = self.recorded(&slot) {
            return result;
        }
        let records = self.records().clone();
        loop {
            let (value, batch) = match records.draft(&change).await {
                Ok(drafted) => drafted,
                Err(error) => match error.downcast_ref::<StoreError>() {
                    Some(cause) => return Err(self.interrupt(cause.clone().into())),
                    None => return Err(error),
                },
            };
            if self.record_value(&slot, &value, batch).await? {
                return Ok(value);
            }
        }
    }

    /// Takes the next place among the steps.
    pub(super) fn slot(&mut self, name: &str, input: impl Serialize) -> Result<Slot> {
        let input = fingerprint(input).map_err(|error| self.fail_for_good(error))?;
        let record = self.step_log().record();
        let index = record.execution.next_step;
        record.execution.next_step = index.saturating_add(1);
        if record.execution.interruption.is_some() {
            return Err(Error::msg(
                "this attempt has been interrupted, and takes no more steps",
            ));
        }
        let problem = match record.steps.get(&index) {
            _ if index >= MOST_STEPS => "one percept takes at most 100,000 steps".into(),
            Some(step) if step.name != name => format!(
                "step {index} was `{}` before, and is now `{name}`",
                step.name
            ),
            Some(step) if step.input != input => {
                format!("step {index}, `{name}`, had another input before")
            }
            step => {
                return Ok(Slot {
                    index,
                    name: name.into(),
                    input,
                    recorded: step.map(|step| step.state.clone()),
                });
            }
        };
        Err(self.fail_for_good(problem))
    }

    pub(super) fn recorded<T: DeserializeOwned>(&mut self, slot: &Slot) -> Option<Result<T>> {
        let Some(StepState::Done(value)) = &slot.recorded else {
            return None;
        };
        let changed = |cause| {
            format!(
                "the recorded result of the step `{}` is of another type: {cause}",
                slot.name
            )
        };
        Some(T::deserialize(value).map_err(|cause| self.fail_for_good(changed(cause))))
    }

    pub(super) fn record_value(
        &mut self,
        slot: &Slot,
        value: &impl Serialize,
        batch: Batch,
    ) -> crate::BoxFuture<'_, Result<bool>> {
        let step = serde_json::to_value(value).map(|value| slot.step(StepState::Done(value)));
        let index = slot.index;
        Box::pin(async move {
            let step = step.map_err(|error| self.fail_for_good(error))?;
            self.record(index, step, batch).await
        })
    }

    /// Records a step, and commits it with `batch` if the percept is stored. Returns `false` after
    /// a conflict.
    pub(super) async fn record(
        &mut self,
        index: u32,
        step: Step,
        mut batch: Batch,
    ) -> Result<bool> {
        let takes_effect_here = !batch.writes.is_empty();
        let stored = self.is_stored();
        if stored {
            encode_bounded(&step).map_err(|error| self.interrupt(error.into()))?;
        }
        // What has happened already stays in memory even if the store fails, so that it is not done
        // again.
        let happened = !takes_effect_here && !matches!(step.state, StepState::Started(_));
        let before = self.remember(index, step);
        let step_log = self.step_log();
        let run = step_log.stored.as_ref().map(|stored| stored.run);
        let mut result = if stored {
            step_log
                .note_progress(&mut batch)
                .and(step_log.write_unsaved(&mut batch))
        } else {
            Ok(())
        };
        if result.is_ok() && !batch.writes.is_empty() {
            result = self.records().commit(batch).await;
        }
        let step_log = self.step_log();
        let Err(error) = result else {
            if stored {
                step_log.saved();
            }
            return Ok(true);
        };
        if let (Some(stored), Some(run)) = (&mut step_log.stored, run) {
            stored.run = run;
        }
        match before {
            _ if happened => {}
            Some(before) => {
                step_log.record().steps.insert(index, before);
            }
            None => {
                step_log.record().steps.remove(&index);
            }
        }
        if matches!(error, StoreError::Conflict) {
            Ok(false)
        } else {
            Err(self.interrupt(error.into()))
        }
    }

    /// Puts a step in memory, and returns what was in its place.
    fn remember(&mut self, index: u32, step: Step) -> Option<Step> {
        let record = self.step_log().record();
        record.unsaved.push(index);
        record.steps.insert(index, step)
    }

    /// Makes the attempt end in this way, even if the handler swallows the error that this returns.
    pub(crate) fn interrupt(&mut self, ending: AttemptEnd) -> Error {
        let error = match &ending {
            AttemptEnd::Failed(error) => Error::msg(error),
            AttemptEnd::Stalled(error) => Error::msg(error),
            AttemptEnd::Suspended => {
                Error::msg("the host is stopping, and its next start makes the call")
            }
            _ => Error::msg("the call waits for a person's approval"),
        };
        self.step_log()
            .record()
            .execution
            .interruption
            .get_or_insert(ending);
        error
    }

    fn fail_for_good(&mut self, problem: impl std::fmt::Display) -> Error {
        self.interrupt(AttemptEnd::Failed(Error::msg(problem).permanent()))
    }
}

impl Slot {
    pub(super) fn step(&self, state: StepState) -> Step {
        Step {
            name: self.name.clone(),
            input: self.input.clone(),
            state,
        }
    }
}

/// A hash that does not depend on the order of a map's keys.
fn fingerprint(input: impl Serialize) -> serde_json::Result<String> {
    let mut value: Value = serde_json::to_value(input)?;
    value.sort_all_objects();
    Ok(digest(serde_json::to_vec(&value)?, 16))
}
