//! Sending to other agents, and asking them.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::kernel::{DIRECT, Instance, Item, Kernel, Origin, Reservation};
use crate::percept::Shared;
use crate::record::Timer;
use crate::record::inbox::encode_bounded;
use crate::store::{Batch, StoreError};
use crate::{Address, AgentRef, Context, Percept, Refused, Result, SendError, ValueError};

/// Where to send: made from an agent's name, an [`Address`] or an [`AgentRef`].
///
/// Sent to a keyed agent's bare name, a percept goes to the instance for its own key.
#[derive(Clone, Copy)]
pub struct Target<'a>(Place<'a>);

#[derive(Clone, Copy)]
enum Place<'a> {
    Name(&'a str, Option<&'a str>),
    Handle(&'a AgentRef),
}

impl<'a> From<&'a str> for Target<'a> {
    fn from(agent: &'a str) -> Self {
        Self(Place::Name(agent, None))
    }
}

impl<'a> From<&'a Address> for Target<'a> {
    fn from(address: &'a Address) -> Self {
        Self(Place::Name(address.agent(), address.key()))
    }
}

impl<'a> From<&'a AgentRef> for Target<'a> {
    fn from(agent: &'a AgentRef) -> Self {
        Self(Place::Handle(agent))
    }
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn resolve(
        self,
        kernel: &Arc<Kernel>,
        percept: &Percept,
    ) -> Result<Cow<'a, Arc<Instance>>, Refused> {
        match self.0 {
            Place::Handle(agent) if !Arc::ptr_eq(&agent.kernel, kernel) => {
                Err(Refused::Invalid("the handle is another host's"))
            }
            Place::Handle(agent) if agent.address().key().is_some() => {
                Ok(Cow::Borrowed(&agent.instance))
            }
            Place::Handle(agent) if !kernel.agent_of(&agent.instance).definition.keyed => {
                Ok(Cow::Borrowed(&agent.instance))
            }
            Place::Handle(agent) => kernel
                .routed(agent.address().agent(), None, percept)
                .map(Cow::Owned),
            Place::Name(agent, key) => kernel.routed(agent, key, percept).map(Cow::Owned),
        }
    }
}

