//! Schedules: a runner that fires by the calendar, and remembers in the store how far it has come.

mod firings;
mod runner;
mod schedule;

pub use firings::{Firings, MissedRuns};
pub use schedule::{Cron, CronError, Missed};
