//! `[tools]`, `[scripts]` and `[mcp]`, as the tools of one registry.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use conatus::mcp::{Client, Connection};
use conatus::protoscript::{self, Loader, Scripts};
use conatus::tool::{Policies, Program, Tool, Tools};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use super::agents::check_name;
use super::source::{Level, Report, suggest};
use super::values::{Variable, is_secret_name};
use super::{Project, file, read_text};
use crate::failure::{Failure, Result};

const TYPES: [&str; 7] = [
    "string", "integer", "number", "boolean", "array", "object", "null",
];

/// The tools of a project, with whatever keeps them running.
#[derive(Default)]
pub(crate) struct Toolset {
    pub(crate) tools: Tools,
    pub(crate) scripts: Vec<Scripts>,
    pub(crate) servers: Vec<Connection>,
}

impl Toolset {
    /// The tools of one ProtoScript project, which has no `conatus.toml`.
    pub(crate) async fn of_manifest(manifest: &Path) -> Result<Self> {
        let mut toolset = Self::default();
        toolset.add_scripts("scripts", manifest).await?;
        Ok(toolset)
    }

    async fn add_scripts(&mut self, name: &str, manifest: &Path) -> Result {
        let failure = |error: conatus::protoscript::LoadError| {
            Failure::usage(error.to_string().trim_start_matches("error: "))
        };
        self.scripts.push(
            Loader::new()
                .publish(manifest, &self.tools, name)
                .await
                .map_err(failure)?,
        );
        Ok(())
    }

    /// Waits until each MCP server has listed its tools or failed to.
    pub(crate) async fn ready(&self) {
        let all = || join_all(self.servers.iter().map(Connection::ready));
        if tokio::time::timeout(Duration::from_secs(3), all())
            .await
            .is_err()
        {
            tracing::info!("Waiting for the MCP servers to start.");
            all().await;
        }
    }

    pub(crate) async fn stop(&self) {
        join_all(self.servers.iter().map(Connection::stop)).await;
    }
}

