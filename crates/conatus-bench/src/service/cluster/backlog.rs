//! Events that wait in PostgreSQL while other turns are measured.

use std::time::Duration;

use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Address, Agent, Context, Host, HostBuilder, Percept, Timestamp};
use conatus_postgres::Postgres;
use serde_json::json;
use tokio::task::JoinSet;

use crate::measure::{Args, Result, Span};

const AGENT: &str = "patient";
const SENDERS: usize = 1000;
const TIMERS_A_COMMIT: usize = 20;

/// Each of its mailboxes waits for a person at its first event.
struct Patient;

impl Agent for Patient {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> conatus_core::Result {
        cx.call_tool::<String>("pay", json!({})).await.map(drop)
    }
}

pub(super) fn add_agent(host: &mut HostBuilder) {
    let run = |_| async { Ok::<_, ToolError>(json!("done")) };
    let tool = Tool::dynamic("pay", "Needs approval.", json!({"type": "object"}), run);
    let agent = host.keyed(AGENT, |_| Patient);
    agent.tool(tool.effect(Effect::External)).on(AGENT);
}

/// `backlog database= events=`: stores that many. Half are delivered with ids, and queue behind
/// approvals in a thousand mailboxes. Half are due in a year, each in a mailbox of its own.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&["database", "events"])?;
    let each = args.need::<usize>("events")? / 2;
    let mut host = Host::builder();
    add_agent(host.cluster(Postgres::new(&args.need::<String>("database")?)?));
    // Each delivery has the worker look at a mailbox that cannot go on.
    // Few looks leave more time for storing.
    host.concurrency(64);
    let host = host.start().await?;
    let span = Span::start();

    let mut senders = JoinSet::new();
    for sender in 0..SENDERS.min(each) {
        let numbers = Vec::from_iter((sender..each).step_by(SENDERS));
        senders.spawn(send(host.clone(), sender, numbers));
    }
    while let Some(sent) = senders.join_next().await {
        sent??;
    }
    let measured = span.stop(2 * each as u64);
    host.stop().await;
    measured.report(args, &[])
}

/// Delivers an event and sets a timer for each of `numbers`.
async fn send(host: Host, sender: usize, numbers: Vec<usize>) -> Result {
    let event = || Percept::message(AGENT, "Go");
    let due = Timestamp::now() + Duration::from_hours(365 * 24);
    for number in &numbers {
        let event = event().with_key(sender.to_string());
        host.deliver(event.with_id(number.to_string())).await?;
    }
    for numbers in numbers.chunks(TIMERS_A_COMMIT) {
        let setting = host.records().transact(|transaction| async move {
            for number in numbers {
                let id = format!("later-{number}");
                transaction.send_at(due, &id, Address::keyed(AGENT, &id), event())?;
            }
            Ok(())
        });
        setting.await?;
    }
    Ok(())
}
