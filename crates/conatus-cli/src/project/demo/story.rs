//! The file of a demo's prepared events and results.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::events::{Event, WrittenEvent};
use super::results::{Prepared, WrittenResult};
use crate::project::report::{Report, Source};
use crate::project::unreadable::item;
use crate::project::{Project, read_lines};

#[derive(Default)]
pub(in crate::project) struct Story {
    pub(super) events: Arc<[Event]>,
    pub(super) results: Arc<[Prepared]>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoryFile {
    events: Vec<WrittenEvent>,
    results: Vec<WrittenResult>,
}

impl Story {
    /// Its mistakes are added to `outer`, which is the report of the project's file.
    pub(super) fn read(project: &Project, path: &Path, outer: &mut Report<'_>) -> Self {
        let path = project.folder().join(path);
        let text = match read_lines(&path) {
            Ok(text) => text,
            Err(error) => {
                let message = format!("cannot read {}: {error}", path.display());
                let help = "paths start from this file's folder";
                outer.error(&["demo", "story"], message, help);
                return Self::default();
            }
        };
        let source = Source {
            path,
            text,
            environment: project.environment().clone(),
            env_findings: Vec::new(),
        };
        let mut report = Report::new(&source);
        let file: StoryFile = report.read().unwrap_or_default();
        let mut events = Vec::new();
        for (place, written) in file.events.into_iter().enumerate() {
            events.extend(written.check(&["events", &item(place)], &mut report));
        }
        let mut results = Vec::new();
        for (place, written) in file.results.into_iter().enumerate() {
            results.extend(written.check(project, &["results", &item(place)], &mut report));
        }
        outer.problems.append(&mut report.problems);
        Self {
            events: events.into(),
            results: results.into(),
        }
    }
}
