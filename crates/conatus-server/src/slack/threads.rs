//! The app's threads: which they are, and which messages are in them.

use std::time::Duration;

use conatus_core::event::Trigger;
use conatus_core::store::StoreError;
use conatus_core::{Percept, Result, Timestamp, Transaction, TypedTable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::App;

/// Each message that woke an agent, that the app posted, or that began their thread, by
/// `CHANNEL/TS`.
pub(super) const MESSAGES: TypedTable<KnownMessage> = TypedTable::new("slack_messages");
/// How long a thread is followed after its last message.
pub(super) const FOLLOWED: Duration = Duration::from_hours(30 * 24);

/// Where a message goes: a thread, or the channel itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) channel: String,
    pub(super) thread: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct KnownMessage {
    pub(super) place: Place,
    pub(super) until: Timestamp,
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
    /// The thread of a message, if the app knows it.
    pub(super) async fn thread_of(
        &self,
        channel: &str,
        ts: &str,
    ) -> Result<Option<Place>, StoreError> {
        let records = self.host.records();
        let known = records.get(MESSAGES, &format!("{channel}/{ts}")).await?;
        Ok(known
            .filter(|known| records.clock().now() < known.until)
            .map(|known| known.place))
    }
}

/// Notes that the message at `ts` is in this thread, which is therefore followed.
pub(super) fn follow(tx: &Transaction, place: &Place, ts: &str) -> Result {
    let Some(thread) = &place.thread else {
        return Ok(());
    };
    let known = KnownMessage {
        place: place.clone(),
        until: tx.records().clock().after(FOLLOWED),
    };
    for ts in [thread, ts] {
        tx.put(MESSAGES, &format!("{}/{ts}", place.channel), &known)?;
    }
    Ok(())
}
