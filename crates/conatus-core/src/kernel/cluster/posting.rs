//! The way into a shared mailbox. In a cluster every percept is stored, since any worker may be the one to handle it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::kernel::stats::Outcome;
use crate::kernel::{DeliverError, Instance, Item, Kernel, Receipt, Recipient, Refused, SendError};
use crate::record::inbox::{INBOX, Letter, encode_bounded};
use crate::record::mailbox;
use crate::store::{Batch, Call, StoreError};
use crate::{Kind, Percept};

impl Letter {
    /// Adds it to `batch`, with a summons to its mailbox.
    pub(crate) fn post(&self, batch: &mut Batch) -> Result<(), StoreError> {
        let (start, row) = (mailbox(&self.to) + &urgency(&self.percept), encode_bounded(self)?);
        let mut call = Call::now(self.to.clone());
        if self.percept.kind() == Kind::Tick && !self.asked && self.engine.is_some() {
            // Ticks of one topic share a key, so that they do not pile up behind a slow agent.
            let key = start + &serde_json::json!([self.engine, self.percept.topic()]).to_string();
            batch.expect(INBOX, &key, None).put(INBOX, key, row);
        } else {
            call.letter = Some((INBOX, start, row));
        }
        batch.calls.push(call);
        Ok(())
    }
}

/// A text that sorts as [`by_urgency`](crate::policy::by_urgency) orders.
fn urgency(percept: &Percept) -> String {
    let deadline = percept.deadline().unwrap_or(Timestamp::MAX).as_millisecond().max(0);
    format!("{:08x}{deadline:012x}", i32::MAX.abs_diff(percept.priority()))
}

impl Kernel {
    /// What [`send`](Self::send) does in a cluster.
    pub(in crate::kernel) async fn post(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        item: Item,
    ) -> Result<Receipt, SendError> {
        let Item { percept, engine, extra, .. } = item;
        let reply = extra.and_then(|extra| extra.reply);
        let recipient = Recipient { instance: to.clone(), percept: percept.clone(), engine, reply };
        let reason = match self.deliver(vec![recipient], None).await {
            Ok(_) => return Ok(Receipt::Accepted),
            Err(DeliverError::Refused(reason)) => reason,
            Err(DeliverError::Store(StoreError::Conflict)) => {
                self.agent_of(to).count(Outcome::Collapsed, 1);
                return Ok(Receipt::Collapsed);
            }
            Err(DeliverError::Store(error)) => {
                self.fault("a percept was not sent", &error);
                self.agent_of(to).count(Outcome::Rejected, 1);
                Refused::Rejected("the cluster did not store it")
            }
        };
        Err(SendError { reason, percept })
    }

    /// What [`try_send`](Self::try_send) does in a cluster. It holds a place until the percept is stored.
    pub(in crate::kernel) fn post_at_once(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        item: Item,
    ) -> Result<Receipt, SendError> {
        let (percept, mut batch) = (item.percept, Batch::default());
        let posted = self.reserve(to, &percept, true).and_then(|place| {
            let letter = self.letter(&place.instance, percept.clone(), item.engine, None);
            letter.post(&mut batch).inspect_err(|_| self.release(&place)).map_err(|_| Refused::Invalid(UNSTORABLE))?;
            Ok(place)
        });
        let place = posted.map_err(|reason| SendError { reason, percept })?;
        let (kernel, committed) = (self.clone(), self.records.commit(batch));
        self.runtime.spawn(async move {
            if let Err(error) = committed.await {
                kernel.fault("a percept was not sent", &error);
                kernel.agent_of(&place.instance).count(Outcome::Dropped, 1);
            }
            kernel.release(&place);
        });
        Ok(Receipt::Accepted)
    }
}

const UNSTORABLE: &str = "in a cluster a payload must be JSON of at most 16 MiB";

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
