//! The steps that do I/O. Each stores what has been recorded, does one thing, and records what came of it.

use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use jiff::civil::Date;
use serde_json::Value;
use tracing::{Instrument, field};

use super::TurnError;
use super::driver::Driver;
use super::team::Member;
use crate::event::{EventKind, StopReason};
use crate::model::{self, Delta, Message, ModelError, OnDelta, Part, Reply, Role, Settings, ToolChoice};
use crate::record::Charge;
use crate::store::StoreError;
use crate::tool::{CallOptions, Outcome};
use crate::turn::{Ending, Plan, Ready, Request, ended};
use crate::{Address, Approval, BoxFuture};

/// Arguments may nest this deep, which leaves room for the event and the export around them.
const MAX_NESTING: usize = 64;

impl<'a> Driver<'a> {
    /// Asks the model for one reply, unless a daily budget is used up.
    pub(super) async fn ask(&mut self) -> Result<(), StoreError> {
        let mut day = None;
        if self.handle.records.keeps_rows() || self.payers().any(|payer| payer.config.budget.tokens_per_day.is_some()) {
            let today = *day.insert(self.handle.records.today());
            if let Some(ending) = Box::pin(self.spent_budget(today)).await? {
                return self.journal.close(&ending);
            }
        }
        let setup =
            Some(self.member.setup(&self.catalog)).filter(|now| Some(now) != self.journal.machine.setup.as_ref());
        self.journal.record(EventKind::ModelRequestStarted { model: self.member.model_name.clone(), setup })?;
        self.journal.flush().await?;
        match self.request().await {
            None => Ok(()),
            Some(Err(error)) => self.journal.close(&Ending::new(StopReason::Failed, error.message)),
            Some(Ok(reply)) => self.receive(reply, day),
        }
    }

