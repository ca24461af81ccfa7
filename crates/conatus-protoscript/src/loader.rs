//! From a manifest on disk to a project that is ready to be called.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde_json::Value;

use crate::check::{Checker, check};
use crate::diagnostic::{LoadError, Report, Span};
use crate::eval::{Failure, Fault, Machine};
use crate::exports::Export;
use crate::files::Files;
use crate::host::{Host, HostFunction};
use crate::limits::{Deadline, Limits};
use crate::manifest;
use crate::project::{Loaded, Project};
use crate::types::Type;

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
#[derive(Clone)]
#[must_use]
pub struct Loader {
    pub(crate) limits: Limits,
    pub(crate) hosts: BTreeMap<String, Host>,
    pub(crate) libraries: BTreeSet<String>,
    pub(crate) values: BTreeMap<String, Value>,
    pub(crate) run_statements: bool,
    #[cfg(feature = "tools")]
    pub(crate) effects: crate::tools::Effects,
}

impl Default for Loader {
    fn default() -> Self {
        Self::new()
    }
}

impl Loader {
    /// The default limits, and nothing from the host.
    pub fn new() -> Self {
        Self {
            limits: Limits::default(),
            hosts: BTreeMap::new(),
            libraries: BTreeSet::new(),
            values: BTreeMap::new(),
            run_statements: true,
            #[cfg(feature = "tools")]
            effects: crate::tools::Effects::default(),
        }
    }

    /// Replaces the limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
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
        self.hosts.insert(name.to_owned(), Host::new(function));
        self
    }

    /// Accepts `reference` to this library, and `import` from it of any type that has host
    /// functions. This lets a script that was written against a .NET library load unchanged.
    pub fn library(mut self, name: &str) -> Self {
        self.libraries.insert(name.to_owned());
        self
    }

    /// Sets an `extern` variable (`region`), or a field of an `extern prototype`
    /// (`Settings.Region`), before anything runs. The load fails if there is no such declaration,
    /// or the value does not fit it.
    pub fn value(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.values.insert(name.to_owned(), value.into());
        self
    }

    /// Whether statements at file level run at load, as they do by default. Globals get their
    /// values either way.
    pub fn run_statements(self, run_statements: bool) -> Self {
        Self {
            run_statements,
            ..self
        }
    }

    /// Reads and checks the manifest and its scripts, and runs their setters, annotations and
    /// file-level statements.
    ///
    /// This blocks, for at most the time limit. [`Scripts`](crate::Scripts) does it off the async
    /// runtime.
    pub fn load(&self, manifest: impl AsRef<Path>) -> Result<Project, LoadError> {
        let deadline = Deadline::after(self.limits.time);
        let mut report = Report::default();
        let mut files = Files::open(manifest.as_ref(), self.limits.source_bytes, &mut report);
        if !report.is_clean() {
            return Err(report.into_error(&files.sources));
        }
        let manifest = manifest::read(&files.sources[0].text, &mut report);
        let Some(project_file) = manifest.project_file else {
            return Err(report.into_error(&files.sources));
        };
        let items = files.parse(&project_file, &deadline, &mut report);
        #[cfg(feature = "tools")]
        self.check_tool_names(&manifest.exports, &mut report);

        let mut checker = check(&items, self, deadline, &mut report);
        let exports: Vec<_> = manifest
            .exports
            .into_iter()
            .filter_map(|it| Export::bind(it, &mut checker))
            .collect();
        let Checker { program, world, .. } = checker;
        if !report.is_clean() {
            return Err(report.into_error(&files.sources));
        }
        drop(items);

        let started = Machine::new(&program, world, self.limits.depth)
            .map_err(|fault| (*fault, Span::default()));
        let started = started.and_then(|mut machine| {
            let ran = program
                .startup
                .iter()
                .try_for_each(|&function| machine.run(&program, function, &[]).map(drop));
            ran.map(|()| machine)
                .map_err(|Failure { fault, at }| (fault, program.spans[at as usize]))
        });
        let machine = match started {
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
                limits: self.limits,
            },
            machine,
        ))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("limits", &self.limits)
            .field("functions", &self.hosts.keys())
            .finish_non_exhaustive()
    }
}
