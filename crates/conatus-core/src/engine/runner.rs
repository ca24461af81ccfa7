//! Sources of percepts.

use std::pin::Pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::Feed;
use crate::{BoxFuture, Percept, Result};

/// A source of percepts: a timer, a queue, a socket.
///
/// ```
/// use conatus_core::engine::{Feed, Runner};
/// use conatus_core::{Host, Percept, Result};
///
/// struct Interrupts;
///
/// impl Runner for Interrupts {
///     async fn run(&mut self, feed: &Feed) -> Result {
///         while let Some(heard) = feed.until_stopping(tokio::signal::ctrl_c()).await {
///             heard?;
///             feed.send(Percept::signal("terminal/interrupt")).await;
///         }
///         Ok(())
///     }
/// }
///
/// let mut host = Host::builder();
/// host.runner(host.topics(), Interrupts);
/// ```
pub trait Runner: Send + 'static {
    /// Reports percepts to `feed` until there are no more, or until [`Feed::stopping`].
    ///
    /// After an error or a panic it is called again, with a growing delay. When the host stops it
    /// has one second to return, and is then dropped.
    fn run(&mut self, feed: &Feed) -> impl Future<Output = Result> + Send;
}

pub(crate) trait DynRunner: Send {
    fn run<'a>(&'a mut self, feed: &'a Feed) -> BoxFuture<'a, Result>;
}

impl<R: Runner> DynRunner for R {
    fn run<'a>(&'a mut self, feed: &'a Feed) -> BoxFuture<'a, Result> {
        Box::pin(async move { Runner::run(self, feed).await })
    }
}

/// Reports once a period, beginning one period after the start. Firings never overlap, and missed
/// ones become one.
///
/// In a cluster it runs on every worker, and reports from one of them.
#[derive(Clone, Debug)]
pub struct Timer {
    period: Duration,
    percept: Percept,
}

impl Timer {
    /// A timer whose percepts have the topic `tick` and no payload. A period of zero means one
    /// second.
    pub fn every(period: Duration) -> Self {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        let period = if period.is_zero() {
            Duration::from_secs(1)
        } else {
            period.min(CENTURY)
        };
        Self {
            period,
            percept: Percept::signal("tick"),
        }
    }

    /// Reports this percept instead.
    #[must_use]
    pub fn reporting(self, percept: Percept) -> Self {
        Self { percept, ..self }
    }

    fn name(&self) -> String {
        serde_json::json!([self.percept.topic(), self.percept.key(), self.period]).to_string()
    }
}

impl Runner for Timer {
    async fn run(&mut self, feed: &Feed) -> Result {
        let mut firings = tokio::time::interval_at(Instant::now() + self.period, self.period);
        firings.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let name = self.name();
        while feed.until_stopping(firings.tick()).await.is_some() {
            if feed.claim_tick(self.period, &name).await? {
                feed.send(self.percept.clone()).await;
            }
        }
        Ok(())
    }
}

/// A runner that reports what is sent to the channel. When the host stops, what is already in it is
/// reported too.
pub fn channel(capacity: usize) -> (mpsc::Sender<Percept>, impl Runner) {
    let (sender, receiver) = mpsc::channel(capacity.clamp(1, tokio::sync::Semaphore::MAX_PERMITS));
    (sender, Channel(receiver))
}

struct Channel(mpsc::Receiver<Percept>);

impl Runner for Channel {
    async fn run(&mut self, feed: &Feed) -> Result {
        while let Some(Some(percept)) = feed.until_stopping(self.0.recv()).await {
            feed.send(percept).await;
        }
        self.0.close();
        while let Some(percept) = self.0.recv().await {
            feed.send(percept).await;
        }
        Ok(())
    }
}

/// A runner that reports each item of a stream. The stream is not polled while an agent has no
/// room.
pub fn stream(percepts: impl Stream<Item = Percept> + Send + 'static) -> impl Runner {
    Streamed(Some(Box::pin(percepts)))
}

struct Streamed(Option<Pin<Box<dyn Stream<Item = Percept> + Send>>>);

impl Runner for Streamed {
    async fn run(&mut self, feed: &Feed) -> Result {
        // Taken, because a stream that has panicked must not be polled again.
        let Some(mut percepts) = self.0.take() else {
            return Ok(());
        };
        while let Some(Some(percept)) = feed.until_stopping(percepts.next()).await {
            feed.send(percept).await;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}
