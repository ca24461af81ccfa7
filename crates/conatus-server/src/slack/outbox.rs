//! Bringing Slack up to date with the store. A job reads what is stored and does what is left, so
//! none need be kept: live events only say when to look, and every start looks everywhere.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use conatus_core::event::EventKind;
use conatus_core::{Cancel, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::threads::Place;
use super::{App, text};

const AT_ONCE: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// How long a stopping host waits for Slack. What is left is posted after the next start.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Job {
    /// Learn who the app is, which also shows a bad token early.
    Introduce,
    /// Look at every thread.
    Threads,
    /// Post the answers of this conversation.
    Answers(String),
    /// Look at every approval.
    Approvals,
    /// Post or update the message of this approval.
    Approval(String),
    /// Show words to one person.
    Tell {
        place: Place,
        user: String,
        words: String,
    },
}

pub(super) struct Outbox {
    /// The jobs that have a task, and whether each has been asked for again since it last began.
    jobs: Mutex<HashMap<Job, bool>>,
    tasks: Mutex<JoinSet<()>>,
    slots: Semaphore,
    closing: Cancel,
}

impl Outbox {
    pub(super) fn new() -> Self {
        let (jobs, tasks) = Default::default();
        Self {
            jobs,
            tasks,
            slots: Semaphore::new(AT_ONCE),
            closing: Cancel::new(),
        }
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        timeout(GRACE, async { while tasks.join_next().await.is_some() {} })
            .await
            .ok();
        tasks.shutdown().await;
    }

    /// Sleeps, and says whether the outbox is still open.
    async fn pause(&self, time: Duration) -> bool {
        tokio::select! {
            () = sleep(time) => true,
            _ = self.closing.cancelled() => false,
        }
    }
}

impl Job {
    /// How soon it is done again unasked. The approvals of plain agents have no events.
    fn period(&self, in_cluster: bool) -> Option<Duration> {
        match self {
            // The worker that owed an answer may have died, and no start may follow.
            Self::Threads if in_cluster => Some(Duration::from_mins(10)),
            Self::Threads => Some(Duration::from_hours(24)),
            Self::Approvals => Some(Duration::from_secs(15)),
            _ => None,
        }
    }
}

impl App {
    pub(super) fn open_outbox(self: &Arc<Self>) {
        let weak = Arc::downgrade(self);
        self.host.records().observe(move |summary, event| {
            let job = match &event.kind {
                EventKind::TurnEnded { .. } if Place::may_hold(&summary.id) => {
                    Job::Answers(summary.id.clone())
                }
                EventKind::ApprovalRequested { approval, .. } => Job::Approval(approval.id.clone()),
                EventKind::ApprovalDecided { approval_id, .. } => {
                    Job::Approval(approval_id.clone())
                }
                _ => return,
            };
            weak.upgrade().inspect(|app| app.request(job));
        });
        for job in [Job::Introduce, Job::Approvals, Job::Threads] {
            self.request(job);
        }
    }

    /// Has a job begin after this call. One job never runs beside itself.
    pub(super) fn request(self: &Arc<Self>, job: Job) {
        let mut tasks = self.outbox.tasks.lock();
        if self.outbox.closing.reason().is_none()
            && self.outbox.jobs.lock().insert(job.clone(), true).is_none()
        {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(self.clone().persist(job));
        }
    }

    async fn persist(self: Arc<Self>, job: Job) {
        let mut backoff = Duration::from_millis(500);
        loop {
            let slot = self.outbox.slots.acquire().await;
            self.outbox.jobs.lock().insert(job.clone(), false);
            let done = self.attempt(&job).await;
            drop(slot);
            let pause = match (done, job.period(self.host.records().is_shared())) {
                (Err(error), _) => {
                    backoff = (backoff * 2).min(LONGEST_PAUSE);
                    tracing::error!(%error, ?job, "Slack is not up to date; trying again in {backoff:?}");
                    backoff
                }
                (Ok(()), Some(period)) => period,
                (Ok(()), None) => {
                    let mut jobs = self.outbox.jobs.lock();
                    if jobs.get(&job) == Some(&true) {
                        continue;
                    }
                    jobs.remove(&job);
                    return;
                }
            };
            if !self.outbox.pause(pause).await {
                return;
            }
        }
    }

    async fn attempt(self: &Arc<Self>, job: &Job) -> Result {
        let token = &self.settings.bot_token;
        match job {
            Job::Threads => return self.review_threads().await,
            Job::Answers(conversation) => {
                return self
                    .alone(conversation, self.post_answers(conversation))
                    .await;
            }
            Job::Approvals => return self.review_approvals().await,
            Job::Approval(id) => return self.alone(id, self.show_approval(id)).await,
            Job::Introduce => match self.client.read(token, "auth.test", &[]).await {
                Ok(answer) => {
                    if let Some(user) = super::id(&answer["user_id"]) {
                        let _ = self.user.set(user.into());
                    }
                }
                Err(error) => tracing::error!(%error, "Slack's bot token could not be checked"),
            },
            Job::Tell { place, user, words } => {
                let mut message = place.message(&text::escape(words));
                message["user"] = user.as_str().into();
                if let Err(error) = self
                    .client
                    .write(token, "chat.postEphemeral", &message)
                    .await
                {
                    tracing::warn!(%error, user, "a person was not told why their button did nothing");
                }
            }
        }
        Ok(())
    }
}
