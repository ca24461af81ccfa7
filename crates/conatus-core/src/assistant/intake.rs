//! Taking a message: it starts a turn, joins the backlog, or has to stay with its sender.

use jiff::Timestamp;

use super::driver::Driver;
use super::{TurnError, TurnResult};
use crate::Percept;
use crate::event::{EventKind, Input, SetAside, untrusted};
use crate::model::{Message, Part};
use crate::record::{PERCEPTS, WaitingFor};
use crate::store::{StoreError, encode};
use crate::turn::{NextTurn, check_message, is_paced};

/// The most messages that wait in a conversation. The next is refused.
const MOST_MESSAGES: usize = 100;
/// The most events that wait in a conversation, and the most bytes of them. The next waits in its
/// mailbox.
const MOST_EVENTS: usize = 1000;
const MOST_EVENT_BYTES: usize = 16 << 20;

/// What came of a message.
pub(crate) enum Taken {
    /// The result of its turn, or of the turn that it has to wait behind.
    Result(TurnResult),
    /// An earlier message had its idempotency key. This is that one's result, if anybody waits for it.
    Repeat(Option<TurnResult>),
    /// It is recorded, and a timer has the host go on with it.
    Later,
    /// It is an event, and the backlog is full. Nothing was recorded.
    NoRoom,
}

