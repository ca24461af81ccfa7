//! Questions between workers. An answer is a row, which is stored with its handler's success and
//! which the asker polls.

use std::sync::Arc;
use std::time::Duration;

use crate::kernel::{DIRECT, Instance, Kernel, Phase, Refused, ReplyTo};
use crate::percept::Shared;
use crate::record::inbox::{InboxRow, encode_bounded};
use crate::record::mailbox;
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::{Address, AskError, Percept};

/// By the id of the question.
const ANSWERS: Table = Table("answers");
/// Whom an instance waits for, by its mailbox.
const ASKS: Table = Table("asks");

/// An answer whose asker has gone is removed this long after the question.
const UNCLAIMED: Duration = Duration::from_hours(30 * 24);

/// Adds to `batch` the answer to the question `id`, or why there is none.
pub(crate) fn write_answer(
    id: &str,
    answer: Result<Option<&Shared>, &str>,
    batch: &mut Batch,
) -> Result<(), StoreError> {
    batch.put(ANSWERS, id, encode_bounded(&answer)?);
    Ok(())
}

/// Adds to `batch` that an instance waits for nobody.
pub(super) fn stop_waiting(asker: &Address, batch: &mut Batch) {
    batch.delete(ASKS, mailbox(asker));
}

/// Ends a wait when it is dropped.
pub(crate) struct Asking(Arc<Kernel>, Address);

impl Drop for Asking {
    fn drop(&mut self) {
        let mut batch = Batch::default();
        stop_waiting(&self.1, &mut batch);
        // A commit takes effect whether or not it is awaited.
        let _pending = self.0.records.commit(batch);
    }
}

impl Kernel {
    /// Stores a handler's question, unless it would close a cycle.
    pub(crate) async fn post_question(
        self: &Arc<Self>,
        asker: &Address,
        to: &Instance,
        percept: Percept,
        reply: ReplyTo,
    ) -> Result<Asking, AskError> {
        percept.check().map_err(Refused::Invalid)?;
        let inbox_row = InboxRow {
            asked: true,
            ..self.inbox_row(&to.address, percept, DIRECT, None)
        };
        loop {
            let mut batch = Batch::default();
            self.rule_out_cycle(asker, &to.address, &mut batch).await?;
            inbox_row.post(batch.put(ASKS, mailbox(asker), encode(&to.address)?))?;
            match self.records.commit(batch).await {
                Err(StoreError::Conflict) => {}
                committed => break committed?,
            }
        }
        self.fetch_answer(inbox_row.id, reply);
        Ok(Asking(self.clone(), asker.clone()))
    }

    /// Follows who waits for whom from `asked`. `batch` then conflicts with any change along the
    /// way.
    async fn rule_out_cycle(
        &self,
        asker: &Address,
        asked: &Address,
        batch: &mut Batch,
    ) -> Result<(), AskError> {
        let mut chain = vec![asker.clone()];
        let mut next = Some(asked.clone());
        while let Some(waiter) = next {
            let key = mailbox(&waiter);
            let is_known = chain.contains(&waiter);
            chain.push(waiter);
            if is_known {
                return Err(AskError::Cycle(chain));
            }
            let row = self.records.store().get(ASKS, &key).await?;
            next = row.as_deref().map(decode).transpose()?;
            batch.expect(ASKS, key, row);
        }
        Ok(())
    }

    /// Looks for the answer to the question `id`, ever less often, for as long as anyone waits for
    /// it.
    pub(in crate::kernel) fn fetch_answer(self: &Arc<Self>, id: String, reply: ReplyTo) {
        let kernel = self.clone();
        self.runtime.spawn(async move {
            let mut pause = Duration::from_millis(20);
            let answer = loop {
                tokio::time::sleep(pause).await;
                pause = pause.mul_f32(1.25).min(Duration::from_millis(500));
                match kernel
                    .records
                    .row::<Result<Shared, String>>(ANSWERS, &id)
                    .await
                {
                    Ok(Some(answer)) => break answer.map_err(AskError::Failed),
                    Err(error @ StoreError::Invalid(_)) => break Err(error.into()),
                    _ if reply.is_closed() || kernel.has_reached(Phase::Stopped) => {
                        let _ = reply.send(Err(Refused::Stopped.into()));
                        return;
                    }
                    _ => {}
                }
            };
            let mut batch = Batch::default();
            batch.delete(ANSWERS, id);
            // The store keeps the order of commits, so the asker need not wait for this one.
            let _pending = kernel.records.commit(batch);
            let _ = reply.send(answer);
        });
    }

    pub(in crate::kernel) async fn forget_answers(&self) -> Result<(), StoreError> {
        if !self.records.is_shared() {
            return Ok(());
        }
        let cutoff = self.records.earliest_id(UNCLAIMED);
        loop {
            let mut batch = Batch::default();
            for (id, _) in self
                .records
                .store()
                .scan(
                    ANSWERS,
                    Scan {
                        reverse: true,
                        ..Scan::page(Some(&cutoff), 64)
                    },
                )
                .await?
            {
                batch.delete(ANSWERS, id);
            }
            if batch.writes.is_empty() {
                break;
            }
            self.records.commit(batch).await?;
        }
        Ok(())
    }
}
