//! Turns, wherever they must run: in this process, or in the host that owns the data.
//!
//! The folder is held for one turn at a time, so a chat that waits for its user keeps nobody out.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use conatus::tool::Tools;
use conatus::{
    Approval, Assistant, Cancel, Conversation, Decision, DryRun, StopReason, TurnResult, Update,
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::{sleep, timeout};

use crate::data::{Access, Api, Data, POLL};
use crate::failure::{Failure, Result};
use crate::outcome::outcome;
use crate::project::{Project, Toolset};

pub(crate) struct Session {
    pub(crate) project: Project,
    pub(crate) data: Data,
    toolset: OnceCell<Toolset>,
    teams: Mutex<BTreeMap<String, Assistant>>,
}

/// Where a turn reports its progress, and how it is stopped.
pub(crate) struct Watch {
    updates: UnboundedSender<Update>,
    pub(crate) cancel: Cancel,
}

impl Watch {
    pub(crate) fn new() -> (Self, UnboundedReceiver<Update>) {
        let (updates, heard) = unbounded_channel();
        (
            Self {
                updates,
                cancel: Cancel::new(),
            },
            heard,
        )
    }

    /// Runs `work` to its end. Once that is wanted, `stop` is tried until it finds a turn to
    /// cancel.
    async fn cancelling<T, Fut: Future<Output = bool>>(
        &self,
        work: impl Future<Output = T>,
        stop: impl Fn() -> Fut,
    ) -> T {
        let stopping = async {
            self.cancel.cancelled().await;
            while !stop().await {
                sleep(POLL).await;
            }
            pending().await
        };
        tokio::select! {
            result = work => result,
            never = stopping => never,
        }
    }

    async fn locally<T>(&self, conversation: &Conversation, work: impl Future<Output = T>) -> T {
        let mut subscription = conversation.subscribe();
        let work = subscription.during(work, |update| {
            let _ = self.updates.send(update);
        });
        self.cancelling(work, || async {
            conversation.cancel().await.unwrap_or(true)
        })
        .await
    }
}

impl Session {
    pub(crate) fn new(project: Project, data: Data) -> Self {
        data.conceal_tokens();
        Self {
            project: project.with_data(&data.real_folder()),
            data,
            toolset: OnceCell::new(),
            teams: Mutex::default(),
        }
    }

    /// Finds, before anything is typed or stored, what would keep `agent` from taking a turn.
    pub(crate) async fn prepare(&self, agent: &str) -> Result {
        match self.data.host()? {
            Some(api) => self.check_host(&api),
            None => {
                self.data.check_turns_may_run_here()?;
                self.team(agent).await.map(drop)
            }
        }
    }

    fn check_host(&self, api: &Api) -> Result {
        if self.project.replaced_model().is_some() {
            let advice = "give --model to `conatus run`, or choose another folder with --data";
            return Err(Failure::usage(format!(
                "turns run in the host at {}, on its models: {advice}",
                api.url()
            )));
        }
        Ok(())
    }

    pub(crate) async fn tools(&self) -> Result<&Tools> {
        let start = || async {
            self.data.admit(&self.project)?;
            let toolset = self.project.start_tools(&Tools::new()).await?;
            toolset.ready().await;
            Ok::<_, Failure>(toolset)
        };
        Ok(&self.toolset.get_or_try_init(start).await?.tools)
    }

    async fn team(&self, agent: &str) -> Result<Assistant> {
        let mut teams = self.teams.lock().await;
        if let Some(team) = teams.get(agent) {
            return Ok(team.clone());
        }
        let mut team = self.project.team(agent, self.tools().await?)?;
        if self.data.is_dry() {
            team = team.stand_in(DryRun::new());
        }
        Ok(teams.entry(agent.into()).or_insert(team).clone())
    }

    pub(crate) async fn close(&self) {
        if let Some(toolset) = self.toolset.get() {
            toolset.stop().await;
        }
    }

    async fn access(&self, watch: &Watch) -> Result<Access> {
        let access = tokio::select! {
            access = self.data.access() => access?,
            _ = watch.cancel.cancelled() => return Err(Failure::INTERRUPTED),
        };
        match &access {
            Access::Host(api) => self.check_host(api)?,
            Access::Own(_) => self.data.check_turns_may_run_here()?,
        }
        Ok(access)
    }

    /// Runs a turn in the conversation `id`, or in a new one.
    pub(crate) async fn send(
        &self,
        agent: &str,
        id: Option<&str>,
        message: &str,
        watch: &Watch,
    ) -> Result<TurnResult> {
        match self.access(watch).await? {
            Access::Own(owned) => {
                let assistant = self.team(agent).await?.with_records(owned.records());
                let conversation =
                    id.map_or_else(|| Ok(assistant.conversation()), |id| assistant.open(id));
                let conversation = conversation.map_err(Failure::usage)?;
                Ok(watch
                    .locally(&conversation, conversation.send(message))
                    .await?)
            }
            Access::Host(api) => {
                let made: Value = match id {
                    Some(id) => json!({"id": id}),
                    None => {
                        api.post(&["conversations"], &json!({"agent": agent}))
                            .await?
                    }
                };
                let id = made["id"].as_str().unwrap_or_default();
                let route = ["conversations", id, "turns"];
                let body = json!({"agent": agent, "message": message});
                self.in_host(&api, id, watch, api.post(&route, &body)).await
            }
        }
    }

    /// Decides an approval that a turn waits for, and follows that turn until it ends or waits
    /// again.
    pub(crate) async fn decide(
        &self,
        approval: &Approval,
        decision: Decision,
        watch: &Watch,
    ) -> Result<TurnResult> {
        let id = approval.waiting.key().unwrap_or_default();
        match self.access(watch).await? {
            Access::Own(owned) => {
                let assistant = self
                    .team(approval.waiting.agent())
                    .await?
                    .with_records(owned.records());
                let turn = owned
                    .records()
                    .conversation(id)
                    .await?
                    .map_or(0, |summary| summary.turns);
                let result = watch
                    .locally(
                        &assistant.open(id)?,
                        assistant.decide(&approval.id, decision),
                    )
                    .await?;
                if result.stop_reason == StopReason::Failed {
                    // An event's turn that waits for its model has not ended, and is told as such.
                    outcome(&owned.records(), id, turn).await?;
                }
                Ok(result)
            }
            Access::Host(api) => {
                let records = self.data.read()?;
                let turn = records
                    .conversation(id)
                    .await?
                    .map_or(0, |summary| summary.turns);
                let work = async {
                    api.decide(&approval.id, &decision).await?;
                    while self.data.host()?.is_some() {
                        if let Some(result) = outcome(&records, id, turn).await? {
                            return Ok(result);
                        }
                        sleep(POLL).await;
                    }
                    Err(Failure::failed(
                        "the host has stopped; the decision is stored, and its next start goes on",
                    ))
                };
                self.in_host(&api, id, watch, work).await
            }
        }
    }

    /// Runs `work`, which has the host advance the conversation `id`, and passes on what happens
    /// there meanwhile.
    async fn in_host<T>(
        &self,
        api: &Api,
        id: &str,
        watch: &Watch,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let records = self.data.read()?;
        let start = records.last_sequence(id).await?;
        let (progress, mut heard) = watch::channel(start);
        let mut opened = api.follow(id, start).await;
        let relay = async {
            // A conversation that the first message makes cannot be followed until then.
            while opened.is_err() {
                sleep(POLL / 4).await;
                opened = api.follow(id, start).await;
            }
            let mut updates = pin!(futures_util::stream::iter(opened).flatten());
            while let Some(update) = updates.next().await {
                if let Update::Event(event) = &update
                    && *event.conversation == *id
                {
                    progress.send_replace(event.sequence);
                }
                watch.updates.send(update).ok();
            }
            pending().await
        };
        let stop = || async {
            let answer = api
                .post::<Value>(&["conversations", id, "cancel"], &json!({}))
                .await;
            answer.is_ok_and(|answer| answer["cancelled"] == true)
        };
        let whole = async {
            let result = watch.cancelling(work, stop).await?;
            let end = records.last_sequence(id).await?;
            timeout(
                Duration::from_secs(5),
                heard.wait_for(|sequence| *sequence >= end),
            )
            .await
            .ok();
            Ok(result)
        };
        tokio::select! {
            result = whole => result,
            never = relay => never,
        }
    }
}
