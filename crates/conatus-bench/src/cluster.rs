//! Two workers on Restate: the speed of turns, and what the loss of a worker or a node costs. `scripts/bench-cluster` runs it.
//!
//! The model is scripted, so the time is that of Conatus, Restate and the balancer.

use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use conatus_core::event::{Event, EventKind};
use conatus_core::model::Scripted;
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Assistant, Host, Percept, StopReason};
use conatus_restate::Restate;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::measure::{Args, Result};

const KEYS: [&str; 8] = ["rig", "dir", "port", "key", "concurrency", "seconds", "tools", "lose"];

/// A line from a worker, with the worker's number and the time at which it came.
type Heard = mpsc::UnboundedReceiver<(usize, String, Instant)>;

/// `cluster rig= dir= port= key= concurrency= seconds= tools= lose=`: each turn is a stored percept with an id, for a new
/// conversation, with `tools` calls of a tool that is unsafe to repeat and one more model request than that.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&KEYS)?;
    let (said, mut heard) = mpsc::unbounded_channel();
    let mut workers = [start(0, &said)?, start(1, &said)?];
    rig(args, &["register", &args.need::<String>("port")?]).await?;
    hear(&mut heard, "ready").await?;
    hear(&mut heard, "ready").await?;

    let (seconds, lose) = (Duration::try_from_secs_f64(args.get("seconds", 20.0)?)?, args.get("lose", String::new())?);
    let (mut ends, mut tool_runs, mut unknown) = (Vec::new(), 0, 0);
    let (began, mut stop) = (Instant::now() + Duration::from_secs(3), Vec::new());
    let losing = async {
        tokio::time::sleep_until((began + seconds / 3).into()).await;
        if lose.is_empty() { Ok(()) } else { rig(args, &["kill", &lose]).await }
    };
    let loading = async {
        let mut delivered = Vec::new();
        while delivered.len() < 2 || ends.len() + unknown < delivered.iter().sum() {
            if Instant::now() > began + seconds && stop.is_empty() {
                stop = workers.iter_mut().map(|worker| drop(worker.stdin.take())).collect();
            }
            match timeout(Duration::from_secs(120), heard.recv()).await?.ok_or("the workers have gone")? {
                (_, line, at) if line == "ended" => ends.push(at),
                (_, line, _) if line == "tool" => tool_runs += 1,
                (_, line, _) if line == "unknown" => unknown += 1,
                (_, line, _) => delivered.push(line.parse().map_err(|_| format!("a worker says: {line}"))?),
            }
        }
        Result::Ok(())
    };
    tokio::try_join!(losing, loading)?;
    let tools = args.get("tools", 1)?;
    if !(tools * ends.len()..=tools * (ends.len() + unknown)).contains(&tool_runs) {
        return Err(format!("{} turns ran the tool {tool_runs} times", ends.len()).into());
    }
    let timed: Vec<_> = ends.iter().filter(|at| (began..began + seconds).contains(at)).collect();
    let pause = timed.windows(2).map(|pair| pair[1].saturating_duration_since(*pair[0])).max().unwrap_or(seconds);

    let (first, _) = hear(&mut heard, "hanging").await?;
    let killed = Instant::now();
    workers[first].kill().await?;
    let (_, moved) = hear(&mut heard, "hanging").await?;
    let figures = json!({
        "workload": "cluster",
        "build": if cfg!(debug_assertions) { "debug" } else { "release" },
        "turns": ends.len(),
        "outcomes_unknown": unknown,
        "longest_pause_s": pause.as_secs_f32(),
        "turns_per_s": (timed.len() as f64 / seconds.as_secs_f64()).round(),
        "failover_s": (moved - killed).as_secs_f32(),
    });
    println!("{figures}");
    Ok(())
}

async fn rig(args: &Args, words: &[&str]) -> Result {
    let mut command = Command::new(args.need::<String>("rig")?);
    let status = command.arg(words[0]).arg(args.need::<String>("dir")?).args(&words[1..]).status().await?;
    if status.success() { Ok(()) } else { Err(format!("the rig could not {}", words[0]).into()) }
}

