//! The context of one attempt, from its beginning to its commit or roll-back.

use std::fmt::Display;
use std::sync::Arc;

use super::StepLog;
use super::mail::Outgoing;
use crate::kernel::{AttemptEnd, DIRECT, EngineIndex, Instance, Kernel, Outcome};
use crate::percept::Shared;
use crate::record::inbox::STEPS;
use crate::store::{Batch, StoreError};
use crate::{Address, Cancel, Capability, EventState, Knowledge, Percept, Records};

/// What a handler can see and do during one attempt at one percept.
///
/// After a failure or a crash the handler runs again from the top, and gets back what it had
/// recorded: its [steps](Self::step), [tool calls](Self::call_tool), [asks](Self::ask),
/// [times](Self::now) and [random numbers](Self::random). So do any other I/O inside a step.
///
/// ```
/// use conatus_core::{Context, Percept, Result};
///
/// async fn greet(percept: &Percept, cx: &mut Context) -> Result {
///     let text = cx.step("read", (), async { Ok(tokio::fs::read_to_string("greeting.txt").await?) }).await?;
///     cx.knowledge().set("last topic", percept.topic().to_owned());
///     cx.reply(text);
///     Ok(())
/// }
/// ```
pub struct Context {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) knowledge: Knowledge,
    engine: EngineIndex,
    attempt: u32,
    /// Whether somebody was waiting for the answer when the attempt began.
    pub(crate) is_awaited: bool,
    pub(super) correlation: Option<String>,
    pub(super) outbox: Vec<Outgoing>,
    /// Agents that this worker has yet to hand to the scheduler. It does so as it fetches its next,
    /// under one lock.
    pub(crate) readied: Vec<Arc<Instance>>,
    pub(super) reply: Option<Shared>,
    pub(super) step_log: Option<Box<StepLog>>,
    items: Knowledge,
}

impl Context {
    /// The agent instance that is running.
    pub fn address(&self) -> &Address {
        &self.instance.address
    }

    /// The engine that the percept came through, unless it was sent straight to the agent.
    pub fn engine(&self) -> Option<&str> {
        self.kernel
            .engine_names
            .get(usize::from(self.engine))
            .map(String::as_str)
    }

    /// The item's id: 32 hex digits, the same in every attempt.
    pub fn item_id(&mut self) -> &str {
        &self.step_log().id
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// What this instance knows.
    pub fn knowledge(&mut self) -> &mut Knowledge {
        &mut self.knowledge
    }

    /// Scratch values that last for this attempt. A [`Capability`] can leave some here for the
    /// handler.
    pub fn items(&mut self) -> &mut Knowledge {
        &mut self.items
    }

    /// The host's capability of this type, if it has one.
    pub fn capability<C: Capability>(&self) -> Option<Arc<C>> {
        self.kernel.capabilities.get()
    }

    /// The host's records. What is read or changed through them is not a step: for that, use
    /// [`transact`](Self::transact).
    pub fn records(&self) -> &Records {
        &self.kernel.records
    }

    /// The signal that asks this attempt to stop, for a timeout, preemption or shutdown.
    ///
    /// After a timeout or shutdown the handler has 100 ms to clean up, and is then dropped.
    pub fn cancellation(&self) -> Cancel {
        self.instance.cancellation()
    }

    /// Logs a message through `tracing`, with the agent and the attempt.
    pub fn trace(&self, message: impl Display) {
        let correlation = self.correlation.as_deref();
        tracing::info!(target: "conatus::agent", agent = %self.address(), attempt = self.attempt, correlation, "{message}");
    }

    pub(crate) fn new(kernel: Arc<Kernel>, instance: Arc<Instance>) -> Self {
        Self {
            kernel,
            instance,
            knowledge: Knowledge::new(),
            engine: DIRECT,
            attempt: 0,
            is_awaited: false,
            correlation: None,
            outbox: Vec::new(),
            readied: Vec::new(),
            reply: None,
            step_log: None,
            items: Knowledge::new(),
        }
    }

    pub(crate) fn step_log(&mut self) -> &mut StepLog {
        self.step_log
            .get_or_insert_with(|| Box::new(StepLog::new(&self.kernel.records)))
    }

    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.step_log
            .as_ref()
            .is_some_and(|step_log| step_log.stored.is_some())
    }

    /// Whether what this handler sends must outlive the process.
    pub(super) fn sends_are_stored(&self) -> bool {
        self.is_stored() && self.records().is_lasting()
    }

    #[inline]
    pub(crate) fn has_step_log(&self) -> bool {
        self.step_log.is_some()
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.step_log
            .as_ref()
            .is_some_and(|step_log| step_log.has_steps())
    }

    /// How the item is counted, if its handler has said.
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.step_log.as_ref()?.outcome
    }

    /// Why the attempt cannot count, whatever its handler returned.
    #[inline]
    pub(crate) fn interruption(&mut self) -> Option<AttemptEnd> {
        self.step_log.as_mut()?.interruption()
    }

    #[inline]
    pub(crate) fn begin(
        &mut self,
        engine: EngineIndex,
        attempt: u32,
        percept: &Percept,
        step_log: Option<Box<StepLog>>,
    ) {
        self.engine = engine;
        self.attempt = attempt;
        self.step_log = step_log;
        if self.correlation.is_some() || percept.correlation().is_some() {
            self.correlation = percept.correlation().map(String::from);
        }
        self.items = Knowledge::new();
    }

    /// Whether the attempt's success must reach the store before it counts.
    #[inline]
    pub(crate) fn must_store(&self) -> bool {
        self.is_stored() || (self.knowledge.has_changes() && self.records().is_lasting())
    }

    /// Writes the knowledge changes, and for a stored percept the sends and the acknowledgement, in
    /// one batch.
    pub(crate) async fn store_commit(&mut self, percept: &Percept) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        if self.records().is_lasting() {
            self.knowledge
                .write_changes(&self.instance.address, &mut batch)?;
        }
        if let Some(step_log) = &self.step_log
            && let Some(stored) = &step_log.stored
        {
            stored.acknowledge(&step_log.id, Ok(self.reply.as_ref()), &mut batch)?;
            if let Some(entry) = stored.entry(percept, self.address()) {
                entry
                    .ended(EventState::Answered, self.records().clock().now())
                    .write(&mut batch)?;
            }
            if step_log.has_rows() {
                batch.delete_prefix(STEPS, format!("{}/", step_log.id));
            }
        }
        if self.sends_are_stored() {
            self.outbox
                .iter_mut()
                .try_for_each(|outgoing| outgoing.write(&self.kernel, &mut batch))?;
        }
        self.records().commit(batch).await
    }

    /// Lets the attempt take effect in memory, and returns its reply. The agents that it made ready
    /// are in `readied`.
    #[inline]
    pub(crate) fn commit(&mut self) -> Option<Shared> {
        self.knowledge.commit();
        self.step_log = None;
        if !self.outbox.is_empty() {
            self.post();
        }
        self.reply.take()
    }

    fn post(&mut self) {
        for outgoing in self.outbox.drain(..) {
            self.readied.extend(outgoing.post(&self.kernel));
        }
    }

    /// Undoes the attempt, and returns what it recorded.
    pub(crate) fn roll_back(&mut self) -> Option<Box<StepLog>> {
        self.knowledge.roll_back();
        for outgoing in self.outbox.drain(..) {
            outgoing.withdraw(&self.kernel);
        }
        self.reply = None;
        self.step_log.take().map(StepLog::rewound)
    }
}
