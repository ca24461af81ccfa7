//! Reading and checking a whole project, and making a host of it.

use std::path::Path;

use conatus::{Host, HostBuilder};
use parking_lot::Mutex;

use super::finding::{Finding, Level, fail_on};
use super::report::{Report, Source};
use super::triggers::Triggers;
use super::{Period, Project, Toolset};
use crate::failure::Result;

impl Project {
    /// Reads and checks a project. With `model`, every agent gets that one.
    pub(crate) fn load(path: &Path, model: Option<String>) -> Result<Self> {
        let source = Source::read(path)?;
        let mut report = Report::new(&source);
        let file = report.read();
        let is_read = file.is_some();
        let mut project = Self {
            source: source.clone(),
            file: file.unwrap_or_default(),
            model,
            tool_names: Vec::new(),
            skills: Default::default(),
            imports: Vec::new(),
            data_folder: source.path.with_file_name(".conatus"),
            society_tools: Vec::new(),
            story: None,
            warnings: Vec::new(),
            guards: Vec::new(),
            opened: Mutex::default(),
        };
        if is_read {
            project.imports = project.read_imports(&mut report);
            project.guards = project.guards();
            project.check_sandboxes(&mut report);
            project.tool_names = project.check_tools(&mut report);
            project.check_models(&mut report);
            project.read_instructions(&mut report);
            project.skills = project.load_skills(&mut report);
            project.society_tools = project.make_society_tools();
            project.check_society(&mut report);
            project.check_agents(&mut report);
            project.triggers(&mut report);
            project.check_approvers(&mut report);
            project.take_up_demo(&mut report);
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
        let triggers = self.triggers(&mut report);
        self.excuse_unset(&mut report);
        let models = self.open_models(&self.agent_names(), &mut report);
        report.finish()?;
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        if let Some(confinement) = self.confinement().filter(|_| !self.is_demo()) {
            confinement.log();
        }
        self.announce_prepared_replies(&self.agent_names());
        let toolset = self.start_hosted_tools(host.tools()).await?;
        for server in &toolset.servers {
            host.check(server.login_check());
        }
        // Loading has reported all that there is to say of the subscriptions.
        let mut reported = Report::new(&self.source);
        for (name, model) in models {
            let assistant = self.assistant(name, model, host.tools());
            let registration = host.assistant(assistant);
            self.enter_in_directory(name, registration);
            for subscription in self.subscriptions(name, &mut reported) {
                registration.on(subscription);
            }
        }
        if self.has_society() {
            host.society();
        }
        if let Some(Period(keep)) = self.file.retention {
            host.retention(keep);
        }
        triggers.attach(&mut host);
        if let Some(story) = &self.story {
            story.attach(&mut host);
        }
        Ok((host, toolset, triggers))
    }
}
