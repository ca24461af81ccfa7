//! `[models]`, and the model of each agent.

use std::path::Path;
use std::sync::Arc;

use conatus::BoxFuture;
use conatus::model::{
    FailureKind, Fallback, ModelError, OnDelta, Price, Priced, Reply, Request, Scripted, Settings,
};
use conatus::models::{Builder, Provider};

use super::file::Model;
use super::finding::Level;
use super::report::{Report, refuse_secrets};
use super::{Project, SharedModel};
use crate::failure::{Failure, Result};
use crate::suggest::suggest;

pub(super) const DEFAULT: &str = "default";

/// The models of one agent.
pub(super) struct AgentModels {
    pub(super) own: SharedModel,
    pub(super) for_summaries: Option<SharedModel>,
}

impl Model {
    fn provider(&self) -> String {
        provider_of(self.name.as_deref().unwrap_or_default())
    }

    /// This table for another model. The address, the credentials and the provider's own options
    /// stay with their provider.
    fn replaced_by(&self, name: &str) -> Self {
        if self.provider() == provider_of(name) {
            return Self {
                name: Some(name.to_owned()),
                fallbacks: Vec::new(),
                price: self
                    .price
                    .clone()
                    .filter(|_| self.name.as_deref() == Some(name)),
                ..self.clone()
            };
        }
        let Self {
            window,
            temperature,
            max_output_tokens,
            retries,
            concurrency,
            timeout,
            idle_timeout,
            ..
        } = *self;
        Self {
            name: Some(name.to_owned()),
            window,
            temperature,
            max_output_tokens,
            retries,
            concurrency,
            timeout,
            idle_timeout,
            ..Self::default()
        }
    }

    /// The first setting that the model is known to refuse, given those before it.
    fn refused_setting(&self, name: &str) -> Option<(&'static str, ModelError)> {
        let mut reasoning = Settings::new();
        reasoning.reasoning = self.reasoning;
        let mut cap = reasoning.clone();
        cap.max_output_tokens = self.max_output_tokens.map(Into::into);
        let mut temperature = cap.clone();
        temperature.temperature = self.temperature;
        let steps = [
            ("reasoning", reasoning),
            ("max_output_tokens", cap),
            ("temperature", temperature),
        ];
        steps.into_iter().find_map(|(key, settings)| {
            let error = Provider::builder(name).settings(settings).check().err()?;
            (error.kind == FailureKind::Setting).then_some((key, error))
        })
    }

    fn builder(&self, table: &str, folder: &Path, report: &mut Report<'_>) -> Builder {
        let mut settings = Settings::new();
        settings.temperature = self.temperature;
        settings.reasoning = self.reasoning;
        settings.max_output_tokens = self.max_output_tokens.map(Into::into);
        settings.window = self.window.map(Into::into);
        let mut builder =
            Provider::builder(self.name.as_deref().unwrap_or_default()).relative_to(folder);
        builder = builder.settings(settings);
        let environment = report.environment().clone();
        builder = builder.variables(move |name| environment.get(name));
        if let Some(url) = &self.base_url {
            builder = builder.base_url(url);
        }
        if let Some(variable) = &self.api_key_env {
            builder = builder.api_key_env(&variable.0);
        }
        if let Some(tokens) = self.context_tokens {
            builder = builder.context_tokens(tokens.into());
        }
        if let Some(is_on) = self.prompt_caching {
            builder = builder.prompt_caching(is_on);
        }
        if let Some(retries) = self.retries {
            builder = builder.retries(retries);
        }
        if let Some(limit) = &self.timeout {
            builder = builder.timeout(limit.0);
        }
        if let Some(limit) = &self.idle_timeout {
            builder = builder.idle_timeout(limit.0);
        }
        for (name, value) in &self.fields {
            builder = builder.field(name, value.clone());
        }
        for (name, value) in &self.headers {
            builder = builder.header(name, value);
        }
        if let Some(requests) = self.concurrency {
            builder = builder.concurrency(requests.get());
        }
        for (name, variable) in &self.headers_env {
            let value = report.variable(&["models", table, "headers_env", name], variable);
            builder = builder.header(name, value.unwrap_or_default().trim());
        }
        builder
    }
}

