//! Several workers on Restate or PostgreSQL: the speed of turns, and what the loss of a worker or
//! a node costs. `scripts/bench-cluster` and `scripts/bench-postgres` run it.
//!
//! The model is scripted, so the time is that of Conatus and the cluster.

pub(crate) mod backlog;
pub(crate) mod worker;

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};

use crate::measure::{Args, Result};

/// The keys for PostgreSQL, for Restate, and for both.
const POSTGRES_KEYS: [&str; 2] = ["database", "workers"];
const RESTATE_KEYS: [&str; 5] = ["rig", "dir", "port", "key", "lose"];
const KEYS: [&str; 8] = [
    "agent",
    "concurrency",
    "failover",
    "latency_ms",
    "places",
    "seconds",
    "tools",
    "warmup",
];

/// A line from a worker, with the worker's number and the time at which it came.
type Heard = mpsc::UnboundedReceiver<(usize, String, Instant)>;

/// `cluster database= workers=` or `cluster rig= dir= port= key= lose=`, with `concurrency= seconds=
/// warmup= tools=`: each turn is a stored percept with an id, for a new conversation, with `tools`
/// calls of a tool that is unsafe to repeat and one more model request than that.
///
/// A request takes `latency_ms`, and a worker runs up to `places` turns at once. `failover=0` leaves
/// out the kill at the end. Runs on one store each need their own name for the `agent`.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&keys(args)?)?;
    let (said, mut heard) = mpsc::unbounded_channel();
    let workers = (0..args.get("workers", 2)?).map(|number| start(number, &said));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    if database(args)?.is_none() {
        rig(args, &["register", &args.need::<String>("port")?]).await?;
    }
    for _ in &workers {
        hear(&mut heard, "ready").await?;
    }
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
    let began = Instant::now() + Duration::from_secs(args.get("warmup", 3)?);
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

    let mut failover = None;
    if fails_over(args)? {
        let (first, _) = hear(&mut heard, "hanging").await?;
        let killed = Instant::now();
        workers[first].kill().await?;
        let (_, moved) = hear(&mut heard, "hanging").await?;
        failover = Some((moved - killed).as_millis() as f64 / 1e3);
    }
    let figures = json!({
        "workload": "cluster",
        "build": if cfg!(debug_assertions) { "debug" } else { "release" },
        "turns": delivered,
        "outcomes_unknown": unknown,
        "longest_pause_s": pause.as_millis() as f64 / 1e3,
        "turns_per_s": (timed.len() as f64 / seconds.as_secs_f64() * 10.0).round() / 10.0,
        "failover_s": failover,
    });
    println!("{figures}");
    Ok(())
}

/// The URL of PostgreSQL, unless the cluster is Restate.
fn database(args: &Args) -> Result<Option<String>> {
    Ok(Some(args.get("database", String::new())?).filter(|url| !url.is_empty()))
}

fn keys(args: &Args) -> Result<Vec<&'static str>> {
    Ok(match database(args)? {
        Some(_) => [&KEYS[..], &POSTGRES_KEYS].concat(),
        None => [&KEYS[..], &RESTATE_KEYS].concat(),
    })
}

fn fails_over(args: &Args) -> Result<bool> {
    Ok(args.get("failover", 1)? != 0 && args.get("workers", 2)? > 1)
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
