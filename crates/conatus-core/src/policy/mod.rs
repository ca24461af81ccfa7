//! The kernel's seven policies. Each returns a decision, and the kernel carries it out.
//!
//! Six are plain functions, set through [`Policies`]. The seventh, [`Scheduling`], holds the agents
//! that are ready. A policy must not block or send. If one panics, the built-in one decides in its
//! place.
//!
//! Ordering, preemption and scheduling are asked while a queue is locked, so they must not call
//! the host at all. The others may look at it, as with [`Host::snapshot`](crate::Host::snapshot).

mod scheduling;

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use scheduling::Schedulable;
pub use scheduling::{AgentLoad, Fairness, Ready, RoundRobin, Scheduling, TimeSlice};

use crate::{Error, Percept};

/// Replacements for the built-in policies.
///
/// A slot that is not set here comes from the next level: attachment, then agent, then host, then
/// built-in.
///
/// ```
/// # use conatus_core::policy::{self, Policies};
/// # use std::time::Duration;
/// let policies = Policies::new()
///     .admission(policy::bounded(1_000))
///     .retry(policy::backoff(5))
///     .timeout(|percept| (percept.priority() < 0).then_some(Duration::from_secs(10)));
/// ```
#[derive(Clone, Default)]
pub struct Policies {
    pub(crate) backpressure: Option<Arc<dyn Fn(Load) -> Pressure + Send + Sync>>,
    pub(crate) admission: Option<Arc<AdmissionFn>>,
    pub(crate) ordering: Option<Arc<OrderingFn>>,
    pub(crate) preemption: Option<Arc<PreemptionFn>>,
    pub(crate) timeout: Option<Arc<TimeoutFn>>,
    pub(crate) retry: Option<Arc<RetryFn>>,
}

