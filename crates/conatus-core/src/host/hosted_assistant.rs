//! An assistant as an agent in a host: keyed by conversation, with its progress in events rather
//! than in steps.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::assistant::{Driver, Handler, HostedForm, Taken};
use crate::digest::digest;
use crate::event::{Arrival, Input, SetAside, StopReason, Trigger, untrusted};
use crate::kernel::{self, Behaviour, Conversational, ItemOutcome};
use crate::model::Message;
use crate::record::check_id;
use crate::record::inbox::WAKE;
use crate::store::{Batch, StoreError};
use crate::turn::{self, TurnEnd};
use crate::{
    Address, Agent, Assistant, BoxFuture, Context, Conversation, Error, Kind, Percept, Refused,
    Result, TurnError, TurnResult,
};

/// How long an event waits in its mailbox while its conversation's backlog is full.
const NO_ROOM: Duration = Duration::from_secs(5);

/// One assistant of a host. It is set once the host has its records, before any percept is taken.
#[derive(Default)]
pub(super) struct Hosted(pub(super) Arc<HostedForm>);

/// The agent for one conversation, or without a key for the ticks.
pub(super) struct AssistantInstance {
    pub(super) hosted: Arc<Hosted>,
    /// Keeps the history in memory between turns.
    pub(super) kept: Option<Conversation>,
}

impl Hosted {
    /// The conversation of an item. One without a key gets its own, and the same one after a crash.
    fn open(&self, address: &Address, item: &str) -> Result<Conversation, TurnError> {
        let assistant = self.0.get().ok_or(Refused::Stopped)?;
        match address.key() {
            Some(key) if check_id(key).is_err() => assistant.open(&assistant.conversation_id(key)),
            key => assistant.open(key.unwrap_or(item)),
        }
    }

    /// Fails the turn that an item was running, and says whether the conversation accounts for the
    /// item.
    async fn fail(
        &self,
        address: &Address,
        item: &str,
        is_wake: bool,
        reason: &str,
    ) -> Result<bool, TurnError> {
        let conversation = self.open(address, item)?;
        let mut journal = conversation.lock().await?;
        let origin = journal.machine.origin_of(item);
        let was_driving = (is_wake || origin.is_some()) && !journal.is_paused();
        let is_failed = journal
            .machine
            .turn
            .as_ref()
            .is_some_and(|turn| was_driving || origin == Some(turn.origin));
        if is_failed {
            journal.wake_for_backlog()?;
            journal
                .abandon(&TurnEnd::new(StopReason::Failed, reason))
                .await?;
        }
        let machine = &journal.machine;
        if is_wake {
            return Ok(is_failed
                && machine
                    .outcome
                    .as_ref()
                    .is_some_and(|outcome| outcome.dead_letter));
        }
        let has_ended = machine.outcome_of(item).is_some_and(is_accounted);
        Ok(has_ended || machine.origin_of(item).is_some())
    }
}

/// Whether the end of a turn closed the entry of its event, or made a dead letter of it. Format 1
/// did neither.
fn is_accounted(outcome: &turn::TurnOutcome) -> bool {
    outcome.dead_letter
        || (outcome.has_entry && counted_as(outcome.stop_reason) != ItemOutcome::Failed)
}

fn counted_as(reason: StopReason) -> ItemOutcome {
    match reason {
        StopReason::FinalAnswer => ItemOutcome::Succeeded,
        StopReason::AwaitingApproval => ItemOutcome::Waiting,
        StopReason::Cancelled => ItemOutcome::Cancelled,
        StopReason::MaxRounds
        | StopReason::ToolCallLimit
        | StopReason::Budget
        | StopReason::Failed => ItemOutcome::Failed,
    }
}

impl Conversational for Hosted {
    fn key(&self, percept: &Percept) -> Option<String> {
        let assistant = self.0.get()?;
        match percept.key() {
            Some(key) => Some(assistant.conversation_id(key)),
            None => (percept.kind() != Kind::Tick).then(|| assistant.records().new_id()),
        }
    }

    fn give_up<'a>(
        &'a self,
        address: &'a Address,
        item: &'a str,
        percept: &'a Percept,
        reason: &'a str,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(async move {
            match self
                .fail(address, item, percept.topic() == WAKE, reason)
                .await
            {
                Err(TurnError::Store(error)) if !matches!(error, StoreError::Invalid(_)) => {
                    Err(error)
                }
                // A conversation that cannot be opened has nothing of the item.
                accounted => Ok(accounted.unwrap_or(false)),
            }
        })
    }
}

