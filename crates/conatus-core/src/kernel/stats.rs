//! Counting outcomes, and smoothing rates.

use crate::policy::AgentLoad;

/// How an item ended. Every item that is offered to an agent ends in exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ItemOutcome {
    Succeeded,
    Waiting,
    Cancelled,
    Failed,
    TimedOut,
    Preempted,
    Expired,
    Dropped,
    Suspended,
    Rejected,
    Shed,
    Collapsed,
}

impl ItemOutcome {
    pub(super) const COUNT: usize = Self::Collapsed as usize + 1;
}

/// Rates are sampled over at least this many nanoseconds.
pub(crate) const WINDOW: u64 = 500_000_000;

/// `0.8 × previous + 0.2 × sample` for each half second of `span`, where the sample is `amount` a
/// second.
fn smooth(previous: f64, amount: f64, span: u64) -> f64 {
    if span == 0 {
        return previous;
    }
    let keep = 0.8_f64.powf(span as f64 / WINDOW as f64);
    keep * previous + (1.0 - keep) * amount * 1e9 / span as f64
}

/// One instance's recent work. Handling an item only adds to the window; reading changes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stats {
    /// When the window began. The last item ended less than [`WINDOW`] after that.
    pub(crate) since: u64,
    busy: u64,
    queue_then: u32,
    average_ms: f32,
    utilization: f32,
    growth: f32,
}

impl Stats {
    pub(crate) fn starting(now: u64) -> Self {
        Self {
            since: now,
            ..Self::default()
        }
    }

    /// Adds `items` that took `busy` nanoseconds together and ended `now`.
    pub(crate) fn add(&mut self, items: u32, busy: u64, queue: usize, now: u64) {
        let each = busy as f32 / (1e6 * items.max(1) as f32);
        self.average_ms = if self.average_ms == 0.0 {
            each
        } else {
            0.8 * self.average_ms + 0.2 * each
        };
        self.close_window(queue, now.saturating_sub(busy));
        self.busy += busy;
        self.close_window(queue, now);
    }

    /// The load `now`, with `running` nanoseconds of a handler that has not ended.
    pub(crate) fn load(mut self, running: u64, queue: usize, now: u64) -> AgentLoad {
        if running > 0 {
            self.close_window(self.queue_then as usize, now.saturating_sub(running));
            self.busy += running;
        }
        let span = now.saturating_sub(self.since);
        let busy_percent_seconds = self.busy.min(span) as f64 / 1e7;
        AgentLoad {
            queue_length: queue,
            utilization_percent: smooth(self.utilization.into(), busy_percent_seconds, span),
            average_ms: self.average_ms.into(),
            queue_growth_rate: smooth(
                self.growth.into(),
                queue as f64 - f64::from(self.queue_then),
                span,
            ),
        }
    }

    /// Folds the window into the smoothed figures if it is long enough, so that a long rest dilutes
    /// no new work.
    fn close_window(&mut self, queue: usize, at: u64) {
        if at.saturating_sub(self.since) >= WINDOW {
            let load = self.load(0, queue, at);
            self.utilization = load.utilization_percent as f32;
            self.growth = load.queue_growth_rate as f32;
            self.since = at;
            self.busy = 0;
            self.queue_then = queue as u32;
        }
    }
}

/// How many items a host handles in a second.
#[derive(Default)]
pub(crate) struct Throughput {
    /// Items handled since `since`.
    handled: u64,
    since: u64,
    /// The smoothed rate before that.
    earlier: f64,
}

impl Throughput {
    /// Adds `items` that ended `now`.
    pub(crate) fn add(&mut self, items: u32, now: u64) {
        if now.saturating_sub(self.since) >= WINDOW {
            self.earlier = self.per_second(now);
            self.handled = 0;
            self.since = now;
        }
        self.handled += u64::from(items);
    }

    pub(crate) fn per_second(&self, now: u64) -> f64 {
        smooth(
            self.earlier,
            self.handled as f64,
            now.saturating_sub(self.since),
        )
    }
}