fn provider_of(name: &str) -> String {
    name.split(':')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

impl Project {
    fn model_names(&self) -> impl Iterator<Item = &str> {
        self.file.models.keys().map(String::as_str)
    }

    /// The `PROVIDER:NAME` from the command line, unless that names one of the file's models.
    pub(super) fn replacement(&self) -> Option<&str> {
        self.model
            .as_deref()
            .filter(|name| !self.file.models.contains_key(*name))
    }

    /// The name of the table from which an agent's model is made.
    fn table_of(&self, agent: &str) -> &str {
        let chosen = self
            .model
            .as_deref()
            .filter(|_| self.replacement().is_none());
        chosen
            .or_else(|| self.file.agents.get(agent)?.model.as_deref())
            .unwrap_or(DEFAULT)
    }

    pub(crate) fn replaced_model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub(super) fn check_replacement(&self) -> Result {
        let checked = self
            .replacement()
            .map_or(Ok(()), |name| Provider::builder(name).check());
        checked.map_err(|error| Failure::usage(format!("--model: {error}")))
    }

    pub(super) fn check_models(&self, report: &mut Report<'_>) {
        for (table, model) in &self.file.models {
            let at = |key| ["models", table.as_str(), key];
            refuse_secrets(&at("headers"), &model.headers, "headers_env", report);
            if model
                .temperature
                .is_some_and(|value| !value.is_finite() || value < 0.0)
            {
                report.error(
                    &at("temperature"),
                    "the temperature is out of range",
                    "write a number from 0 up",
                );
            }
            if model.price.as_ref().is_some_and(|price| !price.is_valid()) {
                report.error(
                    &at("price"),
                    "the price is out of range",
                    "write numbers from 0 up",
                );
            }
            // A warning, because some servers, such as Ollama, serve such a request.
            if let (Some(cap), Some(window)) = (model.max_output_tokens, model.context_tokens)
                && cap >= window
            {
                report.note(
                    Level::Warning,
                    &at("max_output_tokens"),
                    format!(
                        "an output cap of {cap} tokens leaves no room for the request in a \
                         context window of {window}, so a server may refuse every request"
                    ),
                    "lower `max_output_tokens`, or raise `context_tokens`",
                );
            }
            for other in model
                .fallbacks
                .iter()
                .filter(|other| !self.file.models.contains_key(*other))
            {
                let help = suggest(other, self.model_names(), "[models]");
                report.error(
                    &["models", table, "fallbacks", other],
                    format!("unknown model `{other}`"),
                    help,
                );
            }
            let Some(name) = &model.name else {
                report.missing(
                    &["models", table],
                    "a `name`",
                    "name = \"openai:gpt-4.1-mini\"",
                );
                continue;
            };
            let named = Provider::builder(name).relative_to(self.folder());
            if let Err(error) = named.check() {
                report.error(&at("name"), error, "");
            } else if let Some(url) = &model.base_url
                && let Err(error) = named.base_url(url).check()
            {
                report.error(&at("base_url"), error, "");
            } else if let Some((key, error)) = model.refused_setting(name) {
                report.error(&at(key), error, "");
            } else if let Err(error) = model.builder(table, self.folder(), report).check() {
                report.error(&["models", table], error, "");
            }
        }
        for (name, agent) in &self.file.agents {
            let is_unknown = |table: &&String| !self.file.models.contains_key(*table);
            if let Some(table) = agent.summary_model.as_ref().filter(is_unknown) {
                let help = suggest(table, self.model_names(), "[models]");
                let at = ["agents", name.as_str(), "summary_model"];
                report.error(&at, format!("unknown model `{table}`"), help);
            }
            let at = ["agents", name.as_str(), "model"];
            match agent.model.as_deref() {
                Some(table) if self.file.models.contains_key(table) => {}
                Some(table) if table.contains(':') => {
                    let help = format!(
                        "add a table [models.NAME] with `name = \"{table}\"`, and write NAME here"
                    );
                    report.error(&at, "`model` takes the name of one of the [models]", help);
                }
                Some(table) => {
                    report.error(
                        &at,
                        format!("unknown model `{table}`"),
                        suggest(table, self.model_names(), "[models]"),
                    );
                }
                None if self.model.is_some() || self.file.models.contains_key(DEFAULT) => {}
                None if report.is_damaged(&["agents", name]) || report.is_damaged(&["models"]) => {}
                None => {
                    let help =
                        "add [models.default] with a line such as `name = \"openai:gpt-4.1-mini\"`";
                    report.error(&at, format!("the agent `{name}` has no model"), help);
                }
            }
        }
    }

    /// The models of each of `agents`. Those that lack a key are reported and left out.
    pub(super) fn open_models<'a>(
        &self,
        agents: &[&'a str],
        report: &mut Report<'_>,
    ) -> Vec<(&'a str, AgentModels)> {
        let mut model_of = |agent| {
            let own = self.open_with_fallbacks(self.table_of(agent), report);
            let for_summaries = match self.summary_table_of(agent) {
                Some(table) => Some(self.open_with_fallbacks(table, report)?),
                None => None,
            };
            Some(AgentModels {
                own: own?,
                for_summaries,
            })
        };
        agents
            .iter()
            .filter_map(|agent| Some((*agent, model_of(agent)?)))
            .collect()
    }

    /// `table` and its fallbacks, in the order in which they are tried.
    fn with_fallbacks<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        let written = self
            .file
            .models
            .get(table)
            .filter(|_| self.replacement().is_none());
        let fallbacks = written.into_iter().flat_map(|model| &model.fallbacks);
        [table].into_iter().chain(fallbacks.map(String::as_str))
    }

    /// A table as the command line leaves it, and the folder that its paths start from.
    fn effective_model(&self, table: &str) -> Option<(Model, &Path)> {
        let written = self.file.models.get(table).cloned();
        Some(match self.replacement() {
            Some(name) => (written.unwrap_or_default().replaced_by(name), Path::new("")),
            None => (written?, self.folder()),
        })
    }

    /// The name and the options of each model that `agent` may ask.
    pub(super) fn builders_of(&self, agent: &str) -> Vec<(String, Builder)> {
        let builder = |table| {
            let (model, folder) = self.effective_model(table)?;
            let builder = model.builder(table, folder, &mut Report::new(&self.source));
            Some((model.name?, builder))
        };
        self.with_fallbacks(self.table_of(agent))
            .filter_map(builder)
            .collect()
    }

    /// The table of the model that writes an agent's summaries, if another does.
    fn summary_table_of(&self, agent: &str) -> Option<&str> {
        let table = self.file.agents.get(agent)?.summary_model.as_deref();
        // A model that is named on the command line stands for all of them.
        table.filter(|_| self.replacement().is_none())
    }

    /// What stands for an agent's models in checks that need no key.
    pub(super) fn unopened_models(&self, agent: &str) -> AgentModels {
        AgentModels {
            own: self.unopened(self.table_of(agent)),
            for_summaries: self
                .summary_table_of(agent)
                .map(|table| self.unopened(table)),
        }
    }

    fn unopened(&self, table: &str) -> SharedModel {
        let unopened = |table| -> Option<SharedModel> {
            let (model, _) = self.effective_model(table)?;
            let name = model.name?;
            let price = model
                .price
                .or_else(|| Provider::builder(&name).known_price());
            Some(Arc::new(Unopened { name, price }))
        };
        // A table that is missing has been reported, and must not be again for its price.
        let missing = || Arc::new(Priced::new(Scripted::new(), Price::new(0.0, 0.0))) as _;
        in_order(self.with_fallbacks(table).filter_map(unopened)).unwrap_or_else(missing)
    }

    pub(super) fn open_with_fallbacks(
        &self,
        table: &str,
        report: &mut Report<'_>,
    ) -> Option<SharedModel> {
        let tables = self.with_fallbacks(table);
        let opened: Vec<_> = tables.map(|table| self.open_once(table, report)).collect();
        in_order(opened.into_iter().collect::<Option<Vec<_>>>()?)
    }

    fn open_once(&self, table: &str, report: &mut Report<'_>) -> Option<SharedModel> {
        let mut opened = self.opened.lock();
        if let Some(model) = opened.get(table) {
            return Some(model.clone());
        }
        let (written, folder) = self.effective_model(table)?;
        let model = open(&written, table, folder, report)?;
        opened.insert(table.into(), model.clone());
        Some(model)
    }

    /// Says so if any of `agents` plays prepared replies, which a newcomer could take for a real
    /// model's.
    pub(super) fn announce_prepared_replies(&self, agents: &[&str]) {
        let name_of = |agent| {
            self.replacement()
                .or_else(|| self.file.models.get(self.table_of(agent))?.name.as_deref())
        };
        if let Some(name) = agents
            .iter()
            .copied()
            .filter_map(name_of)
            .find(|name| provider_of(name) == "scripted")
        {
            tracing::info!(
                "This project plays prepared replies ({name}). For a real model, add --model PROVIDER:NAME."
            );
        }
    }
}