/// What has become of a percept when its handler ends.
struct Handled {
    result: Option<TurnResult>,
    outcome: ItemOutcome,
    /// Whether the conversation keeps its entry in the account.
    is_accounted: bool,
}

impl Agent for AssistantInstance {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let _in_use = self.follow_reloads(cx)?;
        // The topics `WAKE` and `MESSAGE` steer the conversation. An outside sender can choose any
        // topic, and always comes through an engine, so only a direct send may use them.
        let own_topic = Some(percept.topic()).filter(|_| cx.engine().is_none());
        // The sender of a message reads a failure in the answer. Any other failure must be a dead
        // letter.
        let is_told = cx.is_awaited && own_topic == Some(Trigger::MESSAGE);
        let Handled {
            result,
            outcome,
            is_accounted,
        } = match self.converse(percept, own_topic, cx).await {
            Ok(Some(handled)) => handled,
            Ok(None) => return Err(cx.interrupt(kernel::AttemptEnd::Postponed(NO_ROOM))),
            // `Host::begin_turn` reads the empty answer as this error.
            Err(error @ TurnError::BacklogFull) if is_told && percept.is_from_person() => {
                return Err(cx.interrupt(kernel::AttemptEnd::Declined(error.into())));
            }
            Err(TurnError::Store(error)) => return Err(cx.interrupt(error.into())),
            Err(TurnError::Refused(Refused::Stopped)) if cx.cancellation().reason().is_none() => {
                return Err(cx.interrupt(kernel::AttemptEnd::Suspended));
            }
            Err(error) => return Err(Error::from(error).permanent()),
        };
        if outcome == ItemOutcome::Cancelled && cx.cancellation().reason().is_some() {
            return Err(Error::msg("the turn was interrupted"));
        }
        if outcome == ItemOutcome::Failed && !is_accounted && !is_told && own_topic != Some(WAKE) {
            return Err(
                Error::msg(result.and_then(|result| result.error).unwrap_or_default()).permanent(),
            );
        }
        let step_log = cx.step_log();
        step_log.outcome = Some(outcome);
        // The conversation now keeps the entry in the account, so the executor must not close it.
        if (is_accounted || is_told)
            && let Some(stored) = &mut step_log.stored
        {
            stored.arrival = None;
        }
        if let Some(result) = result {
            cx.reply(result);
        }
        Ok(())
    }
}

impl AssistantInstance {
    /// Takes up the assistant that has its name now.
    fn follow_reloads(&mut self, cx: &Context) -> Result<Arc<Behaviour>> {
        let gone = || Error::from(Refused::UnknownAgent(cx.address().agent().into())).permanent();
        let behaviour = cx.behaviour().ok_or_else(gone)?;
        let latest: Arc<dyn Any + Send + Sync> =
            behaviour.conversational.clone().ok_or_else(gone)?;
        if let Ok(latest) = latest.downcast::<Hosted>()
            && !Arc::ptr_eq(&latest, &self.hosted)
        {
            // The conversation is opened before the old one is dropped, with what it has unsaved.
            let reopen = |kept: &Conversation| latest.0.get()?.open(kept.id()).ok();
            self.kept = self.kept.as_ref().and_then(reopen);
            self.hosted = latest;
        }
        Ok(behaviour)
    }

