//! A data folder full of past calls, and how long a backtest of it takes.

use std::path::PathBuf;

use conatus_core::model::Scripted;
use conatus_core::store::Filter;
use conatus_core::tool::{Condition, Tool, ToolError};
use conatus_core::{Assistant, Export, Records};
use conatus_extras::backtest::Backtest;
use conatus_sqlite::SqliteStore;
use serde_json::json;

use crate::measure::{Args, Result, Span};

/// Turns in one batch.
const CHUNK: usize = 500;
/// The calls ask for 0 to 99 replicas in turn, and today's rule denies those above this.
const MOST_REPLICAS: u64 = 49;
/// Stands for the number of replicas in the sample turn.
const PLACEHOLDER: u64 = 987_654_321_123;

/// A project for the command, with the same rule.
const PROJECT: &str = r#"[models.default]
name = "scripted:replies.json"

[agents.assistant]
tools = ["scale"]

[tools.scale]
command = ["true"]
parameters = { service = "string", replicas = "integer" }
effect = "write"
deny_when = 'args.replicas > 49'
"#;

/// `past-calls dir= calls= length=`: makes a project in `dir`, whose data has `calls` turns of one
/// call each, in conversations of `length` turns. An operation is a call.
pub(crate) async fn fill(args: &Args) -> Result {
    args.allow(&["dir", "calls", "length"])?;
    let folder: PathBuf = args.need("dir")?;
    let length: usize = args.get("length", 1)?.max(1);
    let conversations = args.get("calls", 100_000)? / length;
    let store = SqliteStore::open(folder.join(".conatus"))?;
    let records = Records::new(store.clone());
    let filter = Filter::default();
    let stored = records.find_conversations(&filter, None, 1).await?;
    if !stored.items.is_empty() || folder.join("conatus.toml").exists() {
        return Err("`dir` has a project or data already".into());
    }
    std::fs::write(folder.join("conatus.toml"), PROJECT)?;
    let replies = json!({"scripts": [{"replies": [{"say": "Done."}]}]});
    std::fs::write(folder.join("replies.json"), replies.to_string())?;

    let span = Span::start();
    let turn = sample_turn().await?;
    let template = serde_json::to_string(&turn.events)?;
    let mut exports = Vec::new();
    for number in 0..conversations {
        let mut export = turn.clone();
        export.id = records.new_id();
        export.events.clear();
        for place in 0..length {
            let replicas = (number * length + place) % 100;
            let events = template.replace(&PLACEHOLDER.to_string(), &replicas.to_string());
            (export.events).extend(serde_json::from_str::<Vec<_>>(&events)?);
        }
        for (place, event) in export.events.iter_mut().enumerate() {
            event.sequence = place as u64 + 1;
            event.turn = u32::try_from(place / turn.events.len() + 1)?;
        }
        exports.push(export);
        if exports.len() * length >= CHUNK || number + 1 == conversations {
            records.import(&exports, "assistant").await?;
            exports.clear();
        }
    }
    store.close();
    span.stop((conversations * length) as u64).report(args, &[])
}

/// `backtest dir=`: judges the calls that `past-calls` has stored, also beside a host. An operation
/// is a call.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&["dir"])?;
    let folder = args.need::<PathBuf>("dir")?.join(".conatus");
    let records = Records::new(SqliteStore::open_read_only(folder)?);
    let too_many = Condition::new("too many", |call| {
        Ok(call.arguments["replicas"].as_u64() > Some(MOST_REPLICAS))
    });
    let today = Assistant::new(Scripted::new()).tool(scale().deny_when(too_many));
    let backtest = Backtest::new().assistant(&today)?;
    let span = Span::start();
    let mut changes = 0;
    let calls = backtest.run(&records, |_| changes += 1).await?.calls;
    let measured = span.stop(calls);
    let expected = (0..calls).filter(|call| call % 100 > MOST_REPLICAS).count();
    if calls == 0 || changes != expected {
        return Err(format!("{changes} of {calls} calls differ, and {expected} should").into());
    }
    measured.report(args, &[("changes", changes as f64)])
}

fn scale() -> Tool {
    let properties = json!({"service": {"type": "string"}, "replicas": {"type": "integer"}});
    let schema = json!({"type": "object", "properties": properties});
    let run = |_| async { Ok::<_, ToolError>(json!("deployment.apps/checkout scaled")) };
    Tool::dynamic("scale", "Set a service's replicas.", schema, run)
}

async fn sample_turn() -> Result<Export> {
    let arguments = json!({"service": "checkout", "replicas": PLACEHOLDER});
    let model = Scripted::new().calls("scale", arguments);
    let model = model.says("Checkout was short of capacity, so I have scaled it.");
    let chat = Assistant::new(model).tool(scale()).conversation();
    chat.send("Checkout is slow, and its queue is growing.")
        .await?;
    Ok(chat.export().await?)
}
