//! Tools that keep a log, a store that can crash, and readers of transcripts.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use conatus_core::event::Event;
use conatus_core::model::{Finish, Message, Part, Reply, Role, Scripted, ToolCall, Usage};
use conatus_core::store::{Batch, Scan, Store, StoreError, Table};
use conatus_core::tool::{Effect, Invocation, Tool};
use conatus_core::{Approval, BoxFuture, Clock, Conversation, Records};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_hours(24);

/// The calls that reached its tools.
#[derive(Clone, Default)]
pub(crate) struct World(Arc<Mutex<Vec<Invocation>>>, Arc<Notify>);

impl World {
    /// A tool that takes `seconds` if its arguments say so, and answers `<name> done`.
    pub(crate) fn tool(&self, name: &str, effect: Effect) -> Tool {
        let world = self.clone();
        let properties = json!({"seconds": {"type": "integer"}, "text": {"type": "string"}, "password": {"type": "string"}});
        let run = move |call: Invocation| {
            world.0.lock().push(call.clone());
            world.1.notify_one();
            async move {
                if let Some(seconds) = call.arguments["seconds"].as_u64() {
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
                Ok(format!("{} done", call.tool).into())
            }
        };
        Tool::dynamic(
            name,
            "A tool.",
            json!({"type": "object", "properties": properties}),
            run,
        )
        .effect(effect)
    }

    /// One tool of each effect level.
    pub(crate) fn tools(&self) -> [Tool; 4] {
        [
            ("read", Effect::Pure),
            ("set", Effect::Idempotent),
            ("write", Effect::Write),
            ("pay", Effect::External),
        ]
        .map(|(name, effect)| self.tool(name, effect))
    }

    pub(crate) fn calls(&self) -> Vec<Invocation> {
        self.0.lock().clone()
    }

    pub(crate) fn ran(&self) -> Vec<String> {
        self.calls()
            .iter()
            .map(|call| call.tool.to_string())
            .collect()
    }
}

/// A clock that follows tokio's paused time from noon.
pub(crate) fn clock() -> Clock {
    Clock::starting_at("2030-01-01T12:00:00Z".parse().unwrap())
}

pub(crate) fn calling(tools: &[&str]) -> Scripted {
    Scripted::new().calls_all(tools.iter().map(|tool| (*tool, json!({}))))
}

/// A reply that takes 100 tokens.
pub(crate) fn reply(text: &str, calls: &[(&str, Value)], finish: Finish) -> Reply {
    let call = |((name, arguments), number): (&(&str, Value), u32)| {
        Part::ToolCall(ToolCall {
            id: format!("c{number}"),
            name: (*name).into(),
            arguments: arguments.clone(),
        })
    };
    let text = (!text.is_empty()).then(|| Part::Text { text: text.into() });
    let message = Message::new(
        Role::Assistant,
        text.into_iter()
            .chain(calls.iter().zip(1..).map(call))
            .collect(),
    );
    Reply::new(message, finish, Usage::new(90, 10))
}

pub(crate) async fn events(conversation: &Conversation) -> Vec<Event> {
    conversation.export().await.unwrap().events
}

pub(crate) async fn kinds(conversation: &Conversation) -> Vec<&'static str> {
    events(conversation)
        .await
        .iter()
        .map(|event| event.kind.name())
        .collect()
}

/// What the model read for each call, after checking that each has exactly one result, in order.
pub(crate) async fn results(conversation: &Conversation) -> Vec<String> {
    let messages = conversation.messages().await.unwrap();
    assert_paired(&messages);
    messages
        .iter()
        .flat_map(Message::tool_results)
        .map(|result| result.content.clone())
        .collect()
}

pub(crate) fn assert_paired(messages: &[Message]) {
    let mut messages = messages.iter();
    while let Some(message) = messages.next() {
        assert_ne!(
            message.role(),
            Role::Tool,
            "a result without a call: {message:?}"
        );
        for call in message.tool_calls() {
            let result = messages.next().and_then(|next| next.tool_results().next());
            assert_eq!(result.map(|result| &result.call_id), Some(&call.id));
        }
    }
}

pub(crate) async fn waiting(records: &Records) -> Vec<Approval> {
    records.pending_approvals(None, 100).await.unwrap().items
}

/// One process's view of a store. Once it has crashed, it stores nothing more and never answers.
#[derive(Clone)]
pub(crate) struct Process(Arc<Fuse>);

struct Fuse {
    store: Arc<dyn Store>,
    /// Boundary `2n` is just before the commit `n`, and `2n + 1` just after it.
    crash_at: Option<usize>,
    /// How long a commit takes to resolve.
    delay: Duration,
    commits: AtomicUsize,
    dead: AtomicBool,
    full: AtomicBool,
    died: Notify,
}

impl Process {
    pub(crate) fn on(store: &Arc<dyn Store>, crash_at: Option<usize>) -> Self {
        let (commits, dead, full, died) = Default::default();
        Self(Arc::new(Fuse {
            store: store.clone(),
            crash_at,
            delay: Duration::ZERO,
            commits,
            dead,
            full,
            died,
        }))
    }

    pub(crate) fn slow(store: &Arc<dyn Store>, delay: Duration) -> Self {
        let mut process = Self::on(store, None);
        Arc::get_mut(&mut process.0).unwrap().delay = delay;
        process
    }

    pub(crate) fn commits(&self) -> usize {
        self.0.commits.load(SeqCst)
    }

    pub(crate) fn set_disk_full(&self, full: bool) {
        self.0.full.store(full, SeqCst);
    }

    /// Runs `work` until it ends or the process crashes.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.0.died.notified() => None,
        }
    }

    /// Runs `work` until `moment` has come, and crashes then.
    pub(crate) async fn kill_at(
        &self,
        moment: impl Future<Output = ()>,
        work: impl Future<Output: std::fmt::Debug>,
    ) {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            output = &mut work => panic!("it ended before the crash: {output:?}"),
            () = moment => self.0.dead.store(true, SeqCst),
        }
    }
}

impl Store for Process {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        let fuse = self.0.clone();
        if fuse.dead.load(SeqCst) {
            return Box::pin(pending());
        }
        if fuse.full.load(SeqCst) {
            return Box::pin(async { Err(StoreError::Failed("the disk is full".into())) });
        }
        let number = fuse.commits.fetch_add(1, SeqCst);
        let Some(boundary) = fuse.crash_at.filter(|boundary| boundary / 2 == number) else {
            let committed = fuse.store.commit(batch);
            return if fuse.delay.is_zero() {
                committed
            } else {
                Box::pin(tokio::time::sleep(fuse.delay).then(|()| committed))
            };
        };
        fuse.dead.store(true, SeqCst);
        let last = (boundary % 2 == 1).then(|| fuse.store.commit(batch));
        Box::pin(async move {
            if let Some(last) = last {
                last.await?;
            }
            fuse.died.notify_one();
            pending().await
        })
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        self.0.store.get(table, key)
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.0.store.scan(table, scan)
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        self.0.store.events(id, after, limit)
    }
}

/// Resolves once `count` calls have reached the world's tools.
pub(crate) async fn reached(world: &World, count: usize) {
    while world.calls().len() < count {
        tokio::time::timeout(30 * DAY, world.1.notified())
            .await
            .expect("the call never came");
    }
}
