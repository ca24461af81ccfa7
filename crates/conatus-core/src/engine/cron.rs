//! Schedules: a runner that fires by the calendar, and remembers in the store how far it has come.

use std::fmt;
use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Feed, Runner};
use crate::clock::is_ahead;
use crate::store::{Batch, StoreError, Table, decode, encode};
use crate::{Clock, Percept, Problem, Records, Result};

/// The [`Firings`] of each schedule, by its name.
const SCHEDULES: Table = Table("schedules");
/// A run that can start within this of its due time is on time.
const ON_TIME: Duration = Duration::from_secs(60);
/// Timers stand still while a machine sleeps, and know nothing of a clock that is set. So the clock
/// is read this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// How far the clocks of two workers, or of one before and after a restart, may differ without a
/// run being repeated. For a period it is a minute, since a run that comes early there does less
/// harm than an hour without any.
const SKEW: Duration = Duration::from_hours(1);
const MOST_COUNTED: u64 = 10_000;
const KEPT_GAPS: usize = 100;
/// How many of the runs that collapse into one get an entry in the account.
const MOST_ENTERED: usize = 100;
/// How often a schedule whose last run is under way looks whether that has ended: a tenth of its
/// wait, within these.
const SOONEST_LOOK: Duration = Duration::from_millis(100);
const LATEST_LOOK: Duration = Duration::from_secs(5);
/// A schedule that has been held up for this long is a problem.
const LONG_HOLD: Duration = Duration::from_mins(15);

/// A schedule. Each firing is a stored percept on `schedule/<name>`, which no restart repeats.
///
/// Runs do not overlap: while one is under way or waits, those that fall due collapse into one,
/// which follows it.
///
/// ```
/// use conatus_core::{Assistant, Host, engine::Cron, model::Scripted};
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
    name: String,
    times: Times,
    message: Option<String>,
    key: Option<String>,
    missed: Missed,
    overlaps: bool,
    /// How long before a host first ran it the schedule counts as having begun.
    head_start: Duration,
}

