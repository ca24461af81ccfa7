//! Jobs in memory that are due at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::kernel::Kernel;

pub(super) struct Alarms<Job> {
    queue: Mutex<AlarmQueue<Job>>,
    /// Notified when a job becomes the earliest.
    sooner: Notify,
}

struct AlarmQueue<Job> {
    /// By when each is due, and then by its number, which keeps equal ones in order.
    jobs: BTreeMap<(u64, u64), Job>,
    ever_set: u64,
}

impl<Job> Alarms<Job> {
    pub(super) fn new() -> Self {
        Self {
            queue: Mutex::new(AlarmQueue {
                jobs: BTreeMap::new(),
                ever_set: 0,
            }),
            sooner: Notify::new(),
        }
    }

    /// `due` is a time of [`Kernel::now`].
    pub(super) fn set(&self, due: u64, job: Job) {
        let mut queue = self.queue.lock();
        if queue.earliest().is_none_or(|earliest| due < earliest) {
            self.sooner.notify_one();
        }
        queue.ever_set += 1;
        let key = (due, queue.ever_set);
        queue.jobs.insert(key, job);
    }

    /// Waits for the next job that is due. Only one task may call this.
    pub(super) async fn next(&self, kernel: &Kernel) -> Job {
        loop {
            let wait = {
                let mut queue = self.queue.lock();
                let wait = queue.earliest().map(|due| due.saturating_sub(kernel.now()));
                if wait == Some(0)
                    && let Some((_, job)) = queue.jobs.pop_first()
                {
                    return job;
                }
                wait
            };
            // A job that was set since the lock was released has left a permit here.
            let sooner = self.sooner.notified();
            match wait {
                Some(wait) => {
                    let _ = tokio::time::timeout(Duration::from_nanos(wait), sooner).await;
                }
                None => sooner.await,
            }
        }
    }

    /// Takes out every job, due or not.
    pub(super) fn take_all(&self) -> impl Iterator<Item = Job> + use<Job> {
        std::mem::take(&mut self.queue.lock().jobs).into_values()
    }
}

impl<Job> AlarmQueue<Job> {
    fn earliest(&self) -> Option<u64> {
        self.jobs.first_key_value().map(|((due, _), _)| *due)
    }
}