fn open(model: &Model, table: &str, folder: &Path, report: &mut Report<'_>) -> Option<SharedModel> {
    let key = if model.api_key_env.is_some() {
        "api_key_env"
    } else {
        "name"
    };
    let opened = model.builder(table, folder, report).open();
    let opened = opened
        .inspect_err(|error| report.note(Level::Unset, &["models", table, key], error, ""))
        .ok()?;
    Some(match &model.price {
        Some(price) => Arc::new(Priced::new(opened, price.clone())),
        None => opened,
    })
}

/// One model that tries `models` in order.
fn in_order(models: impl IntoIterator<Item = SharedModel>) -> Option<SharedModel> {
    let mut models = models.into_iter().peekable();
    let first = models.next()?;
    Some(match models.peek() {
        None => first,
        Some(_) => Arc::new(models.fold(Fallback::new(first), Fallback::or)),
    })
}

/// A model of which only the name and the price are known.
struct Unopened {
    name: String,
    price: Option<Price>,
}

impl conatus::model::Model for Unopened {
    fn name(&self) -> &str {
        &self.name
    }

    fn reply<'a>(
        &'a self,
        _: Request<'a>,
        _: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, std::result::Result<Reply, ModelError>> {
        Box::pin(async { Err(ModelError::unavailable("this command asks no model")) })
    }

    fn price(&self) -> Option<&Price> {
        self.price.as_ref()
    }
}
