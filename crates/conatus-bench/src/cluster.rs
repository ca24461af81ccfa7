//! Two workers on Restate: the speed of turns, and what the loss of a worker or a node costs.
//! `scripts/bench-cluster` runs it.
//!
//! The model is scripted, so the time is that of Conatus, Restate and the balancer.

use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use conatus_core::event::{Event, EventKind};
use conatus_core::model::Scripted;
use conatus_core::store::{Scan, Table};
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Assistant, ConversationState, Host, Percept, Records, StopReason, Summary};
use conatus_restate::Restate;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, sleep_until, timeout};

use crate::measure::{Args, Result};

const KEYS: [&str; 8] = [
    "rig",
    "dir",
    "port",
    "key",
    "concurrency",
    "seconds",
    "tools",
    "lose",
];

/// A line from a worker, with the worker's number and the time at which it came.
type Heard = mpsc::UnboundedReceiver<(usize, String, Instant)>;

/// `cluster rig= dir= port= key= concurrency= seconds= tools= lose=`: each turn is a stored percept
/// with an id, for a new conversation, with `tools` calls of a tool that is unsafe to repeat and
/// one more model request than that.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&KEYS)?;
    let (said, mut heard) = mpsc::unbounded_channel();
    let mut workers = [start(0, &said)?, start(1, &said)?];
    rig(args, &["register", &args.need::<String>("port")?]).await?;
    hear(&mut heard, "ready").await?;
    hear(&mut heard, "ready").await?;
    for input in workers
        .iter_mut()
        .filter_map(|worker| worker.stdin.as_mut())
    {
        input.write_all(b"go\n").await?;
    }

    let seconds = Duration::try_from_secs_f64(args.get("seconds", 20.0)?)?;
    let lose = args.get("lose", String::new())?;
    let mut ends = Vec::new();
    let mut tool_runs = 0;
    let mut delivered = 0;
    let began = Instant::now() + Duration::from_secs(3);
    let steering = async {
        sleep_until((began + seconds / 3).into()).await;
        if !lose.is_empty() {
            rig(args, &["kill", &lose]).await?;
        }
        sleep_until((began + seconds).into()).await;
        for worker in workers.iter_mut() {
            worker.stdin.take();
        }
        Result::Ok(())
    };
    let counting = async {
        loop {
            let (_, line, at) = timeout(Duration::from_secs(120), heard.recv())
                .await?
                .ok_or("the workers have gone")?;
            match *line.split(' ').collect::<Vec<_>>() {
                ["ended"] => ends.push(at),
                ["tool"] => tool_runs += 1,
                ["delivered", count] => delivered += count.parse::<usize>()?,
                ["stored", ended, unknown] => {
                    return Result::Ok((ended.parse::<usize>()?, unknown.parse::<usize>()?));
                }
                _ => return Err(format!("a worker says: {line}").into()),
            }
        }
    };
    let ((), (ended, unknown)) = tokio::try_join!(steering, counting)?;
    let tools = args.get("tools", 1)?;
    if ended + unknown != delivered || !(tools * ended..=tools * delivered).contains(&tool_runs) {
        return Err(format!(
            "of {delivered} turns, {ended} ended and {unknown} wait; the tool ran {tool_runs} times"
        )
        .into());
    }
    let timed: Vec<_> = ends
        .iter()
        .filter(|at| (began..began + seconds).contains(at))
        .collect();
    let pause = timed
        .windows(2)
        .map(|pair| pair[1].saturating_duration_since(*pair[0]))
        .max()
        .unwrap_or(seconds);

    let (first, _) = hear(&mut heard, "hanging").await?;
    let killed = Instant::now();
    workers[first].kill().await?;
    let (_, moved) = hear(&mut heard, "hanging").await?;
    let figures = json!({
        "workload": "cluster",
        "build": if cfg!(debug_assertions) { "debug" } else { "release" },
        "turns": delivered,
        "outcomes_unknown": unknown,
        "longest_pause_s": pause.as_millis() as f64 / 1e3,
        "turns_per_s": (timed.len() as f64 / seconds.as_secs_f64()).round(),
        "failover_s": (moved - killed).as_millis() as f64 / 1e3,
    });
    println!("{figures}");
    Ok(())
}

async fn rig(args: &Args, words: &[&str]) -> Result {
    let mut command = Command::new(args.need::<String>("rig")?);
    let status = command
        .arg(words[0])
        .arg(args.need::<String>("dir")?)
        .args(&words[1..])
        .status()
        .await?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("the rig could not {}", words[0]).into())
    }
}

fn start(number: usize, said: &mpsc::UnboundedSender<(usize, String, Instant)>) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("cluster-worker")
        .args(std::env::args().skip(2))
        .arg(format!("number={number}"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
    let said = said.clone();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            said.send((number, line, Instant::now())).ok();
        }
    });
    Ok(child)
}

async fn hear(heard: &mut Heard, wanted: &str) -> Result<(usize, Instant)> {
    loop {
        match timeout(Duration::from_secs(120), heard.recv())
            .await?
            .ok_or("the workers have gone")?
        {
            (worker, line, at) if line == wanted => return Ok((worker, at)),
            _ => {}
        }
    }
}

static DELIVERED: AtomicU64 = AtomicU64::new(0);
/// Turns that may begin. Each that ends on this worker lets it deliver another, so their number in
/// the cluster is steady.
static PLACES: Semaphore = Semaphore::const_new(0);

/// One of the two workers. It makes its own load from its input's first line to its end.
pub(crate) async fn worker(args: &Args) -> Result {
    args.allow(&[&KEYS[..], &["number"]].concat())?;
    let port = args.need::<u16>("port")?;
    let number = args.need::<u16>("number")?;
    let restate = Restate::new(&format!("http://127.0.0.1:{}", port + 3))?
        .listen(([127, 0, 0, 1], port + 1 + number).into());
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
    let mut host = Host::builder();
    host.cluster(restate.identity_key(&args.need::<String>("key")?)?);
    host.assistant(
        Assistant::new(model.says("Done."))
            .named("quick")
            .tool(tool("tool", None))
            .sink(tell),
    )
    .on("quick");
    host.assistant(
        Assistant::new(Scripted::new().calls("hanging", json!({})))
            .named("slow")
            .tool(hanging),
    )
    .on("slow");
    let host = host.start().await?;
    println!("ready");

    let concurrency: usize = args.get("concurrency", 256)?;
    PLACES.add_permits(if number == 0 {
        concurrency.div_ceil(2)
    } else {
        concurrency / 2
    });
    let load = async {
        while let Ok(place) = PLACES.acquire().await {
            place.forget();
            let host = host.clone();
            let id = format!("{number}-{}", DELIVERED.fetch_add(1, Relaxed));
            // As a webhook's sender does, it repeats what is not acknowledged.
            tokio::spawn(async move {
                while host
                    .deliver(Percept::message("quick", "Go").with_id(&id))
                    .await
                    .is_err()
                {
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
        let (ended, waiting) = outcomes(host.records()).await?;
        println!("stored {ended} {waiting}");
        host.deliver(Percept::message("slow", "Go")).await?;
    }
    std::future::pending().await
}

/// Once the inbox has stayed empty for a while: how many conversations have had their one turn, and
/// how many wait.
async fn outcomes(records: &Records) -> Result<(usize, usize)> {
    let mut quiet = 0;
    while quiet < 10 {
        sleep(Duration::from_millis(200)).await;
        let inbox = records
            .store()
            .scan(Table("inbox"), Scan::page(None, 1))
            .await;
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
