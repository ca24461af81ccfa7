//! A demo's prepared events, and the lines that take the place of its notices.

use std::sync::Arc;
use std::time::Duration;

use conatus::server::{Notice, Notify, TriggerError};
use conatus::{Delivery, Host, HostBuilder, Percept};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Story;
use crate::project::Period;
use crate::project::cases::to_json;
use crate::project::report::Report;
use crate::terminal::{note, one_line};

/// The characters of a notice that are shown.
const SHOWN: usize = 80;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WrittenEvent {
    after: Option<Period>,
    say: Option<String>,
    topic: String,
    payload: Option<toml::Value>,
}

pub(super) struct Event {
    /// The pause since the event before it.
    after: Duration,
    /// What the terminal says of it.
    say: Option<String>,
    topic: String,
    payload: Option<Value>,
}

impl WrittenEvent {
    pub(super) fn check(self, at: &[&str], report: &mut Report<'_>) -> Option<Event> {
        if self.topic.trim().is_empty() {
            let help = "add a line such as `topic = \"alerts/firing\"`";
            report.error(at, "an event needs a `topic`", help);
            return None;
        }
        Some(Event {
            after: self.after.map(|pause| pause.0).unwrap_or_default(),
            say: self.say,
            topic: self.topic,
            payload: self.payload.map(to_json),
        })
    }
}

impl Story {
    /// Has `host` get each event once, however often it is started.
    pub(in crate::project) fn attach(&self, host: &mut HostBuilder) {
        host.service(Player {
            events: self.events.clone(),
            playing: None,
        });
    }
}

struct Player {
    events: Arc<[Event]>,
    playing: Option<AbortOnDropHandle<()>>,
}

impl conatus::Service for Player {
    async fn start(&mut self, host: &Host) -> conatus::Result {
        let playing = tokio::spawn(play(self.events.clone(), host.clone()));
        self.playing = Some(AbortOnDropHandle::new(playing));
        Ok(())
    }

    async fn stop(&mut self) -> conatus::Result {
        self.playing = None;
        Ok(())
    }
}

async fn play(events: Arc<[Event]>, host: Host) {
    for (place, event) in events.iter().enumerate() {
        let id = format!("demo/{}", place + 1);
        let entries = host.records().account(&id).await;
        if entries.is_ok_and(|entries| !entries.is_empty()) {
            if place == 0 {
                tracing::info!(
                    "Demo: the story goes on from where it was. To see it from the start, stop \
                     the host and remove its data folder."
                );
            }
            continue;
        }
        sleep(event.after).await;
        if let Some(words) = &event.say {
            note(format!("\nDemo: {words}"));
        }
        let percept = Percept::new(event.topic.clone(), event.payload.clone()).with_id(id);
        match host.deliver(percept).await {
            Ok(Delivery::Stored(0)) => tracing::warn!("Demo: no agent listens to {}.", event.topic),
            Ok(_) => {}
            Err(error) => tracing::warn!("Demo: an event was not taken: {error}"),
        }
    }
}

/// What stands for the destination `name`.
pub(in crate::project) fn show_notices(name: &str) -> Result<Notify, TriggerError> {
    let table = format!("[notify.{name}]");
    Notify::function(name, move |notice: Notice| {
        let text = one_line(&notice.text, SHOWN);
        note(format!("  {table} would be told: {text}"));
        async { Ok(()) }
    })
}
