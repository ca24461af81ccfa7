//! The step that asks the model: admission, budget, fallbacks, and the wait when no model can
//! answer.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use jiff::civil::Date;
use tracing::Instrument;

use super::driver::Driver;
use super::replies::{is_empty, storable, without_calls};
use crate::clock::{elapsed, later};
use crate::event::{EventKind, StopReason, redacted_text};
use crate::model::{
    self, AdmissionPoint, Delta, FailureKind, Model, ModelError, NotAdmitted, OnDelta, Permit,
    Priority, Reply, Settings, ToolChoice, Usage,
};
use crate::record::{Estimate, LONGEST_MODEL_WAIT, ModelWaitKey, ModelWaitRow, Reservation};
use crate::store::StoreError;
use crate::turn::{ModelWait, TurnEnd};

/// How often a request queues again after a refusal for the rate, before that counts as a failure.
const MOST_REFUSALS: u32 = 5;

const SOONEST_RETRY: Duration = Duration::from_secs(1);
const LATEST_RETRY: Duration = Duration::from_secs(15);

/// One model of an assistant, and the way to it.
pub(crate) struct Route {
    pub(super) model: Arc<dyn Model>,
    pub(crate) name: Arc<str>,
    pub(crate) admission: AdmissionPoint,
}

impl Route {
    /// The routes to `model`, or to those that it stands for, in the order in which they are tried.
    pub(super) fn all_of(model: &Arc<dyn Model>) -> Vec<Self> {
        if !model.alternatives().is_empty() {
            return model.alternatives().iter().flat_map(Self::all_of).collect();
        }
        let admission = model.admission().cloned().unwrap_or_default();
        vec![Self {
            model: model.clone(),
            name: model.name().into(),
            admission,
        }]
    }
}

/// One round's tries at getting a reply.
struct Tries {
    /// The day that is charged, if tokens are counted.
    day: Option<Date>,
    /// Whether the request's start is recorded only with its reply. A wait of hours would otherwise
    /// fill the record.
    is_silent: bool,
    refusals: u32,
    /// The tokens of replies that were empty.
    wasted: Usage,
}

/// What came of one try.
enum Tried {
    /// A reply or the turn's end is recorded, or the turn was told to stop.
    Settled,
    Crowded,
    Failed(ModelError),
    /// It was one request too many, and may queue again.
    Refused(ModelError),
}