#[derive(Clone, Debug)]
enum Times {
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

/// What the store remembers of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Firings {
    /// When it fires, as [`Cron`] displays it. A schedule for which this changes begins anew.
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
        records.row(SCHEDULES, &self.name).await
    }

    /// The runs from the one at `first` to the last that is due by `end`.
    fn runs(&self, first: Timestamp, end: Timestamp) -> Option<MissedRuns> {
        let due = std::iter::successors(Some(first), |due| self.next_after(*due))
            .take_while(|due| *due <= end);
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

    /// Waits for the next run, deals with all that are due then, and gives what is to be
    /// remembered.
    async fn advance(&self, feed: &Feed, mut firings: Firings) -> Result<Firings> {
        let clock = feed.records().clock();
        let Some(next) = self.next_after(firings.through) else {
            return std::future::pending().await;
        };
        while clock.now() < next {
            if self.is_ahead(&firings, clock) {
                return Ok(firings);
            }
            tokio::time::sleep(
                clock
                    .until(next)
                    .clamp(Duration::from_millis(1), LONGEST_SLEEP),
            )
            .await;
        }
        let was_held = !self.overlaps && self.await_last_run(feed.records()).await?;
        let now = clock.now();
        let Some(due) = self.runs(next, now) else {
            return Ok(firings);
        };
        let is_late = now.duration_since(due.last).unsigned_abs() > ON_TIME;
        let mut missed = Some(due);
        if !is_late || self.missed == Missed::RunLate {
            missed = self.runs(next, due.last.checked_sub(Duration::from_nanos(1))?);
            let times = std::iter::successors(Some(next), |due| self.next_after(*due));
            let collapsed = missed
                .take_if(|_| was_held)
                .map_or(0, |runs| runs.count as usize)
                .min(MOST_ENTERED);
            let collapsed: Vec<_> = times
                .take(collapsed)
                .map(|due| self.percept(due, true, &firings))
                .collect();
            // Only the latest run is ever made, so its id is needed until there is a later one.
            let window = self
                .next_after(due.last)
                .map_or(Duration::ZERO, |next| clock.until(next))
                + SKEW;
            feed.deliver_run(
                window,
                self.percept(due.last, is_late, &firings),
                &collapsed,
            )
            .await?;
            firings.last_run = Some(due.last);
        }
        if let Some(missed @ MissedRuns { first, last, count }) = missed {
            tracing::warn!(schedule = self.name, count, %first, %last, "runs of a schedule were missed");
            firings
                .missed
                .drain(..firings.missed.len().saturating_sub(KEPT_GAPS - 1));
            firings.missed.push(missed);
        }
        Ok(Firings {
            through: due.last,
            ..firings
        })
    }

    /// Waits until no run is under way, and says whether one was.
    async fn await_last_run(&self, records: &Records) -> Result<bool, StoreError> {
        let since = records.clock().now();
        let began = tokio::time::Instant::now();
        let mut was_held = false;
        while records
            .is_any_under_way(&format!("{}/", self.topic()))
            .await?
        {
            was_held = true;
            if began.elapsed() >= LONG_HOLD {
                let message = format!(
                    "The schedule `{}` is held up, because its last run has not ended",
                    self.name
                );
                records.note_trouble(&self.topic(), Problem::new("schedule", message, since));
            }
            tokio::time::sleep((began.elapsed() / 10).clamp(SOONEST_LOOK, LATEST_LOOK)).await;
        }
        Ok(was_held)
    }

    /// Whether `firings` were written under a clock that was ahead, and would silence the schedule
    /// until that time.
    fn is_ahead(&self, firings: &Firings, clock: Clock) -> bool {
        match self.times {
            Times::Calendar(..) => clock.until(firings.through) > SKEW,
            Times::Every(_) => is_ahead(firings.through, clock.now()),
        }
    }

    fn percept(&self, due: Timestamp, is_late: bool, firings: &Firings) -> Percept {
        let percept = match &self.message {
            Some(text) => Percept::message(self.topic(), text),
            None => Percept::signal(self.topic()),
        };
        // A run that was made under a wrong clock must not make the real one a repeat.
        let id = match firings.clock_resets {
            0 => format!("{}/{due}", self.topic()),
            resets => format!("{}/{due}/{resets}", self.topic()),
        };
        let percept = percept.with_id(id).with_metadata("due", due.to_string());
        let percept = percept.with_metadata("late", is_late.to_string());
        match &self.key {
            Some(key) => percept.with_key(key),
            None => percept,
        }
    }

    async fn keep_firing(&self, feed: &Feed) -> Result {
        let records = feed.records();
        let schedule = self.to_string();
        loop {
            let row = records.store().get(SCHEDULES, &self.name).await?;
            let schedule = schedule.clone();
            let through = records.clock().now();
            let firings = match row.as_deref().map(decode::<Firings>).transpose()? {
                Some(known) if self.is_ahead(&known, records.clock()) => {
                    tracing::warn!(
                        schedule = self.name,
                        "the clock has been set back, so the schedule goes on from now"
                    );
                    Firings {
                        schedule,
                        through,
                        clock_resets: known.clock_resets.saturating_add(1),
                        ..known
                    }
                }
                Some(known) if known.schedule == schedule => self.advance(feed, known).await?,
                Some(known) => Firings {
                    schedule,
                    through,
                    ..known
                },
                None => {
                    let through = through.checked_sub(self.head_start)?;
                    Firings {
                        schedule,
                        through,
                        last_run: None,
                        missed: Vec::new(),
                        clock_resets: 0,
                    }
                }
            };
            let mut batch = Batch::default();
            batch
                .expect(SCHEDULES, &self.name, row)
                .put(SCHEDULES, &self.name, encode(&firings)?);
            match records.store().commit(batch).await {
                // In a conflict, another worker has dealt with the same runs.
                Ok(()) | Err(StoreError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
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

impl Runner for Cron {
    async fn run(&mut self, feed: &Feed) -> Result {
        feed.until_stopping(self.keep_firing(feed))
            .await
            .unwrap_or(Ok(()))
    }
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
