//! A program that compiles against both releases. `program write FOLDER` leaves waiting work in
//! JSON Lines and in SQLite, and `program resume FOLDER` finishes it.

use std::path::Path;
use std::time::Duration;

use conatus::model::Scripted;
use conatus::sqlite::SqliteStore;
use conatus::store::{JsonlStore, Store};
use conatus::tool::{ApprovalRule, Effect, Tool, ToolError};
use conatus::{Agent, Assistant, Context, Decision, Host, Percept, Result, StopReason};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);
const REMINDER_DELAY: Duration = Duration::from_secs(10);

/// Adds up claims, sets itself a reminder, and reports its total when that comes.
struct Ledger(UnboundedSender<(String, u64)>);

impl Agent for Ledger {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let mut total = cx.knowledge().get_or_default::<u64>("total")?;
        if percept.topic() == "claim" {
            total += percept.payload::<u64>()?;
            cx.knowledge().set("total", total);
            cx.send_after(REMINDER_DELAY, "ledger", Percept::signal("reminder"))?;
        }
        Ok(self.0.send((percept.topic().into(), total))?)
    }
}

async fn with_host(store: impl Store, is_writing: bool) -> Result {
    let (reports, mut reported) = unbounded_channel();
    let mut host = Host::builder();
    host.store(store).society();
    host.agent("ledger", move || Ledger(reports.clone()))
        .on("claim");
    let host = host.start().await?;
    if is_writing {
        host.blackboard().post("weather", "rain").await?;
        host.deliver(Percept::new("claim", 7_u64)).await?;
    }
    let report = tokio::time::timeout(6 * REMINDER_DELAY, reported.recv()).await?;
    let topic = if is_writing { "claim" } else { "reminder" };
    assert_eq!(report, Some((topic.into(), 7)));
    let weather = host.blackboard().read::<String>("weather").await?;
    assert_eq!(weather.as_deref(), Some("rain"));
    host.stop().await;
    Ok(())
}

/// Gives the conversation's export, as it is while its turn waits.
async fn without_host(store: impl Store, is_writing: bool) -> Result<Value> {
    let restart = Tool::new("restart", "Restart the shop.", |(): ()| async {
        Ok::<_, ToolError>("restarted")
    });
    let restart = restart.effect(Effect::External).approval(ApprovalRule {
        approvers: Vec::new(),
        expires: CENTURY,
    });
    let model = Scripted::new()
        .says("Grüß dich.")
        .calls("restart", json!({}))
        .then(|messages| Scripted::last_result(messages).to_string());
    let assistant = Assistant::new(model).tool(restart).store(store);
    if is_writing {
        let conversation = assistant.open("Shop.1")?;
        conversation.send("Hello,\n\"shop\".").await?;
        let waiting = conversation.send("It hangs.").await?;
        assert_eq!(waiting.stop_reason, StopReason::AwaitingApproval);
    }
    let export = json!(assistant.records().export("Shop.1").await?);
    if !is_writing {
        let pending = assistant.records().pending_approvals(None, 2).await?.items;
        assert_eq!(pending.len(), 1);
        let approval = Decision::approve("operator");
        let result = assistant.decide(&pending[0].id, approval).await?;
        assert_eq!(result.text()?, "restarted");
    }
    Ok(export)
}

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().collect();
    let is_writing = arguments[1] == "write";
    let folder = Path::new(&arguments[2]);
    with_host(JsonlStore::open(folder.join("host-jsonl"))?, is_writing).await?;
    with_host(SqliteStore::open(folder.join("host-sqlite"))?, is_writing).await?;
    let exports = [
        without_host(JsonlStore::open(folder.join("jsonl"))?, is_writing).await?,
        without_host(SqliteStore::open(folder.join("sqlite"))?, is_writing).await?,
    ];
    println!("{}", json!(exports));
    Ok(())
}
