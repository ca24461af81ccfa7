//! A project: `conatus.toml`, and the models, tools, agents and host that it describes.
//!
//! Loading makes each part once, to find every mistake. Only a command that uses a part needs its
//! secrets.

mod agents;
mod file;
mod finding;
mod mcp;
mod models;
mod programs;
mod report;
mod schemas;
mod subscription_table;
mod subscriptions;
mod tools;
mod toolset;
mod triggers;
mod unreadable;
mod values;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use conatus::{Host, HostBuilder};
use parking_lot::Mutex;
use serde_json::Value;

use self::file::File;
use self::finding::{Finding, Level, fail_on};
use self::models::Shared;
use self::report::{Report, Source};
pub(crate) use self::toolset::Toolset;
use self::triggers::Triggers;
pub(crate) use self::values::Period;
use crate::failure::{Failure, Result};

pub(crate) const FILE_NAME: &str = "conatus.toml";

const LARGEST_FILE: u64 = 4 << 20;

pub(crate) struct Project {
    source: Source,
    file: File,
    /// The model that the command line gives every agent.
    model: Option<String>,
    /// The names of the program and script tools.
    tool_names: Vec<String>,
    warnings: Vec<Finding>,
    /// The models that have been opened, by table. Each holds its admission point, so all who use a
    /// table share one.
    opened: Mutex<BTreeMap<String, Shared>>,
}

/// The file that `path` stands for.
pub(crate) fn locate(path: &Path) -> Result<PathBuf> {
    let file = if path.is_dir() {
        path.join(FILE_NAME)
    } else {
        path.to_owned()
    };
    let file = file
        .strip_prefix(".")
        .map_or_else(|_| file.clone(), Path::to_owned);
    if file.exists() {
        return Ok(file);
    }
    Err(Failure::usage(format!(
        "there is no {}: name a project's folder, or write one with `conatus init`",
        file.display()
    )))
}

fn read_text(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(std::fs::File::open(path)?.take(LARGEST_FILE + 1))?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Project {
    /// Reads and checks a project. With `model`, every agent gets that one.
    pub(crate) fn load(path: &Path, model: Option<String>) -> Result<Self> {
        let path = locate(path)?;
        let text = read_text(&path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        let source = Source { path, text };
        let mut report = Report::new(&source);
        let file = report.read();
        let is_read = file.is_some();
        let mut project = Self {
            source: source.clone(),
            file: file.unwrap_or_default(),
            model,
            tool_names: Vec::new(),
            warnings: Vec::new(),
            opened: Mutex::default(),
        };
        if is_read {
            project.tool_names = project.check_tools(&mut report);
            project.check_models(&mut report);
            project.check_agents(&mut report);
            project.triggers(&mut report);
        }
        let (errors, warnings) = report
            .problems
            .into_iter()
            .partition(|problem| problem.level == Level::Error);
        fail_on(errors)?;
        project.check_replacement()?;
        Ok(Self {
            warnings,
            ..project
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.source.path
    }

    fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    pub(crate) fn tool_names(&self) -> &[String] {
        &self.tool_names
    }

    /// What is doubtful in the file, and the variables that it needs and this environment lacks.
    pub(crate) fn warnings(&self) -> Vec<Finding> {
        let mut report = Report::new(&self.source);
        report.problems.clone_from(&self.warnings);
        self.open_models(&self.agent_names(), &mut report);
        report.problems
    }

    /// The agents, tools and triggers in a builder that has no store and no server yet. The tools
    /// are running.
    pub(crate) async fn host(&self) -> Result<(HostBuilder, Toolset, Triggers)> {
        self.require_an_agent()?;
        let mut host = Host::builder();
        let mut report = Report::new(&self.source);
        report.problems.clone_from(&self.warnings);
        let models = self.open_models(&self.agent_names(), &mut report);
        let triggers = self.triggers(&mut report);
        report.finish()?;
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        self.announce_prepared_replies(&self.agent_names());
        let toolset = self.start_tools(host.tools()).await?;
        // Loading has reported all that there is to say of the subscriptions.
        let mut reported = Report::new(&self.source);
        for (name, model) in models {
            let assistant = self.assistant(name, model, host.tools());
            let registration = host.assistant(assistant);
            for subscription in self.subscriptions(name, &mut reported) {
                registration.on(subscription);
            }
        }
        if let Some(Period(keep)) = self.file.retention {
            host.retention(keep);
        }
        triggers.attach(&mut host)?;
        Ok((host, toolset, triggers))
    }
}

/// The JSON Schema of the file.
pub(crate) fn schema() -> Value {
    let tidy = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
        // TOML has no null, and an empty default tells an editor nothing.
        if schema
            .get("default")
            .is_some_and(|default| !default.is_string() && !default.is_number())
        {
            schema.remove("default");
        }
        if let Some(Value::Array(types)) = schema.get("type").cloned() {
            schema.insert("type".into(), types.into_iter().next().unwrap_or_default());
        }
        if let Some([value, null]) = schema
            .get("anyOf")
            .and_then(Value::as_array)
            .map(Vec::as_slice)
            && null["type"] == "null"
        {
            schema.insert("allOf".into(), vec![value.clone()].into());
            schema.remove("anyOf");
        }
    });
    let settings = schemars::generate::SchemaSettings::draft07().with_transform(tidy);
    settings
        .into_generator()
        .into_root_schema_for::<File>()
        .to_value()
}
