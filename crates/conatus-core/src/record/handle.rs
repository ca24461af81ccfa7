//! What the handles on one conversation share in a process: its lock, and the way to stop its turn.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};

use super::approval::APPROVALS;
use super::conversation::CONVERSATIONS;
use super::feed::{Listener, Listening};
use super::{EventObserver, Journal, KeyRow, Records};
use crate::Cancel;
use crate::event::{EventKind, SetAside};
use crate::store::{Batch, StoreError};
use crate::turn::TurnEnd;

pub(super) type Handles = Mutex<HashMap<Arc<str>, Weak<Handle>>>;

/// There is at most one for an id.
pub(crate) struct Handle {
    pub(crate) records: Records,
    pub(crate) id: Arc<str>,
    /// Whoever holds it is the conversation's only writer.
    pub(crate) journal: tokio::sync::Mutex<Journal>,
    running: Mutex<Option<Cancel>>,
    began: Notify,
    observers: Mutex<Vec<Listening>>,
}

impl Records {
    /// The handle on the conversation `id`, which need not exist.
    pub(crate) fn handle(&self, id: &str) -> Arc<Handle> {
        self.share(id, false)
    }

    /// The handle on a conversation with a new id, for which nothing has to be read.
    pub(crate) fn new_handle(&self) -> Arc<Handle> {
        self.share(&self.new_id(), true)
    }

    fn share(&self, id: &str, is_new: bool) -> Arc<Handle> {
        let mut handles = self.0.handles.lock();
        handles.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let id: Arc<str> = id.into();
            let journal = Journal::new(self.clone(), id.clone(), is_new).into();
            let handle = Arc::new(Handle {
                records: self.clone(),
                id: id.clone(),
                journal,
                running: Mutex::default(),
                began: Notify::new(),
                observers: Mutex::default(),
            });
            handles.insert(id, Arc::downgrade(&handle));
            handle
        })
    }

    /// Cancels a conversation's open turn, running or waiting, with its specialists and approvals,
    /// and says whether there was one. It does not wait for a running turn to stop. Queued messages
    /// stay queued.
    ///
    /// A specialist's conversation is cancelled together with its coordinator's turn.
    pub async fn cancel(&self, id: &str) -> Result<bool, StoreError> {
        let mut handle = self.handle(id);
        while !handle.interrupt() {
            match self.conversation(&handle.id).await? {
                Some(super::Summary {
                    parent: Some(_),
                    state: super::ConversationState::Idle,
                    ..
                }) => {
                    return Ok(false);
                }
                Some(super::Summary {
                    parent: Some(parent),
                    ..
                }) => handle = self.handle(&parent),
                _ => return handle.cancel().await,
            }
        }
        Ok(true)
    }

    /// Removes a conversation and all that hangs from it from the memory of an assistant without a
    /// store.
    fn free(&self, id: &str, has_dependents: bool, batch: &mut Batch) {
        batch.forget(id, 0..=u64::MAX).delete(CONVERSATIONS, id);
        if has_dependents {
            SetAside::delete_all(id, batch);
            KeyRow::delete_all(id, batch);
            for table in [CONVERSATIONS, APPROVALS] {
                super::belongings::unlist_all(id, table, batch);
            }
        }
        let events =
            has_dependents.then(|| self.store().events(id, 0, usize::MAX).now_or_never()?.ok());
        for event in events.flatten().unwrap_or_default() {
            match event.kind {
                EventKind::ApprovalRequested { approval, .. } => {
                    batch.delete(APPROVALS, approval.id);
                }
                EventKind::DelegationStarted { delegated_to, .. } => {
                    self.free(&delegated_to, true, batch)
                }
                _ => {}
            }
        }
    }
}

impl Handle {
    /// Has `observers` hear this conversation and its specialists for as long as it is in use.
    pub(crate) fn observe(&self, observers: &[EventObserver]) {
        for observer in observers {
            let listener = Listener::Observer(observer.clone());
            let mut known = self.observers.lock();
            if known.iter().all(|known| known.listener != listener) {
                let listeners = &self.records.0.listeners;
                known.push(listeners.listen(Some(self.id.clone()), listener));
            }
        }
    }

    /// Makes a new signal the one that cancelling raises. Only the holder of the journal calls it.
    pub(crate) fn begin(&self) -> Cancel {
        let cancel = Cancel::new();
        *self.running.lock() = Some(cancel.clone());
        self.began.notify_waiters();
        cancel
    }

    /// After this, the signal from [`begin`](Self::begin) is no longer raised.
    pub(crate) fn finish(&self) {
        *self.running.lock() = None;
    }

    fn interrupt(&self) -> bool {
        self.running.lock().as_ref().map(Cancel::cancel).is_some()
    }

    /// Takes the journal, after cancelling each turn that gets it first.
    pub(super) async fn seize(&self) -> MutexGuard<'_, Journal> {
        let mut locking = std::pin::pin!(self.journal.lock());
        loop {
            let began = self.began.notified();
            self.interrupt();
            tokio::select! {
                biased;
                journal = &mut locking => return journal,
                () = began => {}
            }
        }
    }

    async fn cancel(&self) -> Result<bool, StoreError> {
        // The lock is fair, so a turn may get it first. That turn is then the one to stop.
        let mut journal = loop {
            let began = self.began.notified();
            if self.interrupt() {
                return Ok(true);
            }
            tokio::select! {
                biased;
                journal = self.journal.lock() => break journal,
                () = began => {}
            }
        };
        loop {
            journal.load().await?;
            if journal.machine.turn.is_none() {
                return Ok(false);
            }
            journal.wake_for_backlog()?;
            journal.dismiss_worker();
            match journal.abandon(&TurnEnd::cancelled()).await {
                // The turn has taken a step on another worker.
                Err(StoreError::Conflict) => journal.unload(),
                other => return other.map(|()| true),
            }
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut handles = self.records.0.handles.lock();
        // Someone may have opened the id again since the last strong reference went.
        if handles
            .get(&self.id)
            .is_none_or(|entry| !std::ptr::eq(entry.as_ptr(), self))
        {
            return;
        }
        handles.remove(&self.id);
        let journal = self.journal.get_mut();
        if self.records.0.scratch && journal.is_finished_root() {
            let mut batch = Batch::default();
            self.records
                .free(&self.id, journal.has_dependents, &mut batch);
            // A commit takes effect whether or not it is awaited.
            let _pending = self.records.commit(batch);
        }
    }
}
