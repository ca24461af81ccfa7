//! A press of an approval's button: storing the decision, or saying why it does not count.

use std::sync::Arc;

use conatus_core::{Approval, DecideError, Decision, Verdict};
use serde_json::Value;

use super::card::{APPROVE, CARDS, Card, DENY};
use super::threads::Place;
use super::{App, id, text};
use crate::error::ApiResult;

impl App {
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
        let card = self.host.records().get(CARDS, approval).await?;
        if let Some(words) = self.decide(approval, card.as_ref(), user, decision).await? {
            tracing::info!(approval, user, words, "a press in Slack was refused");
            let thread = id(&payload["message"]["thread_ts"]).map(Into::into);
            let pressed_in = id(&payload["channel"]["id"]).map(|channel| Place {
                channel: channel.into(),
                thread,
            });
            if let Some(place) = card.map(|card| card.place).or(pressed_in) {
                self.tell(&place, user, &words);
            }
        }
        Ok(())
    }

    /// Shows words to one person. Slack wants its press acknowledged at once, so this does not wait.
    fn tell(self: &Arc<Self>, place: &Place, user: &str, words: &str) {
        let mut message = place.message(&text::escape(words));
        message["user"] = user.into();
        let app = self.clone();
        self.spawn(async move {
            let token = &app.settings.bot_token;
            if let Err(error) = app
                .client
                .write(token, "chat.postEphemeral", &message)
                .await
            {
                tracing::warn!(%error, "a person was not told why their button did nothing");
            }
        });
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
