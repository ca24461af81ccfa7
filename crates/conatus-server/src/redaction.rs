//! Taking secrets out of what leaves.

use conatus_core::Export;
use conatus_core::event::{Event, EventKind};
use conatus_core::model::{Message, Part};
use conatus_core::tool::redact;
use serde::Deserialize;
use serde_json::Value;

/// Whether secrets are taken out, as they are unless the query says `redact=false`.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Redaction {
    redact: Option<bool>,
}

impl Redaction {
    pub(crate) fn event(self, event: Event) -> Event {
        if self.is_on() { redacted(&event) } else { event }
    }

    /// Says whether anything was taken out.
    pub(crate) fn export(self, export: &mut Export) -> bool {
        let mut changed = false;
        for event in export.events.iter_mut().filter(|_| self.is_on()) {
            let exact = std::mem::replace(event, redacted(event));
            changed |= exact != *event;
        }
        export.delegated.iter_mut().fold(changed, |changed, specialist| self.export(specialist) | changed)
    }

    pub(crate) fn json(self, value: &mut Value) {
        if self.is_on() {
            redact(value, &[]);
        }
    }

    fn is_on(self) -> bool {
        self.redact != Some(false)
    }
}

/// [`Event::redacted`], and the payload of a percept too, which a turn's message holds as one line of JSON.
pub(crate) fn redacted(event: &Event) -> Event {
    let mut event = event.redacted();
    if let EventKind::TurnStarted { input, .. } | EventKind::MessageQueued(input) = &mut event.kind {
        let mut parts = input.message.parts().to_vec();
        for part in &mut parts {
            if let Part::Text { text } = part {
                *text = text.split('\n').map(redacted_line).collect::<Vec<_>>().join("\n");
            }
        }
        if parts != input.message.parts() {
            input.message = Message::new(input.message.role(), parts);
        }
    }
    event
}

fn redacted_line(line: &str) -> String {
    let mut value = Value::from(line);
    redact(&mut value, &[]);
    value.as_str().unwrap_or_default().into()
}
