//! Who waits for an answer from whom.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{Address, AskError};

/// For each instance that waits, the one that it has asked. It never holds a cycle.
#[derive(Default)]
pub(super) struct WaitGraph(Mutex<HashMap<Address, Address>>);

impl WaitGraph {
    /// Enters a wait, unless it would close a cycle.
    pub(super) fn add(&self, asker: &Address, asked: &Address) -> Result<(), AskError> {
        let mut waits = self.0.lock();
        let chain = || std::iter::successors(Some(asked), |waiter| waits.get(*waiter));
        if chain().any(|waiter| waiter == asker) {
            let cycle = std::iter::once(asker).chain(chain());
            return Err(AskError::Cycle(cycle.cloned().collect()));
        }
        waits.insert(asker.clone(), asked.clone());
        Ok(())
    }

    pub(super) fn remove(&self, asker: &Address) {
        self.0.lock().remove(asker);
    }
}
