//! What the store remembers of a schedule.

use conatus_core::Timestamp;
use conatus_core::store::Table;
use serde::{Deserialize, Serialize};

/// The [`Firings`] of each schedule, by its name.
pub(super) const SCHEDULES: Table = Table("schedules");

const KEPT_GAPS: usize = 100;

/// What the store remembers of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Firings {
    /// When it fires, as [`Cron`](crate::Cron) displays it. A schedule for which this changes begins anew.
    pub schedule: String,
    /// Every run that was due up to this moment has been made or recorded as missed.
    pub through: Timestamp,
    /// The due time of the last run that was made.
    pub last_run: Option<Timestamp>,
    /// The last 100 stretches of missed runs, oldest first.
    pub missed: Vec<MissedRuns>,
    /// How often the clock has been set back past `through`. The ids of its runs then end in this
    /// number.
    #[serde(default)]
    pub clock_resets: u32,
}

/// Runs in a row that were not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MissedRuns {
    /// When the earliest was due.
    pub first: Timestamp,
    /// When the latest was due.
    pub last: Timestamp,
    /// How many there were. Counting stops at 10,000.
    pub count: u64,
}

impl Firings {
    pub(super) fn new(schedule: String, began: Timestamp) -> Self {
        Self {
            schedule,
            through: began,
            last_run: None,
            missed: Vec::new(),
            clock_resets: 0,
        }
    }

    /// Logs that the schedule `name` has missed `runs`, and remembers them.
    pub(super) fn add_missed(&mut self, name: &str, runs: MissedRuns) {
        let MissedRuns { first, last, count } = runs;
        tracing::warn!(schedule = name, count, %first, %last, "runs of a schedule were missed");
        self.missed.push(runs);
        let excess = self.missed.len().saturating_sub(KEPT_GAPS);
        self.missed.drain(..excess);
    }
}
