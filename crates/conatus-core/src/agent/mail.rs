//! Sending to other agents, and asking them.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::agent_ref::await_answer;
use super::outgoing::Outgoing;
use crate::kernel::{DIRECT, Item, Mailboxes, Offer, Sender};
use crate::percept::SharedValue;
use crate::store::Batch;
use crate::{Address, AskError, Context, Percept, Result, SendError, Target};

impl Context {
    /// Sends a percept when this handler succeeds, so once, however often it is tried. It never
    /// waits: without room the percept comes back now.
    ///
    /// If the percept being handled is a stored one, so is what it sends.
    pub fn send<'a>(
        &mut self,
        to: impl Into<Target<'a>>,
        percept: Percept,
    ) -> Result<(), SendError> {
        self.enclose(to.into(), percept, None)
    }

    /// Like [`send`](Self::send), and the percept arrives `delay` after this handler succeeds.
    pub fn send_after<'a>(
        &mut self,
        delay: Duration,
        to: impl Into<Target<'a>>,
        percept: Percept,
    ) -> Result<(), SendError> {
        self.enclose(to.into(), percept, Some(delay))
    }

    /// Sets the answer to the percept, in case it was asked. It is given when this handler
    /// succeeds.
    pub fn reply(&mut self, answer: impl Serialize + Send + Sync + 'static) {
        self.reply = Some(SharedValue::new(answer));
    }

    /// Sends a percept at once, and waits up to `limit` for its handler's [`reply`](Self::reply).
    /// This is a step.
    ///
    /// This agent handles nothing else meanwhile, so a question that would make agents wait for
    /// each other fails at once. The error holds an [`AskError`].
    pub async fn ask<'a, T>(
        &mut self,
        to: impl Into<Target<'a>>,
        mut percept: Percept,
        limit: Duration,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Clone + 'static,
    {
        let mailboxes = self.mailboxes.clone();
        let to = to.into();
        let slot = self.slot(&format!("ask:{}", percept.topic()), (to.name(), &percept))?;
        if let Some(answer) = self.recorded(&slot) {
            return answer;
        }
        let to = to.resolve(&mailboxes, &percept).map_err(AskError::from)?;
        let (reply, answer) = oneshot::channel();
        self.correlate(&mut percept);
        let waiting = Asking {
            mailboxes: &*mailboxes,
            asker: self.address().clone(),
        };
        match mailboxes.ask(&waiting.asker, &to, percept, reply).await {
            Err(AskError::Store(error)) => return Err(self.interrupt(error.into())),
            asked => asked?,
        }
        let cancel = self.cancellation();
        let answer: SharedValue = tokio::select! {
            biased;
            answer = tokio::time::timeout(limit, await_answer(answer)) => answer.unwrap_or(Err(AskError::Timeout(limit)))?,
            _ = cancel.cancelled() => return Err(AskError::Failed("the asker was cancelled".into()).into()),
        };
        drop(waiting);
        let answer: T = answer.read().map_err(AskError::from)?;
        self.record_value(&slot, &answer, Batch::default()).await?;
        Ok(answer)
    }

    fn enclose(
        &mut self,
        to: Target<'_>,
        mut percept: Percept,
        delay: Option<Duration>,
    ) -> Result<(), SendError> {
        let offer = Offer {
            percept: &percept,
            engine: DIRECT,
            sender: Sender::Handler,
            stored: self.sends_are_stored(),
        };
        let instance = to.resolve(&self.mailboxes, &percept);
        let place = instance.and_then(|to| self.mailboxes.reserve(&to, offer));
        match place {
            Ok(place) => {
                self.correlate(&mut percept);
                self.outbox.push(Outgoing {
                    place,
                    item: Some(Item::new(percept, DIRECT)),
                    delay,
                });
                Ok(())
            }
            Err(reason) => Err(SendError { reason, percept }),
        }
    }

    fn correlate(&self, percept: &mut Percept) {
        if let Some(correlation) = &self.correlation
            && percept.correlation().is_none()
        {
            *percept = percept.clone().with_correlation(correlation);
        }
    }
}

/// Ends a handler's wait for an answer, however that ends.
struct Asking<'a> {
    mailboxes: &'a dyn Mailboxes,
    asker: Address,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.mailboxes.stop_waiting(&self.asker);
    }
}