    /// Gives nothing if the conversation has no room for the percept.
    async fn converse(
        &mut self,
        percept: &Percept,
        own_topic: Option<&str>,
        cx: &mut Context,
    ) -> Result<Option<Handled>, TurnError> {
        let delivery = cx.item_id().to_owned();
        let conversation = self
            .kept
            .take()
            .map_or_else(|| self.hosted.open(cx.address(), &delivery), Ok)?;
        let is_keyed = cx.address().key().is_some();
        // Kept through an error too, with any result that the store has yet to take.
        self.kept = is_keyed.then(|| conversation.clone());
        let input = match own_topic {
            Some(WAKE) => None,
            _ => Some(input(percept, own_topic, &conversation.assistant, cx)?),
        };
        let cancel = cx.cancellation();
        let host_stopping = cx.kernel.lifecycle.stopping.clone();
        let caller_waits = cx.is_awaited;
        // The next tick stands for this one, so a tick does not wait for the model.
        let reported = (caller_waits || percept.kind() == Kind::Tick).then(|| delivery.clone());
        let step_log = Mutex::new(cx.step_log());
        let progress = |batch: &mut Batch| step_log.lock().note_progress(batch);
        let handler = Handler {
            cancel,
            host_stopping,
            progress: &progress,
            caller_waits,
            reported,
        };
        let mut driver = Driver::open(&conversation, Some(handler)).await?;
        let Some((input, whole)) = input else {
            let handled = go_on(&mut driver).await?;
            // Each event that queues behind an approval brings a wake, so in a storm this one is not
            // the last.
            let journal = &driver.journal;
            let is_in_storm = journal.waits_for_person() && journal.machine.backlog.len() >= 2;
            if journal.is_paused() && !is_in_storm {
                self.kept = None;
            }
            return Ok(Some(handled));
        };
        let result = match driver.take(input, Some(percept), whole).await? {
            Taken::Result(result) => Some(result),
            Taken::Repeat(result) => {
                return Ok(Some(Handled {
                    result,
                    outcome: ItemOutcome::Succeeded,
                    is_accounted: false,
                }));
            }
            Taken::Later => None,
            Taken::NoRoom => return Ok(None),
        };
        let machine = &driver.journal.machine;
        // While events keep joining the backlog, reading the conversation for each would take ever
        // longer.
        if driver.journal.is_paused() && machine.backlog.len() < 2 {
            self.kept = None;
        }
        Ok(Some(match machine.outcome_of(&delivery) {
            Some(ended) => Handled {
                result,
                outcome: counted_as(ended.stop_reason),
                is_accounted: is_accounted(ended),
            },
            None if machine.origin_of(&delivery).is_some() => Handled {
                result,
                outcome: ItemOutcome::Waiting,
                is_accounted: true,
            },
            None => Handled {
                result,
                outcome: ItemOutcome::Failed,
                is_accounted: false,
            },
        }))
    }
}

/// Goes on from what is stored. The wake counts as the first turn that it advances.
async fn go_on(driver: &mut Driver<'_>) -> Result<Handled, TurnError> {
    let result = driver.drain(None).await?;
    let outcome = match &result {
        Some(result) if !driver.journal.is_paused() => counted_as(result.stop_reason),
        _ => ItemOutcome::Waiting,
    };
    Ok(Handled {
        result,
        outcome,
        is_accounted: false,
    })
}

fn input(
    percept: &Percept,
    own_topic: Option<&str>,
    assistant: &Assistant,
    cx: &mut Context,
) -> Result<(Input, Option<Box<SetAside>>), TurnError> {
    let invalid = |cause: &dyn std::fmt::Display| TurnError::Invalid(cause.to_string());
    let words = match own_topic {
        Some(Trigger::MESSAGE) => Some(percept.payload()),
        _ if percept.is_message() => Some(percept.payload::<String>().map(Message::user)),
        _ => None,
    };
    let words = words.transpose().map_err(|cause| invalid(&cause))?;
    let (message, whole) = assistant.describe(percept, words)?;
    let now = cx.records().clock().now();
    let is_awaited = cx.is_awaited;
    let is_subscribed = cx.engine() == Some(super::builder::TOPICS);
    let step_log = cx.step_log();
    let arrival = step_log
        .stored
        .as_ref()
        .and_then(|stored| stored.arrival.clone());
    let mut trigger = Trigger::new(
        percept,
        step_log.id.clone(),
        arrival.unwrap_or_else(|| Arrival::new(&step_log.id, now)),
    );
    trigger.person |= is_awaited;
    trigger.direct = trigger.is_event() && !is_subscribed;
    let mut input = Input {
        trigger: Some(Arc::new(trigger)),
        set_aside: whole.as_ref().map(|whole| whole.id.clone()),
        context: percept.context().cloned(),
        output: percept.output().cloned(),
        idempotency_key: percept.idempotency_key().map(Into::into),
        ..message.into()
    };
    input.message = untrusted::noting_retries(input.message.clone(), &[&input]);
    Ok((input, whole.map(Box::new)))
}

impl Assistant {
    /// The id of the conversation that this assistant holds, in a host, for the percepts with
    /// `key`.
    ///
    /// It is `name.key` where both are plain and in lower case. Otherwise a digest follows what can
    /// be read of them.
    pub fn conversation_id(&self, key: &str) -> String {
        conversation_id(self.name(), key)
    }
}

pub(super) fn conversation_id(assistant: &str, key: &str) -> String {
    let readable = |text: &str| -> String {
        let plain = |letter: char| {
            if letter.is_ascii_alphanumeric() || letter == '_' {
                letter.to_ascii_lowercase()
            } else {
                '-'
            }
        };
        text.chars().take(46).map(plain).collect()
    };
    let name = readable(assistant);
    let shown = readable(key);
    if name == assistant && shown == key && !key.is_empty() {
        return format!("{name}.{shown}");
    }
    format!(
        "{name}.{shown}.{}",
        digest(json!([assistant, key]).to_string(), 16)
    )
}
