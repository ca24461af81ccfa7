//! A demo's prepared results, which take the place of what its tools would do.

use std::sync::Arc;

use conatus::Records;
use conatus::tool::{Invocation, Tool, ToolError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Story;
use crate::expression::{Expression, Kind, Purpose};
use crate::project::Project;
use crate::project::cases::to_json;
use crate::project::report::Report;
use crate::suggest::suggest;

const VARIABLES: [(&str, Kind); 2] = [("args", Kind::Object), ("follow_up", Kind::Boolean)];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WrittenResult {
    tool: String,
    when: Option<String>,
    result: Option<toml::Value>,
}

pub(super) struct Prepared {
    tool: String,
    when: Option<Expression>,
    result: Value,
}

impl WrittenResult {
    pub(super) fn check(
        self,
        project: &Project,
        at: &[&str],
        report: &mut Report<'_>,
    ) -> Option<Prepared> {
        let within = |key| [at, &[key]].concat();
        let tools = &project.file.tools;
        if !tools.contains_key(&self.tool) {
            let help = suggest(&self.tool, tools.keys().map(String::as_str), "[tools]");
            let message = format!("unknown tool `{}`", self.tool);
            report.error(&within("tool"), message, help);
        }
        let when = self.when.as_deref().map(|text| {
            Expression::new(text, Purpose::Condition, &VARIABLES)
                .map_err(|mistake| report.expression(&within("when"), text, mistake))
        });
        let Some(result) = self.result else {
            let help = "add a line such as `result = { status = \"done\" }`";
            report.error(at, "this table needs a `result`", help);
            return None;
        };
        Some(Prepared {
            tool: self.tool,
            when: when.transpose().ok()?,
            result: marked(to_json(result)),
        })
    }
}

/// A result that says what it is, wherever it is shown or copied to.
fn marked(result: Value) -> Value {
    let mut marked = json!({"prepared": true});
    match result {
        Value::Object(fields) => {
            for (name, field) in fields.into_iter().filter(|(name, _)| name != "prepared") {
                marked[name] = field;
            }
        }
        other => marked["result"] = other,
    }
    marked
}

impl Story {
    /// A tool with the contract of `real` and none of its means. It passes the same gate.
    pub(in crate::project) fn in_place_of(&self, real: &Tool) -> Tool {
        let results = self.results.clone();
        let schema = real.input_schema().clone();
        let call = move |call| answer(results.clone(), call);
        Tool::dynamic(real.name(), real.description(), schema, call)
            .effect(real.effect_level())
            .fill_defaults()
    }
}

async fn answer(results: Arc<[Prepared]>, call: Invocation) -> Result<Value, ToolError> {
    let is_follow_up = is_in_follow_up(&call).await;
    let variable = |name: &str| match name {
        "args" => Ok(call.arguments.clone()),
        _ => Ok(is_follow_up.into()),
    };
    for prepared in results.iter().filter(|it| it.tool == *call.tool) {
        let holds = prepared.when.as_ref().map(|when| when.holds(variable));
        let failure = |cause| ToolError::failed(format!("a `when` of the demo fails: {cause}"));
        if holds.unwrap_or(Ok(true)).map_err(failure)? {
            return Ok(prepared.result.clone());
        }
    }
    Err(ToolError::failed(
        "this is a demo, and its story has no prepared result for this call",
    ))
}

async fn is_in_follow_up(call: &Invocation) -> bool {
    let look = async {
        let records = call.extension::<Records>()?;
        let id = call.conversation_id.as_deref()?;
        let turns = records.conversation(id).await.ok()??.turns;
        let turn = records.turn(id, turns).await.ok()??;
        Some(turn.trigger()?.metadata.contains_key("follow_up"))
    };
    look.await.unwrap_or_default()
}
