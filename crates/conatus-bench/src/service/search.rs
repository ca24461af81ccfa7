//! How long it takes to find something among many past turns: by `recall`, and through the API.
//!
//! The turns are made up. Their words follow Zipf's law, so that a few are in nearly every turn and
//! most are rare.

use std::time::{Duration, Instant};

use conatus_core::model::{Message, Scripted, ScriptedReply};
use conatus_core::store::Filter;
use conatus_core::{Assistant, Export, Host, Records};
use conatus_extras::memory;
use conatus_server::{Server, Token};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::measure::{Args, Result, Span, cpu_time};
use crate::turn::{disk_bytes, open_store};

const VOCABULARY: f64 = 50_000.0;
/// Turns in one batch.
const CHUNK: usize = 500;
const TOKEN: &str = "a-token-for-the-benchmark";
const FACT: &str = "The w1 w2 failover drill is on 12 March.";

/// `search dir= turns= length= searches=`: stores `turns` turns in conversations of `length`, unless
/// the folder has them, and times `searches` searches of each kind. An operation is a search.
pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&["dir", "turns", "length", "searches"])?;
    let length: usize = args.get("length", 1)?.max(1);
    let conversations = args.get("turns", 100_000)? / length;
    let searches: usize = args.get("searches", 100)?.max(1);
    let store = open_store(args)?;
    let listener = Server::new(Token::new(TOKEN)?).bind("127.0.0.1:0")?;
    let address = listener.address().to_string();
    let mut host = Host::builder();
    host.store(store.clone()).assistant(recalling());
    host.service(listener);
    let host = host.start().await?;
    fill(host.records(), conversations, length).await?;

    let assistant = host.assistant("assistant").ok_or("there is no assistant")?;
    let recall = async |question: String| {
        let answer = assistant.ask(question).await?;
        Result::Ok(answer.text()?.to_owned())
    };
    if !recall("When is the w1 failover drill?".into())
        .await?
        .contains(FACT)
    {
        return Err("the fact in the first turn was not recalled".into());
    }
    let mut random = Rng::with_seed(16);
    let mut figures = Vec::new();
    let span = Span::start();
    for kind in KINDS {
        let mut times = Vec::new();
        let cpu_before = cpu_time();
        for _ in 0..searches {
            let common = format!("w{} w{}", random.u8(1..4), random.u8(4..9));
            let usual = words(&mut random, 4);
            let began = Instant::now();
            let answer = match kind {
                "recall" => recall(format!("What did we do about {usual}?")).await?,
                "recall_common" => recall(format!("What about {common} w9 w10?")).await?,
                "page" => list(&address, "").await?,
                "filter" => list(&address, "agent=assistant&state=idle&since=2001-01-01").await?,
                "search" => list(&address, &format!("q={}", words(&mut random, 2))).await?,
                _ => list(&address, &format!("q={common}")).await?,
            };
            times.push(began.elapsed());
            if kind != "search"
                && !answer.contains("\"conversation\"")
                && !answer.contains("\"id\"")
            {
                return Err(format!("`{kind}` found nothing: {answer:.300}").into());
            }
        }
        times.sort_unstable();
        let cpu = (cpu_time() - cpu_before).div_f64(searches as f64);
        figures.push((format!("{kind}_p95_ms"), millis(times[searches * 95 / 100])));
        figures.push((format!("{kind}_cpu_ms"), millis(cpu)));
    }
    let measured = span.stop((KINDS.len() * searches) as u64);
    host.stop().await;
    store.close();
    figures.push(("disk_bytes".into(), disk_bytes(args)? as f64));
    let figures = figures
        .iter()
        .map(|(name, figure)| (name.as_str(), *figure));
    measured.report(args, &Vec::from_iter(figures))
}

/// A recall is timed with its whole turn, which has three synced commits.
const KINDS: [&str; 6] = [
    "recall",
    "recall_common",
    "page",
    "filter",
    "search",
    "search_common",
];

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// An assistant that recalls its message, and answers with what it got.
fn recalling() -> Assistant {
    let recall = |messages: &[Message]| {
        let question = messages.last().map(Message::text);
        ScriptedReply::call("recall", json!({"query": question}))
    };
    let repeat = |messages: &[Message]| Scripted::last_result(messages).to_owned();
    Assistant::new(Scripted::new().then(recall).then(repeat)).tools(memory::tools())
}

fn words(random: &mut Rng, count: usize) -> String {
    let word = |_| format!("w{}", VOCABULARY.powf(random.f64()) as u32);
    Vec::from_iter((0..count).map(word)).join(" ")
}

/// Each turn has a message of 20 words and an answer of 40.
async fn fill(records: &Records, conversations: usize, length: usize) -> Result {
    let stored = records
        .find_conversations(&Filter::default(), None, 1)
        .await?;
    if stored.total >= Some(conversations as u64) {
        return Ok(());
    }
    let sample = Assistant::new(Scripted::new().says("@answer")).conversation();
    sample.send("@message").await?;
    let turn = sample.export().await?;
    let template = serde_json::to_string(&turn.events)?;
    let mut random = Rng::with_seed(15);
    let mut exports: Vec<Export> = Vec::new();
    for number in 0..conversations {
        let mut export = turn.clone();
        export.id = records.new_id();
        export.events.clear();
        for place in 0..length {
            let message = match number + place {
                0 => FACT.into(),
                _ => words(&mut random, 20),
            };
            let events = template.replace("@message", &message);
            let events = events.replace("@answer", &words(&mut random, 40));
            export
                .events
                .extend(serde_json::from_str::<Vec<_>>(&events)?);
        }
        for (place, event) in export.events.iter_mut().enumerate() {
            event.sequence = place as u64 + 1;
            event.turn = u32::try_from(place / turn.events.len() + 1)?;
        }
        exports.push(export);
        if exports.len() * length >= CHUNK || number + 1 == conversations {
            records
                .import(&std::mem::take(&mut exports), "assistant")
                .await?;
        }
    }
    Ok(())
}

/// The items of the first page of `/api/conversations`.
async fn list(address: &str, query: &str) -> Result<String> {
    let query = query.replace(' ', "+");
    let request = format!(
        "GET /api/conversations?{query} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close\r\n\r\n"
    );
    let mut connection = TcpStream::connect(address).await?;
    connection.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    connection.read_to_string(&mut response).await?;
    let (_, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    match serde_json::from_str::<Value>(body)?.get("items") {
        Some(items) => Ok(items.to_string()),
        None => Err(format!("a list was refused: {body}").into()),
    }
}