impl Project {
    /// Checks every source of tools, and gives the names of those that are known without starting a
    /// server.
    pub(super) fn check_tools(&self, report: &mut Report<'_>) -> Vec<String> {
        if let Err(error) = self.file.policies.check() {
            report.error(&["policies"], error, "");
        }
        self.program_tools(report);
        self.clients(report);
        let mut names: Vec<_> = self.file.tools.keys().cloned().collect();
        // Lists of tools ignore case, so they could not tell such a pair apart.
        let mut seen = std::collections::HashSet::new();
        for name in names
            .iter()
            .filter(|name| !seen.insert(name.to_lowercase()))
        {
            report.error(
                &["tools", name.as_str()],
                format!("another tool is called `{name}` too"),
                "rename one of them",
            );
        }
        for (group, scripts) in &self.file.scripts {
            let at = ["scripts", group.as_str(), "manifest"];
            let Some(manifest) = scripts
                .manifest
                .as_ref()
                .map(|manifest| self.folder().join(manifest))
            else {
                report.missing(
                    &at[..2],
                    "a `manifest`",
                    "manifest = \"rules/agentkit.json\"",
                );
                continue;
            };
            if !manifest.exists() {
                report.error(
                    &at,
                    format!("there is no {}", manifest.display()),
                    "paths start from this file's folder",
                );
                continue;
            }
            let loaded =
                protoscript::Project::load(manifest).map_err(|error| report.scripts(error));
            for tool in loaded.iter().flat_map(protoscript::Project::tools) {
                if names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(tool.name()))
                {
                    report.error(
                        &at,
                        format!("another tool is called `{}` too", tool.name()),
                        "rename one of them",
                    );
                }
                names.push(tool.name().into());
            }
            if loaded.is_err() {
                report.mark_damaged(&["scripts"]);
            }
        }
        names
    }

    /// Publishes the project's tools in `tools`. Those of MCP servers follow: see
    /// [`Toolset::ready`].
    pub(crate) async fn start_tools(&self, tools: &Tools) -> Result<Toolset> {
        let mut report = Report::new(&self.source);
        let programs = self.program_tools(&mut report);
        let clients = self.clients(&mut report);
        report.finish()?;
        self.publish(tools, programs, clients).await
    }

    /// Like [`start_tools`](Self::start_tools), for a command that only looks at the tools and so
    /// can do without secrets.
    pub(crate) async fn survey_tools(&self) -> Result<Toolset> {
        let mut report = Report::new(&self.source);
        let programs = self.program_tools(&mut report);
        let clients = self.clients(&mut report);
        for problem in &report.problems {
            tracing::warn!("{problem}");
        }
        self.publish(&Tools::new(), programs, clients).await
    }

    async fn publish(
        &self,
        tools: &Tools,
        programs: Vec<Tool>,
        clients: Vec<Client>,
    ) -> Result<Toolset> {
        // A model that this command never opens still has its key in the environment.
        for model in self.file.models.values() {
            for Variable(name) in model.api_key_env.iter().chain(model.headers_env.values()) {
                crate::secrets::keep_variable(name);
            }
        }
        let mut toolset = Toolset {
            tools: tools.clone(),
            ..Toolset::default()
        };
        if let Some(programs) = self.file.max_programs {
            tools.set_max_programs(programs);
        }
        tools
            .set_policies(self.file.policies.clone())
            .map_err(Failure::usage)?;
        tools
            .replace_group("conatus.toml", programs)
            .map_err(Failure::usage)?;
        for (name, scripts) in &self.file.scripts {
            toolset
                .add_scripts(
                    name,
                    &self
                        .folder()
                        .join(scripts.manifest.clone().unwrap_or_default()),
                )
                .await?;
        }
        for client in clients {
            toolset
                .servers
                .push(client.start(tools).map_err(Failure::usage)?);
        }
        Ok(toolset)
    }

    fn program_tools(&self, report: &mut Report<'_>) -> Vec<Tool> {
        self.file
            .tools
            .iter()
            .filter_map(|(name, written)| self.program_tool(name, written, report))
            .collect()
    }

    fn program_tool(
        &self,
        name: &str,
        written: &file::Tool,
        report: &mut Report<'_>,
    ) -> Option<Tool> {
        let at = ["tools", name];
        let schema = match (&written.parameters, &written.schema) {
            (Some(_), Some(_)) => {
                report.error(
                    &["tools", name, "schema"],
                    "a tool has `parameters` or a `schema`",
                    "remove one of them",
                );
                None
            }
            (None, Some(path)) => self.read_schema(&["tools", name, "schema"], path, report),
            (parameters, None) => Some(schema_of(
                name,
                &parameters.clone().unwrap_or_default(),
                report,
            )),
        };
        let output = written.output_schema.as_ref();
        let output = output
            .and_then(|path| self.read_schema(&["tools", name, "output_schema"], path, report));
        let Some(command) = &written.command else {
            report.missing(&at, "a `command`", "command = [\"./restart.sh\"]");
            return None;
        };
        let program = self.program(
            &at,
            command,
            &written.env,
            &written.secret_env,
            Level::Error,
            report,
        );
        let description = written.description.as_deref().unwrap_or(name);
        let mut tool = Tool::program(name, description, schema?, program).effect(written.effect);
        tool = tool.policies(with_timeout(&written.policies, written.timeout));
        if let Some(approval) = &written.approval {
            tool = tool.approval(approval.0.clone());
        }
        if let Some(schema) = output {
            tool = tool.output_schema(schema);
        }
        for path in &written.redact {
            tool = tool.redact(path);
        }
        tool.check()
            .map_err(|error| report.error(&at, error, ""))
            .ok()
            .map(|()| tool)
    }

    fn read_schema(&self, at: &[&str], path: &Path, report: &mut Report<'_>) -> Option<Value> {
        let path = self.folder().join(path);
        let (cause, help) = match read_text(&path).map(|text| serde_json::from_str(&text)) {
            Ok(Ok(schema)) => return Some(schema),
            Ok(Err(error)) => (
                error.to_string(),
                "the file must be one JSON Schema, in JSON",
            ),
            Err(error) => (
                error.to_string(),
                "give a UTF-8 file, by its path from this file's folder",
            ),
        };
        report.error(
            at,
            format!("cannot read the schema {}: {cause}", path.display()),
            help,
        );
        None
    }

    /// The program of the table `at`. If it cannot be found, that is reported at the level
    /// `if_absent`.
    fn program(
        &self,
        &[section, name]: &[&str; 2],
        command: &[String],
        env: &BTreeMap<String, String>,
        secrets: &[Variable],
        if_absent: Level,
        report: &mut Report<'_>,
    ) -> Program {
        let at = [section, name, "command"];
        let folder = std::path::absolute(self.folder().join(".")).unwrap_or_default();
        let search = env
            .get("PATH")
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"));
        match command.first() {
            None => report.error(
                &at,
                "the command is empty",
                "name a program, and then its arguments",
            ),
            Some(word) if which::which_in(word, search, &folder).is_ok() => {}
            Some(word) => {
                let help = match (folder.join(word).is_file(), word.contains('/')) {
                    (true, true) => format!("make it executable, with `chmod +x {word}`"),
                    (true, false) => format!("for the file in this folder, write `./{word}`"),
                    _ if word.contains(' ') => {
                        "no shell reads the command, so give each word its own quotes".into()
                    }
                    (false, true) => "paths start from this file's folder".into(),
                    (false, false) => "install it, or give its path".into(),
                };
                report.note(
                    if_absent,
                    &at,
                    format!("there is no program `{word}`"),
                    help,
                );
            }
        }
        refuse_secrets(&[section, name, "env"], env, "secret_env", report);
        let program = env.iter().fold(
            Program::new(command).dir(folder),
            |program, (name, value)| program.env(name, value),
        );
        secrets.iter().fold(program, |program, variable| {
            match report.variable(&[section, name, "secret_env", &variable.0], variable) {
                Some(value) => program.secret(&variable.0, value),
                None => program,
            }
        })
    }

    fn clients(&self, report: &mut Report<'_>) -> Vec<Client> {
        self.file
            .mcp
            .iter()
            .filter_map(|(name, written)| self.client(name, written, report))
            .collect()
    }

    fn client(&self, name: &str, written: &file::Mcp, report: &mut Report<'_>) -> Option<Client> {
        let at = ["mcp", name];
        check_name(&at, report);
        if written.allow.is_empty() && written.ask.is_empty() && !report.is_damaged(&at) {
            let help =
                "name those that agents may use in `allow`, or in `ask` if they need approval";
            report.note(
                Level::Warning,
                &at,
                format!("none of the tools of `{name}` is allowed"),
                help,
            );
        }
        let mut client = match (&written.command, &written.url) {
            // A server that is down does not stop the others, so one that is not installed is only
            // a warning.
            (Some(command), None) => Client::program(
                name,
                self.program(
                    &at,
                    command,
                    &written.env,
                    &written.secret_env,
                    Level::Warning,
                    report,
                ),
            ),
            (None, Some(url)) if written.env.is_empty() && written.secret_env.is_empty() => {
                Client::url(name, url)
            }
            (_, Some(_)) => {
                let message = "a server with a `url` has no `command`, `env` or `secret_env`";
                report.error(
                    &["mcp", name, "url"],
                    message,
                    "give it credentials with `token_env` or `headers_env`",
                );
                return None;
            }
            (None, None) => {
                report.missing(
                    &at,
                    "a `command` or a `url`",
                    "url = \"http://127.0.0.1:8000/mcp\"",
                );
                return None;
            }
        };
        refuse_secrets(
            &["mcp", name, "headers"],
            &written.headers,
            "headers_env",
            report,
        );
        for (header, value) in &written.headers {
            client = client.header(header, value);
        }
        for (header, variable) in &written.headers_env {
            let value = report.variable(&["mcp", name, "headers_env", header], variable);
            client = client.secret_header(header, &value.unwrap_or_default());
        }
        if let Some(variable) = &written.token_env {
            client = client.bearer(
                &report
                    .variable(&["mcp", name, "token_env"], variable)
                    .unwrap_or_default(),
            );
        }
        for (pattern, effect) in &written.effects {
            client = client.effect([pattern], *effect);
        }
        for (tool, hash) in &written.pins {
            client = client.pin(tool, hash);
        }
        if let Some(limit) = &written.startup_timeout {
            client = client.startup_timeout(limit.0);
        }
        client = client
            .allow(&written.allow)
            .ask(&written.ask)
            .approval(written.approval.clone());
        client = client
            .trusted(written.trusted)
            .policies(with_timeout(&written.policies, written.timeout));
        client
            .check()
            .map_err(|error| report.error(&at, error, ""))
            .ok()
            .map(|()| client)
    }
}