fn start(number: usize, said: &mpsc::UnboundedSender<(usize, String, Instant)>) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("cluster-worker").args(std::env::args().skip(2)).arg(format!("number={number}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (mut lines, said) = (BufReader::new(child.stdout.take().ok_or("no output")?).lines(), said.clone());
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            said.send((number, line, Instant::now())).ok();
        }
    });
    Ok(child)
}

async fn hear(heard: &mut Heard, wanted: &str) -> Result<(usize, Instant)> {
    loop {
        match timeout(Duration::from_secs(120), heard.recv()).await?.ok_or("the workers have gone")? {
            (worker, line, at) if line == wanted => return Ok((worker, at)),
            _ => {}
        }
    }
}

static DELIVERED: AtomicU64 = AtomicU64::new(0);
/// Turns that may begin. Each that ends on this worker lets it deliver another, so their number in the cluster is steady.
static PLACES: Semaphore = Semaphore::const_new(0);

/// One of the two workers. It makes its own load until its input closes, and then says how much it has delivered.
pub(crate) async fn worker(args: &Args) -> Result {
    args.allow(&[&KEYS[..], &["number"]].concat())?;
    let (port, number) = (args.need::<u16>("port")?, args.need::<u16>("number")?);
    let restate =
        Restate::new(&format!("http://127.0.0.1:{}", port + 3))?.listen(([127, 0, 0, 1], port + 1 + number).into());
    let tool = |name: &'static str, time| {
        Tool::dynamic(name, "Says that it runs.", json!({"type": "object"}), move |_| async move {
            println!("{name}");
            if let Some(time) = time {
                sleep(time).await;
            }
            Ok::<_, ToolError>(json!("done"))
        })
    };
    let model = (0..args.get("tools", 1)?).fold(Scripted::new(), |model, _| model.calls("tool", json!({})));
    let hanging = tool("hanging", Some(Duration::from_secs(100))).effect(Effect::Idempotent);
    let mut host = Host::builder();
    host.cluster(restate.identity_key(&args.need::<String>("key")?)?);
    host.assistant(Assistant::new(model.says("Done.")).named("quick").tool(tool("tool", None)).sink(tell)).on("quick");
    host.assistant(Assistant::new(Scripted::new().calls("hanging", json!({}))).named("slow").tool(hanging)).on("slow");
    let host = host.start().await?;
    println!("ready");

    let concurrency: usize = args.get("concurrency", 256)?;
    PLACES.add_permits(if number == 0 { concurrency.div_ceil(2) } else { concurrency / 2 });
    let load = async {
        while let Ok(place) = PLACES.acquire().await {
            place.forget();
            let (host, id) = (host.clone(), format!("{number}-{}", DELIVERED.fetch_add(1, Relaxed)));
            // As a webhook's sender does, it repeats what is not acknowledged.
            tokio::spawn(async move {
                while host.deliver(Percept::message("quick", "Go").with_id(&id)).await.is_err() {
                    sleep(Duration::from_millis(100)).await;
                }
            });
        }
    };
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    tokio::select! {
        () = load => {}
        _ = input.next_line() => println!("{}", DELIVERED.load(Relaxed)),
    }
    if number == 0 {
        while !host.records().running(None, 1).await?.items.is_empty() {
            sleep(Duration::from_millis(200)).await;
        }
        sleep(Duration::from_secs(2)).await;
        host.deliver(Percept::message("slow", "Go")).await?;
    }
    std::future::pending().await
}

fn tell(event: &Event) {
    match &event.kind {
        EventKind::TurnEnded { stop_reason: StopReason::FinalAnswer, .. } => println!("ended"),
        EventKind::TurnEnded { stop_reason, .. } => println!("a turn ended as {stop_reason:?}"),
        EventKind::ApprovalRequested { .. } => println!("unknown"),
        _ => return,
    }
    PLACES.add_permits(1);
}