/// An ask got no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// The question was not taken, or the host stopped before it was answered.
    #[error("the question was not answered: {0}")]
    Refused(#[from] Refused),
    /// The question could not be stored.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The agent did not get to the end of it, for this reason.
    #[error("the agent did not answer: {0}")]
    Failed(String),
    /// The time ran out. The agent may still handle the question.
    #[error("there was no answer within {0:?}")]
    Timeout(Duration),
    /// Each of these agents waits for the next, so none could go on.
    #[error("the question would close a cycle: {}", .0.iter().map(Address::to_string).collect::<Vec<_>>().join(" → "))]
    Cycle(Vec<Address>),
    /// The answer is of another type.
    #[error(transparent)]
    Type(#[from] ValueError),
}

/// A send that leaves when its handler succeeds.
pub(super) struct Outgoing {
    place: Reservation,
    percept: Percept,
    delay: Option<Duration>,
    /// Once it is written to the store: the item to queue, or none if a stored timer or a cluster
    /// will.
    written: Option<Option<Box<Item>>>,
}

impl Outgoing {
    pub(super) fn write(&mut self, kernel: &Kernel, batch: &mut Batch) -> Result<(), StoreError> {
        let to = &self.place.instance;
        let percept = self.percept.clone();
        self.written = Some(match self.delay {
            None => kernel
                .write_inbox_row(kernel.inbox_row(&to.address, percept, DIRECT, None), batch)?
                .map(Box::new),
            Some(delay) => {
                // It must fit the inbox when it falls due.
                encode_bounded(&[&percept])?;
                let due = kernel.records.clock().after(delay);
                let to = to.address.clone();
                Timer::sending(due, to, percept).set(&kernel.records.new_id(), batch)?;
                None
            }
        });
        Ok(())
    }

    /// Lets it go, and returns its receiver if that must now be scheduled.
    #[inline]
    pub(super) fn post(self, kernel: &Arc<Kernel>) -> Option<Arc<Instance>> {
        match (self.written, self.delay) {
            (None, None) => {
                return kernel.fill_quietly(self.place, Item::new(self.percept, DIRECT));
            }
            (Some(Some(item)), _) => return kernel.fill_quietly(self.place, *item),
            (None, Some(delay)) => {
                kernel.delay(self.place.instance, Item::new(self.percept, DIRECT), delay)
            }
            (Some(None), _) => kernel.release(&self.place),
        }
        None
    }

    pub(super) fn withdraw(self, kernel: &Kernel) {
        kernel.release(&self.place);
    }
}

impl Context {
    /// Sends a percept when this handler succeeds, so once, however often it is tried. It never
    /// waits: without room the percept comes back now.
    ///
    /// If the percept being handled is a stored one, so is what it sends.
    #[inline]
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
        self.reply = Some(Shared::new(answer));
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
        let kernel = self.kernel.clone();
        let to = to.into();
        let slot = self.slot(&format!("ask:{}", percept.topic()), (to.name(), &percept))?;
        if let Some(answer) = self.recorded(&slot) {
            return answer;
        }
        let to = to.resolve(&kernel, &percept).map_err(AskError::from)?;
        let (reply, answer) = oneshot::channel();
        self.correlate(&mut percept);
        let waiting = if kernel.records.is_shared() {
            Either::Left(
                match kernel
                    .post_question(&self.instance.address, &to, percept, reply)
                    .await
                {
                    Err(AskError::Store(error)) => return Err(self.interrupt(error.into())),
                    other => other?,
                },
            )
        } else {
            let waiting = Waiting::begin(&kernel, self.address(), &to.address)?;
            let item = Item::new(percept, DIRECT).replying(Some(reply));
            kernel
                .try_send(&to, item, Origin::Handler)
                .map_err(|error| AskError::from(error.reason))?;
            Either::Right(waiting)
        };
        let cancel = self.cancellation();
        let answer: T = tokio::select! {
            biased;
            answer = tokio::time::timeout(limit, await_answer(answer)) => answer.unwrap_or(Err(AskError::Timeout(limit)))?,
            _ = cancel.cancelled() => return Err(AskError::Failed("the asker was cancelled".into()).into()),
        };
        drop(waiting);
        self.record_value(&slot, &answer, Batch::default()).await?;
        Ok(answer)
    }

    #[inline(always)]
    fn enclose(
        &mut self,
        to: Target<'_>,
        mut percept: Percept,
        delay: Option<Duration>,
    ) -> Result<(), SendError> {
        let place = to
            .resolve(&self.kernel, &percept)
            .and_then(|to| self.kernel.reserve(&to, &percept, self.sends_are_stored()));
        match place {
            Ok(place) => {
                self.correlate(&mut percept);
                self.outbox.push(Outgoing {
                    place,
                    percept,
                    delay,
                    written: None,
                });
                Ok(())
            }
            Err(reason) => Err(SendError { reason, percept }),
        }
    }

    #[inline]
    fn correlate(&self, percept: &mut Percept) {
        if let Some(correlation) = self
            .correlation
            .as_ref()
            .filter(|_| percept.correlation().is_none())
        {
            *percept = percept.clone().with_correlation(correlation);
        }
    }
}

impl<'a> Target<'a> {
    fn name(self) -> (&'a str, Option<&'a str>) {
        match self.0 {
            Place::Name(agent, key) => (agent, key),
            Place::Handle(agent) => (agent.address().agent(), agent.address().key()),
        }
    }
}

pub(super) async fn await_answer<T: DeserializeOwned + Clone + 'static>(
    answer: oneshot::Receiver<Result<Shared, AskError>>,
) -> Result<T, AskError> {
    Ok(answer
        .await
        .map_err(|_| AskError::Failed("the question was dropped".into()))??
        .read()?)
}

/// An entry in the graph of who waits for whom.
struct Waiting<'a>(&'a Kernel, Address);

impl<'a> Waiting<'a> {
    fn begin(kernel: &'a Kernel, asker: &Address, asked: &Address) -> Result<Self, AskError> {
        let mut asks = kernel.asks.lock();
        // The graph never holds a cycle, so this walk ends.
        let chain = || std::iter::successors(Some(asked), |waiter| asks.get(*waiter));
        if chain().any(|waiter| waiter == asker) {
            return Err(AskError::Cycle(
                [asker].into_iter().chain(chain()).cloned().collect(),
            ));
        }
        asks.insert(asker.clone(), asked.clone());
        Ok(Self(kernel, asker.clone()))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.asks.lock().remove(&self.1);
    }
}
