//! A handle to an instance whose mailbox is rows.

use parking_lot::Mutex;

use crate::kernel::{Instance, Registered};
use crate::{Address, Cancel};

/// Handles to one address share nothing. The one that is being served has the attempt's signal.
pub(super) struct ClusterInstance {
    pub(super) address: Address,
    pub(super) agent: usize,
    cancel: Mutex<Option<Cancel>>,
}

impl ClusterInstance {
    pub(super) fn new(agent: &Registered, key: Option<&str>) -> Self {
        Self {
            address: Address {
                agent: agent.definition.name.clone(),
                key: key.map(Into::into),
            },
            agent: agent.index,
            cancel: Mutex::default(),
        }
    }

    /// Gives the next attempt a signal of its own.
    pub(super) fn end_attempt(&self) {
        *self.cancel.lock() = None;
    }
}

impl Instance for ClusterInstance {
    fn address(&self) -> &Address {
        &self.address
    }

    fn agent(&self) -> usize {
        self.agent
    }

    fn cancellation(&self) -> Cancel {
        self.cancel.lock().get_or_insert_default().clone()
    }
}
