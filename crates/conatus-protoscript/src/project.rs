//! A loaded project, and calls into it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value as Json;

use crate::code::Program;
use crate::diagnostic::Source;
use crate::exports::Export;
use crate::limits::{Deadline, Limit, Limits};
use crate::machine::Machine;
use crate::types::{Address, Type};
use crate::values::{Fault, Meter, excerpt};

/// A project that has loaded, with the state that its scripts keep from call to call. Clones share
/// it.
///
/// Calls run one at a time. One that fails keeps the writes it made, and leaves the project usable.
///
/// ```no_run
/// use conatus_protoscript::Project;
/// use serde_json::json;
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let project = Project::load("rules/agentkit.json")?;
/// let cents = project.call("shipping", json!({ "grams": 4200, "express": true })).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Project(pub(crate) Arc<ProjectState>);

/// All of a project that never changes.
pub(crate) struct Loaded {
    pub program: Program,
    pub exports: Vec<Export>,
    #[cfg(feature = "tools")]
    pub effects: crate::tool_options::Effects,
    /// The manifest, the project file, and then the rest.
    pub sources: Vec<Source>,
    pub limits: Limits,
}

pub(crate) struct ProjectState {
    pub loaded: Loaded,
    by_name: HashMap<String, usize>,
    machine: Mutex<Machine>,
    /// Async callers wait here, in order, so that they hold no thread until it is their turn.
    #[cfg(feature = "tools")]
    pub queue: Arc<tokio::sync::Mutex<()>>,
}

/// Why a call gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The manifest exports nothing of this name.
    #[error("there is no export named {}", excerpt(.0))]
    UnknownExport(String),
    /// The arguments do not fit the parameters, and nothing ran.
    #[error("invalid arguments: {0}")]
    Arguments(String),
    /// The script did not catch an exception.
    #[error("{kind}: {message} ({at})")]
    Exception {
        /// Its type, such as `ArgumentException`.
        kind: &'static str,
        /// Its `Message`.
        message: String,
        /// Where it was first thrown, as `file:line:column` within the project.
        at: String,
    },
    /// The call passed a limit.
    #[error("the script passed its limit on {0}")]
    Limit(Limit),
    /// The runtime shut down before the call could run.
    #[error("the call was cancelled")]
    Cancelled,
}

impl Project {
    pub(crate) fn new(loaded: Loaded, machine: Machine) -> Self {
        let by_name = loaded
            .exports
            .iter()
            .map(|export| export.entry.name.text.clone())
            .zip(0..)
            .collect();
        Self(Arc::new(ProjectState {
            loaded,
            by_name,
            machine: Mutex::new(machine),
            #[cfg(feature = "tools")]
            queue: Arc::default(),
        }))
    }

    /// Calls an export with an object of named arguments, on the calling thread.
    ///
    /// The time limit includes the wait for earlier calls.
    pub fn call_blocking(&self, export: &str, arguments: &Json) -> Result<Json, CallError> {
        self.run(
            self.find(export)?,
            arguments,
            Deadline::after(self.0.loaded.limits.time),
        )
    }

    pub(crate) fn find(&self, export: &str) -> Result<usize, CallError> {
        self.0
            .by_name
            .get(export)
            .copied()
            .ok_or_else(|| CallError::UnknownExport(export.to_owned()))
    }

    pub(crate) fn run(
        &self,
        index: usize,
        arguments: &Json,
        deadline: Deadline,
    ) -> Result<Json, CallError> {
        let ProjectState {
            loaded, machine, ..
        } = &*self.0;
        let machine = deadline
            .at
            .map_or_else(|| Some(machine.lock()), |at| machine.try_lock_until(at));
        let Some(mut machine) = machine.filter(|_| !deadline.has_passed()) else {
            return Err(CallError::Limit(Limit::Time));
        };
        machine.world.meter = Meter::new(loaded.limits.steps, deadline);
        let result = loaded.call(&mut machine, &loaded.exports[index], arguments);
        machine.tidy(&loaded.program, matches!(result, Err(CallError::Limit(_))));
        result
    }
}

impl Loaded {
    fn call(
        &self,
        machine: &mut Machine,
        export: &Export,
        arguments: &Json,
    ) -> Result<Json, CallError> {
        let function = self.program.function(export.function);
        let arguments = export
            .arguments(function, arguments, &mut machine.world)
            .map_err(|fault| match *fault {
                Fault::Limit(limit) => CallError::Limit(limit),
                fault => CallError::Arguments(fault.to_string()),
            })?;
        let value = machine
            .run(&self.program, export.caller, &arguments)
            .map_err(|it| self.error(it.fault, it.at))?;
        let world = &machine.world;
        let result = world
            .convert(value, function.returns)
            .and_then(|value| world.export(value));
        result.map_err(|fault| self.error(*fault, function.entry))
    }

    fn error(&self, fault: Fault, at: Address) -> CallError {
        let (kind, message) = match fault {
            Fault::Limit(limit) => return CallError::Limit(limit),
            Fault::Error(kind, message) => (Type::Exception(kind).name(), message),
            Fault::Thrown(_) => ("Exception", fault.to_string()),
        };
        let span = self.program.spans[at as usize];
        let source = &self.sources[span.file as usize];
        let (line, column) = source.position(span);
        CallError::Exception {
            kind,
            message,
            at: format!("{}:{line}:{column}", source.name),
        }
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Project")
            .field(&self.0.loaded.sources[0].path)
            .finish()
    }
}