impl Driver<'_> {
    /// Takes a caller's message, and gives the result of its turn, or of the turn that it has to
    /// wait behind.
    pub(super) async fn take_message(&mut self, input: Input) -> Result<TurnResult, TurnError> {
        match self.take(input, None, None).await? {
            Taken::Result(result) | Taken::Repeat(Some(result)) => Ok(result),
            Taken::Repeat(None) | Taken::Later | Taken::NoRoom => self.latest(),
        }
    }

    /// Takes a message, once, however often its percept is handed over. `whole` is what the
    /// message shows only in part.
    pub(crate) async fn take(
        &mut self,
        input: Input,
        percept: Option<&Percept>,
        whole: Option<Box<SetAside>>,
    ) -> Result<Taken, TurnError> {
        check_message(&input.message).map_err(TurnError::Invalid)?;
        let machine = &self.journal.machine;
        let delivery = input.trigger.as_ref().map(|trigger| &*trigger.delivery);
        if let Some(outcome) = delivery.and_then(|delivery| machine.outcome_of(delivery)) {
            let result = TurnResult::of(&self.handle.id, outcome);
            return Box::pin(self.drain(None))
                .await
                .map(|_| Taken::Result(result));
        }
        let mut origin = delivery.and_then(|delivery| machine.origin_of(delivery));
        if origin.is_none() {
            let mut claim = None;
            if let Some(key) = &input.idempotency_key {
                claim = Box::pin(self.handle.records.key_row(&self.handle.id, key)).await?;
                if let Some(first) = claim.as_ref().and_then(|claim| claim.origin) {
                    return Box::pin(self.repeat(key, first)).await.map(Taken::Repeat);
                }
            }
            if self.journal.machine.is_busy()
                && let Some(turned_away) = Box::pin(self.make_room(&input)).await?
            {
                return Ok(turned_away);
            }
            if let (Some(trigger), Some(percept)) = (&input.trigger, percept) {
                // As a dead letter that is tried again, it is no repeat.
                let percept = percept.clone().with_idempotency_key(None);
                let percept = encode(&percept.without_deadline())?;
                self.journal.rows.put(PERCEPTS, &trigger.delivery, percept);
            }
            if let (Some(key), Some(mut claim)) = (&input.idempotency_key, claim) {
                claim.origin = Some(self.journal.machine.sequence + 1);
                claim.write(&self.handle.id, key, &mut self.journal.rows)?;
            }
            if let Some(whole) = whole {
                whole.write(&self.handle.id, &mut self.journal.rows)?;
            }
            if self.must_gather(&input) {
                self.gather(input)?;
                self.journal.flush().await?;
                return Ok(Taken::Later);
            }
            origin = Some(self.accept(input)?);
        }
        // A handler keeps its percept in memory, so a large one is left to a handler that has none.
        if percept.is_some_and(Percept::is_large)
            && !self.scope.caller_waits
            && self.journal.reported.is_none()
        {
            self.journal.wake_at(Timestamp::UNIX_EPOCH)?;
            self.journal.flush().await?;
            return Ok(Taken::Later);
        }
        Ok(self
            .drain(origin)
            .await?
            .map_or(Taken::Later, Taken::Result))
    }

    /// The result for the message with this key, which the event `origin` brought.
    async fn repeat(&mut self, key: &str, origin: u64) -> Result<Option<TurnResult>, TurnError> {
        if !self.scope.caller_waits {
            return Ok(None);
        }
        let machine = &self.journal.machine;
        let is_open = machine.turn.iter().any(|turn| turn.origin == origin);
        if is_open || machine.backlog.iter().any(|one| one.sequence == origin) {
            return self.drain(Some(origin)).await;
        }
        let records = &self.handle.records;
        match records.turn_of_key(&self.handle.id, key, origin).await? {
            Some(turn) => Ok(Some(turn.result())),
            None => Ok(Some(self.unanswered(
                "this message has had its turn, which retention has removed",
            ))),
        }
    }

    /// Goes on with what is ahead of a message, where that decides whether it is taken. Gives the
    /// answer if it is not.
    async fn make_room(&mut self, input: &Input) -> Result<Option<Taken>, TurnError> {
        let needs_model =
            |driver: &Self| driver.scope.caller_waits && driver.journal.waits_for_model();
        if !needs_model(self) && !self.is_full_for(input) {
            return Ok(None);
        }
        self.drain(None).await?;
        self.renew_signal();
        if needs_model(self) {
            let why = "an earlier turn of this conversation waits for the model, so this message was not taken";
            return Ok(Some(Taken::Result(self.unanswered(why))));
        }
        if !self.is_full_for(input) {
            Ok(None)
        } else if input.is_event() && !self.scope.caller_waits {
            Ok(Some(Taken::NoRoom))
        } else {
            Err(TurnError::BacklogFull)
        }
    }

    fn is_full_for(&self, input: &Input) -> bool {
        let queued = self
            .journal
            .machine
            .backlog
            .iter()
            .map(|queued| &queued.input);
        if !is_paced(input) {
            return queued.filter(|other| !is_paced(other)).count() >= MOST_MESSAGES;
        }
        let bytes: usize = queued.map(|other| text_bytes(&other.message)).sum();
        self.journal.machine.backlog.len() >= MOST_EVENTS || bytes >= MOST_EVENT_BYTES
    }

    /// Whether others of an event's group may be on their way, or wait behind it in its mailbox.
    fn must_gather(&self, input: &Input) -> bool {
        let Some(trigger) = input.trigger.as_ref().filter(|_| is_paced(input)) else {
            return false;
        };
        let Some(batching) = &trigger.batch else {
            return false;
        };
        let machine = &self.journal.machine;
        let has_waited = trigger
            .arrival
            .as_ref()
            .is_some_and(|arrival| Some(arrival.at) <= machine.ended_at);
        !batching.max.is_zero() || machine.is_busy() || has_waited
    }

    /// Queues an event without starting its turn. The wake that starts it joins the mailbox behind
    /// all that is there.
    fn gather(&mut self, input: Input) -> Result<(), StoreError> {
        let was_busy = self.journal.machine.is_busy();
        self.queue(input)?;
        if was_busy {
            // Whatever goes on with the earlier work goes on with this. A person who is to decide
            // is shown it before that.
            if self.journal.waits_for_person() {
                self.journal.wake_at(Timestamp::UNIX_EPOCH)?;
            }
            return Ok(());
        }
        let now = self.handle.records.clock().now();
        match self.next_turn(now) {
            Some(NextTurn::Gather(due)) => self.journal.hold_until(due, WaitingFor::Batch),
            _ => self
                .journal
                .hold_until(Timestamp::UNIX_EPOCH, WaitingFor::Turn),
        }
    }

    /// Records a message, and gives the sequence of that event.
    pub(super) fn accept(&mut self, input: Input) -> Result<u64, StoreError> {
        if self.journal.machine.is_busy() || self.is_slowed(&input) {
            self.queue(input)?;
        } else {
            let agent = self.member.config.name.clone();
            self.record_progress(EventKind::TurnStarted {
                agent,
                input,
                queued: false,
                takes: [].into(),
                slowed: false,
            })?;
        }
        Ok(self.journal.machine.sequence)
    }

    fn queue(&mut self, input: Input) -> Result<(), StoreError> {
        let batching = input
            .trigger
            .as_ref()
            .and_then(|trigger| trigger.batch.as_ref());
        let waiting_for = if self.is_slowed(&input) {
            WaitingFor::Time
        } else if is_paced(&input) && batching.is_some_and(|batching| !batching.max.is_zero()) {
            WaitingFor::Batch
        } else {
            WaitingFor::Turn
        };
        self.journal.note_queued(&input, waiting_for)?;
        self.record_progress(EventKind::MessageQueued(input))
    }

    fn is_slowed(&self, input: &Input) -> bool {
        let limit = self.member.config.limits.turns_per_hour;
        let now = || self.handle.records.clock().now();
        is_paced(input)
            && self
                .journal
                .machine
                .backlog
                .slowed_until(now(), limit)
                .is_some()
    }

    fn next_turn(&self, now: Timestamp) -> Option<NextTurn> {
        self.journal
            .machine
            .backlog
            .next(now, self.member.config.limits.turns_per_hour)
    }

    /// Starts a turn for the queued messages that are due, and says whether any were.
    pub(super) fn start_queued(&mut self) -> Result<bool, StoreError> {
        let now = self.handle.records.clock().now();
        let places = match self.next_turn(now) {
            Some(NextTurn::Start(places)) => places,
            Some(NextTurn::Gather(due)) => {
                return self
                    .journal
                    .hold_until(due, WaitingFor::Batch)
                    .map(|()| false);
            }
            Some(NextTurn::Slow(due)) => {
                return self
                    .journal
                    .hold_until(due, WaitingFor::Time)
                    .map(|()| false);
            }
            None => return Ok(false),
        };
        let limits = &self.member.config.limits;
        let backlog = &self.journal.machine.backlog;
        let inputs: Vec<&Input> = places
            .iter()
            .filter_map(|place| Some(&backlog.get(*place)?.input))
            .collect();
        let Some(mut input) = inputs.last().copied().cloned() else {
            return Ok(false);
        };
        let slowed = is_paced(&input) && backlog.is_at_limit(now, limits.turns_per_hour);
        if inputs.len() > 1 {
            let (message, whole) = self.describe_batch(&inputs);
            input.message = untrusted::noting_retries(message, &inputs);
            input.set_aside = whole.as_ref().map(|whole| whole.id.clone());
            if let Some(whole) = whole {
                whole.write(&self.handle.id, &mut self.journal.rows)?;
            }
        }
        let takes = if places == [0] {
            [].into()
        } else {
            places.into()
        };
        let agent = self.member.config.name.clone();
        self.journal.record(EventKind::TurnStarted {
            agent,
            input,
            queued: true,
            takes,
            slowed,
        })?;
        Ok(true)
    }
}

fn text_bytes(message: &Message) -> usize {
    message
        .parts()
        .iter()
        .map(|part| {
            if let Part::Text { text } = part {
                text.len()
            } else {
                0
            }
        })
        .sum()
}
