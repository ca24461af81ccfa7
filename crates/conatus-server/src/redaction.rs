//! Taking secrets out of what leaves.

use conatus_core::Export;
use conatus_core::event::Event;
use conatus_core::tool::redact;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Whether secrets are taken out, as they are unless the query says `redact=false`.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(crate) struct Redaction {
    /// Whether secrets are taken out, as they are by default.
    redact: Option<bool>,
}

impl Redaction {
    pub(crate) fn event(self, event: Event) -> Event {
        if self.is_on() {
            event.redacted()
        } else {
            event
        }
    }

    pub(crate) fn export(self, export: Export) -> Export {
        if self.is_on() {
            export.redacted()
        } else {
            export
        }
    }

    pub(crate) fn json(self, value: &mut Value) {
        if self.is_on() {
            redact(value, &[]);
        }
    }

    pub(crate) fn is_on(self) -> bool {
        self.redact != Some(false)
    }
}
