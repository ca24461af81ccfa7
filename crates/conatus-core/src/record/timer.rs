//! Stored timers. A running host carries them out when they fall due.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::Table;
use crate::{Address, Percept};

pub(crate) const TIMERS: Table = Table("timers");

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub(crate) due: Timestamp,
    pub(crate) to: Address,
    /// Without one, the agent is woken to look at the approvals that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) percept: Option<Percept>,
}

impl Timer {
    /// Keys sort by the time they are due.
    pub(crate) fn key(due: Timestamp, id: &str) -> String {
        format!("{:016}/{id}", due.as_millisecond().max(0))
    }
}
