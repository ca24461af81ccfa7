//! Following conversations live: events once they are stored, and text while it is being written.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use futures_util::{Stream, StreamExt};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use super::{Records, Summary};
use crate::event::Event;
use crate::model::Delta;

/// The most updates that wait for one reader.
const CAPACITY: usize = 1024;

/// Something that a [`Subscription`] hears.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "update", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Update {
    /// An event has been stored. It is not redacted.
    Event(Event),
    /// More of a reply's visible text.
    Text {
        /// The conversation's id.
        conversation: Arc<str>,
        /// The new piece.
        text: String,
    },
    /// More of a reply's reasoning.
    Reasoning {
        /// The conversation's id.
        conversation: Arc<str>,
        /// The new piece.
        text: String,
    },
    /// The request is being tried again: throw away the pieces of this reply.
    Discard {
        /// The conversation's id.
        conversation: Arc<str>,
    },
    /// The reader was too slow, and updates were dropped here. [`Records::events`] still has the
    /// events.
    Lagged {
        /// How many.
        missed: u64,
    },
}

/// Live updates, from the moment it was made. It never holds a turn up. It is also a `Stream`.
pub struct Subscription {
    records: Records,
    conversation: Option<Arc<str>>,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    updates: VecDeque<Update>,
    missed: u64,
    only_events: bool,
    reader: Option<Waker>,
}

type Queues = Vec<Arc<Mutex<Queue>>>;
type Observer = Box<dyn Fn(&Summary, &Event) + Send + Sync>;

#[derive(Default)]
pub(super) struct Feeds {
    count: AtomicUsize,
    /// By conversation. Those under `None` hear everything.
    queues: RwLock<HashMap<Option<Arc<str>>, Queues>>,
    observers: RwLock<Vec<Observer>>,
}

impl Records {
    /// Follows one conversation and its specialists, or all conversations. Only this process's
    /// writes are heard.
    ///
    /// A model's replies are streamed while someone listens. To miss nothing, subscribe first, then
    /// read the stored events, and skip those that come twice.
    pub fn subscribe(&self, conversation: Option<&str>) -> Subscription {
        self.follow(conversation, Queue::default())
    }

    /// Follows the events of all conversations, without their text as it is written. No reply is
    /// streamed for its sake.
    pub fn subscribe_to_events(&self) -> Subscription {
        self.follow(
            None,
            Queue {
                only_events: true,
                ..Queue::default()
            },
        )
    }

    /// Hands `observer` every event that this process's turns store from now on, with its
    /// conversation's summary.
    ///
    /// Unlike a subscription, it misses none. It is called on the turn's task, so it should be
    /// quick.
    pub fn observe(&self, observer: impl Fn(&Summary, &Event) + Send + Sync + 'static) {
        self.0.feeds.observers.write().push(Box::new(observer));
    }

    fn follow(&self, conversation: Option<&str>, queue: Queue) -> Subscription {
        let conversation = conversation.map(Arc::from);
        let queue = Arc::new(Mutex::new(queue));
        self.0
            .feeds
            .queues
            .write()
            .entry(conversation.clone())
            .or_default()
            .push(queue.clone());
        self.0.feeds.count.fetch_add(1, Ordering::SeqCst);
        Subscription {
            records: self.clone(),
            conversation,
            queue,
        }
    }

    pub(crate) fn is_followed(&self, root: &Arc<str>, conversation: &Arc<str>) -> bool {
        let mut followed = false;
        self.0
            .feeds
            .each(root, conversation, |queue| followed |= !queue.only_events);
        followed
    }

    pub(crate) fn publish(&self, root: &Arc<str>, id: &Arc<str>, delta: Delta<'_>) {
        self.0.feeds.each(root, id, |queue| {
            if queue.only_events {
                return;
            }
            let conversation = id.clone();
            queue.push(match delta {
                Delta::Text(text) => Update::Text {
                    conversation,
                    text: text.into(),
                },
                Delta::Reasoning(text) => Update::Reasoning {
                    conversation,
                    text: text.into(),
                },
                Delta::Discard => Update::Discard { conversation },
            });
        });
    }
}

impl Feeds {
    pub(super) fn event(&self, root: &Arc<str>, summary: Option<&Summary>, event: Event) {
        if let Some(summary) = summary {
            for observer in self.observers.read().iter() {
                if catch_unwind(AssertUnwindSafe(|| observer(summary, &event))).is_err() {
                    tracing::warn!("an observer of events panicked");
                }
            }
        }
        self.each(root, &event.conversation, |queue| {
            queue.push(Update::Event(event.clone()))
        });
    }

    fn each(&self, root: &Arc<str>, conversation: &Arc<str>, mut visit: impl FnMut(&mut Queue)) {
        if self.count.load(Ordering::SeqCst) == 0 {
            return;
        }
        let queues = self.queues.read();
        let keys = [None, Some(root.clone())]
            .into_iter()
            .chain((root != conversation).then(|| Some(conversation.clone())));
        for queue in keys.filter_map(|key| queues.get(&key)).flatten() {
            visit(&mut queue.lock());
        }
    }
}

impl Queue {
    fn push(&mut self, update: Update) {
        let behind = self.updates.len() >= CAPACITY / 2;
        match (self.updates.back_mut(), &update) {
            // A reader that is behind gets longer pieces, so that one long reply does not fill its
            // queue.
            (
                Some(Update::Text { conversation, text }),
                Update::Text {
                    conversation: same,
                    text: more,
                },
            )
            | (
                Some(Update::Reasoning { conversation, text }),
                Update::Reasoning {
                    conversation: same,
                    text: more,
                },
            ) if behind && conversation == same => {
                text.push_str(more);
            }
            _ => self.updates.push_back(update),
        }
        if self.updates.len() > CAPACITY {
            self.updates.pop_front();
            self.missed += 1;
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn pop(&mut self) -> Option<Update> {
        match std::mem::take(&mut self.missed) {
            0 => self.updates.pop_front(),
            missed => Some(Update::Lagged { missed }),
        }
    }
}

impl Subscription {
    /// Waits for the next update. Dropping the future loses none.
    pub async fn recv(&mut self) -> Update {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Runs `work` to its end, and hands `on_update` everything that is heard until then.
    pub async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        mut on_update: impl FnMut(Update),
    ) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|cx| {
            let output = work.as_mut().poll(cx);
            for _ in 0..=CAPACITY {
                let Poll::Ready(Some(update)) = self.poll_next_unpin(cx) else {
                    return output;
                };
                on_update(update);
            }
            cx.waker().wake_by_ref();
            output
        })
        .await
    }

    fn poll_recv(&self, cx: &Context<'_>) -> Poll<Update> {
        let mut queue = self.queue.lock();
        queue.pop().map(Poll::Ready).unwrap_or_else(|| {
            queue.reader = Some(cx.waker().clone());
            Poll::Pending
        })
    }
}

impl Stream for Subscription {
    type Item = Update;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.poll_recv(cx).map(Some)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let feeds = &self.records.0.feeds;
        let mut all = feeds.queues.write();
        let queues = all.entry(self.conversation.clone()).or_default();
        queues.retain(|queue| !Arc::ptr_eq(queue, &self.queue));
        if queues.is_empty() {
            all.remove(&self.conversation);
        }
        feeds.count.fetch_sub(1, Ordering::SeqCst);
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription")
            .field("conversation", &self.conversation)
            .finish_non_exhaustive()
    }
}