fn with_timeout(policies: &Policies, timeout: Option<super::Period>) -> Policies {
    Policies {
        timeout: timeout.map(|limit| limit.0).or(policies.timeout),
        ..policies.clone()
    }
}

/// Reports the values in the table `at` that belong in a variable, to be named under the key
/// `instead`.
pub(super) fn refuse_secrets(
    at: &[&str],
    values: &BTreeMap<String, String>,
    instead: &str,
    report: &mut Report<'_>,
) {
    let is_secret = |name: &str, value: &str| is_secret_name(name) && !value.is_empty();
    for name in values
        .iter()
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, _)| name)
    {
        let message =
            format!("`{name}` would be a secret, and those are never written in this file");
        report.error(
            &[at, &[name]].concat(),
            message,
            format!("put it in a variable, and name that in `{instead}`"),
        );
    }
}

fn schema_of(tool: &str, parameters: &Map<String, Value>, report: &mut Report<'_>) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, written) in parameters {
        let text = written
            .as_str()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase();
        let kind = text.strip_suffix('?').unwrap_or(&text);
        if written.is_object() {
            properties.insert(name.clone(), written.clone());
        } else if TYPES.contains(&kind) {
            properties.insert(name.clone(), json!({"type": kind}));
        } else {
            let message = format!("the parameter `{name}` has the unknown type {written}");
            report.error(
                &["tools", tool, "parameters", name],
                message,
                suggest(kind, TYPES, "types"),
            );
            continue;
        }
        if kind == text && written.get("default").is_none() {
            required.push(name);
        }
    }
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
