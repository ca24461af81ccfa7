//! The turn of `durable`, from a webhook to its stored answer, through `conatus run`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use conatus_core::Records;
use conatus_postgres::Postgres;
use conatus_sqlite::SqliteStore;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::{Mutex, oneshot};

use super::webhooks::{check, exchange};
use crate::measure::{Args, Result, closed_loops};

const TOKEN: &str = "a-token-for-the-benchmark-alone";
/// How long one answer may take.
const PATIENCE: Duration = Duration::from_secs(60);

/// The assistant of `adder`. Its tool is a rule, since that too runs inside the process.
const PROJECT: &str = r#"
[models.default]
name = "openai:mock"
base_url = "http://127.0.0.1:PORT/v1"
api_key_env = "MOCK_KEY"

[agents.adder]
instructions = "You add numbers with the add tool."
tools = ["add"]
on = ["sums/*"]

[scripts.rules]
manifest = "agentkit.json"
effect = "write"

[webhooks.sums]
kind = "token"
"#;

struct Load {
    address: String,
    sent: AtomicU64,
    idle_links: Mutex<Vec<BufReader<TcpStream>>>,
    /// Who waits for which answer.
    waiting: Mutex<HashMap<String, oneshot::Sender<()>>>,
}

/// `served conatus= port= dir= database= concurrency= warmup= seconds=`: runs the command at
/// `conatus` on the mock, with its default settings. Each of `concurrency` senders posts a webhook,
/// and posts the next once the host has stored the right answer. An operation is such a turn.
///
/// The host logs an event once it is stored, so reading its log costs it nothing more.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&[
        "conatus",
        "port",
        "dir",
        "database",
        "concurrency",
        "warmup",
        "seconds",
    ])?;
    let folder: PathBuf = args.need("dir")?;
    let database = args.get("database", String::new())?;
    write_project(&folder, args.need("port")?)?;
    let (mut host, address) = start(&args.need::<PathBuf>("conatus")?, &folder, &database).await?;
    let load = Arc::new(Load {
        address,
        sent: AtomicU64::new(0),
        idle_links: Mutex::default(),
        waiting: Mutex::default(),
    });
    let log = host.stderr.take().ok_or("the host has no log")?;
    tokio::spawn(read_log(log, load.clone()));

    let shared = load.clone();
    let turn = move || turn(shared.clone());
    let concurrency = args.get("concurrency", 64)?;
    closed_loops(concurrency, args.get("warmup", 0.5)?, turn.clone()).await?;
    let sent_before = load.sent.load(SeqCst);
    let cpu_before = cpu_micros(&host)?;
    let measured = closed_loops(concurrency, args.get("seconds", 3.0)?, turn).await?;
    let sent = load.sent.load(SeqCst);
    let host_cpu = (cpu_micros(&host)? - cpu_before) / (sent - sent_before) as f64;

    // The answers must outlast a kill.
    host.kill().await?;
    let records = match database.is_empty() {
        true => Records::new(SqliteStore::open_read_only(folder.join(".conatus"))?),
        false => Records::of_cluster(Postgres::new(&database)?),
    };
    check(&records, sent).await?;
    measured.report(args, &[("host_cpu_us_per_op", host_cpu)])
}

fn write_project(folder: &Path, port: u16) -> Result {
    std::fs::create_dir_all(folder)?;
    let file = folder.join("conatus.toml");
    if file.exists() {
        return Err("`dir` has a project already".into());
    }
    std::fs::write(file, PROJECT.replace("PORT", &port.to_string()))?;
    let rule = "function Add(long a, long b): long { return a + b; }";
    std::fs::write(folder.join("Project.pts"), rule)?;
    let export = json!({"name": "add", "method": "Add", "description": "Add two integers."});
    let manifest = json!({"schemaVersion": 1, "projectFile": "Project.pts", "exports": [export]});
    Ok(std::fs::write(
        folder.join("agentkit.json"),
        manifest.to_string(),
    )?)
}

/// Gives the host and its address.
async fn start(conatus: &Path, folder: &Path, database: &str) -> Result<(Child, String)> {
    let mut command = Command::new(conatus);
    command.arg("run").arg(folder);
    command.args(["--listen", "127.0.0.1:0"]).env_clear();
    command.env("CONATUS_TOKEN", TOKEN).env("MOCK_KEY", "none");
    if !database.is_empty() {
        command.env("CONATUS_DATABASE_URL", database);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut host = command.kill_on_drop(true).spawn()?;
    let output = host.stdout.take().ok_or("the host has no output")?;
    let Some(line) = BufReader::new(output).lines().next_line().await? else {
        let log = host.wait_with_output().await?.stderr;
        return Err(format!("the host did not start: {}", String::from_utf8_lossy(&log)).into());
    };
    let address = line.split('/').nth(2).ok_or("the host gave no address")?;
    Ok((host, address.into()))
}

async fn turn(load: Arc<Load>) -> Result {
    let start = 100 + load.sent.fetch_add(1, SeqCst);
    let (stored, is_stored) = oneshot::channel();
    let answer = format!("The answer is {} after 7 messages.", start + 6);
    load.waiting.lock().await.insert(answer, stored);
    let body = json!({"text": format!("start={start}")}).to_string();
    let request = format!(
        "POST /hooks/sums HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         authorization: Bearer {TOKEN}\r\nidempotency-key: {start}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut link = load.idle_links.lock().await.pop();
    let status = exchange(&mut link, &load.address, &request).await?;
    load.idle_links.lock().await.extend(link);
    if status != 202 {
        return Err(format!("a webhook got status {status}").into());
    }
    let waited = tokio::time::timeout(PATIENCE, is_stored).await;
    Ok(waited.map_err(|_| format!("start={start} did not get its answer"))??)
}

/// Tells each sender when the turn that gave its answer has ended.
async fn read_log(log: ChildStderr, load: Arc<Load>) -> Result {
    let mut answers: HashMap<String, String> = HashMap::new();
    let mut lines = BufReader::with_capacity(1 << 16, log).lines();
    while let Some(line) = lines.next_line().await? {
        let Some((told, conversation)) = line.rsplit_once(" conversation=") else {
            continue;
        };
        if let Some((_, said)) = told.split_once("the model says: ") {
            let answer = said.split(" (").next().unwrap_or_default();
            answers.insert(conversation.into(), answer.into());
        } else if told.contains("ends with final_answer")
            && let Some(answer) = answers.remove(conversation)
            && let Some(sender) = load.waiting.lock().await.remove(&answer)
        {
            sender.send(()).ok();
        }
    }
    Ok(())
}

/// The user and system time of a process, which Linux gives in hundredths of a second.
fn cpu_micros(process: &Child) -> Result<f64> {
    let id = process.id().ok_or("the host has ended")?;
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let times = after_name.split_whitespace().skip(11).take(2);
    times.map(|ticks| Ok(ticks.parse::<f64>()? * 1e4)).sum()
}