type AdmissionFn = dyn Fn(&Percept, Mailbox) -> Admission + Send + Sync;
type OrderingFn = dyn Fn(&Percept, &Percept) -> Ordering + Send + Sync;
type PreemptionFn = dyn Fn(&Percept, Running<'_>) -> Preemption + Send + Sync;
type TimeoutFn = dyn Fn(&Percept) -> Option<Duration> + Send + Sync;
type RetryFn = dyn Fn(Failure<'_>) -> Retry + Send + Sync;

impl Policies {
    /// No replacements.
    pub fn new() -> Self {
        Self::default()
    }

    /// Decides whether the host as a whole takes more work. Built in:
    /// [`throttle`]`(10_000, 50_000)`.
    #[must_use]
    pub fn backpressure(self, policy: impl Fn(Load) -> Pressure + Send + Sync + 'static) -> Self {
        Self {
            backpressure: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Decides whether one mailbox takes a percept. Built in: [`bounded`]`(256)`.
    #[must_use]
    pub fn admission(
        self,
        policy: impl Fn(&Percept, Mailbox) -> Admission + Send + Sync + 'static,
    ) -> Self {
        Self {
            admission: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Orders a mailbox: the lesser goes ahead, and equals keep their order of arrival. Built in:
    /// [`by_urgency`].
    #[must_use]
    pub fn ordering(
        self,
        policy: impl Fn(&Percept, &Percept) -> Ordering + Send + Sync + 'static,
    ) -> Self {
        Self {
            ordering: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Decides whether a new percept interrupts the one being handled. Built in: never.
    #[must_use]
    pub fn preemption(
        self,
        policy: impl Fn(&Percept, Running<'_>) -> Preemption + Send + Sync + 'static,
    ) -> Self {
        Self {
            preemption: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Limits the time of one attempt; zero means no limit. Built in: none.
    #[must_use]
    pub fn timeout(
        self,
        policy: impl Fn(&Percept) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Self {
            timeout: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Decides whether a failed attempt is followed by another. Built in: [`backoff`]`(3)`.
    #[must_use]
    pub fn retry(self, policy: impl Fn(Failure<'_>) -> Retry + Send + Sync + 'static) -> Self {
        Self {
            retry: Some(Arc::new(policy)),
            ..self
        }
    }

    /// Those that look at mailboxes in memory, and whether each is set.
    pub(crate) fn of_one_process(&self) -> [(&'static str, bool); 4] {
        [
            ("a backpressure policy", self.backpressure.is_some()),
            ("an admission policy", self.admission.is_some()),
            ("an ordering policy", self.ordering.is_some()),
            ("a preemption policy", self.preemption.is_some()),
        ]
    }

    /// These policies, with the empty slots filled from `base`.
    pub(crate) fn over(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            backpressure: self.backpressure.or(base.backpressure),
            admission: self.admission.or(base.admission),
            ordering: self.ordering.or(base.ordering),
            preemption: self.preemption.or(base.preemption),
            timeout: self.timeout.or(base.timeout),
            retry: self.retry.or(base.retry),
        }
    }
}

/// What backpressure sees: the work in the whole host.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Load {
    /// Items that are accepted and not being handled.
    pub queued: usize,
    /// Items being handled.
    pub running: usize,
    /// Whether the new percept is to be stored. It then takes next to no memory while it waits.
    pub stored: bool,
}

/// What backpressure decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    /// Take the work.
    Normal,
    /// Outside senders wait. Handlers may still send, so that work under way can finish.
    Throttle,
    /// Outside senders wait, and handlers get their percepts back.
    Full,
    /// Refuse the work, and count it as shed.
    Shed,
}

/// Throttles in-memory sends from `soft` queued items, and takes nothing more from `hard`.
pub fn throttle(soft: usize, hard: usize) -> impl Fn(Load) -> Pressure + Copy {
    move |load| match load.queued {
        queued if queued >= hard => Pressure::Full,
        queued if queued >= soft && !load.stored => Pressure::Throttle,
        _ => Pressure::Normal,
    }
}

/// Throttles from `soft` queued items, and sheds from `hard`.
pub fn shed(soft: usize, hard: usize) -> impl Fn(Load) -> Pressure + Copy {
    move |load| match throttle(soft, hard)(load) {
        Pressure::Full => Pressure::Shed,
        other => other,
    }
}

/// What admission sees of the receiver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mailbox {
    /// Items that wait, delayed ones included.
    pub len: usize,
    /// Whether the agent is handling one now.
    pub busy: bool,
    /// Whether the new percept is to be stored.
    pub stored: bool,
    /// Whether the new percept's deadline has passed.
    pub overdue: bool,
}

/// What admission decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Queue it.
    Accept,
    /// Take it, and queue it after this long. A stored percept is queued at once, to keep its
    /// place.
    Defer(Duration),
    /// An outside sender waits for room, and a handler gets the percept back.
    Full,
    /// Refuse it for this reason, and count it as rejected.
    Reject(&'static str),
}

/// Why a percept is rejected whose deadline has passed.
pub(crate) const OVERDUE: &str = "its deadline has passed";

/// The stored percepts that a [`bounded`] mailbox holds, unless its capacity is higher.
const STORED_CAPACITY: usize = 10_000;

/// A mailbox is full at `capacity` items, or 10,000 for a stored percept. An overdue percept is
/// rejected.
pub fn bounded(capacity: usize) -> impl Fn(&Percept, Mailbox) -> Admission + Copy {
    move |_, mailbox| {
        if mailbox.overdue {
            Admission::Reject(OVERDUE)
        } else if mailbox.len
            >= if mailbox.stored {
                capacity.max(STORED_CAPACITY)
            } else {
                capacity
            }
        {
            Admission::Full
        } else {
            Admission::Accept
        }
    }
}

/// Never makes a sender wait: defers by 50 ms from `soft` items, and rejects from `hard` or when
/// overdue.
pub fn defer_then_reject(
    soft: usize,
    hard: usize,
) -> impl Fn(&Percept, Mailbox) -> Admission + Copy {
    move |percept, mailbox| match bounded(usize::MAX)(percept, mailbox) {
        _ if mailbox.len >= hard => Admission::Reject("the mailbox is at its limit"),
        Admission::Accept if mailbox.len >= soft => Admission::Defer(Duration::from_millis(50)),
        other => other,
    }
}

/// Higher priority goes ahead, and then the earlier deadline. No deadline comes last.
pub fn by_urgency(a: &Percept, b: &Percept) -> Ordering {
    b.priority()
        .cmp(&a.priority())
        .then_with(|| match (a.deadline(), b.deadline()) {
            (Some(a), Some(b)) => a.cmp(&b),
            (a, b) => b.is_some().cmp(&a.is_some()),
        })
}

/// What preemption sees of the item being handled.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Running<'a> {
    /// Its percept.
    pub percept: &'a Percept,
    /// How long this attempt has run.
    pub elapsed: Duration,
}

/// What preemption decides. Nothing is forced: a handler that ignores the signal runs to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preemption {
    /// The new percept waits its turn.
    No,
    /// The handler is asked to stop, and the new percept goes next. A handler gives way by
    /// returning an error.
    Cooperative {
        /// Whether the interrupted percept is handled again afterwards. A stored one always is.
        requeue: bool,
    },
}

/// What retry sees.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Failure<'a> {
    /// The percept.
    pub percept: &'a Percept,
    /// Why the attempt failed.
    pub error: &'a Error,
    /// The attempt that failed, from 1.
    pub attempt: u32,
    /// A number from 0 to 1 for jitter, from the host's generator.
    pub random: f64,
}

/// What retry decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Try again after this long.
    After(Duration),
    /// Keep the percept as a dead letter.
    GiveUp,
}

/// `attempts` in total. The wait starts at 250 ms and doubles up to 10 s, give or take an eighth.
pub fn backoff(attempts: u32) -> impl Fn(Failure<'_>) -> Retry + Copy {
    move |failure| {
        if failure.attempt >= attempts {
            return Retry::GiveUp;
        }
        let doubled = Duration::from_millis(250) * (1 << failure.attempt.saturating_sub(1).min(6));
        Retry::After(
            doubled
                .min(Duration::from_secs(10))
                .mul_f64(0.875 + failure.random / 4.0),
        )
    }
}
