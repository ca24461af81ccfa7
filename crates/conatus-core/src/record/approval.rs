//! Raising and deciding approvals. They are rows, so waiting takes no task and outlives the
//! process.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::approval_news::OUTCOMES;
use super::outbox::Announcement;
use super::{MAX_PAGE, Page, Records, TIMERS, TimerRow, belongings};
use crate::digest::digest;
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::tool::{ApprovalRule, Catalog, Requester};
use crate::wait::NewApproval;
use crate::{Address, Approval, ApprovalStatus, Decision, Refusal};

/// The due time of a timer that is to fire as soon as it is stored.
const AT_ONCE: Timestamp = Timestamp::UNIX_EPOCH;

pub(crate) const APPROVALS: Table = Table("approvals");
/// The ids of the undecided ones.
pub(super) const PENDING: Table = Table("pending_approvals");
/// The ids of the undecided ones again, each after what it is [watching](Watched).
const WATCHES: Table = Table("approval_watches");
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
        ApprovalStatus::Expired => "expired".into(),
        ApprovalStatus::NotRunAgain => "been decided: the call is not run again".into(),
        ApprovalStatus::Withdrawn => "been withdrawn, because its alerts have resolved".into(),
        other => format!("been {}", other.words()),
    })]
    Closed(ApprovalStatus),
    /// The person is not among its approvers. The attempt is recorded, and the approval stays open.
    #[error("`{0}` is not among the approvers of this call")]
    NotAllowed(String),
    /// The decision does not fit what was asked, for the reason given. The approval stays open.
    #[error("{0}")]
    Invalid(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Something of which there may be news for an undecided approval.
pub(super) enum Watched<'a> {
    /// The group of this name.
    Alerts(&'a str),
    /// That of the plain agent which waits.
    Mailbox(&'a Address),
    /// The running calls of this conversation, one of which has asked it.
    Calls(&'a str),
}

impl Watched<'_> {
    fn prefix(&self) -> String {
        let name = match self {
            Self::Alerts(group) => json!([group]),
            Self::Mailbox(address) => json!([address.agent(), address.key()]),
            Self::Calls(conversation) => json!({"calls": conversation}),
        };
        format!("{}/", digest(name.to_string(), 16))
    }
}

impl Approval {
    /// Adds it to `batch` as pending, with a timer that wakes `waiting` when it expires.
    pub(crate) fn raise(&self, batch: &mut Batch) -> Result<(), StoreError> {
        batch
            .put(APPROVALS, &self.id, encode(self)?)
            .put(PENDING, &self.id, "null");
        if let Some(conversation) = &self.conversation {
            belongings::list(conversation, APPROVALS, &self.id, batch);
        }
        for key in self.watch_keys() {
            batch.put(WATCHES, key, "null");
        }
        // Its alerts may have resolved already. An assistant looks before it leaves its turn, and a
        // plain agent must be woken for that.
        if self.conversation.is_none() && !self.alerts.is_empty() {
            self.wake_at(AT_ONCE, batch)?;
        }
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

    fn watch_keys(&self) -> impl Iterator<Item = String> {
        let is_plain_agents = self.conversation.is_none() && !self.waiting.agent().is_empty();
        let mailbox = is_plain_agents.then_some(Watched::Mailbox(&self.waiting));
        let groups = self.alerts.keys().map(|group| Watched::Alerts(group));
        let asking = self.conversation.as_deref();
        let calls = asking.filter(|_| self.is_asked_by_running_call());
        groups
            .chain(mailbox)
            .chain(calls.map(Watched::Calls))
            .map(|watched| watched.prefix() + &self.id)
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
        let Some(approval) = self.row::<Approval>(APPROVALS, id).await? else {
            return Ok(None);
        };
        let mut approval = approval.with_status();
        if approval.status == ApprovalStatus::Approved {
            approval.outcome = self.row(OUTCOMES, id).await?;
        }
        Ok(Some(approval))
    }

    /// Stores a decision. The host that runs now, or the next one to start, then continues the work
    /// that waited.
    ///
    /// Records know no tools, so changed arguments need [`Host::decide`](crate::Host::decide) or
    /// [`Assistant::decide`](crate::Assistant::decide).
    pub async fn decide(&self, id: &str, decision: Decision) -> Result<Approval, DecideError> {
        self.decide_with(id, decision, |_| None).await
    }

    /// `tools` gives those of an approval's agent, if they are known.
    pub(crate) async fn decide_with(
        &self,
        id: &str,
        decision: Decision,
        tools: impl Fn(&Approval) -> Option<Catalog> + Send + Sync,
    ) -> Result<Approval, DecideError> {
        let by = decision.by.clone().unwrap_or_default();
        let requester = match decision.arguments {
            Some(_) => self.requester_behind(id).await?,
            None => Requester::default(),
        };
        let tools = |approval: &Approval| Some(tools(approval)?.on_behalf_of(requester.clone()));
        let mut outcome = Ok(());
        let approval = self
            .amend(id, |approval, now| {
                outcome = if approval.decision.is_some() {
                    Err(DecideError::Closed(approval.status))
                } else if approval.allows(&by) {
                    let accepted = approval.accept(decision.clone(), tools(approval).as_ref());
                    accepted
                        .map(|decision| approval.close(decision, now))
                        .map_err(DecideError::Invalid)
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

    /// What began the turn that waits for an approval. A plain agent has none.
    async fn requester_behind(&self, id: &str) -> Result<Requester, StoreError> {
        let approval = self.approval(id).await?;
        let in_turn = approval.filter(|approval| approval.conversation.is_some());
        let Some(top) = in_turn.as_ref().and_then(|approval| approval.waiting.key()) else {
            return Ok(Requester::default());
        };
        let (machine, _) = self.load(top).await?;
        let requester = machine.turn.map(|turn| turn.input.requester());
        Ok(requester.unwrap_or_default())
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
    pub(crate) fn approval_of(&self, new: NewApproval, waiting: Address) -> Approval {
        let call = &new.call;
        let tool = call.tool();
        // A call that is asked about only because it was cut short is for the same approvers.
        let rule = tool.approval_rule().cloned().unwrap_or_default();
        let arguments = call.arguments().clone();
        Approval {
            fingerprint: Some(tool.fingerprint()),
            question: new.question,
            outcome_unknown: new.outcome_unknown,
            note: new.note,
            original_arguments: new.original_arguments,
            ..self.new_approval(call.agent(), tool.name(), arguments, rule, waiting)
        }
    }

    pub(super) fn new_approval(
        &self,
        agent: &str,
        tool: &str,
        arguments: Value,
        rule: ApprovalRule,
        waiting: Address,
    ) -> Approval {
        Approval {
            id: self.new_id(),
            status: ApprovalStatus::Waiting,
            agent: agent.into(),
            conversation: None,
            tool: tool.into(),
            arguments,
            original_arguments: None,
            question: None,
            why: None,
            note: None,
            woken_by: None,
            merged: 0,
            alerts: Default::default(),
            since: Vec::new(),
            since_count: 0,
            fingerprint: None,
            outcome_unknown: false,
            approvers: rule.approvers,
            requested_at: self.clock().now(),
            expires_at: self.clock().after(rule.expires),
            waiting,
            refusals: Vec::new(),
            decision: None,
            decided_at: None,
            outcome: None,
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

    /// The approval as it stands, after recording that it has expired or that its alerts have
    /// resolved.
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

    /// Ends the approval as cancelled, unless it has ended already.
    pub(crate) async fn withdraw(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.amend(id, |approval, now| {
            if approval.decision.is_none() {
                approval.close(Decision::cancelled(), now);
            }
        })
        .await
    }

    /// The ids of the undecided approvals that watch this.
    pub(super) async fn watching(&self, watched: Watched<'_>) -> Result<Vec<String>, StoreError> {
        let prefix = watched.prefix();
        let rows = self.store().scan(WATCHES, Scan::prefix(&prefix)).await?;
        let keys = rows.iter().filter_map(|(key, _)| key.strip_prefix(&prefix));
        Ok(keys.map(String::from).collect())
    }

    /// Changes one approval atomically, and wakes whoever waits if there is news. If it has expired
    /// or its alerts have resolved, it is ended before `change` sees it.
    pub(super) async fn amend(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Approval, Timestamp) + Send,
    ) -> Result<Option<Approval>, StoreError> {
        loop {
            let Some(row) = self.store().get(APPROVALS, id).await? else {
                return Ok(None);
            };
            let before = decode::<Approval>(&row)?.with_status();
            let mut after = before.clone();
            let now = self.clock().now();
            if after.decision.is_none() && now >= after.expires_at {
                after.close(Decision::expired(), after.expires_at);
            }
            if after.decision.is_none() && self.has_lost_its_call(&after) {
                after.close(Decision::cancelled(), now);
            }
            // Whether a call has happened is still to be found out when its alerts are over.
            let may_withdraw = after.decision.is_none() && !after.outcome_unknown;
            if may_withdraw && self.have_resolved(&after.alerts).await? {
                after.close(Decision::alerts_resolved(), now);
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
                for key in after.watch_keys() {
                    batch.delete(WATCHES, key);
                }
            }
            self.learn_consumers().await?;
            after.announce_arrivals(before.since_count, now, &mut batch)?;
            if after.decision != before.decision {
                Announcement::of_approval(&after, &mut batch)?;
            }
            let has_news = after.decision != before.decision || after.refusals != before.refusals;
            if has_news && !after.is_asked_by_running_call() {
                after.wake_at(AT_ONCE, &mut batch)?;
            }
            match self.commit(batch).await {
                Err(StoreError::Conflict) => {}
                other => return other.map(|()| Some(after)),
            }
        }
    }
}
