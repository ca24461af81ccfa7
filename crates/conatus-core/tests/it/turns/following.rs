//! Streams, subscriptions and sinks.

use std::io::{self, Write};

use conatus_core::event::{Event, EventKind, JsonLinesSink, MemorySink, Sink};
use conatus_core::model::Scripted;
use conatus_core::tool::Effect;
use conatus_core::{Assistant, Decision, Update};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::Instant;

use super::support::*;

#[tokio::test(start_paused = true)]
async fn a_stream_shows_each_thing_when_it_happens() {
    let model = Scripted::new()
        .calls("read", json!({"seconds": 5}))
        .says("All good.");
    let chat = Assistant::new(model)
        .tools(World::default().tools())
        .conversation();
    let mut seen = Vec::new();
    let began = Instant::now();
    let show = |update| match update {
        Update::Event(event) => seen.push(format!(
            "{} {}",
            began.elapsed().as_secs(),
            event.kind.name()
        )),
        Update::Text { text, .. } => seen.push(text),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        chat.stream("Go", show).await.unwrap().text().unwrap(),
        "All good."
    );
    let expected = [
        "0 turn_started",
        "0 model_request_started",
        "0 model_response_received",
        "0 tool_call_started",
        "5 tool_call_completed",
        "5 model_request_started",
        "All ",
        "good.",
        "5 model_response_received",
        "5 turn_ended",
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_long_reply_streams_whole() {
    let long = "word ".repeat(20_000);
    let mut streamed = String::new();
    let collect = |update| match update {
        Update::Text { text, .. } => streamed += &text,
        Update::Event(_) => {}
        other => panic!("{other:?}"),
    };
    Assistant::new(Scripted::new().says(&long))
        .conversation()
        .stream("Go", collect)
        .await
        .unwrap();
    assert!(streamed == long);
}

#[tokio::test]
async fn a_subscription_hears_its_conversation_with_its_specialists_and_shows_lag() {
    let clerk = Assistant::new(Scripted::new().says("Here.")).named("clerk");
    let assistant = Assistant::new(
        Scripted::new()
            .calls("ask_clerk", json!({"request": "Fetch"}))
            .says("Done."),
    )
    .delegate(clerk);
    let chat = assistant.conversation();
    let mut one = chat.subscribe();
    let mut all = assistant.records().subscribe(None);
    chat.send("Go").await.unwrap();
    for _ in 0..99 {
        assistant.ask("Go").await.unwrap();
    }
    let heard = std::iter::from_fn(|| one.recv().now_or_never()).count();
    assert_eq!(
        heard,
        8 + 4 + 2,
        "the events of both conversations, and a piece of text from each"
    );
    assert_eq!(
        all.recv().await,
        Update::Lagged {
            missed: 100 * 14 - 1024
        }
    );
    assert_eq!(
        std::iter::from_fn(|| all.recv().now_or_never()).count(),
        1024
    );
}

struct Broken;

impl Sink for Broken {
    fn record(&self, _: &Event) -> io::Result<()> {
        Err(io::Error::other("no room"))
    }
}

#[tokio::test]
async fn a_sink_that_fails_or_panics_harms_nothing() {
    let sink = MemorySink::new();
    let assistant = Assistant::new(Scripted::new().says("Hi."))
        .sink(Broken)
        .sink(|_: &Event| panic!("a bug"))
        .sink(sink.clone());
    let chat = assistant.conversation();
    assert_eq!(chat.send("Go").await.unwrap().text().unwrap(), "Hi.");
    assert_eq!(sink.events(), events(&chat).await);
}

#[tokio::test]
async fn logs_get_no_secret_and_no_control_character_while_the_tool_gets_the_truth() {
    let world = World::default();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "earlier").unwrap();
    let arguments = json!({"password": "hunter2", "text": "4111-1111"});
    let model = Scripted::new()
        .calls("pay", arguments.clone())
        .says("Paid\n\u{1b}[2J\u{9b}2J\u{7f}.");
    let assistant = Assistant::new(model).tool(world.tool("pay", Effect::External).redact("text"));
    let assistant = assistant.sink(JsonLinesSink::append(file.path()).unwrap());
    let chat = assistant.conversation();
    let approval = chat.send("Go").await.unwrap().approvals.remove(0);
    assistant
        .decide(&approval.id, Decision::approve("\u{1b}[31mada"))
        .await
        .unwrap();
    assert_eq!(&approval.arguments, &arguments);
    assert_eq!(&world.calls()[0].arguments, &arguments);

    let log = std::fs::read_to_string(file.path()).unwrap();
    let logged: Vec<Event> = log
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(logged, chat.export().await.unwrap().redacted().events);
    for line in logged
        .iter()
        .map(Event::to_string)
        .chain(log.lines().map(Into::into))
    {
        assert!(!line.contains("hunter2"), "{line}");
        assert!(!line.contains("4111-"), "{line}");
        assert!(!line.contains(char::is_control), "{line}");
    }
}

/// The agents whose turns began, in the order in which a sink heard them.
fn starters(sink: &MemorySink) -> Vec<String> {
    let starter = |event: Event| match event.kind {
        EventKind::TurnStarted { agent, .. } => Some(agent.to_string()),
        _ => None,
    };
    sink.events().into_iter().filter_map(starter).collect()
}

#[tokio::test]
async fn a_sink_hears_its_assistant_and_all_below_it_and_nobody_else() {
    let asking = |tool: &str| {
        Scripted::new()
            .calls(tool, json!({"request": "Look"}))
            .says("Done.")
    };
    let top = MemorySink::new();
    let middle = MemorySink::new();
    let other = MemorySink::new();
    let disk = Assistant::new(Scripted::new().says("Full.")).named("disk");
    let dba = Assistant::new(asking("ask_disk"))
        .named("dba")
        .delegate(disk)
        .sink(middle.clone());
    let ops = Assistant::new(asking("ask_dba")).named("ops").delegate(dba);
    let _elsewhere = ops.clone().sink(other.clone()).conversation();

    ops.sink(top.clone()).ask("Go").await.unwrap();
    assert_eq!(starters(&top), ["ops", "dba", "disk"]);
    assert_eq!(starters(&middle), ["dba", "disk"]);
    assert_eq!(other.events(), []);
}

#[tokio::test]
async fn a_sink_hears_the_cancelling_of_a_turn_that_was_left_waiting() {
    let sink = MemorySink::new();
    let assistant = Assistant::new(Scripted::new().calls("pay", json!({})))
        .tool(World::default().tool("pay", Effect::External))
        .sink(sink.clone());
    let id = assistant.ask("Go").await.unwrap().conversation;
    let chat = assistant.open(&id).unwrap();
    assert!(chat.cancel().await.unwrap());
    assert_eq!(sink.events(), events(&chat).await);
}
