//! An agent that does what each percept says, and writes a transcript.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use conatus_core::{
    Agent, AgentRef, BoxFuture, Context, Error, Host, HostBuilder, Percept, Result, testing,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Do {
    /// Waits, and gives way if cancelled.
    Wait(u64),
    /// Waits, whatever it is told.
    Hog(u64),
    /// Fails in attempts up to this one.
    Fail(u32),
    Panic(u32),
    Send(String, String, Vec<Do>),
    SendAfter(u64, String, String),
    Ask(String, Vec<Do>),
}

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(super) fn add(&self, line: impl ToString) {
        self.0.lock().unwrap().push(line.to_string());
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub(super) fn text(&self) -> String {
        self.lines().join(" ")
    }

    /// Makes puppets that note each topic as they begin on it.
    pub(super) fn puppet(&self) -> impl Fn() -> Puppet + use<> {
        let log = self.clone();
        move || Puppet(log.clone())
    }

    /// Makes agents that run `handler` with this log.
    pub(super) fn acting(&self, handler: Handler) -> impl Fn() -> Acting + use<> {
        let log = self.clone();
        move || Acting(log.clone(), handler)
    }
}

type Handler = for<'a> fn(&'a Percept, &'a mut Context, &'a Log) -> BoxFuture<'a, Result>;

pub(super) struct Acting(Log, Handler);

impl Agent for Acting {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        self.1(percept, cx, &self.0).await
    }
}

macro_rules! handler {
    (|$percept:pat_param, $cx:pat_param, $log:pat_param| $body:block) => {
        |$percept, $cx, $log| {
            Box::pin(async move {
                $body;
                Ok(())
            })
        }
    };
}
pub(super) use handler;

pub(super) struct Puppet(pub(super) Log);

impl Agent for Puppet {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        self.0.add(percept.topic());
        for order in percept.payload::<Option<Vec<Do>>>()?.unwrap_or_default() {
            match order {
                Do::Wait(time) => cx.sleep(ms(time)).await?,
                Do::Hog(time) => pass(time).await,
                Do::Fail(until) if cx.attempt() <= until => return Err(Error::msg("it broke")),
                Do::Panic(until) if cx.attempt() <= until => panic!("it blew up"),
                Do::Fail(_) | Do::Panic(_) => {}
                Do::Send(to, topic, orders) => {
                    if let Err(error) = cx.send(&*to, Percept::new(topic, orders)) {
                        self.0.add(format!("[{error}]"));
                    }
                }
                Do::SendAfter(delay, to, topic) => {
                    cx.send_after(ms(delay), &*to, Percept::signal(topic))?
                }
                Do::Ask(to, orders) => match cx
                    .ask::<String>(&*to, Percept::new("asked", orders), ms(5000))
                    .await
                {
                    Ok(answer) => self.0.add(format!("[{answer}]")),
                    Err(error) => self.0.add(format!("[{error}]")),
                },
            }
        }
        cx.reply(format!("{} answers", cx.address()));
        Ok(())
    }
}

pub(super) fn say(topic: &'static str) -> Percept {
    Percept::signal(topic)
}

pub(super) fn order(topic: &'static str, orders: impl Into<Vec<Do>>) -> Percept {
    Percept::new(topic, orders.into())
}

pub(super) fn ms(time: u64) -> Duration {
    Duration::from_millis(time)
}

pub(super) async fn pass(time: u64) {
    tokio::time::sleep(ms(time)).await;
}

/// A builder with the puppet `a`.
pub(super) fn stage() -> (HostBuilder, Log) {
    let mut builder = testing::builder(1);
    let log = Log::default();
    builder.agent("a", log.puppet());
    (builder, log)
}

/// A host with the puppet `a`, after `change`.
pub(super) async fn start(change: impl FnOnce(&mut HostBuilder, &Log)) -> (Host, AgentRef, Log) {
    let (mut builder, log) = stage();
    change(&mut builder, &log);
    let host = builder.start().await.unwrap();
    let a = host.agent("a").unwrap();
    (host, a, log)
}

/// Keeps `agent` in a handler for `time`, from now.
pub(super) async fn occupy(agent: &AgentRef, time: u64) {
    agent.send(order("busy", [Do::Wait(time)])).await.unwrap();
    pass(1).await;
}
