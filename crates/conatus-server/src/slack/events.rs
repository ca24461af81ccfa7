//! What Slack sends, by either way: which events wake an agent, and as what.

use std::sync::Arc;

use conatus_core::store::StoreError;
use conatus_core::{Percept, Transaction};
use serde_json::{Value, json};

use super::threads::{Place, follow};
use super::{App, id, text};
use crate::error::{ApiError, ApiResult};

/// Metadata of a percept whose turn gets no answer in Slack.
pub(super) const QUIET: &str = "slack_quiet";

impl App {
    /// Stores whatever a payload calls for. Only `Ok` may be acknowledged.
    pub(super) async fn take(self: Arc<Self>, payload: &Value) -> ApiResult<()> {
        match payload["type"].as_str() {
            Some("block_actions") => return self.press(payload).await,
            Some("app_rate_limited") => {
                tracing::warn!("Slack is dropping events, because the app gets too many")
            }
            _ => {}
        }
        let event = &payload["event"];
        let installed = &payload["authorizations"][0];
        let own = id(&installed["user_id"]).filter(|_| installed["is_bot"] == true);
        let own = own.or(self.user.get().map(String::as_str));
        // No app wakes an agent, so two cannot keep answering each other.
        let is_person =
            |user: &&str| event["bot_id"].is_null() && Some(*user) != own && *user != "USLACKBOT";
        let Some(user) = id(&event["user"]).filter(is_person) else {
            return Ok(());
        };
        let found = match event["type"].as_str() {
            Some("message" | "app_mention") => self.message(event, own).await?,
            Some("reaction_added") => self.reaction(event, user, own).await?,
            _ => None,
        };
        let Some((place, ts, percept)) = found else {
            return Ok(());
        };
        // First, so that no crash leaves a percept whose thread is unknown.
        if percept.metadata(QUIET).is_none() {
            let place = &place;
            let note = |tx: Transaction| async move { follow(&tx, place, ts) };
            let noted = self.host.records().transact(note).await;
            noted.map_err(|error| match error.downcast_ref::<StoreError>() {
                Some(error) => ApiError::from(error.clone()),
                None => ApiError::internal(error),
            })?;
        }
        let percept = place.label(percept).from_person();
        self.host
            .deliver(percept.with_metadata("slack_user", user))
            .await?;
        Ok(())
    }

    /// A mention, a direct message, or a follow-up in one of the app's threads that is not for
    /// somebody else.
    async fn message<'a>(
        &self,
        event: &'a Value,
        own: Option<&str>,
    ) -> ApiResult<Option<(Place, &'a str, Percept)>> {
        let is_said = matches!(
            event["subtype"].as_str(),
            None | Some("thread_broadcast" | "file_share")
        );
        let said = event["text"]
            .as_str()
            .map(str::trim)
            .filter(|said| is_said && !said.is_empty());
        let (Some(channel), Some(ts), Some(said)) = (id(&event["channel"]), id(&event["ts"]), said)
        else {
            return Ok(None);
        };
        let thread = id(&event["thread_ts"]).unwrap_or(ts);
        let mention = own.map(|own| format!("<@{own}>"));
        let is_for_us = event["type"] == "app_mention"
            || event["channel_type"] == "im"
            || mention
                .as_ref()
                .is_some_and(|mention| said.contains(mention))
            || (thread != ts
                && !said.starts_with("<@")
                && self.thread_of(channel, thread).await?.is_some());
        let words = mention
            .and_then(|mention| said.strip_prefix(&mention))
            .map(str::trim);
        let words = text::unescape(words.filter(|words| !words.is_empty()).unwrap_or(said));
        // One message can come as two kinds of event, each with an id of its own.
        let percept = Percept::message("slack/message", words)
            .with_id(format!("slack/message/{channel}/{ts}"));
        Ok(is_for_us.then(|| (Place::thread(channel, thread), ts, percept)))
    }

    async fn reaction<'a>(
        &self,
        event: &'a Value,
        user: &str,
        own: Option<&str>,
    ) -> ApiResult<Option<(Place, &'a str, Percept)>> {
        let item = &event["item"];
        let emoji = event["reaction"]
            .as_str()
            .filter(|emoji| emoji.len() <= 256);
        let (Some(channel), Some(ts), Some(emoji)) = (id(&item["channel"]), id(&item["ts"]), emoji)
        else {
            return Ok(None);
        };
        // A skin tone follows the name, as in `wave::skin-tone-3`.
        let is_request = self
            .settings
            .reactions
            .iter()
            .any(|name| Some(name.as_str()) == emoji.split("::").next());
        let is_on_ours = own.is_some() && id(&event["item_user"]) == own;
        let known = self.thread_of(channel, ts).await?;
        let place =
            known.or_else(|| (is_request || is_on_ours).then(|| Place::thread(channel, ts)));
        let payload = json!({"reaction": emoji, "user": user, "channel": channel, "ts": ts});
        let when = id(&event["event_ts"]).unwrap_or_default();
        let percept = Percept::new("slack/reaction", payload);
        let percept = percept.with_id(format!(
            "slack/reaction/{channel}/{ts}/{user}/{when}/{emoji}"
        ));
        Ok(place.map(|place| {
            (
                place,
                ts,
                if is_request {
                    percept
                } else {
                    percept.with_metadata(QUIET, "true")
                },
            )
        }))
    }
}
