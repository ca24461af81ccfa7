//! Taking up the stored inbox at start, and finding the percept that crashes the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;

use super::cluster::write_answer;
use super::instance::Status;
use super::stats::Outcome;
use super::{Instance, Item, Kernel, Refused, Stored};
use crate::DeadLetter;
use crate::record::FEW;
use crate::record::inbox::{INBOX, InboxRow, RUNS, Run};
use crate::store::{Batch, Scan, StoreError, decode, encode};

/// A percept is given up when the process has died this often while it ran alone and recorded
/// nothing.
pub(super) const MOST_CRASHES: u32 = 5;

/// A percept that was running in a crash and had recorded nothing. Its instance is held until it
/// has run alone.
pub(crate) struct Suspect {
    instance: Arc<Instance>,
    cleared: oneshot::Receiver<()>,
    suspected: u32,
}

impl Kernel {
    /// Queues everything that the inbox holds. Nothing starts until
    /// [`try_suspects`](Self::try_suspects) opens the gate.
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<Vec<Suspect>, StoreError> {
        let mut runs = self.judge_runs().await?;
        *self.inbox.gate.lock() = Some(Vec::new());
        let mut after = None;
        let mut recovered = Vec::new();
        loop {
            let page = self
                .records
                .page::<InboxRow>(INBOX, Scan::page(after.as_deref(), FEW))
                .await?;
            for (key, inbox_row) in page.items {
                let run = runs.remove(&key);
                recovered.extend(self.recover_inbox_row(&key, inbox_row, run).await?);
            }
            let Some(next) = page.next else { break };
            after = Some(next);
        }
        // What had begun goes ahead of the rest of its key, so that it finds the state that it
        // began with.
        recovered.sort_by_key(|(_, item): &(_, Item)| !item.pinned);
        let mut suspects = Vec::new();
        for (to, mut item) in recovered {
            let Ok(place) = self.reserve_anyway(&to) else {
                continue;
            };
            if let Some(stored) = item
                .step_log()
                .and_then(|step_log| step_log.stored.as_mut())
                .filter(|stored| stored.run.suspected > 0)
            {
                let (running_alone, cleared) = oneshot::channel();
                stored.running_alone = Some(running_alone);
                let mut state = place.instance.lock();
                if state.status == Status::Idle {
                    state.status = Status::Held;
                }
                suspects.push(Suspect {
                    instance: place.instance.clone(),
                    cleared,
                    suspected: stored.run.suspected,
                });
            }
            self.fill(place, item);
        }
        Ok(suspects)
    }

    /// Reads what was running, and charges a crash to a percept only if it ran alone and recorded
    /// no progress.
    async fn judge_runs(&self) -> Result<HashMap<String, Run>, StoreError> {
        let rows = self.records.store().scan(RUNS, Scan::prefix("")).await?;
        let mut runs = rows
            .into_iter()
            .map(|(key, row)| Ok((key, decode(&row)?)))
            .collect::<Result<HashMap<_, Run>, StoreError>>()?;
        let alone = runs.values().filter(|run| run.running).count() == 1;
        let mut batch = Batch::default();
        for (key, run) in runs.iter_mut().filter(|(_, run)| run.running) {
            run.running = false;
            if !run.progress {
                run.suspected += 1;
                run.crashes += u32::from(alone);
            }
            batch.put(RUNS, key, encode(run)?);
        }
        if !batch.writes.is_empty() {
            self.records.commit(batch).await?;
        }
        Ok(runs)
    }

    async fn recover_inbox_row(
        &self,
        key: &str,
        inbox_row: InboxRow,
        run: Option<Run>,
    ) -> Result<Option<(crate::Address, Item)>, StoreError> {
        let sequence = u64::from_str_radix(key, 16)
            .map_err(|_| StoreError::Invalid(format!("`{key}` is no inbox key")))?;
        self.inbox
            .next
            .fetch_max(sequence.saturating_add(1), Ordering::Relaxed);
        let instance = match self.instance(inbox_row.to.agent(), inbox_row.to.key()) {
            Ok(instance) => instance,
            Err(reason) => {
                let mut batch = Batch::default();
                self.undeliverable(
                    inbox_row,
                    &reason,
                    batch.delete(INBOX, key).delete(RUNS, key),
                )?;
                return self.records.commit(batch).await.map(|()| None);
            }
        };
        let begun = run.is_some();
        let run = run.unwrap_or_default();
        let stored = Stored::of(&inbox_row, key.into(), run, begun);
        let mut item = Item::stored(
            inbox_row.percept.clone(),
            self.engine_index(inbox_row.engine.as_deref()),
            inbox_row.id,
            stored,
        );
        item.pinned = begun;
        item.failures = run.failures;
        if run.crashes < MOST_CRASHES {
            return Ok(Some((inbox_row.to, item)));
        }
        item.percept = inbox_row.percept;
        item.failures = run.failures + run.crashes;
        self.make_dead_letter(
            &instance,
            &mut item,
            &format!("the process died {} times while handling it", run.crashes),
        )
        .await?;
        self.agent_of(&instance).count(Outcome::Failed, 1);
        Ok(None)
    }

    /// Adds to `batch` the dead letter of a percept whose agent is no longer there.
    pub(super) fn undeliverable(
        &self,
        inbox_row: InboxRow,
        reason: &Refused,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let InboxRow {
            id,
            to,
            percept,
            asked,
            arrival,
            ..
        } = inbox_row;
        if asked {
            write_answer(&id, Err(&reason.to_string()), batch)?;
        }
        tracing::error!(agent = %to, topic = percept.topic(), id, "dead letter: {reason}");
        DeadLetter {
            arrival,
            ..DeadLetter::new(
                id,
                to,
                percept,
                reason.to_string(),
                self.records.clock().now(),
            )
        }
        .keep(batch)
    }

    /// Runs each suspect alone until it records something or ends, and then lets all stored work
    /// start.
    pub(super) async fn try_suspects(self: &Arc<Self>, suspects: Vec<Suspect>) {
        // Together they hold the others up for about two seconds, unless there are thousands.
        let share =
            Duration::from_secs(1) / u32::try_from(suspects.len()).unwrap_or(u32::MAX).max(1);
        let share = share.clamp(Duration::from_micros(500), Duration::from_millis(125));
        for Suspect {
            instance,
            cleared,
            suspected,
        } in suspects
        {
            self.wake(instance);
            // A slow but harmless one holds the others up briefly. A guilty one gets longer after
            // each crash.
            tokio::time::timeout(share * (1 << suspected.min(20)), cleared)
                .await
                .ok();
        }
        let waiting = self.inbox.gate.lock().take();
        for instance in waiting.into_iter().flatten() {
            self.wake(instance);
        }
    }
}
