//! A flood of signed webhooks on loopback, to a host in another process that is killed halfway.

use std::io::{BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use conatus_core::model::Scripted;
use conatus_core::store::{Scan, Store, Table};
use conatus_core::{Assistant, ConversationState, Host, Records};
use conatus_server::{Server, Token, Webhook};
use conatus_sqlite::SqliteStore;
use hmac::{Hmac, KeyInit, Mac};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::measure::{Args, Result, Span};
use crate::turn::open_store;

const SECRET: &str = "a secret for the benchmark alone";
/// The whole run gives up after this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// `webhook-host dir=`: serves GitHub's webhook to an assistant that answers each at once, and
/// prints its address.
pub(crate) async fn host(args: &Args) -> Result {
    args.allow(&["dir"])?;
    let listener = Server::new(Token::generate()?)
        .webhook(Webhook::github("github", SECRET)?)?
        .bind("127.0.0.1:0")?;
    let mut host = Host::builder();
    let address = listener.address();
    host.store(open_store(args)?).service(listener);
    host.assistant(Assistant::new(Scripted::new().says("Noted.")))
        .on("github/#");
    let _host = host.start().await?;
    println!("{address}");
    // It ends with its parent.
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

struct Process {
    child: Child,
    address: String,
}

impl Process {
    fn start(dir: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command
            .args(["webhook-host", &format!("dir={dir}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = std::io::BufReader::new(child.stdout.take().ok_or("the host has no output")?);
        Ok(Self {
            address: output.lines().next().ok_or("the host did not start")??,
            child,
        })
    }

    fn kill(&mut self) -> Result {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    fn rss_bytes(&self) -> Result<f64> {
        let pages = std::fs::read_to_string(format!("/proc/{}/statm", self.child.id()))?;
        Ok(pages
            .split(' ')
            .nth(1)
            .ok_or("statm has no resident size")?
            .parse::<f64>()?
            * 4096.0)
    }
}

#[derive(Default)]
struct Flood {
    address: Mutex<String>,
    taken: AtomicU64,
    acknowledged: AtomicU64,
    refused: AtomicU64,
}

/// `webhooks dir= count= connections=`: each webhook is about another issue, and is sent until it
/// is acknowledged and never after. Each must end as one conversation of one turn. An operation is
/// an acknowledgement.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&["dir", "count", "connections"])?;
    let (dir, count): (String, u64) = (args.need("dir")?, args.get("count", 100_000)?);
    let syncs_per_s = syncs_per_s(&dir)?;
    let mut host = Process::start(&dir)?;
    let flood = Arc::new(Flood::default());
    *flood.address.lock().map_err(|_| "poisoned")? = host.address.clone();
    let span = Span::start();
    let began = Instant::now();
    let mut senders = tokio::task::JoinSet::new();
    for _ in 0..args.get("connections", 64)? {
        senders.spawn(send(flood.clone(), count, began));
    }
    let mut memory = Vec::new();
    for tenth in 1..=10 {
        until(began, || async {
            Ok(flood.acknowledged.load(SeqCst) >= count * tenth / 10)
        })
        .await?;
        memory.push((format!("rss_bytes_at_{}", 10 * tenth), host.rss_bytes()?));
        if tenth == 5 {
            host.kill()?;
            host = Process::start(&dir)?;
            *flood.address.lock().map_err(|_| "poisoned")? = host.address.clone();
        }
    }
    let mut latencies = Vec::new();
    while let Some(sent) = senders.join_next().await {
        latencies.extend(sent??);
    }
    let measured = span.stop(count).latencies(latencies);

    let store = SqliteStore::open_read_only(&dir)?;
    until(began, || async {
        Ok(store
            .scan(Table("inbox"), Scan::page(None, 1))
            .await?
            .is_empty())
    })
    .await?;
    let handled_s = began.elapsed().as_secs_f64();
    host.kill()?;
    check(&Records::new(store), count).await?;
    let mut figures = vec![
        ("syncs_per_s", syncs_per_s),
        ("refused", flood.refused.load(SeqCst) as f64),
        ("all_handled_s", handled_s),
    ];
    figures.extend(memory.iter().map(|(name, bytes)| (name.as_str(), *bytes)));
    measured.report(args, &figures)
}

async fn until<F: Future<Output = Result<bool>>>(began: Instant, holds: impl Fn() -> F) -> Result {
    while !holds().await? {
        if began.elapsed() > PATIENCE {
            return Err("the host did not get through its work".into());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// How often the disk takes an append of 4 KiB and a sync.
fn syncs_per_s(dir: &str) -> Result<f64> {
    std::fs::create_dir_all(dir)?;
    let path = std::path::Path::new(dir).join("syncs");
    let mut file = std::fs::File::create_new(&path)?;
    let began = Instant::now();
    let mut syncs = 0;
    while began.elapsed() < Duration::from_secs(2) {
        file.write_all(&[1; 4096])?;
        file.sync_all()?;
        syncs += 1;
    }
    let rate = f64::from(syncs) / began.elapsed().as_secs_f64();
    std::fs::remove_file(path)?;
    Ok(rate)
}

/// Sends webhooks over one connection, and returns how long each took from its earliest try to its
/// acknowledgement.
async fn send(flood: Arc<Flood>, count: u64, began: Instant) -> Result<Vec<Duration>> {
    let mut link = None;
    let mut latencies = Vec::new();
    while let Some(number) = Some(flood.taken.fetch_add(1, SeqCst)).filter(|number| *number < count)
    {
        let request = request(number)?;
        let sent = Instant::now();
        loop {
            let address = flood.address.lock().map_err(|_| "poisoned")?.clone();
            match exchange(&mut link, &address, &request).await {
                Ok(202) => break,
                Ok(429 | 503) => {
                    flood.refused.fetch_add(1, SeqCst);
                }
                Ok(status) => return Err(format!("a webhook got status {status}").into()),
                Err(error) if began.elapsed() > PATIENCE => return Err(error),
                Err(_) => link = None,
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        latencies.push(sent.elapsed());
        flood.acknowledged.fetch_add(1, SeqCst);
    }
    Ok(latencies)
}

fn request(number: u64) -> Result<String> {
    let issue = serde_json::json!({"number": number, "title": "It broke", "body": "x".repeat(800), "updated_at": "2030-01-01T00:00:00Z"});
    let body = serde_json::json!({"action": "opened", "issue": issue, "repository": {"full_name": "example/shop"}})
        .to_string();
    let signature = hex::encode(
        Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())?
            .chain_update(&body)
            .finalize()
            .into_bytes(),
    );
    Ok(format!(
        "POST /hooks/github HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nx-github-event: issues\r\n\
         x-github-delivery: {number}\r\nx-hub-signature-256: sha256={signature}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    ))
}

/// The status of the answer. The client is this bare because it shares the machine with the host.
pub(crate) async fn exchange(
    link: &mut Option<BufReader<TcpStream>>,
    address: &str,
    request: &str,
) -> Result<u16> {
    let link = match link {
        Some(link) => link,
        None => link.insert(BufReader::new(TcpStream::connect(address).await?)),
    };
    link.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if link.read_line(&mut head).await? == 0 {
            return Err("the connection was closed".into());
        }
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .ok_or("the answer has no length")?;
    link.read_exact(&mut vec![0; length.parse()?]).await?;
    Ok(head.split(' ').nth(1).unwrap_or_default().parse()?)
}

/// Checks that there are `count` conversations, each of one finished turn.
pub(crate) async fn check(records: &Records, count: u64) -> Result {
    let mut found = 0;
    let mut after = None;
    loop {
        let page = records.conversations(after.as_deref(), 1000).await?;
        if let Some(odd) = page
            .items
            .iter()
            .find(|summary| summary.turns != 1 || summary.state != ConversationState::Idle)
        {
            return Err(format!("{} is not one finished turn", odd.id).into());
        }
        found += page.items.len() as u64;
        let Some(next) = page.next else { break };
        after = Some(next);
    }
    let dead = records.dead_letters(None, 1).await?.items.len();
    if (found, dead) == (count, 0) {
        Ok(())
    } else {
        Err(format!("{found} of {count} were handled, and {dead} given up").into())
    }
}
