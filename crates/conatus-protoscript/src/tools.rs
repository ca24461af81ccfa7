//! A project in an async program: calls that stay off the runtime, and exports as tools.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use conatus_core::tool::{Effect, ErrorCode, SetupError, Tool, ToolError};
use serde_json::{Map, Value as Json, json};

use crate::code::Function;
use crate::diagnostic::{LoadError, Report};
use crate::exports::Export;
use crate::limits::{Deadline, Limit, Limits};
use crate::manifest::Entry;
use crate::project::{CallError, Loaded, Project};
use crate::types::Type;

/// Stops the script when the call's future is dropped.
struct Abandon(Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Project {
    /// Calls an export with an object of named arguments, on one of Tokio's blocking threads.
    ///
    /// The time limit includes the wait for earlier calls. Dropping the future stops the script.
    pub async fn call(&self, export: &str, arguments: Json) -> Result<Json, CallError> {
        let index = self.find(export)?;
        let limit = self.0.loaded.limits.time;
        let abandon = Abandon(Arc::default());
        let deadline = Deadline {
            abandoned: Some(abandon.0.clone()),
            ..Deadline::after(limit)
        };
        let project = self.clone();
        let call = async move {
            let turn = project.0.queue.clone().lock_owned().await;
            let run = move || {
                let _turn = turn;
                project.run(index, &arguments, deadline)
            };
            tokio::task::spawn_blocking(run)
                .await
                .unwrap_or_else(|error| match error.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(_) => Err(CallError::Cancelled),
                })
        };
        tokio::time::timeout(limit, call)
            .await
            .unwrap_or(Err(CallError::Limit(Limit::Time)))
    }

    /// One tool for each export, in the manifest's order. Each keeps this project alive.
    pub fn tools(&self) -> Vec<Tool> {
        let Loaded {
            program,
            exports,
            effects,
            sources,
            limits,
        } = &self.0.loaded;
        let usual = effects.all.unwrap_or(if program.hosts.is_empty() {
            Effect::Idempotent
        } else {
            Effect::Write
        });
        // The first source is the manifest, whose descriptions do not change what a tool does.
        let scripts: Vec<_> = sources[1..].iter().map(|source| &source.text).collect();
        let scripts = json!(scripts).to_string();
        let tool = |export: &Export| {
            let entry = &export.entry;
            let function = program.function(export.function);
            let project = self.clone();
            let effect = effects
                .by_export
                .get(&entry.name.text)
                .copied()
                .unwrap_or(usual);
            let name: Arc<str> = entry.name.text.as_str().into();
            let mut tool = Tool::dynamic(
                &entry.name.text,
                &entry.description,
                schema(entry, function),
                move |call| {
                    let project = project.clone();
                    let name = name.clone();
                    async move {
                        project
                            .call(&name, call.arguments)
                            .await
                            .map_err(|error| error.for_tool(effect))
                    }
                },
            );
            // A shorter limit ends the call by itself, and a longer one must not be cut off by the
            // pipeline's default.
            if limits.time > Limits::default().time {
                tool = tool.timeout(limits.time);
            }
            if let Some(prototype) = &entry.prototype {
                tool = tool.meta("prototype", &prototype.text);
            }
            let prototype = entry.prototype.as_ref().map_or("", |name| &name.text);
            tool.effect(effect)
                .identity(format!("{prototype}.{} {scripts}", entry.method.text))
                .meta("source", "ProtoScript")
                .meta("project_file", &sources[1].name)
                .meta("method", &entry.method.text)
                .meta("return_type", function.returns.name())
        };
        exports.iter().map(tool).collect()
    }

    /// The error for a tool that a registry would not take, at its export's name.
    pub(crate) fn refused(&self, error: &SetupError) -> LoadError {
        let Loaded {
            exports, sources, ..
        } = &self.0.loaded;
        let span = self
            .find(&error.subject)
            .map(|index| exports[index].entry.name.span)
            .unwrap_or_default();
        let mut report = Report::default();
        report.error(span, format!("cannot publish {error}"));
        report.into_error(sources)
    }
}

impl CallError {
    /// Never retryable: the same call would fail again, after repeating the writes that it kept.
    fn for_tool(self, effect: Effect) -> ToolError {
        let code = match self {
            CallError::UnknownExport(_) => ErrorCode::ToolNotFound,
            CallError::Arguments(_) => ErrorCode::ValidationFailed,
            CallError::Limit(Limit::Time) => ErrorCode::Timeout,
            CallError::Cancelled => ErrorCode::Cancelled,
            CallError::Exception { .. } | CallError::Limit(_) => ErrorCode::Failed,
        };
        let error = ToolError::new(code, self.to_string());
        if matches!(self, CallError::Limit(_)) && !effect.is_safe_to_repeat() {
            error.uncertain()
        } else {
            error
        }
    }
}

fn schema(entry: &Entry, function: &Function) -> Json {
    let property = |(name, ty): (&String, &Type)| {
        let mut property = json!({ "type": ty.schema_name() });
        if let Some((_, text)) = entry
            .descriptions
            .iter()
            .find(|(described, _)| described.text == *name)
        {
            property["description"] = text.as_str().into();
        }
        (name.clone(), property)
    };
    let properties: Map<_, _> = function
        .parameter_names
        .iter()
        .zip(&function.parameters)
        .map(property)
        .collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": function.parameter_names,
        "additionalProperties": false,
    })
}
