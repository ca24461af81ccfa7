//! What a program chooses for a project's tools.

use std::collections::BTreeMap;

use conatus_core::tool::{Effect, Tool};
use serde_json::json;

use crate::diagnostic::{Report, Span};
use crate::manifest::Entry;

/// The effect levels that the host chose.
#[derive(Clone, Default)]
pub(crate) struct Effects {
    pub all: Option<Effect>,
    pub by_export: BTreeMap<String, Effect>,
}

impl Effects {
    /// Reports exports that cannot name a tool, and effects that name no export.
    pub(crate) fn check_tool_names(&self, exports: &[Entry], report: &mut Report) {
        let plain = |name: &str| {
            name.len() <= 64 && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        };
        // Asking the registry compiles a schema, which takes longer than the rest of a small load.
        for name in exports
            .iter()
            .map(|export| &export.name)
            .filter(|name| !plain(&name.text))
        {
            if let Err(error) = Tool::declared(&name.text, "", json!({ "type": "object" })).check()
            {
                report.error(name.span, error.problem);
            }
        }
        for name in self
            .by_export
            .keys()
            .filter(|name| !exports.iter().any(|export| export.name.text == **name))
        {
            report.error(
                Span::default(),
                format!("the host sets the effect of `{name}`, which is not an export"),
            );
        }
    }
}
