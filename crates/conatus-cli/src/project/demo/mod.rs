//! `[demo]`: what a project plays until it is given its real services.
//!
//! A demo changes everything together: its model, its tools, its events, its notices and its data.
//! So prepared replies never reach a real tool, and prepared results never reach a real team.

mod events;
mod results;
mod story;

use std::path::{Path, PathBuf};

use conatus::model::Price;
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::events::show_notices;
pub(super) use self::story::Story;
use super::file::{self, WebhookKind};
use super::finding::Level;
use super::report::{Report, Source};
use super::values::{Period, Variable};
use super::{Environment, Project};

/// The `quiet` and the `max` of every batch, since nobody watches a demo for minutes.
const BATCH: (Period, Period) = (
    Period(std::time::Duration::from_secs(1)),
    Period(std::time::Duration::from_secs(10)),
);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Demo")]
pub(super) struct Table {
    /// The project runs as a demo for as long as none of these variables is set.
    until_set: Vec<Variable>,
    /// The prepared replies that every agent plays, unless `--model` names a model.
    replies: Option<PathBuf>,
    /// A TOML file with the prepared `[[events]]`, and the prepared `[[results]]` of the tools.
    story: Option<PathBuf>,
}

impl Table {
    fn applies(&self, environment: &Environment) -> bool {
        let mut values = self.until_set.iter().map(|it| environment.get(&it.0));
        values.all(|value| value.is_none_or(|value| value.trim().is_empty()))
    }

    fn variables(&self) -> String {
        let names: Vec<_> = self.until_set.iter().map(|it| &*it.0).collect();
        names.join(" and ")
    }
}

/// Whether the project at `path` runs as a demo. It reads no more of it than it must.
pub(crate) fn is_demo(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct OnlyDemo {
        demo: Table,
    }
    Source::read(path).is_ok_and(|source| {
        let file = toml::from_str::<OnlyDemo>(&source.text);
        file.is_ok_and(|file| file.demo.applies(&source.environment))
    })
}

impl Project {
    pub(crate) fn is_demo(&self) -> bool {
        let table = self.file.demo.as_ref();
        table.is_some_and(|table| table.applies(self.environment()))
    }

    /// The variables that end the demo, in words.
    pub(crate) fn demo_variables(&self) -> String {
        let table = self.file.demo.as_ref();
        table.map(Table::variables).unwrap_or_default()
    }

    /// What everybody who looks at a demo is told.
    pub(crate) fn demo_notice(&self) -> Option<String> {
        let prepared = match self.replaced_model() {
            Some(_) => "Its events and the results of its tools",
            None => "Its events, the model's replies and the results of its tools",
        };
        self.is_demo().then(|| {
            format!(
                "This is a demo. {prepared} are prepared, so nothing is really read or changed and \
                 nobody is told. To run it for real, set {}.",
                self.demo_variables()
            )
        })
    }

    pub(super) fn announce_demo(&self) {
        if let Some(notice) = self.demo_notice() {
            tracing::warn!("{notice}");
        }
    }

    /// Checks `[demo]`, and turns a project that has been checked as it is written into its demo.
    pub(super) fn take_up_demo(&mut self, report: &mut Report<'_>) {
        let Some(table) = &self.file.demo else { return };
        if table.until_set.is_empty() {
            let example = "until_set = [\"SERVICE_URL\"]";
            report.missing(&["demo"], "a variable that ends it", example);
        }
        let (Some(replies), Some(story)) = (table.replies.clone(), table.story.clone()) else {
            let (what, example) = match table.replies {
                None => ("its `replies`", "replies = \"demo/replies.json\""),
                Some(_) => ("a `story`", "story = \"demo/story.toml\""),
            };
            return report.missing(&["demo"], what, example);
        };
        if !self.is_demo() {
            return self.refuse_prepared_replies(report);
        }
        self.story = Some(Story::read(self, &story, report));
        if let Err(error) = conatus::model::ScriptFile::load(self.folder().join(&replies)) {
            report.error(&["demo", "replies"], error, "");
        }
        if self.model.is_none() {
            self.file.models.values_mut().for_each(|model| {
                *model = file::Model {
                    name: Some(format!("scripted:{}", replies.display())),
                    price: Some(Price::new(0.0, 0.0)),
                    ..file::Model::default()
                };
            });
        }
        self.shut_out_real_senders();
        self.shorten_batches();
        self.excuse_unset(report);
    }

    /// A demo needs none of the variables and programs that have been looked for so far.
    pub(super) fn excuse_unset(&self, report: &mut Report<'_>) {
        if self.is_demo() {
            report.problems.retain(|it| it.level != Level::Unset);
        }
    }

    fn refuse_prepared_replies(&self, report: &mut Report<'_>) {
        let agents = self.agent_names().into_iter();
        let mut models = agents.flat_map(|agent| self.builders_of(agent));
        let is_prepared = |name: &str| {
            let provider = name.split(':').next().unwrap_or_default();
            provider.trim().eq_ignore_ascii_case("scripted")
        };
        if let Some((name, _)) = models.find(|(name, _)| is_prepared(name)) {
            report.error(
                &["demo", "until_set"],
                format!("the tools are real now, so `{name}` may not drive them"),
                format!(
                    "name a real model, or unset {} for the demo",
                    self.demo_variables()
                ),
            );
        }
    }

    /// A real sender must get an error, and not take its event for handled.
    fn shut_out_real_senders(&mut self) {
        self.file.slack = None;
        self.file.webhooks.retain(|_, webhook| {
            webhook.secret_env = None;
            matches!(
                webhook.kind,
                Some(WebhookKind::Alertmanager | WebhookKind::Token)
            )
        });
    }

    fn shorten_batches(&mut self) {
        let subscriptions = self.file.agents.values_mut().flat_map(|it| &mut it.on);
        for batch in subscriptions.filter_map(|it| it.0.batch.as_mut()) {
            batch.quiet = Some(BATCH.0);
            batch.max = Some(BATCH.1);
        }
    }
}
