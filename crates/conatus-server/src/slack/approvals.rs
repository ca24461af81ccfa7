//! Approvals as messages with buttons: posting them, taking a press, and showing how they ended.

use std::sync::Arc;

use conatus_core::event::EventKind;
use conatus_core::store::{Batch, Table, encode};
use conatus_core::tool::redact;
use conatus_core::{Approval, DecideError, Decision, Result, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Failure;
use super::outbox::Job;
use super::threads::Place;
use super::{App, id, text};
use crate::error::ApiResult;

/// A [`Card`] for each approval whose message does not yet show its end.
const CARDS: Table = Table("slack_approvals");
const APPROVE: &str = "approve";
const DENY: &str = "deny";
/// A block holds 3,000 characters.
const LONGEST_ARGUMENTS: usize = 2900;

#[derive(Serialize, Deserialize)]
struct Card {
    place: Place,
    heading: String,
    /// The arguments, as they are shown.
    arguments: String,
    /// Whether nothing of them is hidden or cut.
    exact: bool,
    posted: bool,
    /// The message, unless Slack refused it.
    ts: Option<String>,
}

impl Card {
    fn new(approval: &Approval, place: Place, secret_paths: &[String]) -> Self {
        let Approval { agent, tool, .. } = approval;
        let mut arguments = approval.arguments.clone();
        let has_secrets = !redact(&mut arguments, secret_paths).is_empty();
        let mut shown = text::visible(&format!("{arguments:#}"));
        if shown.len() > LONGEST_ARGUMENTS {
            shown = text::visible(&arguments.to_string());
        }
        let exact = !has_secrets && shown.len() <= LONGEST_ARGUMENTS;
        if shown.len() > LONGEST_ARGUMENTS {
            shown = format!(
                "{}…",
                &shown[..shown.floor_char_boundary(LONGEST_ARGUMENTS)]
            );
        }
        let heading = match approval.outcome_unknown {
            true => format!(
                "{agent} was interrupted in a call of {tool}, which may have happened. Run it again?"
            ),
            false => format!("{agent} asks to call {tool}."),
        };
        Self {
            place,
            heading,
            arguments: shown,
            exact,
            posted: false,
            ts: None,
        }
    }

    /// The message. `status` is markup, and must hold nothing that is not escaped.
    fn message(&self, status: &str, buttons: Vec<Value>) -> Value {
        let mut message = self.place.message(&text::escape(&self.heading));
        let mut blocks = vec![
            json!({"type": "rich_text", "elements": [
                {"type": "rich_text_section", "elements": [{"type": "text", "text": self.heading}]},
                {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": self.arguments}]},
            ]}),
            json!({"type": "section", "text": {"type": "mrkdwn", "text": status, "verbatim": true}}),
        ];
        blocks
            .extend((!buttons.is_empty()).then(|| json!({"type": "actions", "elements": buttons})));
        message["blocks"] = blocks.into();
        message
    }

    fn asking(&self, approval: &Approval) -> Value {
        let button = |action: &str, label: &str, style: &str| {
            let label = json!({"type": "plain_text", "text": label});
            json!({"type": "button", "action_id": action, "value": approval.id, "text": label, "style": style})
        };
        let approve = button(APPROVE, "Approve", "primary");
        let deny = button(DENY, "Deny", "danger");
        let approvers: Vec<_> = approval
            .approvers
            .iter()
            .take(20)
            .map(|name| text::person(name))
            .collect();
        let elsewhere = format!(
            "on the dashboard or with `conatus approvals` ({})",
            text::escape(&approval.id)
        );
        let (status, buttons) = match (approvers.join(", "), self.exact) {
            (nobody, _) if nobody.is_empty() => (
                format!("No approvers are named, so decide {elsewhere}."),
                vec![],
            ),
            (people, true) => (format!("Waiting for {people}."), vec![approve, deny]),
            (people, false) => {
                let reason = "The arguments are too long to show or hold secrets";
                (
                    format!(
                        "Waiting for {people}. {reason}, so read and approve them {elsewhere}."
                    ),
                    vec![deny],
                )
            }
        };
        self.message(
            &format!(
                "{status} It expires at {} UTC.",
                approval.expires_at.strftime("%F %R")
            ),
            buttons,
        )
    }

    fn ended(&self, decision: Option<&Decision>) -> Value {
        let by = decision.and_then(|decision| decision.by.as_deref());
        let by = by
            .map(|name| format!(" by {}", text::person(name)))
            .unwrap_or_default();
        let status = match decision.map(|decision| decision.verdict) {
            Some(Verdict::Approved) => format!("Approved{by}."),
            Some(Verdict::Denied) => format!("Denied{by}."),
            Some(Verdict::Expired) => "Expired: nobody decided in time.".into(),
            Some(Verdict::Withdrawn) => "Withdrawn: the work was cancelled.".into(),
            None => "This no longer waits for a decision.".into(),
        };
        let message = self.message(&status, Vec::new());
        let text = format!("{} {status}", text::escape(&self.heading));
        json!({"channel": self.place.channel, "ts": self.ts, "text": text, "parse": "none", "blocks": message["blocks"]})
    }
}

impl App {
    pub(super) async fn review_approvals(self: &Arc<Self>) -> Result {
        let mut after = None;
        loop {
            let page = self
                .host
                .records()
                .pending_approvals(after.as_deref(), 256)
                .await?;
            let may_be_shown = |approval: &Approval| {
                self.settings.approvals_channel.is_some()
                    || approval.waiting.key().is_some_and(Place::may_hold)
            };
            for approval in page.items.into_iter().filter(may_be_shown) {
                self.request(Job::Approval(approval.id));
            }
            let Some(next) = page.next else { break };
            after = Some(next);
        }
        let review = |id, _| {
            self.request(Job::Approval(id));
            std::future::ready(Ok(true))
        };
        self.retain(CARDS, review).await
    }

    /// Makes an approval's message say what the approval is now.
    pub(super) async fn show_approval(&self, id: &str) -> Result {
        let card = self.row::<Card>(CARDS, id).await?;
        let approval = self.host.records().approval(id).await?;
        let mut done = Batch::default();
        match (card, approval) {
            (Some(Card { posted: true, .. }), Some(Approval { decision: None, .. })) => {
                return Ok(());
            }
            (card, Some(approval @ Approval { decision: None, .. })) => {
                let card = if card.is_some() {
                    card
                } else {
                    self.new_card(&approval).await?
                };
                let Some(card) = card else { return Ok(()) };
                let ts = self
                    .post_once(&card.place, id, card.asking(&approval), &mut done)
                    .await?;
                done.put(
                    CARDS,
                    id,
                    encode(&Card {
                        posted: true,
                        ts,
                        ..card
                    })?,
                );
            }
            (Some(mut card), ended) => {
                card.ts = card
                    .ts
                    .or(self.find_posted(&card.place, id, &mut done).await?);
                if card.ts.is_some() {
                    let update = card.ended(ended.and_then(|approval| approval.decision).as_ref());
                    match self
                        .client
                        .write(&self.settings.bot_token, "chat.update", &update)
                        .await
                    {
                        Err(error @ Failure::Refused(..)) => {
                            tracing::warn!(%error, id, "an approval's message is stale")
                        }
                        other => {
                            other?;
                        }
                    }
                }
                done.delete(CARDS, id);
            }
            (None, _) => return Ok(()),
        }
        Ok(self.commit(done).await?)
    }

    /// Stores the card before it is posted, since a press can come as soon as it is.
    async fn new_card(&self, approval: &Approval) -> Result<Option<Card>> {
        let thread = match approval.waiting.key().filter(|key| Place::may_hold(key)) {
            Some(conversation) => self.open_turn_place(conversation).await?,
            None => None,
        };
        let channel = self
            .settings
            .approvals_channel
            .clone()
            .map(|channel| Place {
                channel,
                thread: None,
            });
        let Some(place) = thread.or(channel) else {
            return Ok(None);
        };
        let card = Card::new(approval, place, &self.secret_paths(approval).await?);
        let mut batch = Batch::default();
        batch.put(CARDS, &approval.id, encode(&card)?);
        self.commit(batch).await?;
        Ok(Some(card))
    }

    /// The paths in the arguments that the tool marks for redaction.
    async fn secret_paths(&self, wanted: &Approval) -> Result<Vec<String>> {
        let conversation = wanted.conversation.as_deref().unwrap_or_default();
        let mut read = 0;
        while let Some(events) = self.more_events(conversation, &mut read).await? {
            for event in events {
                if let EventKind::ApprovalRequested {
                    approval, redact, ..
                } = event.kind
                    && approval.id == wanted.id
                {
                    return Ok(redact.into());
                }
            }
        }
        let tools = self
            .host
            .tools()
            .list()
            .into_iter()
            .filter(|tool| tool.name() == wanted.tool);
        Ok(tools
            .flat_map(|tool| tool.redacted_paths().to_vec())
            .collect())
    }

    /// Stores the decision of a press, or tells the person why it does not count.
    pub(super) async fn press(self: &Arc<Self>, payload: &Value) -> ApiResult<()> {
        let action = &payload["actions"][0];
        let user = id(&payload["user"]["id"]);
        let (Some(user), Some(approval)) = (user, id(&action["value"])) else {
            return Ok(());
        };
        let decision = match action["action_id"].as_str() {
            Some(APPROVE) => Decision::approve(user),
            Some(DENY) => Decision::deny(user),
            _ => return Ok(()),
        };
        let card = self.row::<Card>(CARDS, approval).await?;
        if let Some(words) = self.decide(approval, card.as_ref(), user, decision).await? {
            tracing::info!(approval, user, words, "a press in Slack was refused");
            let thread = id(&payload["message"]["thread_ts"]).map(Into::into);
            let pressed_in = id(&payload["channel"]["id"]).map(|channel| Place {
                channel: channel.into(),
                thread,
            });
            if let Some(place) = card.map(|card| card.place).or(pressed_in) {
                self.request(Job::Tell {
                    place,
                    user: user.into(),
                    words,
                });
            }
        }
        self.request(Job::Approval(approval.into()));
        Ok(())
    }

    /// Gives the reason, if the decision is not taken.
    async fn decide(
        &self,
        id: &str,
        card: Option<&Card>,
        user: &str,
        decision: Decision,
    ) -> ApiResult<Option<String>> {
        let records = self.host.records();
        if let Some(Approval {
            approvers,
            decision: None,
            ..
        }) = records.approval(id).await?
        {
            // To the records, no approvers means anyone with the server's token. It must not mean a
            // whole workspace.
            if approvers.is_empty() {
                return Ok(Some(
                    "No approvers are named for this call, so it cannot be decided in Slack."
                        .into(),
                ));
            }
            let is_blind =
                decision.verdict == Verdict::Approved && !card.is_some_and(|card| card.exact);
            if is_blind && approvers.iter().any(|approver| approver == user) {
                return Ok(Some(
                    "Slack does not show these arguments in full. Approve them on the dashboard."
                        .into(),
                ));
            }
        }
        match records.decide(id, decision).await {
            Ok(_) => Ok(None),
            Err(DecideError::Store(error)) => Err(error.into()),
            Err(DecideError::NotAllowed(_)) => Ok(Some(
                "You are not an approver of this call. It stays open.".into(),
            )),
            Err(other) => Ok(Some(format!("Nothing was changed: {other}."))),
        }
    }
}
