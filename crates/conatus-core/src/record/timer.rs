//! Stored timers. A running host carries them out when they fall due.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::mailbox;
use crate::store::{Batch, Call, StoreError, Table, encode};
use crate::{Address, Percept};

pub(crate) const TIMERS: Table = Table("timers");
/// In a cluster: the keys of timers, by mailbox, due time and the order in which they were set.
pub(crate) const AGENDA: Table = Table("agenda");

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub(crate) due: Timestamp,
    pub(crate) to: Address,
    /// Without one, the agent is woken to look at the approvals that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) percept: Option<Percept>,
    /// The id of the item that this tries again, whose recorded steps it takes over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retries: Option<String>,
}

impl Timer {
    /// Adds it to `batch`. Timers that are due at the same time are carried out in the order of their ids.
    pub(crate) fn set(&self, id: &str, batch: &mut Batch) -> Result<(), StoreError> {
        let key = Self::key(self.due, id);
        let row = (AGENDA, mailbox(&self.to) + &Self::key(self.due, ""), encode(&key)?);
        batch.put(TIMERS, key, encode(self)?).calls.push(Call {
            to: self.to.clone(),
            due: Some(self.due),
            row: Some(row),
        });
        Ok(())
    }

    /// Keys sort by the time they are due.
    pub(crate) fn key(due: Timestamp, id: &str) -> String {
        format!("{:016}/{id}", due.as_millisecond().max(0))
    }
}
