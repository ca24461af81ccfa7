//! A worker process. It tells the process that started it of each call and each turn.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use conatus_core::event::{Event, EventKind};
use conatus_core::model::{Model, ModelError, OnDelta, Reply, Request, Scripted};
use conatus_core::store::{Scan, Table};
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{
    Assistant, BoxFuture, ConversationState, Host, Percept, Records, StopReason, Summary,
};
use conatus_postgres::Postgres;
use conatus_restate::Restate;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::{backlog, database, fails_over, keys};
use crate::measure::{Args, Result};

static DELIVERED: AtomicU64 = AtomicU64::new(0);
/// Turns that may begin. Each that ends on this worker lets it deliver another, so their number in
/// the cluster is steady.
static PLACES: Semaphore = Semaphore::const_new(0);

/// One of the workers. It makes its own load from its input's first line to its end.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&[&keys(args)?[..], &["number"]].concat())?;
    let number = args.need::<u16>("number")?;
    let agent = args.get("agent", String::from("quick"))?;
    let tool = |name: &'static str, time| {
        Tool::dynamic(
            name,
            "Says that it runs.",
            json!({"type": "object"}),
            move |_| async move {
                println!("{name}");
                if let Some(time) = time {
                    sleep(time).await;
                }
                Ok::<_, ToolError>(json!("done"))
            },
        )
    };
    let model =
        (0..args.get("tools", 1)?).fold(Scripted::new(), |model, _| model.calls("tool", json!({})));
    let hanging = tool("hanging", Some(Duration::from_secs(100))).effect(Effect::Idempotent);
    let model = Slow {
        model: model.says("Done."),
        latency: Duration::from_millis(args.get("latency_ms", 0)?),
    };
    let mut host = Host::builder();
    if let Some(url) = database(args)? {
        backlog::add_agent(host.cluster(Postgres::new(&url)?));
    } else {
        let port = args.need::<u16>("port")?;
        let restate = Restate::new(&format!("http://127.0.0.1:{}", port + 3))?
            .listen(([127, 0, 0, 1], port + 1 + number).into());
        host.cluster(restate.identity_key(&args.need::<String>("key")?)?);
    }
    if let places @ 1.. = args.get("places", 0_usize)? {
        host.concurrency(places);
    }
    let quick = Assistant::new(model).named(&agent).tool(tool("tool", None));
    host.assistant(quick.sink(tell)).on(agent.as_str());
    host.assistant(
        Assistant::new(Scripted::new().calls("hanging", json!({})))
            .named("slow")
            .tool(hanging),
    )
    .on("slow");
    let host = host.start().await?;
    println!("ready");

    let concurrency: usize = args.get("concurrency", 256)?;
    let own = (usize::from(number)..concurrency).step_by(args.get("workers", 2)?);
    PLACES.add_permits(own.count());
    let load = async {
        while let Ok(place) = PLACES.acquire().await {
            place.forget();
            let host = host.clone();
            let id = format!("{agent}-{number}-{}", DELIVERED.fetch_add(1, Relaxed));
            let percept = Percept::message(agent.clone(), "Go").with_id(&id);
            // As a webhook's sender does, it repeats what is not acknowledged.
            tokio::spawn(async move {
                while host.deliver(percept.clone()).await.is_err() {
                    sleep(Duration::from_millis(100)).await;
                }
            });
        }
    };
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    input.next_line().await?;
    tokio::select! {
        () = load => {}
        _ = input.next_line() => println!("delivered {}", DELIVERED.load(Relaxed)),
    }
    if number == 0 {
        let (ended, waiting) = outcomes(host.records(), &agent).await?;
        println!("stored {ended} {waiting}");
        if fails_over(args)? {
            host.deliver(Percept::message("slow", "Go")).await?;
        }
    }
    std::future::pending().await
}

/// Once the agent's mailboxes have stayed empty for a while: how many of its conversations have had
/// their one turn, and how many wait.
async fn outcomes(records: &Records, agent: &str) -> Result<(usize, usize)> {
    let mailboxes = format!(r#"{{"agent":"{agent}","#);
    let mut quiet = 0;
    while quiet < 10 {
        sleep(Duration::from_millis(200)).await;
        let first = Scan {
            limit: 1,
            ..Scan::prefix(&mailboxes)
        };
        let inbox = records.store().scan(Table("inbox"), first).await;
        quiet = if inbox.is_ok_and(|rows| rows.is_empty()) {
            quiet + 1
        } else {
            0
        };
    }
    let rows = records
        .store()
        .scan(Table("conversations"), Scan::prefix(""))
        .await?;
    let all: Vec<Summary> = rows
        .iter()
        .map(|(_, row)| serde_json::from_str(row))
        .collect::<serde_json::Result<_>>()?;
    let count = |state| {
        all.iter()
            .filter(|summary| summary.agent == agent)
            .filter(|summary| summary.turns == 1 && summary.state == state)
            .count()
    };
    Ok((
        count(ConversationState::Idle),
        count(ConversationState::AwaitingApproval),
    ))
}

fn tell(event: &Event) {
    match &event.kind {
        EventKind::TurnEnded {
            stop_reason: StopReason::FinalAnswer,
            ..
        } => println!("ended"),
        EventKind::TurnEnded { stop_reason, .. } => println!("a turn ended as {stop_reason:?}"),
        EventKind::ApprovalRequested { .. } => {}
        _ => return,
    }
    PLACES.add_permits(1);
}

struct Slow {
    model: Scripted,
    latency: Duration,
}

impl Model for Slow {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn reply<'a>(
        &'a self,
        request: Request<'a>,
        on_delta: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, std::result::Result<Reply, ModelError>> {
        Box::pin(async move {
            // Even a sleep of no length waits for the timer's next tick.
            if !self.latency.is_zero() {
                sleep(self.latency).await;
            }
            self.model.reply(request, on_delta).await
        })
    }
}
