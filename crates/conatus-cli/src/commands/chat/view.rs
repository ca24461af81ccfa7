//! A turn as it happens. Answers go to standard output, and all else to standard error.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use conatus::event::{Event, EventKind};
use conatus::model::Finish;
use conatus::{Approval, Signal, Signals, StopReason, TurnResult, Update};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::card::card;
use crate::data::{Data, pending_approvals};
use crate::failure::{Failure, Result};
use crate::session::{Session, Watch};
use crate::story;
use crate::terminal::{self, Typing, aside, note, one_line, quoted};

/// The characters of an argument list or a result that are shown.
const SHOWN: usize = 300;
/// How long nothing happens before a terminal shows what is awaited, and before anything else is
/// told so once.
const QUIET: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

pub(crate) struct View {
    as_json: bool,
    data: Data,
    /// The questions of running calls that have been shown.
    questions: Vec<String>,
    /// The options with which another command finds this project and its data.
    place: String,
    /// Whether a token says who decides.
    has_people: bool,
    typing: Typing,
    /// The text of the last reply, if it was typed out whole.
    typed: Option<String>,
    /// The specialists at work, by conversation.
    specialists: HashMap<Arc<str>, Arc<str>>,
    /// The model that each conversation has last asked.
    asked: HashMap<Arc<str>, Arc<str>>,
    awaited: Option<String>,
    since: Instant,
    is_interrupted: bool,
    is_terminated: bool,
}

impl View {
    pub(crate) fn new(session: &Session, as_json: bool) -> Self {
        let file = session.project.path();
        let folder = session.data.folder();
        let mut place = String::new();
        if file != std::path::Path::new(crate::project::FILE_NAME) {
            place += &format!(" --project {}", quoted(file));
        }
        if folder != file.with_file_name(".conatus") {
            place += &format!(" --data {}", quoted(folder));
        }
        if let Some(model) = session.project.replaced_model() {
            place += &format!(" --model {}", quoted(model.as_ref()));
        }
        Self {
            as_json,
            data: session.data.clone(),
            questions: Vec::new(),
            place,
            has_people: session.project.has_people(),
            typing: Typing::new(!as_json),
            typed: None,
            specialists: HashMap::new(),
            asked: HashMap::new(),
            awaited: None,
            since: Instant::now(),
            is_interrupted: false,
            is_terminated: false,
        }
    }

    /// Whether a signal has asked the whole command to end.
    pub(crate) fn is_terminated(&self) -> bool {
        self.is_terminated
    }

    /// Shows a turn until it stops. A signal cancels it, and a second one stops waiting for that.
    pub(crate) async fn attend(
        &mut self,
        turn: impl Future<Output = Result<TurnResult>>,
        watch: &Watch,
        mut updates: UnboundedReceiver<Update>,
        signals: &mut Signals,
    ) -> Result<TurnResult> {
        self.is_interrupted = false;
        self.typed = None;
        let mut turn = pin!(turn);
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        let mut looks = tokio::time::interval(Duration::from_secs(1));
        let result = loop {
            tokio::select! {
                result = &mut turn => break result,
                Some(update) = updates.recv() => self.show(update),
                _ = ticks.tick() => self.show_waiting(),
                _ = looks.tick(), if !self.asked.is_empty() => drop(self.show_questions().await),
                signal = signals.next() => {
                    self.is_terminated |= signal == Signal::Terminate;
                    terminal::status("Cancelling…");
                    if std::mem::replace(&mut self.is_interrupted, true) {
                        break Err(Failure::INTERRUPTED);
                    }
                    watch.cancel.cancel();
                }
            }
        };
        while let Ok(update) = updates.try_recv() {
            self.show(update);
        }
        self.wait_for(None);
        self.typing.end();
        self.specialists.clear();
        self.asked.clear();
        result
    }

    /// Shows the questions that the turn's calls ask in a host while they run. The turn does not
    /// pause for those, and no event tells of them.
    async fn show_questions(&mut self) -> Result {
        if self.data.host()?.is_none() {
            return Ok(());
        }
        for asked in pending_approvals(&self.data.read()?).await? {
            let conversation = asked.conversation.as_deref().unwrap_or_default();
            if asked.is_asked_by_running_call()
                && self.asked.contains_key(conversation)
                && !self.questions.contains(&asked.id)
            {
                self.wait_for(None);
                note(card(&asked));
                self.explain_deciding(&asked);
                self.questions.push(asked.id);
            }
        }
        Ok(())
    }