    /// This assistant and its coordinators, each once.
    fn payers(&self) -> impl Iterator<Item = &'a Member> {
        let chain = || [self.member].into_iter().chain(self.scope.above.iter().copied());
        let is_first = move |(place, payer): &(usize, &Member)| {
            !chain().take(*place).any(|earlier| earlier.config.name == payer.config.name)
        };
        chain().enumerate().filter(is_first).map(|(_, payer)| payer)
    }

    async fn spent_budget(&mut self, day: Date) -> Result<Option<Ending>, StoreError> {
        let payers: Vec<_> = self.payers().map(|payer| &payer.config).collect();
        for payer in payers {
            let is_spent = self.handle.records.has_spent(&payer.name, day, payer.budget.tokens_per_day).await?;
            if let Some(limit) = payer.budget.tokens_per_day.filter(|_| is_spent) {
                let error = format!("`{}` has used up its budget of {limit} tokens for {day} (UTC)", payer.name);
                return Ok(Some(Ending::new(StopReason::Budget, error)));
            }
        }
        Ok(None)
    }

    /// The model's reply, unless the turn is told to stop first.
    async fn request(&mut self) -> Option<Result<Reply, ModelError>> {
        if self.scope.stop.reason().is_some() {
            return None;
        }
        let (config, settings) = (&*self.member.config, self.settings());
        let (records, root, id) = (&self.handle.records, self.scope.root, &self.handle.id);
        let mut publish = |delta: Delta<'_>| records.publish(root, id, delta);
        let on_delta = records.is_followed(root, id).then_some(&mut publish as OnDelta<'_>);
        let request = model::Request {
            instructions: config.instructions.as_deref(),
            messages: &self.journal.machine.history,
            tools: self.catalog.specs(),
            settings: settings.as_deref().unwrap_or(&config.settings),
        };
        let span = tracing::info_span!(
            "model",
            otel.name = %format_args!("chat {}", self.member.model_name),
            gen_ai.operation.name = "chat",
            gen_ai.request.model = &*self.member.model_name,
            gen_ai.usage.input_tokens = field::Empty,
            gen_ai.usage.output_tokens = field::Empty,
            "error.type" = field::Empty,
        );
        let reply = AssertUnwindSafe(config.model.reply(request, on_delta)).catch_unwind().instrument(span.clone());
        let reply =
            self.scope.stop.or(reply).await?.unwrap_or_else(|_| Err(ModelError::new("the model's client panicked")));
        match &reply {
            Ok(Reply { usage, .. }) => span
                .record("gen_ai.usage.input_tokens", usage.input_tokens)
                .record("gen_ai.usage.output_tokens", usage.output_tokens),
            Err(_) => span.record("error.type", "model_error"),
        };
        Some(reply)
    }

    /// This request's settings, where they differ from the assistant's.
    fn settings(&self) -> Option<Box<Settings>> {
        let usual = &self.member.config.settings;
        // A call that is forced in every round would leave no round for the answer.
        let release = matches!(usual.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool(_)))
            && self.journal.machine.turn.as_ref().is_some_and(|turn| turn.round > 1);
        (release || self.form.is_some()).then(|| {
            let output = self.form.as_ref().map(|form| model::Output::Schema(form.schema.clone()));
            Box::new(Settings { output, tool_choice: release.then_some(ToolChoice::Auto), ..Settings::new() }.or(usual))
        })
    }

    fn receive(
        &mut self,
        Reply { message, finish, usage, cut_call }: Reply,
        day: Option<Date>,
    ) -> Result<(), StoreError> {
        let message = storable(message);
        let tools = message.tool_calls().filter_map(|call| self.catalog.get(&call.name));
        let redact = tools.flat_map(|tool| tool.redacted_paths()).cloned().collect();
        if let Some(day) = day {
            let charge = |(place, payer): (usize, &Member)| Charge {
                day,
                agent: payer.config.name.clone(),
                usage,
                own: place == 0,
            };
            self.journal.charges = self.payers().enumerate().map(charge).collect();
        }
        self.record_progress(EventKind::ModelResponseReceived { message, finish, usage, cut_call, redact })
    }

    /// Carries out the plans that are due. If the turn then has to wait, this gives the approvals that it waits for.
    pub(super) async fn carry_out(&mut self, plans: Vec<Plan>) -> Result<Option<Vec<Approval>>, TurnError> {
        let mut ready = Vec::new();
        for plan in plans {
            match plan {
                Plan::Refuse(kind) => self.journal.record(kind)?,
                Plan::Raise(request) => self.raise(request)?,
                Plan::Run(call) => ready.push(call),
                Plan::Delegate(delegation) => return self.delegate(delegation).await,
                Plan::Cancel => self.journal.abandon(&Ending::cancelled()).await?,
                Plan::Wait => {
                    let (decided, pending) = Box::pin(self.read_decisions()).await?;
                    return Ok((!decided).then_some(pending));
                }
            }
        }
        if !ready.is_empty() {
            self.run(ready).await?;
        }
        Ok(None)
    }

    /// Stores the calls' marks, runs them together, and records each as the next to finish.
    async fn run(&mut self, mut calls: Vec<Ready>) -> Result<(), StoreError> {
        for Ready { call_id, name, prepared, .. } in &calls {
            let fresh = || uuid::Uuid::new_v4().simple().to_string();
            let nonce = (!prepared.effect().is_safe_to_repeat()).then(|| self.nonce.get_or_insert_with(fresh).clone());
            self.journal.record(EventKind::ToolCallStarted { call_id: call_id.clone(), tool: name.clone(), nonce })?;
        }
        self.journal.flush().await?;
        // Only the execution that made an unsafe call's mark may act on it.
        calls.retain(|call| {
            self.journal
                .machine
                .mark(&call.call_id)
                .is_some_and(|nonce| nonce.is_none() || nonce == self.nonce.as_deref())
        });
        let mut running: Vec<_> = calls.into_iter().map(|call| self.launch(call)).collect();
        while !running.is_empty() && self.scope.stop.reason().is_none() {
            let next = std::future::poll_fn(|cx| poll_next(&mut running, cx));
            let Some(finished) = self.scope.stop.or(next).await else { break };
            let limit = self.member.config.limits.result_chars;
            for (call_id, name, outcome) in finished {
                let duration = u32::try_from(outcome.duration.as_millis()).unwrap_or(u32::MAX);
                self.record_progress(ended(&call_id, &name, outcome.result, limit, Some(duration), None))?;
            }
            if !running.is_empty() {
                self.journal.flush().await?;
            }
        }
        Ok(())
    }

    fn launch(&self, Ready { call_id, name, prepared, key: (sequence, at, index) }: Ready) -> Running {
        let conversation = &self.handle.id;
        let mut key = String::with_capacity(conversation.len() + 24);
        write!(key, "{conversation}-{:x}-{sequence}-{index}", at.as_millisecond()).ok();
        let options = CallOptions {
            idempotency_key: Some(key),
            correlation_id: self.scope.correlation.clone().or_else(|| Some(self.scope.root.to_string())),
            causation_id: Some(call_id.clone()),
            conversation_id: Some(conversation.to_string()),
            ..CallOptions::default()
        };
        (call_id, name, self.handle.records.counted(prepared).run(options))
    }

    fn raise(&mut self, Request { call_id, prepared, rule, outcome_unknown }: Request) -> Result<(), StoreError> {
        let records = &self.handle.records;
        let approval = Box::new(Approval {
            id: records.new_id(),
            agent: self.member.config.name.to_string(),
            conversation: Some(self.handle.id.to_string()),
            tool: prepared.tool().name().into(),
            arguments: prepared.arguments().clone(),
            outcome_unknown,
            approvers: rule.approvers,
            requested_at: records.clock().now(),
            expires_at: records.clock().after(rule.expires),
            waiting: self.waiting(),
            refusals: Vec::new(),
            decision: None,
            decided_at: None,
        });
        approval.raise(&mut self.journal.rows)?;
        let redact = prepared.tool().redacted_paths().into();
        self.journal.record(EventKind::ApprovalRequested { call_id, approval, redact })
    }

    fn waiting(&self) -> Address {
        Address::keyed(&self.scope.team.root().config.name, self.scope.root)
    }

    /// Records what has become of the turn's approvals. It says whether any has ended, and gives those that have not.
    pub(super) async fn read_decisions(&mut self) -> Result<(bool, Vec<Approval>), StoreError> {
        self.journal.flush().await?;
        let (mut decided, mut pending) = (false, Vec::new());
        for known in self.journal.machine.undecided() {
            let mut row = self.handle.records.settle(&known.id).await?;
            if row.is_none() {
                // The rows of a store that people can edit, such as the JSON Lines one, can go missing.
                Approval { waiting: self.waiting(), ..known.clone() }.raise(&mut self.journal.rows)?;
                self.journal.flush().await?;
                row = self.handle.records.settle(&known.id).await?;
            }
            let row = row.ok_or_else(|| StoreError::Failed(format!("it has lost the approval {}", known.id)))?;
            decided |= self.journal.take_up(&known, row.clone())?;
            pending.extend(row.decision.is_none().then_some(row));
        }
        Ok((decided, pending))
    }
}

