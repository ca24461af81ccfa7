//! The live stream of a conversation, or of all.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;

use super::Records;
use super::feed::{Listener, Listening};
use super::update::{CAPACITY, Queue, Update};

/// Live updates, from the moment it was made. It never holds a turn up. It is also a `Stream`.
pub struct Subscription {
    queue: Arc<Queue>,
    listening: Listening,
}

impl Subscription {
    /// Leaves out the text of replies as it is written, so that none is streamed for its sake.
    #[must_use]
    pub fn without_text(self) -> Self {
        self.queue.refuse_text();
        self
    }

    /// Waits for the next update. Dropping the future loses none.
    pub async fn recv(&mut self) -> Update {
        std::future::poll_fn(|cx| self.queue.poll_pop(cx)).await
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
                let Poll::Ready(update) = self.queue.poll_pop(cx) else {
                    return output;
                };
                on_update(update);
            }
            cx.waker().wake_by_ref();
            output
        })
        .await
    }
}

impl Stream for Subscription {
    type Item = Update;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.queue.poll_pop(cx).map(Some)
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription")
            .field("conversation", &self.listening.conversation)
            .finish_non_exhaustive()
    }
}

impl Records {
    /// Follows one conversation and its specialists, or all conversations. Only this process's
    /// writes are heard.
    ///
    /// A model's replies are streamed while someone listens. To miss nothing, subscribe first, then
    /// read the stored events, and skip those that come twice.
    pub fn subscribe(&self, conversation: Option<&str>) -> Subscription {
        let queue = Arc::<Queue>::default();
        let listener = Listener::Queue(queue.clone());
        let conversation = conversation.map(Arc::from);
        let listening = self.0.listeners.listen(conversation, listener);
        Subscription { queue, listening }
    }
}
