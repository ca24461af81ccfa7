//! The one way to the society's rows: as recorded steps from a handler, and directly from anywhere
//! else.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Roster, Society, off};
use crate::record::Timer;
use crate::store::{Batch, StoreError};
use crate::{Address, Context, Error, Host, Percept, Records, Result};

pub(super) struct Access<'a> {
    society: Option<Society>,
    records: Records,
    pub(super) actor: Option<Address>,
    cx: Option<&'a mut Context>,
}

/// What one operation works with.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) records: Records,
    pub(super) roster: Arc<Roster>,
    /// In whose name it is made.
    pub(super) actor: Option<Address>,
}

impl<'a> Access<'a> {
    pub(super) fn handler(cx: &'a mut Context) -> Self {
        let society = cx.capability::<Society>().as_deref().cloned();
        Self {
            society,
            records: cx.records().clone(),
            actor: Some(cx.address().clone()),
            cx: Some(cx),
        }
    }

    pub(super) fn host(host: &Host) -> Self {
        // A service may get here before the society's own has started.
        let society = host
            .capability::<Society>()
            .as_deref()
            .cloned()
            .inspect(|society| society.enrol(host));
        Self {
            society,
            records: host.records().clone(),
            actor: None,
            cx: None,
        }
    }

    pub(super) fn tool(society: &Society, actor: Address) -> Result<Self> {
        let records = society
            .0
            .records
            .read()
            .clone()
            .ok_or_else(|| Error::msg("the host is not running"))?;
        Ok(Self {
            society: Some(society.clone()),
            records,
            actor: Some(actor),
            cx: None,
        })
    }

    pub(super) fn scope(&self) -> Result<Scope> {
        let roster = self
            .society
            .as_ref()
            .and_then(|society| society.0.roster.get())
            .ok_or_else(|| off("society"))?;
        Ok(Scope {
            records: self.records.clone(),
            roster: roster.clone(),
            actor: self.actor.clone(),
        })
    }

    pub(super) async fn read<T, F>(
        &mut self,
        name: &str,
        input: Value,
        read: impl FnOnce(Scope) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let read = read(self.scope()?);
        match &mut self.cx {
            Some(cx) => cx
                .step(name, input, read)
                .await
                .map_err(|error| hold_up(cx, error)),
            None => read.await,
        }
    }

    /// Commits the batch that `change` makes for the row `key`. After a conflict `change` is called
    /// again.
    pub(super) async fn write<T, F>(
        &mut self,
        name: &str,
        key: &str,
        input: Value,
        change: impl Fn(Scope) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<(T, Batch)>>,
    {
        let scope = self.scope()?;
        let _turn = self
            .society
            .as_ref()
            .ok_or_else(|| off("society"))?
            .key_lock(key)
            .lock()
            .await;
        if let Some(cx) = &mut self.cx {
            return cx
                .transact(name, (key, input), || change(scope.clone()))
                .await
                .map_err(|error| hold_up(cx, error));
        }
        loop {
            let (value, batch) = change(scope.clone()).await?;
            if batch.writes.is_empty() {
                return Ok(value);
            }
            match self.records.commit(batch).await {
                Err(StoreError::Conflict) => {}
                committed => return Ok(committed.map(|()| value)?),
            }
        }
    }
}

/// A store that fails is not the handler's fault, and must not use up its attempts.
fn hold_up(cx: &mut Context, error: Error) -> Error {
    match error.downcast_ref::<StoreError>() {
        Some(cause) => cx.interrupt(cause.clone().into()),
        None => error,
    }
}

impl Scope {
    /// Stores `percept` for `to` if `batch` commits. Those of one batch, or of batches in turn,
    /// arrive in order.
    pub(super) fn send(&self, to: Address, percept: Percept, batch: &mut Batch) -> Result {
        send_at(
            Timestamp::UNIX_EPOCH,
            &self.records.new_id(),
            to,
            percept,
            batch,
        )
    }
}

/// Stores `percept` for `to` at `due`, unless it is [called off](call_off) before.
pub(super) fn send_at(
    due: Timestamp,
    id: &str,
    to: Address,
    percept: Percept,
    batch: &mut Batch,
) -> Result {
    Ok(Timer::sending(due, to, percept).set(id, batch)?)
}

pub(super) fn call_off(due: Timestamp, id: &str, batch: &mut Batch) {
    batch.delete(crate::record::TIMERS, Timer::key(due, id));
}

/// An address as the end of a row's key. All instances of one agent share the prefix `name/`.
pub(super) fn row_key(address: &Address) -> String {
    match address.key() {
        Some(key) => format!("{}/:{key}", address.agent()),
        None => format!("{}/", address.agent()),
    }
}
