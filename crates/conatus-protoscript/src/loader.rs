//! From a manifest on disk to a project that is ready to be called.

use std::fmt;
use std::path::Path;

#[cfg(feature = "tools")]
use conatus_core::tool::Effect;
use serde_json::Value;

use crate::check::{Checker, check};
use crate::code::Program;
use crate::diagnostic::{LoadError, Report, Span};
use crate::environment::Environment;
use crate::exports::Export;
use crate::files::Files;
use crate::host::{Host, HostFunction};
use crate::limits::{Deadline, Limits};
use crate::machine::{Failure, Machine};
use crate::manifest;
use crate::project::{Loaded, Project};
use crate::types::Type;
use crate::values::{Fault, World};

/// The options for loading a project: its limits, and what the host gives it.
///
/// ```no_run
/// use conatus_protoscript::Loader;
///
/// let project = Loader::new()
///     .function("Accounts.Balance", |id: String| id.parse::<i64>().map(|id| id * 100))
///     .value("region", "eu-north")
///     .load("rules/agentkit.json")?;
/// # Ok::<_, conatus_protoscript::LoadError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Loader {
    environment: Environment,
    #[cfg(feature = "tools")]
    effects: crate::tool_options::Effects,
}

impl Project {
    /// Loads a project with the default options. [`Loader`] has the others.
    pub fn load(manifest: impl AsRef<Path>) -> Result<Self, LoadError> {
        Loader::new().load(manifest)
    }
}

impl Loader {
    /// The default limits, and nothing from the host.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.environment.limits = limits;
        self
    }

    /// Lets scripts call a Rust function, by a global name (`Today`) or under a type's
    /// (`Accounts.Balance`).
    ///
    /// Calls to it are checked at load. Its error, or its panic, is an `Exception` that the script
    /// can catch. It runs on the script's thread and may block. Nothing can interrupt it: past the
    /// time limit [`Project::call`] returns, but the project stays busy until the function does.
    pub fn function<Arguments>(
        mut self,
        name: &str,
        function: impl HostFunction<Arguments>,
    ) -> Self {
        self.environment
            .hosts
            .insert(name.to_owned(), Host::new(function));
        self
    }

    /// Accepts `reference` to this library, and `import` from it of any type that has host
    /// functions. This lets a script that was written against a .NET library load unchanged.
    pub fn library(mut self, name: &str) -> Self {
        self.environment.libraries.insert(name.to_owned());
        self
    }

    /// Sets an `extern` variable (`region`), or a field of an `extern prototype`
    /// (`Settings.Region`), before anything runs. The load fails if there is no such declaration,
    /// or the value does not fit it.
    pub fn value(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.environment
            .values
            .insert(name.to_owned(), value.into());
        self
    }

    /// Whether statements at file level run at load, as they do by default. Globals get their
    /// values either way.
    pub fn run_statements(mut self, run_statements: bool) -> Self {
        self.environment.run_statements = run_statements;
        self
    }

    /// Reads and checks the manifest and its scripts, and runs their setters, annotations and
    /// file-level statements.
    ///
    /// This blocks, for at most the time limit. [`Scripts`](crate::Scripts) does it off the async
    /// runtime.
    pub fn load(&self, manifest: impl AsRef<Path>) -> Result<Project, LoadError> {
        let deadline = Deadline::after(self.environment.limits.time);
        let mut report = Report::default();
        let mut files = Files::open(
            manifest.as_ref(),
            self.environment.limits.source_bytes,
            &mut report,
        );
        if !report.is_clean() {
            return Err(report.into_error(&files.sources));
        }
        let manifest = manifest::read(&files.sources[0].text, &mut report);
        let Some(project_file) = manifest.project_file else {
            return Err(report.into_error(&files.sources));
        };
        let items = files.parse(&project_file, &deadline, &mut report);
        #[cfg(feature = "tools")]
        self.effects
            .check_tool_names(&manifest.exports, &mut report);

        let mut checker = check(&items, &self.environment, deadline, &mut report);
        let exports: Vec<_> = manifest
            .exports
            .into_iter()
            .filter_map(|it| Export::bind(it, &mut checker))
            .collect();
        let Checker { program, world, .. } = checker;
        if !report.is_clean() {
            return Err(report.into_error(&files.sources));
        }
        // The syntax trees are freed before any script runs and takes memory of its own.
        drop(items);

        let machine = match start(&program, world, self.environment.limits.depth) {
            Ok(machine) => machine,
            Err((fault, span)) => {
                let kind = if let Fault::Error(kind, _) = fault {
                    Type::Exception(kind).name()
                } else {
                    "stopped"
                };
                report.error(span, format!("{kind} while loading: {fault}"));
                return Err(report.into_error(&files.sources));
            }
        };
        Ok(Project::new(
            Loaded {
                program,
                exports,
                #[cfg(feature = "tools")]
                effects: self.effects.clone(),
                sources: files.sources,
                limits: self.environment.limits,
            },
            machine,
        ))
    }
}

#[cfg(feature = "tools")]
impl Loader {
    /// Sets the effect level of the project's tools.
    ///
    /// By default it is [`Effect::Idempotent`]: all that a script changes is in memory and lost in
    /// a crash, so a call is rerun without asking anyone, but since that state may change an
    /// answer, results are not cached. If any script calls a host function, which could do
    /// anything, the default is [`Effect::Write`].
    pub fn effect(mut self, effect: Effect) -> Self {
        self.effects.all = Some(effect);
        self
    }

    /// Sets the effect level of one export. The load fails if there is no export of that name.
    pub fn export_effect(mut self, export: &str, effect: Effect) -> Self {
        self.effects.by_export.insert(export.to_owned(), effect);
        self
    }
}

/// Makes a machine and runs the program's start on it. A fault comes with its place in the source.
fn start(program: &Program, world: World, depth: usize) -> Result<Machine, (Fault, Span)> {
    let mut machine =
        Machine::new(program, world, depth).map_err(|fault| (*fault, Span::default()))?;
    for &function in &program.startup {
        if let Err(Failure { fault, at }) = machine.run(program, function, &[]) {
            return Err((fault, program.spans[at as usize]));
        }
    }
    Ok(machine)
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("limits", &self.environment.limits)
            .field("functions", &self.environment.hosts.keys())
            .finish_non_exhaustive()
    }
}
