//! Dead letters: work that the kernel gave up on, kept for a person to look at.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::inbox::{STEPS, Step, StepState};
use super::{Page, Records, Timer};
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::{Address, Percept};

const DEAD_LETTERS: Table = Table("dead_letters");

/// A percept that could not be handled.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id of its item.
    pub id: String,
    /// The instance that it was for.
    pub to: Address,
    /// The percept.
    pub percept: Percept,
    /// Why it was given up.
    pub error: String,
    /// How often it was tried.
    pub attempts: u32,
    /// When it was given up.
    pub at: Timestamp,
}

impl DeadLetter {
    pub(crate) fn keep(&self, batch: &mut Batch) -> Result<(), StoreError> {
        batch.put(DEAD_LETTERS, &self.id, encode(self)?);
        Ok(())
    }

    pub(crate) fn discard(id: &str, batch: &mut Batch) {
        batch.delete(DEAD_LETTERS, id).delete_prefix(STEPS, format!("{id}/"));
    }
}

impl Records {
    /// The dead letters, newest ahead.
    pub async fn dead_letters(&self, after: Option<&str>, limit: usize) -> Result<Page<DeadLetter>, StoreError> {
        let page = self.page(DEAD_LETTERS, Scan { reverse: true, ..Scan::page(after, limit) }).await?;
        Ok(Page { items: page.items.into_iter().map(|(_, letter)| letter).collect(), next: page.next })
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<Option<DeadLetter>, StoreError> {
        self.row(DEAD_LETTERS, id).await
    }

    /// Hands a dead letter to its agent again, through the host that runs now or the next one to start.
    ///
    /// Steps that succeeded are not repeated, and its deadline no longer applies. Returns whether it existed.
    pub async fn retry_dead_letter(&self, id: &str) -> Result<bool, StoreError> {
        let Some(row) = self.store().get(DEAD_LETTERS, id).await? else { return Ok(false) };
        let letter: DeadLetter = decode(&row)?;
        let mut batch = Batch::default();
        batch.expect(DEAD_LETTERS, id, Some(row)).delete(DEAD_LETTERS, id);
        for (key, row) in self.store().scan(STEPS, Scan::prefix(&format!("{id}/s"))).await? {
            let step: Step = decode(&row)?;
            match &step.state {
                StepState::Failed(error) if !error.is_uncertain() => batch.delete(STEPS, key),
                // A person is asked about it, as after a crash.
                StepState::Failed(_) => {
                    batch.put(STEPS, key, encode(&Step { state: StepState::Started(String::new()), ..step })?)
                }
                _ => continue,
            };
        }
        let percept = Some(letter.percept.without_deadline());
        Timer { due: Timestamp::UNIX_EPOCH, to: letter.to, percept, retries: Some(letter.id) }
            .set(&self.new_id(), &mut batch)?;
        self.commit_unless_gone(batch).await
    }

    /// Removes a dead letter for good. Returns whether it existed.
    pub async fn discard_dead_letter(&self, id: &str) -> Result<bool, StoreError> {
        let Some(row) = self.store().get(DEAD_LETTERS, id).await? else { return Ok(false) };
        let mut batch = Batch::default();
        DeadLetter::discard(id, batch.expect(DEAD_LETTERS, id, Some(row)));
        self.commit_unless_gone(batch).await
    }

    pub(crate) async fn commit_unless_gone(&self, batch: Batch) -> Result<bool, StoreError> {
        match self.commit(batch).await {
            Err(StoreError::Conflict) => Ok(false),
            other => other.map(|()| true),
        }
    }
}
