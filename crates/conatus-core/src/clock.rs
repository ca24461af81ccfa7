//! The time of day, from the system or from a simulation.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// Tells the time of day. Everything that stamps or expires something reads one, so that tests can control time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A clock that shows `start` now and then follows tokio's time, which a test can pause and advance.
    pub fn starting_at(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    /// The present moment, to the millisecond.
    pub fn now(&self) -> Timestamp {
        let exact = self.origin.map_or_else(Timestamp::now, |(start, then)| later(start, then.elapsed()));
        Timestamp::from_millisecond(exact.as_millisecond()).unwrap_or(exact)
    }

    /// The moment `delay` from now, or the last one that can be represented.
    pub fn after(&self, delay: Duration) -> Timestamp {
        later(self.now(), delay)
    }

    /// The time left until `moment`: zero once it has passed.
    pub fn until(&self, moment: Timestamp) -> Duration {
        Duration::try_from(moment.duration_since(self.now())).unwrap_or_default()
    }
}

fn later(moment: Timestamp, by: Duration) -> Timestamp {
    moment.checked_add(by).unwrap_or(Timestamp::MAX)
}