/// A call's id, its name, and its work.
type Running = (String, String, BoxFuture<'static, Outcome>);

/// Takes out the calls that have finished, once any has.
fn poll_next(running: &mut Vec<Running>, cx: &mut Context<'_>) -> Poll<Vec<(String, String, Outcome)>> {
    let mut finished = Vec::new();
    running.retain_mut(|(call_id, name, work)| {
        let Poll::Ready(outcome) = work.poll_unpin(cx) else { return true };
        finished.push((std::mem::take(call_id), std::mem::take(name), outcome));
        false
    });
    if finished.is_empty() { Poll::Pending } else { Poll::Ready(finished) }
}

/// The reply as one that can be stored and answered, whatever the model's client let through.
///
/// Arguments that nest too deeply become text, which goes back to the model as malformed.
fn storable(reply: Message) -> Message {
    let is_sound = |(place, call): (usize, &model::ToolCall)| {
        let is_named = !call.id.is_empty() && reply.tool_calls().take(place).all(|earlier| earlier.id != call.id);
        is_named && nests_within(&call.arguments, MAX_NESTING)
    };
    let is_reply = reply.role() == Role::Assistant && reply.tool_results().next().is_none();
    if is_reply && reply.tool_calls().enumerate().all(is_sound) {
        return reply;
    }
    let parts = reply.parts().iter().cloned().enumerate().filter_map(|(place, part)| match part {
        Part::ToolCall(mut call) => {
            call.id = format!("{}_{place}", if call.id.is_empty() { "call" } else { &call.id });
            if !nests_within(&call.arguments, MAX_NESTING) {
                call.arguments = format!("(arguments nested more than {MAX_NESTING} levels deep)").into();
            }
            Some(Part::ToolCall(call))
        }
        Part::ToolResult(_) => None,
        other => Some(other),
    });
    Message::new(Role::Assistant, parts.collect())
}

fn nests_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| nests_within(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| nests_within(field, levels - 1)),
        _ => true,
    }
}
