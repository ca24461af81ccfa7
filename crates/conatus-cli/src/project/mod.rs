//! A project: `conatus.toml`, and the models, tools, agents and host that it describes.
//!
//! Loading makes each part once, to find every mistake. Only a command that uses a part needs its
//! secrets.

mod agents;
mod backtest;
mod candidate;
mod cases;
mod confining;
mod demo;
mod environment;
mod file;
mod finding;
mod http_tools;
mod instructions;
mod loading;
mod mcp;
mod mcp_import;
mod models;
mod notify;
mod parameters;
mod people;
mod programs;
mod report;
mod rules;
mod schemas;
mod shell;
mod skills;
mod society;
mod subscription_table;
mod subscriptions;
mod templates;
mod tool_changes;
mod tools;
mod toolset;
mod triggers;
mod unreadable;
mod values;
mod verify;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use self::file::File;
use self::finding::Finding;
use self::report::Source;
use crate::failure::{Failure, Result};

pub(crate) use self::demo::is_demo;
pub(crate) use self::environment::Environment;
pub(crate) use self::toolset::Toolset;
pub(crate) use self::triggers::Triggers;
pub(crate) use self::values::Period;

pub(crate) const FILE_NAME: &str = "conatus.toml";

const LARGEST_FILE: u64 = 4 << 20;

type SharedModel = Arc<dyn conatus::model::Model>;

pub(crate) struct Project {
    source: Source,
    file: File,
    /// The model that the command line gives every agent.
    model: Option<String>,
    /// The names of the program and script tools.
    tool_names: Vec<String>,
    /// By agent.
    skills: BTreeMap<String, conatus::Skills>,
    /// The servers of the files that `[mcp]` imports.
    imports: Vec<mcp_import::Imported>,
    /// Where the logins to those and other servers are kept.
    data_folder: PathBuf,
    society_tools: Vec<conatus::tool::Tool>,
    /// What it plays, once it has been checked and if it runs as a demo.
    story: Option<demo::Story>,
    warnings: Vec<Finding>,
    guards: Vec<conatus::tool::Guarded>,
    /// The models that have been opened, by table. Each holds its admission point, so all who use a
    /// table share one.
    opened: Mutex<BTreeMap<String, SharedModel>>,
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

/// Like [`read_text`], with `\n` at the ends of lines however the file was saved.
fn read_lines(path: &Path) -> io::Result<String> {
    Ok(read_text(path)?.replace("\r\n", "\n").replace('\r', "\n"))
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let path = locate(path)?;
        let text = read_text(&path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        let (environment, env_findings) = Environment::beside(&path);
        Ok(Self {
            path,
            text,
            environment,
            env_findings,
        })
    }
}

impl Project {
    pub(crate) fn path(&self) -> &Path {
        &self.source.path
    }

    /// The variables, with `.env` as it was when the project was loaded.
    pub(crate) fn environment(&self) -> &Environment {
        &self.source.environment
    }

    fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    /// Has it use this data folder, in place of the one beside its file.
    pub(crate) fn with_data(mut self, folder: &Path) -> Self {
        self.data_folder = folder.into();
        self.guards = self.guards();
        self
    }

    pub(crate) fn data_folder(&self) -> &Path {
        &self.data_folder
    }

    pub(crate) fn tool_names(&self) -> &[String] {
        &self.tool_names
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