impl Driver<'_> {
    /// Asks the model for one reply. If the turn has to wait in the store for that, this gives the
    /// wait.
    pub(super) async fn ask(&mut self) -> Result<Option<ModelWait>, StoreError> {
        let is_counted = self.handle.records.keeps_rows() || !self.budgets().is_empty();
        let day = is_counted.then(|| self.handle.records.today());
        if let Some(day) = day
            && let Some(spent) = Box::pin(self.spent_budget(day)).await?
        {
            return self.give_up(StopReason::Budget, spent).map(|()| None);
        }
        let is_silent = self.model_wait().is_some();
        if !is_silent {
            self.record_request(self.handle.records.clock().now())?;
        }
        self.journal.flush().await?;

        let mut tries = Tries {
            day,
            is_silent,
            refusals: 0,
            wasted: Usage::default(),
        };
        let routes = &*self.member.config.routes;
        loop {
            let mut errors = Vec::new();
            let mut may_queue_again = false;
            for (place, route) in routes.iter().enumerate() {
                let is_last = place + 1 == routes.len();
                if !is_last && let Some(error) = route.admission.reason_to_avoid(self.priority()) {
                    errors.push(error);
                    continue;
                }
                match self.try_route(route, is_last, &mut tries).await? {
                    Tried::Settled => return Ok(None),
                    Tried::Crowded => return self.await_model(None, tries.wasted),
                    Tried::Failed(error) => errors.push(error),
                    Tried::Refused(error) => {
                        may_queue_again = true;
                        errors.push(error);
                    }
                }
            }
            if may_queue_again {
                tries.refusals += 1;
                continue;
            }
            let error = ModelError::of_all(errors);
            if error.kind == FailureKind::Request || !self.scope.may_wait {
                return self
                    .give_up(StopReason::Failed, error.message)
                    .map(|()| None);
            }
            return self.await_model(Some(error.message), tries.wasted);
        }
    }

    async fn try_route(
        &mut self,
        route: &Route,
        is_last: bool,
        tries: &mut Tries,
    ) -> Result<Tried, StoreError> {
        let (permit, reservation) = match self.admit(route, tries.day).await? {
            Ok(admitted) => admitted,
            Err(tried) => return Ok(tried),
        };
        let is_paced = permit.has_company() && tries.refusals < MOST_REFUSALS;
        let began = tries.is_silent.then(|| self.handle.records.clock().now());
        let mut reply = match self.request(route, is_paced).await {
            None => return Ok(Tried::Settled),
            Some(Ok(reply)) => reply,
            Some(Err(error)) => {
                if permit.failed(&error, is_paced) {
                    return Ok(Tried::Refused(error));
                }
                if !is_last {
                    tracing::warn!(model = &*route.name, error = %redacted_text(&error), "a model failed");
                }
                return Ok(Tried::Failed(error));
            }
        };
        permit.served();
        if reply.usage.total() == 0 {
            // A server that counts nothing must not make a budget endless.
            reply.usage = Usage::new(
                self.model_request().estimated_tokens(),
                reply.message.estimated_tokens(),
            );
        }
        self.charge(tries.day, reply.usage, reservation);
        if is_empty(&reply) && !self.is_reporting() && (self.scope.may_wait || !is_last) {
            tries.wasted += reply.usage;
            let publish = self.journal.text_publisher();
            publish(Delta::Discard);
            self.journal.flush().await?;
            return Ok(Tried::Failed(ModelError::retryable(format!(
                "{}: the model's reply was empty",
                route.name
            ))));
        }
        if let Some(began) = began {
            self.record_request(began)?;
        }
        reply.usage += tries.wasted;
        self.receive(reply, route).map(|()| Tried::Settled)
    }

    /// Waits for a slot at the model, and then for room in the budgets.
    async fn admit(
        &mut self,
        route: &Route,
        day: Option<Date>,
    ) -> Result<Result<(Permit, Option<Reservation>), Tried>, StoreError> {
        let entered = {
            let request = self.model_request();
            let entering = pin!(
                route
                    .admission
                    .enter(self.priority(), || request.estimated_tokens())
            );
            self.scope.stop.or(entering).await
        };
        let permit = match entered {
            Some(Ok(permit)) => permit,
            Some(Err(NotAdmitted::Down(error))) => return Ok(Err(Tried::Failed(error))),
            Some(Err(NotAdmitted::Crowded)) => return Ok(Err(Tried::Crowded)),
            None => return Ok(Err(Tried::Settled)),
        };
        let budgets = self.budgets();
        let Some(day) = day.filter(|_| !budgets.is_empty()) else {
            return Ok(Ok((permit, None)));
        };
        let output_cap = self.member.config.settings.max_output_tokens;
        let estimate = Estimate {
            input: self.model_request().estimated_tokens(),
            output_cap,
        };
        let reserved = self
            .scope
            .stop
            .or(Box::pin(
                self.handle.records.reserve_tokens(&budgets, day, estimate),
            ))
            .await;
        match reserved.transpose()? {
            Some(Ok(reservation)) => Ok(Ok((permit, Some(reservation)))),
            Some(Err(spent)) => self
                .give_up(StopReason::Budget, spent)
                .map(|()| Err(Tried::Settled)),
            None => Ok(Err(Tried::Settled)),
        }
    }

    /// A person's message goes ahead until it has met an outage. From then on it takes its turn as
    /// a probe.
    fn priority(&self) -> Priority {
        let is_awaited =
            self.scope.caller_waits || (self.scope.is_for_person && self.model_wait().is_none());
        if is_awaited || !self.scope.may_wait {
            Priority::Caller
        } else {
            Priority::Stored
        }
    }

    /// Leaves the turn open as rows, unless it has waited for a day.
    fn await_model(
        &mut self,
        error: Option<String>,
        wasted: Usage,
    ) -> Result<Option<ModelWait>, StoreError> {
        let has_news = self
            .model_wait()
            .is_none_or(|wait| wait.error.is_none() && error.is_some());
        if has_news || wasted.total() > 0 || self.has_clock_gone_back() {
            self.record_progress(EventKind::ModelAwaited {
                error: error.clone(),
                usage: wasted,
            })?;
        }
        let now = self.handle.records.clock().now();
        let since = self.model_wait().map_or(now, |wait| wait.since);
        let waited = elapsed(since, now);
        if waited >= LONGEST_MODEL_WAIT {
            let cause = error.as_deref().unwrap_or("it was busy with other work");
            return self
                .give_up(
                    StopReason::Failed,
                    format!("the model gave no reply for a day: {cause}"),
                )
                .map(|()| None);
        }
        // Tries that cost tokens become ever rarer.
        let latest = if wasted.total() > 0 {
            LONGEST_MODEL_WAIT
        } else {
            LATEST_RETRY
        };
        let pause = if error.is_some() {
            (waited / 10).clamp(SOONEST_RETRY, latest)
        } else {
            Duration::ZERO
        };
        let row = ModelWaitRow {
            root: self.waiting(),
            written_at: now,
            not_before: later(now, pause),
        };
        let key = ModelWaitKey {
            agent: &self.member.config.name,
            since,
            conversation: &self.handle.id,
        };
        key.write(&row, &mut self.journal.rows)?;
        Ok(Some(ModelWait { since, error }))
    }

    fn model_wait(&self) -> Option<&ModelWait> {
        self.journal.machine.turn.as_ref()?.model_wait.as_ref()
    }

    fn has_clock_gone_back(&self) -> bool {
        self.model_wait().is_some_and(|wait| {
            crate::clock::is_ahead(wait.since, self.handle.records.clock().now())
        })
    }

    fn is_reporting(&self) -> bool {
        self.journal
            .machine
            .turn
            .as_ref()
            .is_some_and(|turn| turn.limit_reached.is_some())
    }

    /// Ends the turn without an answer. If all that it lacks is its report, it ends for the limit
    /// that it had reached.
    fn give_up(&mut self, reason: StopReason, error: String) -> Result<(), StoreError> {
        let ending = match self
            .journal
            .machine
            .turn
            .as_ref()
            .and_then(|turn| turn.limit_reached.as_ref())
        {
            Some(limit) => TurnEnd::new(StopReason::MaxRounds, limit),
            None => TurnEnd::new(reason, error),
        };
        self.journal.close(&ending)
    }

    fn record_request(&mut self, at: Timestamp) -> Result<(), StoreError> {
        // Each turn states its setup, because retention may remove all turns before it.
        let machine = &self.journal.machine;
        let opens_turn = machine.turn.as_ref().is_some_and(|turn| turn.round == 0);
        let today = self.member.setup(&self.catalog);
        let setup = (opens_turn || machine.setup.as_ref() != Some(&today)).then_some(today);
        self.journal.record_at(
            at,
            EventKind::ModelRequestStarted {
                model: self.member.model_name.clone(),
                setup,
            },
        )
    }

    fn model_request(&self) -> model::Request<'_> {
        model::Request {
            instructions: self.member.config.instructions.as_deref(),
            messages: &self.journal.machine.history,
            tools: if self.is_reporting() {
                &[]
            } else {
                self.catalog.specs()
            },
            settings: &self.member.config.settings,
            paced: false,
        }
    }

    /// The model's reply, unless the turn is told to stop first.
    async fn request(&mut self, route: &Route, paced: bool) -> Option<Result<Reply, ModelError>> {
        if self.scope.stop.reason().is_some() {
            return None;
        }
        let settings = self.settings();
        let request = self
            .model_request()
            .settings(settings.as_deref().unwrap_or(&self.member.config.settings));
        let mut publisher = self
            .journal
            .is_followed()
            .then(|| self.journal.text_publisher());
        let mut on_delta = publisher.as_mut().map(|publish| publish as OnDelta<'_>);
        let span = tracing::info_span!("model", name = &*route.name);
        let reply = model::attempt(
            &*route.model,
            model::Request { paced, ..request },
            &mut on_delta,
        );
        let reply = pin!(AssertUnwindSafe(reply).catch_unwind().instrument(span));
        let reply = self.scope.stop.or(reply).await?;
        Some(reply.unwrap_or_else(|_| Err(ModelError::new("the model's client panicked"))))
    }

    /// This request's settings, where they differ from the assistant's.
    fn settings(&self) -> Option<Box<Settings>> {
        let usual = &self.member.config.settings;
        if self.is_reporting() {
            return Some(Box::new(Settings {
                output: None,
                tool_choice: None,
                ..usual.clone()
            }));
        }
        // A call that is forced in every round would leave no round for the answer.
        let release = matches!(
            usual.tool_choice,
            Some(ToolChoice::Required | ToolChoice::Tool(_))
        ) && self
            .journal
            .machine
            .turn
            .as_ref()
            .is_some_and(|turn| turn.round > 1);
        (release || self.form.is_some()).then(|| {
            let output = self
                .form
                .as_ref()
                .map(|form| model::Output::Schema(form.schema.clone()));
            Box::new(
                Settings {
                    output,
                    tool_choice: release.then_some(ToolChoice::Auto),
                    ..Settings::new()
                }
                .or(usual),
            )
        })
    }

    fn receive(&mut self, reply: Reply, route: &Route) -> Result<(), StoreError> {
        let Reply {
            message,
            finish,
            usage,
            cut_call,
            model,
        } = reply;
        let message = if self.is_reporting() {
            without_calls(&message)
        } else {
            storable(message)
        };
        let tools = message
            .tool_calls()
            .filter_map(|call| self.catalog.get(&call.name));
        let redact = tools
            .flat_map(|tool| tool.redacted_paths())
            .cloned()
            .collect();
        let model = model.or_else(|| Some(route.name.clone()));
        self.record_progress(EventKind::ModelResponseReceived {
            message,
            finish,
            usage,
            model,
            cut_call,
            redact,
        })
    }
}
