//! The rows of the turns that wait for a model. A host wakes as many of them as the model has room
//! for.

use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Records, TimerRow, key_prefix};
use crate::Address;
use crate::clock::{elapsed, is_ahead, later};
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};

/// By the agent whose model it is, the time at which the wait began, and the conversation.
const MODEL_WAITS: Table = Table("model_waits");

/// After this long a turn gives up on its model.
pub(crate) const LONGEST_MODEL_WAIT: Duration = Duration::from_hours(24);
const FIRST_CHECK: Duration = Duration::from_mins(1);
const PAGE: usize = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct ModelWaitRow {
    /// The conversation at the top of the delegation, which is the one to wake.
    pub(crate) root: Address,
    pub(crate) written_at: Timestamp,
    pub(crate) not_before: Timestamp,
}

/// Names one wait.
pub(crate) struct ModelWaitKey<'a> {
    pub(crate) agent: &'a str,
    pub(crate) since: Timestamp,
    pub(crate) conversation: &'a str,
}

impl ModelWaitKey<'_> {
    fn text(&self) -> String {
        key_prefix(self.agent) + &TimerRow::key(self.since, self.conversation)
    }

    /// Adds the wait to `batch`, with a timer for the case that no host is looking at these rows,
    /// and for its end.
    pub(crate) fn write(&self, row: &ModelWaitRow, batch: &mut Batch) -> Result<(), StoreError> {
        batch.put(MODEL_WAITS, self.text(), encode(row)?);
        TimerRow::waking(self.next_check(row.written_at), row.root.clone())
            .set(self.conversation, batch)
    }

    pub(super) fn remove(&self, now: Timestamp, batch: &mut Batch) {
        batch.delete(MODEL_WAITS, self.text());
        batch.delete(
            super::TIMERS,
            TimerRow::key(self.next_check(now), self.conversation),
        );
    }

    /// The checks are at fixed times, each twice as late as the last, so that writing a wait again
    /// adds no timer.
    fn next_check(&self, now: Timestamp) -> Timestamp {
        let waited = elapsed(self.since, now);
        let mut check = FIRST_CHECK;
        while check <= waited && check < LONGEST_MODEL_WAIT {
            check *= 2;
        }
        later(self.since, check.min(LONGEST_MODEL_WAIT))
    }
}

/// What one look at an agent's waits found.
pub(crate) enum Woken {
    NoneWaits,
    NoneDue,
    Some,
}

impl Records {
    /// Wakes up to `most` of the turns that wait for an agent's model, oldest first from `cursor`.
    ///
    /// The cursor moves on, so that a turn whose own request always fails does not keep the others
    /// from their try.
    pub(crate) async fn wake_model_waits(
        &self,
        agent: &str,
        most: usize,
        cursor: &mut Option<String>,
    ) -> Result<Woken, StoreError> {
        let prefix = key_prefix(agent);
        let now = self.clock().now();
        let mut batch = Batch::default();
        let mut woken = 0;
        let mut any_waits = cursor.is_some();
        while woken < most {
            let scan = Scan {
                prefix: &prefix,
                ..Scan::page(cursor.as_deref(), PAGE.min(most.max(8)))
            };
            let rows = self.store().scan(MODEL_WAITS, scan).await?;
            if rows.is_empty() {
                *cursor = None;
                break;
            }
            any_waits = true;
            for (key, text) in rows {
                let row: ModelWaitRow = decode(&text)?;
                if row.not_before <= now || is_ahead(row.written_at, now) {
                    batch
                        .expect(MODEL_WAITS, &key, Some(text))
                        .delete(MODEL_WAITS, &key);
                    TimerRow::waking(Timestamp::UNIX_EPOCH, row.root)
                        .set(&self.new_id(), &mut batch)?;
                    woken += 1;
                }
                *cursor = Some(key);
                if woken == most {
                    break;
                }
            }
        }
        if woken == 0 {
            return Ok(if any_waits {
                Woken::NoneDue
            } else {
                Woken::NoneWaits
            });
        }
        // In a conflict, another worker or the turn itself has got there sooner.
        self.commit_unless_gone(batch).await.map(|_| Woken::Some)
    }

    /// Tells the host that a turn has begun to wait, once its row is stored.
    pub(crate) fn note_model_wait(&self) {
        self.0.model_wait_stored.notify_one();
    }

    /// Whether a turn has begun to wait since this was last asked. With `wait`, it resolves only
    /// once one has.
    pub(crate) async fn has_new_model_wait(&self, wait: bool) -> bool {
        let stored = self.0.model_wait_stored.notified();
        if wait {
            stored.await;
            return true;
        }
        stored.now_or_never().is_some()
    }
}