    /// Prints how a turn came out, and fails unless it answered or waits for a person.
    pub(crate) fn conclude(&mut self, result: &TurnResult) -> Result {
        if self.as_json {
            terminal::print_json(result)?;
        } else if let Some(answer) = result
            .answer
            .as_ref()
            .filter(|answer| self.typed.as_ref() != Some(answer))
        {
            terminal::print(answer.trim_end_matches('\n'))?;
        }
        if let Some(report) = result
            .report
            .as_ref()
            .filter(|report| self.typed.as_ref() != Some(report))
        {
            note(format!(
                "The model reports what it found and did:\n{}",
                report.trim_end()
            ));
        }
        match result.stop_reason {
            StopReason::FinalAnswer => {}
            StopReason::AwaitingApproval => {
                aside(format!(
                    "The turn is awaiting_approval, in the conversation {}.",
                    result.conversation
                ));
                for approval in &result.approvals {
                    note(card(approval));
                    self.explain_deciding(approval);
                }
            }
            StopReason::Cancelled => note("The turn was cancelled."),
            reason => {
                let cause = match &result.error {
                    Some(error) => format!(": {error}"),
                    None => String::new(),
                };
                note(format!(
                    "error: the turn ended without an answer ({reason}){cause}"
                ));
            }
        }
        match result.stop_reason {
            _ if self.is_interrupted => Err(Failure::INTERRUPTED),
            StopReason::FinalAnswer | StopReason::AwaitingApproval => Ok(()),
            _ => Err(Failure::Exit(1)),
        }
    }

    pub(crate) fn explain_deciding(&self, approval: &Approval) {
        let Approval { id, approvers, .. } = approval;
        let by = if approvers.is_empty() || self.has_people {
            ""
        } else {
            " --by NAME"
        };
        let how = if self.has_people {
            ", with your token in CONATUS_TOKEN"
        } else {
            ""
        };
        let place = &self.place;
        let agree = match approval.question {
            Some(_) => format!("answer {id} ANSWER"),
            None => format!("approve {id}"),
        };
        note(format!(
            "To decide{how}:\n  conatus approvals {agree}{by}{place}\n  conatus approvals deny {id}{by}{place}"
        ));
    }

    fn show(&mut self, update: Update) {
        match update {
            Update::Text { conversation, text }
                if !self.specialists.contains_key(&conversation) =>
            {
                if self.typing.is_live() {
                    self.wait_for(self.awaited.clone());
                }
                self.typing.add(&text);
            }
            Update::Discard { conversation } if !self.specialists.contains_key(&conversation) => {
                self.wait_for(self.awaited.clone());
                self.typing.discard();
            }
            Update::Event(event) => self.show_event(&event),
            _ => {}
        }
    }

    fn show_event(&mut self, event: &Event) {
        self.wait_for(None);
        let specialist = self
            .specialists
            .get(&event.conversation)
            .map(|name| format!("  {name} "));
        let who = specialist.as_deref().unwrap_or_default();
        match &event.redacted().kind {
            EventKind::ModelRequestStarted { model, .. } => {
                self.asked.insert(event.conversation.clone(), model.clone());
                self.wait_for(Some(model.to_string()));
            }
            EventKind::ToolCallStarted { tool, .. } => self.wait_for(Some(tool.clone())),
            EventKind::DelegationStarted {
                agent,
                delegated_to,
                ..
            } => {
                self.specialists
                    .insert(delegated_to.as_str().into(), agent.as_str().into());
            }
            EventKind::ModelResponseReceived {
                message,
                finish,
                model,
                ..
            } => {
                let text = message.text();
                let streamed = self.typing.end();
                self.typed = (streamed == text).then(|| text.clone());
                if let (Some(model), Some(asked)) = (model, self.asked.get(&event.conversation))
                    && model != asked
                {
                    aside(format!("{who}{model} answers in place of {asked}."));
                }
                let is_aside = message.tool_calls().next().is_some()
                    || matches!(finish, Finish::Length | Finish::ContentFilter);
                if is_aside && self.typed.is_none() && !text.trim().is_empty() {
                    aside(format!("{who}{}", one_line(&text, SHOWN)));
                }
                for call in message.tool_calls() {
                    aside(format!("{who}→ {}", story::call(call, SHOWN)));
                }
            }
            EventKind::ReplyRejected { .. } => aside(story::tell(event, SHOWN)),
            EventKind::ViewSummarised(summary) => aside(format!("{who}{summary}")),
            EventKind::ModelAwaited { .. }
            | EventKind::ReportRequested { .. }
            | EventKind::ViewOmitted(_) => {
                aside(format!("{who}{}", story::tell(event, SHOWN)));
            }
            EventKind::MessageQueued(_) => {
                aside("The message is queued behind a turn that has not ended.")
            }
            kind if kind.call_end().is_some() => {
                aside(format!("{who}← {}", story::tell(event, SHOWN)))
            }
            _ => {}
        }
    }

    /// Notes a sign of life, and what is awaited from now on.
    fn wait_for(&mut self, awaited: Option<String>) {
        terminal::clear_status();
        self.awaited = awaited;
        self.since = Instant::now();
    }

    fn show_waiting(&mut self) {
        let is_rich = terminal::is_rich();
        let quiet = self.since.elapsed();
        let Some(awaited) = self
            .awaited
            .as_deref()
            .filter(|_| quiet >= QUIET[usize::from(!is_rich)])
        else {
            return;
        };
        if !is_rich {
            note(format!("Waiting for {awaited}…"));
            self.awaited = None;
        } else {
            terminal::status(&format!(
                "Waiting for {}… {} s",
                one_line(awaited, 40),
                quiet.as_secs()
            ));
        }
    }
}
