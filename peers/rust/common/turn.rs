//! The turn and stress workloads. A peer supplies one function from a prompt to the final text.
#![allow(dead_code)]

use crate::measure::{Span, arg, report, workload};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

pub const SYSTEM: &str = "You add numbers with the add tool.";
pub const TOOL_DESCRIPTION: &str = "Add two integers.";
pub const MAX_STEPS: usize = 25;

static STRESS: LazyLock<bool> = LazyLock::new(|| workload() == "stress");
static TOOL_RUNS: AtomicU64 = AtomicU64::new(0);
static NEXT_TURN: AtomicU64 = AtomicU64::new(100);

pub fn base_url() -> String {
    format!("http://127.0.0.1:{}/v1", arg("port", 0u16))
}

pub fn streaming() -> bool {
    arg("stream", 0) == 1
}

/// The prior messages as (is from the user, 500 bytes of text).
pub fn history() -> impl Iterator<Item = (bool, String)> {
    let filler = "lorem ipsum ".repeat(42);
    (0..arg("history", 0)).map(move |i| (i % 2 == 0, format!("{i:04} {}", &filler[..495])))
}

pub fn schema() -> serde_json::Value {
    serde_json::json!({
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
    })
}

pub fn add(a: i64, b: i64) -> std::io::Result<i64> {
    TOOL_RUNS.fetch_add(1, Relaxed);
    if *STRESS {
        println!(r#"{{"tool":[{a},{b}]}}"#);
    }
    match b {
        -1 => Err(std::io::Error::other("tool failed")),
        -2 => panic!("tool panicked"),
        _ => Ok(a + b),
    }
}

/// `workers` closed loops, each of which runs at least one turn and starts none after `seconds`.
async fn drive<F, T>(turn: &Arc<F>, workers: usize, seconds: f64) -> Vec<u64>
where
    F: Fn(String) -> T + Send + Sync + 'static,
    T: Future<Output = Result<String, String>> + Send,
{
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    let seen = arg("history", 0) + 7;
    let spawn = |_| {
        let turn = turn.clone();
        tokio::spawn(async move {
            let mut latency = Vec::new();
            loop {
                let (start, began) = (NEXT_TURN.fetch_add(1, Relaxed), Instant::now());
                let text = turn(format!("start={start}")).await.unwrap();
                latency.push(began.elapsed().as_nanos() as u64);
                assert_eq!(
                    text,
                    format!("The answer is {} after {seen} messages.", start + 6)
                );
                if Instant::now() >= end {
                    return latency;
                }
            }
        })
    };
    let mut all = Vec::new();
    for task in (0..workers).map(spawn).collect::<Vec<_>>() {
        all.extend(task.await.unwrap());
    }
    all
}

pub async fn run<F, T>(turn: F)
where
    F: Fn(String) -> T + Send + Sync + 'static,
    T: Future<Output = Result<String, String>> + Send + 'static,
{
    if *STRESS {
        let outcome = match tokio::spawn(turn("start=100".into())).await {
            Ok(Ok(text)) => serde_json::json!({"answer": text}),
            Ok(Err(error)) => serde_json::json!({"error": error}),
            Err(panic) => {
                serde_json::json!({"error": format!("panic reached the caller: {panic}")})
            }
        };
        return println!("{outcome}");
    }
    let (turn, workers, warmup) = (Arc::new(turn), arg("concurrency", 1), arg("warmup", 0.0));
    if warmup > 0.0 {
        drive(&turn, workers, warmup).await;
    }
    TOOL_RUNS.store(0, Relaxed);
    let span = Span::start();
    let latency = drive(&turn, workers, arg("seconds", 0.0)).await;
    let (spent, turns) = (span.stop(), latency.len() as u64);
    assert_eq!(TOOL_RUNS.load(Relaxed), 3 * turns);
    report(turns, spent, latency, &[]);
}
