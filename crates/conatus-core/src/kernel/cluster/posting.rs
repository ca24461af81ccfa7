//! The way into a shared mailbox. In a cluster every percept is stored, since any worker may be the
//! one to handle it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::kernel::stats::Outcome;
use crate::kernel::{Instance, Item, Kernel, Phase, Receipt, Refused, Reservation, SendError};
use crate::record::inbox::{INBOX, InboxRow, encode_bounded};
use crate::record::mailbox;
use crate::store::{Batch, StoreError, Table, Wake};
use crate::{Kind, Percept};

/// A row for each tick that was sent and waits, so that no more of its kind pile up behind a slow
/// agent.
const TICKS: Table = Table("waiting_ticks");

impl InboxRow {
    /// Adds it to `batch`, with a wake request to its mailbox.
    pub(crate) fn post(&self, batch: &mut Batch) -> Result<(), StoreError> {
        let row = (
            INBOX,
            mailbox(&self.to) + &urgency(&self.percept),
            encode_bounded(self)?,
        );
        batch.wakes.push(Wake {
            to: self.to.clone(),
            due: None,
            row: Some(row),
        });
        Ok(())
    }

    fn tick_key(&self) -> Option<String> {
        (self.percept.kind() == Kind::Tick)
            .then(|| serde_json::json!([self.to, self.engine, self.percept.topic()]).to_string())
    }
}

/// Adds to `batch` that a stored percept no longer waits, if it is a tick.
pub(super) fn admit_next_tick(inbox_row: &InboxRow, batch: &mut Batch) {
    if let Some(key) = inbox_row.tick_key() {
        batch.delete(TICKS, key);
    }
}

/// A text that sorts as [`by_urgency`](crate::policy::by_urgency) orders.
fn urgency(percept: &Percept) -> String {
    let deadline = percept
        .deadline()
        .unwrap_or(Timestamp::MAX)
        .as_millisecond()
        .max(0);
    format!(
        "{:08x}{deadline:012x}",
        i32::MAX.abs_diff(percept.priority())
    )
}

impl Kernel {
    /// What [`send`](Self::send) does in a cluster. The percept has its place in the order once
    /// this returns, and is stored whether or not the future is polled.
    pub(in crate::kernel) fn post(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        Item {
            percept,
            engine,
            extra,
            ..
        }: Item,
    ) -> Result<impl Future<Output = Result<Receipt, SendError>> + use<>, SendError> {
        let reply = extra.and_then(|extra| extra.reply);
        let mut batch = Batch::default();
        let inbox_row = InboxRow {
            asked: reply.is_some(),
            ..self.inbox_row(&to.address, percept, engine, None)
        };
        let place = match self.prepare_post(to, &inbox_row, &mut batch) {
            Ok(place) => place,
            Err(reason) => {
                return Err(SendError {
                    reason,
                    percept: inbox_row.percept,
                });
            }
        };
        let kernel = self.clone();
        let committed = self.records.commit(batch);
        let percept = inbox_row.percept.clone();
        let posted = self.runtime.spawn(async move {
            let committed = committed.await;
            let agent = kernel.agent_of(&place.instance);
            kernel.release(&place);
            match committed {
                Ok(()) => {
                    if let Some(reply) = reply {
                        kernel.fetch_answer(inbox_row.id.clone(), reply);
                    }
                }
                Err(StoreError::Conflict) => agent.count(Outcome::Collapsed, 1),
                Err(ref error) => {
                    kernel.fault("a percept was not sent", error);
                    agent.count(Outcome::Rejected, 1);
                }
            }
            committed
        });
        Ok(async move {
            match posted.await {
                Ok(Ok(())) => Ok(Receipt::Accepted),
                Ok(Err(StoreError::Conflict)) => Ok(Receipt::Collapsed),
                _ => Err(SendError {
                    reason: Refused::Rejected("the cluster did not store it"),
                    percept,
                }),
            }
        })
    }

    /// The place bounds how many percepts are on their way to the store.
    fn prepare_post(
        &self,
        to: &Arc<Instance>,
        inbox_row: &InboxRow,
        batch: &mut Batch,
    ) -> Result<Reservation, Refused> {
        if self.has_reached(Phase::Draining) {
            return Err(Refused::Stopped);
        }
        inbox_row.percept.check().map_err(Refused::Invalid)?;
        inbox_row.post(batch).map_err(|_| {
            Refused::Invalid("in a cluster a payload must be JSON of at most 16 MiB")
        })?;
        if let Some(key) = inbox_row.tick_key().filter(|_| !inbox_row.asked) {
            batch.expect(TICKS, &key, None).put(TICKS, key, "null");
        }
        self.reserve(to, &inbox_row.percept, true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_sort_by_urgency(pair in [(prop_oneof![-1..2, any::<i32>()], proptest::option::of(0..1_i64 << 46)), (prop_oneof![-1..2, any::<i32>()], proptest::option::of(0..1_i64 << 46))]) {
            let [a, b] = pair.map(|(priority, deadline)| {
                let deadline = deadline.map(|at| Timestamp::from_millisecond(at).unwrap());
                deadline.into_iter().fold(Percept::signal("a").with_priority(priority), Percept::with_deadline)
            });
            prop_assert_eq!(urgency(&a).cmp(&urgency(&b)), crate::policy::by_urgency(&a, &b));
        }
    }
}
