//! `[tools]`, `[scripts]` and `[mcp]`, as the tools of one registry.

use conatus::mcp::Client;
use conatus::protoscript;
use conatus::tool::{Tool, Tools};

use super::report::Report;
use super::rules::CallRules;
use super::toolset::Toolset;
use super::values::Variable;
use super::{Project, file};
use crate::failure::{Failure, Result};

impl Project {
    /// Checks every source of tools, and gives the names of those that are known without starting a
    /// server.
    pub(super) fn check_tools(&self, report: &mut Report<'_>) -> Vec<String> {
        if let Err(error) = self.file.policies.check() {
            report.error(&["policies"], error, "");
        }
        let mut known = self.program_tools(report);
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
            script_rules(group, scripts, report);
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
                known.push(scripts.effect.into_iter().fold(tool, Tool::effect));
            }
            if loaded.is_err() {
                report.mark_damaged(&["scripts"]);
            }
        }
        self.check_probes(&known, report);
        names
    }

    /// Publishes the project's tools in `tools`. Those of MCP servers follow: see
    /// [`Toolset::ready`].
    ///
    /// A command has the data folder to itself during a turn, so nobody could answer a question that
    /// a server asks in the middle of a call.
    pub(crate) async fn start_tools(&self, tools: &Tools) -> Result<Toolset> {
        self.start_tools_with(tools, |client| client.questions(None))
            .await
    }

    /// Like [`start_tools`](Self::start_tools), for a host, whose servers may ask people.
    pub(super) async fn start_hosted_tools(&self, tools: &Tools) -> Result<Toolset> {
        self.start_tools_with(tools, |client| client).await
    }

    async fn start_tools_with(
        &self,
        tools: &Tools,
        adjust: fn(Client) -> Client,
    ) -> Result<Toolset> {
        let mut report = Report::new(&self.source);
        let programs = self.program_tools(&mut report);
        let clients = self.clients(&mut report).into_iter().map(adjust).collect();
        self.excuse_unset(&mut report);
        report.finish()?;
        self.publish(tools, programs, clients).await
    }

    /// Like [`start_tools`](Self::start_tools), for a command that only looks at the tools and so
    /// can do without secrets.
    pub(crate) async fn survey_tools(&self) -> Result<Toolset> {
        let mut report = Report::new(&self.source);
        let programs = self.program_tools(&mut report);
        let clients = self.clients(&mut report);
        self.excuse_unset(&mut report);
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
        self.announce_demo();
        // A model that this command never opens still has its key in the environment.
        for model in self.file.models.values() {
            for Variable(name) in model.api_key_env.iter().chain(model.headers_env.values()) {
                self.environment().secret(name);
            }
        }
        let mut toolset = Toolset {
            tools: tools.clone(),
            _guards: self.guards.clone(),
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
            // Loading the project has reported any mistake in them.
            let rules = script_rules(name, scripts, &mut Report::new(&self.source));
            let manifest = self
                .folder()
                .join(scripts.manifest.clone().unwrap_or_default());
            toolset
                .add_scripts(name, &manifest, scripts.effect, move |tool| {
                    rules.apply(tool)
                })
                .await?;
        }
        for client in clients.into_iter().filter(|_| !self.is_demo()) {
            toolset
                .servers
                .push(client.start(tools).map_err(Failure::usage)?);
        }
        Ok(toolset)
    }
}

fn script_rules(group: &str, written: &file::Scripts, report: &mut Report<'_>) -> CallRules {
    let approval = written.approval.as_ref();
    let deny_when = written.deny_when.as_deref();
    CallRules::read(&["scripts", group], approval, deny_when, None, report)
}
