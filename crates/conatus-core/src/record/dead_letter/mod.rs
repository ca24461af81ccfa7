//! Dead letters: work that was given up, kept for a person to look at.

mod rows;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::account::AccountEntry;
use super::inbox::STEPS;
use crate::event::{Arrival, EventState};
use crate::store::{Batch, StoreError, Table};
use crate::tool::redact;
use crate::{Address, Percept};

pub(super) const DEAD_LETTERS: Table = Table("dead_letters");
/// The percepts that conversations have taken over, by the ids of their items. Each stays until its
/// event is closed.
pub(crate) const PERCEPTS: Table = Table("percepts");
/// A page of dead letters ends once its payloads come to this.
pub(super) const PAGE_BYTES: usize = 4 << 20;

/// A percept that could not be handled.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id of its item.
    pub id: String,
    /// The instance that it was for.
    pub to: Address,
    /// The percept.
    #[serde(deserialize_with = "Percept::deserialize_stored")]
    pub percept: Percept,
    /// Why it was given up.
    pub error: String,
    /// What the model said that it had found and done, if its turn ran out of rounds or requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
    /// How often it was tried.
    pub attempts: u32,
    /// When it was given up.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) arrival: Option<Arrival>,
}

impl DeadLetter {
    /// One that was never tried.
    pub(crate) fn new(
        id: String,
        to: Address,
        percept: Percept,
        error: String,
        at: Timestamp,
    ) -> Self {
        Self {
            id,
            to,
            percept,
            error,
            report: None,
            attempts: 0,
            at,
            arrival: None,
        }
    }

    /// Its JSON for logs and APIs, with its percept, error and report [redacted](redact).
    pub fn redacted_json(&self) -> serde_json::Result<serde_json::Value> {
        let mut json = serde_json::to_value(self)?;
        for field in ["percept", "error", "report"] {
            if let Some(value) = json.get_mut(field) {
                redact(value, &[]);
            }
        }
        Ok(json)
    }

    /// A percept that was not in the account enters it as a dead letter.
    fn arrival(&self) -> Arrival {
        self.arrival
            .clone()
            .unwrap_or_else(|| Arrival::new(&self.id, self.at))
    }

    pub(crate) fn entry(&self) -> AccountEntry {
        AccountEntry::of(&self.percept, Some(self.to.agent()), &self.arrival())
    }

    pub(super) fn enter(&self, entry: AccountEntry, batch: &mut Batch) -> Result<(), StoreError> {
        self.mark_dead(entry).write(batch)
    }

    fn mark_dead(&self, entry: AccountEntry) -> AccountEntry {
        let mut entry = entry
            .ended(EventState::DeadLetter, self.at)
            .because(&self.error);
        entry.dead_letter = Some(self.id.clone());
        entry
    }

    /// Adds to `batch` the removal of all but its entry.
    pub(crate) fn discard(id: &str, batch: &mut Batch) {
        batch
            .delete(DEAD_LETTERS, id)
            .delete(PERCEPTS, id)
            .delete_prefix(STEPS, format!("{id}/"));
    }
}
