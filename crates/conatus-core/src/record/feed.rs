//! Who listens to which conversations in this process, and handing them what happens there.
//!
//! A listener is an observer, which is called with each stored event, or the queue of a
//! [`Subscription`](super::Subscription). A [`Sink`] is an observer too.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

use super::update::{Queue, Update};
use super::{Records, Summary};
use crate::event::{Event, Sink};
use crate::model::Delta;

/// A function that is called with each event once it is stored. Clones are the same observer.
#[derive(Clone)]
pub(crate) struct EventObserver(Arc<ObserverFn>);

type ObserverFn = dyn Fn(&Summary, &Event) + Send + Sync;

impl EventObserver {
    fn new(observe: impl Fn(&Summary, &Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(observe))
    }

    pub(crate) fn of_sink(sink: impl Sink) -> Self {
        Self::new(move |_, event| {
            if let Err(error) = sink.record(event) {
                tracing::warn!(%error, "an event sink failed");
            }
        })
    }
}

impl Records {
    /// Hands `observer` every event that this process's turns store from now on, with its
    /// conversation's summary. A [`Sink`] is an observer of one assistant's conversations.
    ///
    /// Unlike a subscription, it misses none. It is called on the turn's task, so it should be
    /// quick. If it panics, that is logged and the turn goes on.
    pub fn observe(&self, observer: impl Fn(&Summary, &Event) + Send + Sync + 'static) {
        self.add_observer(EventObserver::new(observer));
    }

    pub(crate) fn add_observer(&self, observer: EventObserver) {
        self.0.listeners.add(None, Listener::Observer(observer));
    }
}

#[derive(Clone)]
pub(super) enum Listener {
    Observer(EventObserver),
    Queue(Arc<Queue>),
}

impl PartialEq for Listener {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Observer(one), Self::Observer(other)) => Arc::ptr_eq(&one.0, &other.0),
            (Self::Queue(one), Self::Queue(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

/// The conversation whose events, with those of its specialists, a listener hears. `None` is all.
type Audience = Option<Arc<str>>;

#[derive(Default)]
pub(super) struct Listeners {
    /// How many there are, so that a turn to which nobody listens takes no lock.
    count: AtomicUsize,
    by_conversation: RwLock<HashMap<Audience, Vec<Listener>>>,
}

/// Keeps a listener listening until it is dropped.
pub(super) struct Listening {
    listeners: Arc<Listeners>,
    pub(super) conversation: Audience,
    pub(super) listener: Listener,
}

impl Listeners {
    /// Adds a listener for as long as the records last.
    fn add(&self, conversation: Audience, listener: Listener) {
        let mut all = self.by_conversation.write();
        all.entry(conversation).or_default().push(listener);
        self.count.fetch_add(1, Ordering::SeqCst);
    }

    /// Adds a listener for as long as the result is kept.
    pub(super) fn listen(
        self: &Arc<Self>,
        conversation: Audience,
        listener: Listener,
    ) -> Listening {
        self.add(conversation.clone(), listener.clone());
        Listening {
            listeners: self.clone(),
            conversation,
            listener,
        }
    }

    /// Hands a stored event to those who listen to any conversation of its `lineage`.
    pub(super) fn publish_event(&self, lineage: &[Arc<str>], summary: &Summary, event: &Event) {
        for listener in self.of(lineage) {
            match listener {
                Listener::Queue(queue) => queue.push(Update::Event(event.clone())),
                Listener::Observer(EventObserver(observe)) => {
                    if catch_unwind(AssertUnwindSafe(|| observe(summary, event))).is_err() {
                        tracing::warn!("an observer of events panicked");
                    }
                }
            }
        }
    }

    /// Hands a piece of a reply in `conversation` to the subscriptions that take text.
    pub(super) fn publish_text(
        &self,
        lineage: &[Arc<str>],
        conversation: &Arc<str>,
        delta: Delta<'_>,
    ) {
        for listener in self.of(lineage) {
            if let Listener::Queue(queue) = listener {
                queue.push_text(conversation, &delta);
            }
        }
    }

    /// Whether anybody would read a reply as it is written.
    pub(super) fn want_text(&self, lineage: &[Arc<str>]) -> bool {
        self.of(lineage)
            .iter()
            .any(|listener| matches!(listener, Listener::Queue(queue) if queue.takes_text()))
    }

    /// Each listener once, from the widest audience to the narrowest. They are copied out, so that
    /// no observer runs under the lock.
    fn of(&self, lineage: &[Arc<str>]) -> Vec<Listener> {
        let mut found = Vec::new();
        if self.count.load(Ordering::SeqCst) == 0 {
            return found;
        }
        let all = self.by_conversation.read();
        let audiences = std::iter::once(None).chain(lineage.iter().cloned().map(Some));
        for listener in audiences.filter_map(|key| all.get(&key)).flatten() {
            // An assistant that delegates to itself has its sinks on both conversations.
            let is_repeat = matches!(listener, Listener::Observer(_)) && found.contains(listener);
            if !is_repeat {
                found.push(listener.clone());
            }
        }
        found
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut all = self.listeners.by_conversation.write();
        let Some(listeners) = all.get_mut(&self.conversation) else {
            return;
        };
        // An observer is there twice while one handle on its conversation replaces another.
        if let Some(index) = listeners.iter().position(|other| *other == self.listener) {
            listeners.remove(index);
            self.listeners.count.fetch_sub(1, Ordering::SeqCst);
        }
        if listeners.is_empty() {
            all.remove(&self.conversation);
        }
    }
}
