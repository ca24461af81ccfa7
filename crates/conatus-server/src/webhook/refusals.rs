//! Telling the operator that a webhook refuses its sender, as after a secret has been changed on one
//! side. Some senders never try again, so nothing else would show that their events are lost.

use std::sync::{Arc, Weak};
use std::time::Duration;

use conatus_core::{Host, Problem, Timestamp};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Fewer refusals in a row than this may be a stray request.
const IN_A_ROW: u64 = 3;
/// The problem ends this long after the latest refusal, if no delivery has ended it.
const LASTS: Duration = Duration::from_hours(1);
/// The status forgets a problem that is not reported again.
const BETWEEN_REPORTS: Duration = Duration::from_secs(3);

/// The requests that one webhook has refused for their credentials since it last took one.
#[derive(Default)]
pub(super) struct Refusals(Mutex<Option<Arc<Mutex<Run>>>>);

struct Run {
    count: u64,
    since: Timestamp,
    latest: Instant,
}

impl Refusals {
    pub(super) fn end(&self) {
        *self.0.lock() = None;
    }

    /// Only the first of a run is logged, since anybody can send such requests.
    pub(super) fn add(&self, webhook: &str, cause: &str, host: &Host) {
        let mut current = self.0.lock();
        current.take_if(|run| run.lock().latest.elapsed() >= LASTS);
        let shared = current.get_or_insert_with(|| {
            tracing::warn!(webhook, cause, "a webhook has refused a request");
            Arc::new(Mutex::new(Run {
                count: 0,
                since: host.records().clock().now(),
                latest: Instant::now(),
            }))
        });
        let mut run = shared.lock();
        run.count += 1;
        run.latest = Instant::now();
        if run.count == IN_A_ROW {
            tokio::spawn(report(Arc::downgrade(shared), webhook.into(), host.clone()));
        }
    }
}

/// Keeps the problem in the status until the run or its webhook is gone.
async fn report(run: Weak<Mutex<Run>>, webhook: String, host: Host) {
    while let Some(problem) = run.upgrade().and_then(|run| run.lock().problem(&webhook)) {
        let subject = format!("webhook/{webhook}");
        host.records().note_trouble(&subject, problem);
        tokio::select! {
            () = host.stopping() => break,
            () = sleep(BETWEEN_REPORTS) => {}
        }
    }
}

impl Run {
    fn problem(&self, webhook: &str) -> Option<Problem> {
        let message = format!(
            "The webhook `{webhook}` has refused its last {} requests. Check that its sender has the same secret",
            self.count
        );
        (self.latest.elapsed() < LASTS).then(|| Problem::new("webhook", message, self.since))
    }
}
