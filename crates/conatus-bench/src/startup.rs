//! What it costs to start a host on a store that holds many finished conversations.

use std::time::Instant;

use conatus_core::model::Scripted;
use conatus_core::{Assistant, Host};
use serde_json::json;

use crate::adder;
use crate::measure::{Args, Result, Span, counter, memory};
use crate::turn::{disk_bytes, open_store};

/// Conversations in one batch.
const CHUNK: usize = 500;

/// `fill dir= conversations=`: stores that many copies of a conversation of one turn. An operation
/// is a conversation.
pub(crate) async fn fill(args: &Args) -> Result {
    args.allow(&["dir", "conversations"])?;
    let (count, store): (usize, _) = (args.need("conversations")?, open_store(args)?);
    let assistant = scripted().store(store.clone());
    let original = assistant.open(&id(1))?;
    let span = Span::start();
    original.send("start=100").await?.text()?;
    let mut copies = vec![original.export().await?; CHUNK];
    for first in (2..=count).step_by(CHUNK) {
        copies.truncate(count - first + 1);
        for (copy, number) in copies.iter_mut().zip(first..) {
            copy.id = id(number);
        }
        assistant
            .records()
            .import(&copies, assistant.name())
            .await?;
    }
    store.close();
    span.stop(count as u64)
        .report(args, &[("disk_bytes", disk_bytes(args)? as f64)])
}

/// `startup dir= conversations=`: starts a host on what `fill` stored, reads the last of it, and
/// takes a new turn.
///
/// The memory and the bytes read are taken after that turn, so they cover what a host does once it
/// has started.
pub(crate) async fn startup(args: &Args) -> Result {
    args.allow(&["dir", "conversations"])?;
    let last = id(args.need("conversations")?);
    let read_before = counter("io", "rchar")?;
    let span = Span::start();
    let began = Instant::now();
    let store = open_store(args)?;
    let mut host = Host::builder();
    host.store(store.clone()).assistant(scripted());
    let host = host.start().await?;
    let ready = began.elapsed();
    if host.records().messages(&last).await?.len() != 8 {
        return Err("the folder does not hold that many conversations: run `fill` first".into());
    }
    host.run_turn(&host.create_conversation("assistant").await?, "start=100")
        .await?
        .text()?;
    let answered = began.elapsed();
    let measured = span.stop(1);
    let figures = [
        ("ready_ms", ready.as_secs_f64() * 1e3),
        ("first_answer_ms", answered.as_secs_f64() * 1e3),
        ("rss_bytes", memory("VmRSS")? as f64),
        ("read_bytes", (counter("io", "rchar")? - read_before) as f64),
    ];
    host.stop().await;
    store.close();
    measured.report(args, &figures)
}

fn id(number: usize) -> String {
    format!("{number:032x}")
}

/// An assistant whose model takes one turn as the peers' mock would.
fn scripted() -> Assistant {
    let calls = [(100, 1), (101, 2), (103, 3)].into_iter();
    let model = calls.fold(Scripted::new(), |model, (a, b)| {
        model.calls("add", json!({"a": a, "b": b}))
    });
    adder::assistant(model.says("The answer is 106 after 7 messages."), |_, _| {})
}
