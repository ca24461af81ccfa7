//! The bound on the programs that run at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Eight turns with a full round of calls each. Their pipes take a quarter of the usual limit of
/// 1,024 open files.
pub(in crate::tool) const DEFAULT_PROGRAMS: u16 = 64;

/// The right to run one program. Dropping it lets the next one start.
pub(in crate::tool) type ProgramPlace = OwnedSemaphorePermit;

/// Places for programs, which are given out in the order of asking.
pub(in crate::tool) struct ProgramRoom {
    places: Arc<Semaphore>,
    size: u16,
}

impl ProgramRoom {
    pub(in crate::tool) fn new(size: u16) -> Arc<Self> {
        Arc::new(Self {
            places: Arc::new(Semaphore::new(size.into())),
            size,
        })
    }

    /// Takes `count` places in one step, or all that there are. The semaphore is never closed, so
    /// this is `Some`.
    pub(in crate::tool) async fn take(&self, count: usize) -> Option<ProgramPlace> {
        let count = u16::try_from(count).unwrap_or(u16::MAX).min(self.size);
        self.places
            .clone()
            .acquire_many_owned(count.into())
            .await
            .ok()
    }
}
