//! Delivering an outside event: storing it for all of its agents, once, with its entries in the
//! account.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::inbox::Post;
use super::{EngineIndex, Instance, Kernel, Origin, Refused, ReplyTo};
use crate::event::Arrival;
use crate::record::inbox::SEEN;
use crate::store::StoreError;
use crate::{AccountEntry, Percept};

/// How long a delivered id is remembered, unless the sender says otherwise.
pub(crate) const REPEAT_WINDOW: Duration = Duration::from_secs(7 * 86_400);

/// The answer to a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It is stored, for this many agents. With none, nothing was stored.
    Stored(usize),
    /// Its id was delivered before, so it was dropped.
    Duplicate,
    /// It woke nobody, and the account has it as filtered.
    Filtered,
}

/// A percept was not stored, for any of its agents. The sender must not acknowledge it.
#[derive(Debug, thiserror::Error)]
pub enum DeliverError {
    /// The kernel did not take it.
    #[error("the percept was refused: {0}")]
    Refused(#[from] Refused),
    /// The store did not take it.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) struct Recipient {
    pub(crate) instance: Arc<Instance>,
    pub(crate) percept: Percept,
    pub(crate) engine: EngineIndex,
    pub(crate) reply: Option<ReplyTo>,
    /// What went wrong with a condition of its subscription.
    pub(crate) note: Option<String>,
}

/// Has an event taken once within a time.
pub(crate) struct Once {
    /// Its id, with what it is unique within.
    pub(crate) seen_as: String,
    pub(crate) window: Duration,
    /// Whether a repeat hands back the dead letters of the first.
    pub(crate) revives: bool,
}

impl Kernel {
    /// Stores a percept for all of its recipients or none, together with the entries of those that
    /// it was kept from.
    pub(crate) async fn deliver(
        self: &Arc<Self>,
        recipients: Vec<Recipient>,
        filtered: Vec<AccountEntry>,
        once: Option<Once>,
    ) -> Result<Delivery, DeliverError> {
        let mut post = Post::new(self);
        if let Some(once) = &once
            && !self
                .records
                .mark_seen(&once.seen_as, once.window, &mut post.batch)
                .await?
        {
            return self.take_repeat(&recipients, once).await;
        }
        let delivery = match recipients.len() {
            0 if filtered.is_empty() => return Ok(Delivery::Stored(0)),
            0 => Delivery::Filtered,
            count => Delivery::Stored(count),
        };
        for entry in filtered {
            entry.write(&mut post.batch)?;
        }
        let mut origin = Origin::Outside;
        let mut questions = Vec::new();
        for Recipient {
            instance,
            percept,
            engine,
            mut reply,
            note,
        } in recipients
        {
            percept.check().map_err(Refused::Invalid)?;
            let place = self
                .reserve_stored(&instance, &percept, engine, origin)
                .await?;
            let mut inbox_row = self.inbox_row(&place.instance.address, percept, engine, None);
            // A sender who waits for the answer has not been told yet that the percept is taken.
            if reply.is_none() {
                inbox_row.arrival = Some(Arrival {
                    note,
                    ..Arrival::new(&inbox_row.id, self.records.clock().now())
                });
            }
            if let Some(reply) = reply.take_if(|_| self.records.is_shared()) {
                inbox_row.asked = true;
                questions.push((inbox_row.id.clone(), reply));
            }
            post.add(place, |batch| {
                if let Some(arrival) = &inbox_row.arrival {
                    AccountEntry::of(&inbox_row.percept, Some(inbox_row.to.agent()), arrival)
                        .write(batch)?;
                }
                Ok(self
                    .write_inbox_row(inbox_row, batch)?
                    .map(|item| item.replying(reply)))
            })?;
            origin = Origin::OutsideAgain;
        }
        match (post.commit().await, once) {
            // Without a row, the conflict was with the removal of an expired one, and the sender
            // must try again.
            (Err(StoreError::Conflict), Some(once))
                if self
                    .records
                    .store()
                    .get(SEEN, &once.seen_as)
                    .await?
                    .is_some() =>
            {
                Ok(self.duplicate())
            }
            (committed, _) => {
                committed?;
                for (id, reply) in questions {
                    self.fetch_answer(id, reply);
                }
                Ok(delivery)
            }
        }
    }

    /// A repeat is dropped, but for the agents at which the first is a dead letter. They get that
    /// one again.
    async fn take_repeat(
        &self,
        recipients: &[Recipient],
        once: &Once,
    ) -> Result<Delivery, DeliverError> {
        let mut revived = 0;
        if let Some(id) = recipients
            .first()
            .and_then(|first| first.percept.id())
            .filter(|_| once.revives)
        {
            for entry in self.records.open_entries(id).await? {
                let is_its =
                    |to: &Recipient| entry.agent.as_deref() == Some(to.instance.address.agent());
                if let Some(id) = entry
                    .dead_letter
                    .as_ref()
                    .filter(|_| recipients.iter().any(is_its))
                {
                    revived += usize::from(self.records.retry_dead_letter(id).await?);
                }
            }
        }
        Ok(if revived == 0 {
            self.duplicate()
        } else {
            Delivery::Stored(revived)
        })
    }

    fn duplicate(&self) -> Delivery {
        self.counts.duplicates.fetch_add(1, Ordering::Relaxed);
        Delivery::Duplicate
    }
}
