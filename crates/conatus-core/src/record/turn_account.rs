//! What a conversation's events do to the account. Once an assistant has recorded an event, its
//! conversation keeps the entry, and keeps the percept for the case that it becomes a dead letter.

use jiff::Timestamp;

use super::account::{AccountEntry, WaitingFor};
use super::dead_letter::{DeadLetter, PERCEPTS};
use crate::event::{EventKind, EventState, Input, StopReason, Trigger, untrusted};
use crate::store::{Batch, StoreError, encode};
use crate::turn::{Machine, OpenTurn};
use crate::{Address, Percept};

/// Adds the entries of one conversation to a batch.
pub(super) struct TurnAccount<'a> {
    /// The agent, with the conversation's id as its key.
    pub(super) conversation: Address,
    pub(super) now: Timestamp,
    pub(super) rows: &'a mut Batch,
}

impl TurnAccount<'_> {
    pub(super) fn entry(&self, trigger: &Trigger) -> AccountEntry {
        AccountEntry::of_trigger(trigger, &self.conversation, self.now)
    }

    /// A message waits in the backlog.
    pub(super) fn queued(
        &mut self,
        input: &Input,
        waiting_for: WaitingFor,
    ) -> Result<(), StoreError> {
        let Some(trigger) = &input.trigger else {
            return Ok(());
        };
        let mut entry = self.entry(trigger);
        entry.waiting_for = Some(waiting_for);
        entry.write(self.rows)
    }

    /// The turn has begun.
    pub(super) fn started(&mut self, turn: &OpenTurn) -> Result<(), StoreError> {
        for trigger in &turn.merged {
            self.merged(trigger, turn).write_provisionally(self.rows)?;
        }
        self.waiting(turn, WaitingFor::Turn, self.now, None)
    }

    pub(super) fn waiting(
        &mut self,
        turn: &OpenTurn,
        waiting_for: WaitingFor,
        since: Timestamp,
        detail: Option<&str>,
    ) -> Result<(), StoreError> {
        let Some(trigger) = &turn.input.trigger else {
            return Ok(());
        };
        let mut entry = self.entry(trigger).waiting(waiting_for, since);
        entry.brakes.clone_from(&turn.brakes);
        match detail {
            Some(detail) => entry.because(detail).write(self.rows),
            None => entry.write(self.rows),
        }
    }

    /// The turn ends with the event `end`.
    pub(super) fn ended(&mut self, turn: &OpenTurn, end: &EventKind) -> Result<(), StoreError> {
        let EventKind::TurnEnded {
            stop_reason,
            error,
            dead_letter,
            ..
        } = end
        else {
            return Ok(());
        };
        for (place, trigger) in turn.triggers().enumerate() {
            let is_merged = place < turn.merged.len();
            let mut entry = self.entry(trigger);
            if !is_merged {
                entry.brakes.clone_from(&turn.brakes);
            }
            if *dead_letter {
                let why = error
                    .clone()
                    .unwrap_or_else(|| format!("its turn stopped as `{stop_reason}`"));
                self.dead_letter(trigger, why, turn.report())
                    .keep_as(entry, self.rows)?;
                continue;
            }
            self.rows.delete(PERCEPTS, &trigger.delivery);
            match stop_reason {
                StopReason::FinalAnswer if is_merged => {
                    self.merged(trigger, turn).write(self.rows)?
                }
                StopReason::FinalAnswer => entry
                    .ended(EventState::Answered, self.now)
                    .write(self.rows)?,
                StopReason::Cancelled => entry
                    .ended(EventState::Cancelled, self.now)
                    .write(self.rows)?,
                _ => entry.remove(self.rows),
            }
        }
        Ok(())
    }

    /// Enters the events of a conversation that was not written with an account: one of format 1,
    /// or an import.
    pub(super) fn adopt(
        &mut self,
        machine: &Machine,
        waiting_for: WaitingFor,
    ) -> Result<(), StoreError> {
        let open = machine.turn.iter().map(|turn| &turn.input);
        for input in open.chain(machine.backlog.iter().map(|queued| &queued.input)) {
            if let Some(trigger) = &input.trigger {
                self.rows.put(
                    PERCEPTS,
                    &trigger.delivery,
                    encode(&untrusted::percept_of(input))?,
                );
            }
        }
        for queued in machine.backlog.iter() {
            self.queued(&queued.input, WaitingFor::Turn)?;
        }
        match &machine.turn {
            Some(turn) => self.waiting(turn, waiting_for, self.now, None),
            None => Ok(()),
        }
    }

    fn merged(&self, trigger: &Trigger, turn: &OpenTurn) -> AccountEntry {
        let mut entry = self.entry(trigger).ended(EventState::Merged, self.now);
        entry.merged_into = turn
            .input
            .trigger
            .as_ref()
            .map(|lead| lead.event_id().into());
        entry
    }

    /// Its percept stays in its own row. The one here has what names the event.
    fn dead_letter(&self, trigger: &Trigger, error: String, report: Option<String>) -> DeadLetter {
        let mut percept = Percept::signal(trigger.topic.clone());
        if let Some(id) = &trigger.id {
            percept = percept.with_id(id);
        }
        let dead_letter = DeadLetter::new(
            trigger.delivery.clone(),
            self.conversation.clone(),
            percept,
            error,
            self.now,
        );
        DeadLetter {
            report,
            attempts: 1,
            arrival: trigger.arrival.clone(),
            ..dead_letter
        }
    }
}
