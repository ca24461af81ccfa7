//! The app's threads: which they are, which messages are in them, and adding one message once.

use std::time::Duration;

use conatus_core::event::Trigger;
use conatus_core::store::{Batch, Scan, StoreError, Table, decode, encode};
use conatus_core::{Percept, Result, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::App;
use super::client::Failure;

/// A [`Known`] for each message that woke an agent, that the app posted, or that began their
/// thread.
const MESSAGES: Table = Table("slack_messages");
/// When each post began that is not known to have ended, by its mark.
const ATTEMPTS: Table = Table("slack_attempts");
/// How long a thread is followed after its last message.
const FOLLOWED: Duration = Duration::from_hours(30 * 24);
const PAGE: usize = 500;

/// Where a message goes: a thread, or the channel itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) channel: String,
    pub(super) thread: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Known {
    place: Place,
    until: Timestamp,
}

impl Place {
    pub(super) fn thread(channel: &str, thread: &str) -> Self {
        Self {
            channel: channel.into(),
            thread: Some(thread.into()),
        }
    }

    /// Where the percept came from that began a turn, if that was Slack.
    pub(super) fn of(trigger: &Trigger) -> Option<Self> {
        Some(Self::thread(
            trigger.metadata.get("slack_channel")?,
            trigger.metadata.get("slack_thread")?,
        ))
    }

    pub(super) fn label(&self, percept: Percept) -> Percept {
        let percept = percept
            .with_key(self.key())
            .with_metadata("slack_channel", &self.channel);
        percept.with_metadata("slack_thread", self.thread.as_deref().unwrap_or_default())
    }

    pub(super) fn key(&self) -> String {
        format!(
            "slack/{}/{}",
            self.channel,
            self.thread.as_deref().unwrap_or_default()
        )
    }

    /// A quick test that every conversation for a [`key`](Self::key) passes, and few others.
    pub(super) fn may_hold(conversation: &str) -> bool {
        conversation.contains(".slack-")
    }

    /// The arguments of a call that shows `text` here as it is. The text must be escaped.
    pub(super) fn message(&self, text: &str) -> Value {
        let mut message = json!({
            "channel": self.channel, "text": text,
            "mrkdwn": false, "parse": "none", "link_names": false, "unfurl_links": false, "unfurl_media": false,
        });
        if let Some(thread) = &self.thread {
            message["thread_ts"] = thread.as_str().into();
        }
        message
    }
}

impl App {
    pub(super) async fn row<T: DeserializeOwned>(
        &self,
        table: Table,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        self.host
            .records()
            .store()
            .get(table, key)
            .await?
            .as_deref()
            .map(decode)
            .transpose()
    }

    pub(super) async fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.host.records().store().commit(batch).await
    }

    /// Goes through a table, and removes the rows for which `keep` says no.
    pub(super) async fn retain<F>(
        &self,
        table: Table,
        mut keep: impl FnMut(String, String) -> F,
    ) -> Result
    where
        F: Future<Output = Result<bool>>,
    {
        let mut after: Option<String> = None;
        loop {
            let rows = self
                .host
                .records()
                .store()
                .scan(table, Scan::page(after.as_deref(), PAGE))
                .await?;
            let Some((last, _)) = rows.last() else {
                return Ok(());
            };
            after = Some(last.clone());
            let mut batch = Batch::default();
            for (key, row) in rows {
                if !keep(key.clone(), row.clone()).await? {
                    batch.expect(table, &key, Some(row)).delete(table, key);
                }
            }
            // After a conflict, one of the rows is in use again. The rest go next time.
            if !batch.writes.is_empty()
                && let Err(error @ StoreError::Failed(_)) = self.commit(batch).await
            {
                return Err(error.into());
            }
            tokio::task::yield_now().await;
        }
    }

    /// The thread of a message, if the app knows it.
    pub(super) async fn thread_of(
        &self,
        channel: &str,
        ts: &str,
    ) -> Result<Option<Place>, StoreError> {
        let known = self
            .row::<Known>(MESSAGES, &format!("{channel}/{ts}"))
            .await?;
        Ok(known
            .filter(|known| self.host.records().clock().now() < known.until)
            .map(|known| known.place))
    }

    /// Adds to `batch` that the message at `ts` is in this thread, which is therefore followed.
    pub(super) fn follow(
        &self,
        place: &Place,
        ts: &str,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let Some(thread) = &place.thread else {
            return Ok(());
        };
        let known = encode(&Known {
            place: place.clone(),
            until: self.host.records().clock().after(FOLLOWED),
        })?;
        for ts in [thread, ts] {
            batch.put(MESSAGES, format!("{}/{ts}", place.channel), &known);
        }
        Ok(())
    }

    /// Hands each followed thread to `visit`, and forgets those that have been quiet for long.
    pub(super) async fn each_thread(&self, visit: impl Fn(&Place)) -> Result {
        let now = self.host.records().clock().now();
        let visit = &visit;
        let is_kept =
            move |key: String, row: String| {
                std::future::ready(decode(&row).map_err(Into::into).map(
                    |Known { place, until }| {
                        if key.split_once('/').map(|(_, ts)| ts) == place.thread.as_deref() {
                            visit(&place);
                        }
                        now < until
                    },
                ))
            };
        self.retain(MESSAGES, is_kept).await
    }

    /// Posts a message unless Slack already has the one with this `mark`, and gives its `ts` unless
    /// it was refused.
    ///
    /// The caller must commit `done` together with its own note that the message needs no more
    /// posting.
    pub(super) async fn post_once(
        &self,
        place: &Place,
        mark: &str,
        mut message: Value,
        done: &mut Batch,
    ) -> Result<Option<String>> {
        let mut ts = self.find_posted(place, mark, done).await?;
        if ts.is_none() {
            let mut begun = Batch::default();
            let now = self.host.records().clock().now();
            begun.put(ATTEMPTS, mark, encode(&now)?);
            self.commit(begun).await?;
            message["metadata"] =
                json!({"event_type": "conatus_message", "event_payload": {"mark": mark}});
            match self
                .client
                .write(&self.settings.bot_token, "chat.postMessage", &message)
                .await
            {
                Ok(answer) => ts = answer["ts"].as_str().map(Into::into),
                Err(error @ Failure::Refused(..)) => {
                    tracing::error!(%error, place.channel, mark, "a message is dropped")
                }
                Err(error) => return Err(error.into()),
            }
        }
        ts.iter().try_for_each(|ts| self.follow(place, ts, done))?;
        Ok(ts)
    }

    /// Asks Slack for the message with this mark, if a post of it was cut short. `done` forgets
    /// that it was.
    pub(super) async fn find_posted(
        &self,
        place: &Place,
        mark: &str,
        done: &mut Batch,
    ) -> Result<Option<String>> {
        done.delete(ATTEMPTS, mark);
        let Some(begun) = self.row::<Timestamp>(ATTEMPTS, mark).await? else {
            return Ok(None);
        };
        // Slack's clock is not ours.
        let oldest = (begun.as_second() - 300).to_string();
        let mut cursor = String::new();
        let method = if place.thread.is_some() {
            "conversations.replies"
        } else {
            "conversations.history"
        };
        loop {
            let mut fields = vec![
                ("channel", &*place.channel),
                ("oldest", &oldest),
                ("include_all_metadata", "true"),
            ];
            fields.extend(place.thread.as_deref().map(|thread| ("ts", thread)));
            fields.extend((!cursor.is_empty()).then_some(("cursor", &*cursor)));
            let page = match self
                .client
                .read(&self.settings.bot_token, method, &fields)
                .await
            {
                Ok(page) => page,
                Err(error @ Failure::Unsure(..)) => return Err(error.into()),
                Err(error) => {
                    tracing::warn!(%error, mark, "whether a message was posted cannot be known");
                    return Ok(None);
                }
            };
            let mut messages = page["messages"].as_array().into_iter().flatten();
            if let Some(found) =
                messages.find(|message| message["metadata"]["event_payload"]["mark"] == mark)
            {
                return Ok(found["ts"].as_str().map(Into::into));
            }
            match page["response_metadata"]["next_cursor"].as_str() {
                Some(next) if !next.is_empty() && next != cursor => cursor = next.into(),
                _ => return Ok(None),
            }
        }
    }
}
