//! Raising and deciding approvals. They are rows, so waiting takes no task and outlives the
//! process.

use jiff::Timestamp;
use serde_json::Value;

use super::outbox::Announcement;
use super::{MAX_PAGE, Page, Records, TIMERS, TimerRow};
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::tool::{ApprovalRule, Prepared};
use crate::{Address, Approval, Decision, Refusal, Verdict};

/// The due time of a timer that is to fire as soon as it is stored.
const AT_ONCE: Timestamp = Timestamp::UNIX_EPOCH;

pub(crate) const APPROVALS: Table = Table("approvals");
/// The ids of the undecided ones.
pub(super) const PENDING: Table = Table("pending_approvals");
/// Refusals kept with one approval. Without a bound, anyone who can press a button could fill the
/// disk.
const MAX_REFUSALS: usize = 100;

/// A decision was not taken.
#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    /// No approval has this id.
    #[error("there is no approval with this id")]
    Unknown,
    /// It had already ended, in this way.
    #[error("this approval has already {}", match .0 {
        Verdict::Approved => "been approved",
        Verdict::Denied => "been denied",
        Verdict::Expired => "expired",
        Verdict::Withdrawn => "been withdrawn",
    })]
    Closed(Verdict),
    /// The person is not among its approvers. The attempt is recorded, and the approval stays open.
    #[error("`{0}` is not among the approvers of this call")]
    NotAllowed(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Approval {
    /// Adds it to `batch` as pending, with a timer that wakes `waiting` when it expires.
    pub(crate) fn raise(&self, batch: &mut Batch) -> Result<(), StoreError> {
        batch
            .put(APPROVALS, &self.id, encode(self)?)
            .put(PENDING, &self.id, "null");
        Announcement::of_approval(self, batch)?;
        self.wake_at(self.expires_at, batch)
    }

    /// Adds to `batch` the removal of the wake that its decision set, once the decision has been
    /// taken up.
    pub(crate) fn taken_up(&self, batch: &mut Batch) {
        batch.delete(TIMERS, TimerRow::key(AT_ONCE, &self.id));
    }

    pub(super) fn wake_at(&self, due: Timestamp, batch: &mut Batch) -> Result<(), StoreError> {
        TimerRow::waking(due, self.waiting.clone()).set(&self.id, batch)
    }

    fn close(&mut self, decision: Decision, now: Timestamp) {
        self.decision = Some(decision);
        self.decided_at = Some(now);
    }
}

impl Records {
    /// The approvals that wait for a decision, oldest first. One that cannot be read is logged and
    /// left out.
    pub async fn pending_approvals(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<Approval>, StoreError> {
        let limit = limit.clamp(1, MAX_PAGE);
        let now = self.clock().now();
        let mut page = Page {
            items: Vec::new(),
            next: after.map(String::from),
        };
        // One that has expired stays listed until a host records that, and must not take the place
        // of another.
        loop {
            let ids = self
                .page::<()>(PENDING, Scan::page(page.next.as_deref(), limit))
                .await?;
            for (id, ()) in ids.items {
                let found = match self.approval(&id).await {
                    Err(error) if error.is_of_one_record() => {
                        tracing::warn!(approval = id, %error, "an approval is not listed");
                        None
                    }
                    found => found?,
                };
                page.items.extend(
                    found.filter(|found| found.decision.is_none() && now < found.expires_at),
                );
                if page.items.len() == limit {
                    return Ok(Page {
                        next: Some(id),
                        ..page
                    });
                }
            }
            page.next = ids.next;
            if page.next.is_none() {
                return Ok(page);
            }
        }
    }

    /// One approval, pending or ended.
    pub async fn approval(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.row(APPROVALS, id).await
    }

    /// Stores a decision. The host that runs now, or the next one to start, then continues the work
    /// that waited.
    pub async fn decide(&self, id: &str, decision: Decision) -> Result<Approval, DecideError> {
        let by = decision.by.clone().unwrap_or_default();
        let mut outcome = Ok(());
        let approval = self
            .amend(id, |approval, now| {
                outcome = if let Some(earlier) = &approval.decision {
                    Err(DecideError::Closed(earlier.verdict))
                } else if approval.approvers.is_empty() || approval.approvers.contains(&by) {
                    approval.close(decision.clone(), now);
                    Ok(())
                } else {
                    if approval.refusals.len() < MAX_REFUSALS {
                        approval.refusals.push(Refusal {
                            by: by.clone(),
                            at: now,
                        });
                    }
                    Err(DecideError::NotAllowed(by.clone()))
                };
            })
            .await?;
        outcome.and(approval.ok_or(DecideError::Unknown))
    }

    /// Stores an approval for a call that no agent of a host makes, such as an MCP client's.
    ///
    /// It is listed and decided like any other, but nothing is woken: the caller reads it until it
    /// has ended, and runs the call itself. Its `waiting` has an empty name.
    pub async fn request_approval(
        &self,
        agent: &str,
        tool: &str,
        arguments: Value,
        rule: ApprovalRule,
    ) -> Result<Approval, StoreError> {
        self.learn_consumers().await?;
        let approval = self.new_approval(agent, tool, arguments, rule, Address::new(""));
        let mut batch = Batch::default();
        approval.raise(&mut batch)?;
        self.commit(batch).await.map(|()| approval)
    }

    /// A new approval for an agent's call, under the tool's rule. It is not stored until it is
    /// raised.
    pub(crate) fn approval_of(&self, agent: &str, call: &Prepared, waiting: Address) -> Approval {
        let rule = call.approval().cloned().unwrap_or_default();
        let tool = call.tool();
        let arguments = call.arguments().clone();
        Approval {
            fingerprint: Some(tool.fingerprint()),
            ..self.new_approval(agent, tool.name(), arguments, rule, waiting)
        }
    }

    fn new_approval(
        &self,
        agent: &str,
        tool: &str,
        arguments: Value,
        rule: ApprovalRule,
        waiting: Address,
    ) -> Approval {
        Approval {
            id: self.new_id(),
            agent: agent.into(),
            conversation: None,
            tool: tool.into(),
            arguments,
            fingerprint: None,
            outcome_unknown: false,
            approvers: rule.approvers,
            requested_at: self.clock().now(),
            expires_at: self.clock().after(rule.expires),
            waiting,
            refusals: Vec::new(),
            decision: None,
            decided_at: None,
        }
    }

    /// Withdraws an approval from [`request_approval`](Self::request_approval), unless it has ended
    /// already, and gives it as it stands. An agent's approval is left alone, and gives `None`.
    pub async fn withdraw_request(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        match self.approval(id).await? {
            Some(approval) if approval.waiting.agent().is_empty() => self.withdraw(id).await,
            _ => Ok(None),
        }
    }

    /// The approval as it stands, after recording its expiry if that is due.
    pub(crate) async fn settle(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.amend(id, |_, _| {}).await
    }

    /// Like [`settle`](Self::settle), and gives the approval a fingerprint if it has none.
    pub(crate) async fn settle_bound(
        &self,
        id: &str,
        fingerprint: impl Fn() -> String + Send + Sync,
    ) -> Result<Option<Approval>, StoreError> {
        self.amend(id, |approval, _| {
            approval.fingerprint.get_or_insert_with(&fingerprint);
        })
        .await
    }

    /// Ends the approval as withdrawn, unless it has ended already.
    pub(crate) async fn withdraw(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.amend(id, |approval, now| {
            if approval.decision.is_none() {
                approval.close(Decision::by_nobody(Verdict::Withdrawn), now);
            }
        })
        .await
    }

    /// Changes one approval atomically, expiry first, and wakes whoever waits if there is news.
    async fn amend(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Approval, Timestamp) + Send,
    ) -> Result<Option<Approval>, StoreError> {
        loop {
            let Some(row) = self.store().get(APPROVALS, id).await? else {
                return Ok(None);
            };
            let before: Approval = decode(&row)?;
            let mut after = before.clone();
            let now = self.clock().now();
            if after.decision.is_none() && now >= after.expires_at {
                after.close(Decision::by_nobody(Verdict::Expired), after.expires_at);
            }
            change(&mut after, now);
            if after == before {
                return Ok(Some(after));
            }
            let mut batch = Batch::default();
            batch
                .expect(APPROVALS, id, Some(row))
                .put(APPROVALS, id, encode(&after)?);
            if after.decision.is_some() {
                batch
                    .delete(PENDING, id)
                    .delete(TIMERS, TimerRow::key(after.expires_at, id));
            }
            if after.decision != before.decision {
                self.learn_consumers().await?;
                Announcement::of_approval(&after, &mut batch)?;
            }
            if after.decision != before.decision || after.refusals != before.refusals {
                after.wake_at(AT_ONCE, &mut batch)?;
            }
            match self.commit(batch).await {
                Err(StoreError::Conflict) => {}
                other => return other.map(|()| Some(after)),
            }
        }
    }
}
