//! A schedule as it is written, and the times at which it fires.

use std::fmt;
use std::time::Duration;

use conatus_core::Records;
use conatus_core::store::{StoreError, decode};
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::firings::{Firings, MissedRuns, SCHEDULES};

const MOST_COUNTED: u64 = 10_000;

/// A schedule. Each firing is a stored percept on `schedule/<name>`, which no restart repeats.
///
/// Runs do not overlap: while one is under way or waits, those that fall due collapse into one,
/// which follows it.
///
/// ```
/// use conatus_core::{Assistant, Host, model::Scripted};
/// # use conatus_extras::Cron;
///
/// # #[tokio::main] async fn main() -> conatus_core::Result {
/// let daily = Cron::new("daily", "30 2 * * *")?.timezone("America/New_York")?.message("Summarise the alerts.");
/// let mut host = Host::builder();
/// host.assistant(Assistant::new(Scripted::new().says("All quiet.")).named("ops")).on("schedule/daily");
/// host.runner(host.topics(), daily);
/// host.start().await?.stop().await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Cron {
    pub(super) name: String,
    pub(super) times: Times,
    pub(super) message: Option<String>,
    pub(super) key: Option<String>,
    pub(super) missed: Missed,
    pub(super) overlaps: bool,
    /// How long before a host first ran it the schedule counts as having begun.
    pub(super) head_start: Duration,
}

#[derive(Clone, Debug)]
pub(super) enum Times {
    Calendar(Box<croner::Cron>, TimeZone),
    Every(Duration),
}

/// What becomes of runs that fell due while no host could make them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// The latest runs once, late. Any before it are recorded as missed.
    #[default]
    RunLate,
    /// Those that are over a minute late are recorded as missed.
    Skip,
}

/// A schedule cannot be made, for the reason given.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CronError(String);

impl Cron {
    /// A schedule in UTC, from five cron fields, six with the seconds ahead, or a nickname such as
    /// `@daily`.
    ///
    /// A time of day that a clock change skips fires at the end of the gap, and one that it repeats
    /// fires the first time. An expression with `*` or a step in its time of day just follows the
    /// clock.
    pub fn new(name: &str, expression: &str) -> Result<Self, CronError> {
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let parsed = parser
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
            .parse(expression);
        let parsed = parsed.map_err(|cause| {
            CronError(format!("{expression:?} is not a cron expression: {cause}"))
        })?;
        let cron = Self::named(name, Times::Calendar(Box::new(parsed), TimeZone::UTC))?;
        match cron.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(cron),
            None => Err(CronError(format!(
                "{expression:?} names a day that never comes"
            ))),
        }
    }

    /// A schedule that fires once a period, counted from when a host first ran it. Restarts do not
    /// shift it.
    pub fn every(name: &str, period: Duration) -> Result<Self, CronError> {
        if !(Duration::from_millis(1)..=Duration::from_hours(24 * 36_500)).contains(&period) {
            return Err(CronError(format!(
                "a period is from a millisecond to a century, and this is {period:?}"
            )));
        }
        Self::named(name, Times::Every(period))
    }

    fn named(name: &str, times: Times) -> Result<Self, CronError> {
        let plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        if !plain || !(1..=64).contains(&name.len()) {
            return Err(CronError(format!(
                "{name:?} cannot name a schedule: use 1 to 64 letters, digits, `_` and `-`"
            )));
        }
        Ok(Self {
            name: name.into(),
            times,
            message: None,
            key: None,
            missed: Missed::default(),
            overlaps: false,
            head_start: Duration::ZERO,
        })
    }

    /// Reads the expression in a zone of the system's time zone database, such as `Europe/Paris`.
    pub fn timezone(self, name: &str) -> Result<Self, CronError> {
        let Times::Calendar(expression, _) = self.times else {
            return Err(CronError(
                "a period has no time zone: use a cron expression".into(),
            ));
        };
        let zone = TimeZone::get(name.trim()).map_err(|cause| {
            CronError(format!(
                "{name:?} is not a time zone such as `Europe/Paris`: {cause}"
            ))
        })?;
        Ok(Self {
            times: Times::Calendar(expression, zone),
            ..self
        })
    }

    /// Has a period also fire when a host first runs it. A host that starts on the same store does
    /// not repeat that.
    pub fn immediately(self) -> Result<Self, CronError> {
        match self.times {
            Times::Every(head_start) => Ok(Self { head_start, ..self }),
            Times::Calendar(..) => Err(CronError(
                "a cron expression fires only at its times: use a period".into(),
            )),
        }
    }

    /// Sets the words that an assistant is to act on. Without any, a firing has no payload.
    #[must_use]
    pub fn message(self, text: impl Into<String>) -> Self {
        Self {
            message: Some(text.into()).filter(|text| !text.trim().is_empty()),
            ..self
        }
    }

    /// Gives every firing this key, and so one conversation. Without one, each begins a new
    /// conversation.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Sets the policy for missed runs.
    #[must_use]
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// Lets a run start while the one before is still under way.
    #[must_use]
    pub fn overlapping(self) -> Self {
        Self {
            overlaps: true,
            ..self
        }
    }

    /// The topic of its percepts.
    pub fn topic(&self) -> String {
        format!("schedule/{}", self.name)
    }

    /// The firing that follows one at `moment`.
    pub fn next_after(&self, moment: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Every(period) => moment.checked_add(*period).ok(),
            Times::Calendar(expression, zone) => Some(
                expression
                    .find_next_occurrence(&local(moment, zone)?, false)
                    .ok()?
                    .timestamp(),
            ),
        }
    }

    /// What `records` remember of it, once a host has run it.
    pub async fn firings(&self, records: &Records) -> Result<Option<Firings>, StoreError> {
        let row = records.store().get(SCHEDULES, &self.name).await?;
        row.as_deref().map(decode).transpose()
    }

    /// The due times of the run at `first` and of those that follow it.
    pub(super) fn times_from(&self, first: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(Some(first), |due| self.next_after(*due))
    }

    /// The runs from the one at `first` to the last that is due by `end`.
    pub(super) fn runs(&self, first: Timestamp, end: Timestamp) -> Option<MissedRuns> {
        let due = self.times_from(first).take_while(|due| *due <= end);
        let (count, mut last) = (1..=MOST_COUNTED).zip(due).last()?;
        if count == MOST_COUNTED {
            last = match &self.times {
                Times::Every(period) => {
                    let past =
                        end.duration_since(first).as_nanos().unsigned_abs() % period.as_nanos();
                    end.checked_sub(Duration::from_nanos(past.try_into().ok()?))
                        .ok()?
                }
                Times::Calendar(expression, zone) => expression
                    .find_previous_occurrence(&local(end, zone)?, true)
                    .ok()?
                    .timestamp(),
            };
        }
        Some(MissedRuns { first, last, count })
    }
}

/// The whole second in which `moment` falls, in `zone`.
fn local(moment: Timestamp, zone: &TimeZone) -> Option<jiff::ZonedDateTime> {
    Some(
        Timestamp::from_second(moment.as_second())
            .ok()?
            .to_zoned_datetime(zone.clone()),
    )
}

/// When it fires, such as `30 2 * * * in America/New_York` or `every 10s`.
impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.times {
            Times::Every(period) => {
                write!(
                    f,
                    "every {:#}",
                    jiff::SignedDuration::try_from(*period).unwrap_or_default()
                )
            }
            Times::Calendar(expression, zone) => {
                write!(f, "{expression} in {}", zone.iana_name().unwrap_or("UTC"))
            }
        }
    }
}
