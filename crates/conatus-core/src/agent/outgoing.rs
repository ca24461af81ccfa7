//! A send that waits for its handler to succeed.

use std::time::Duration;

use crate::Result;
use crate::kernel::{DIRECT, Item, Mailboxes, Place};
use crate::record::TimerRow;
use crate::store::{Batch, StoreError};

/// A send that leaves when its handler succeeds.
pub(crate) struct Outgoing {
    pub(crate) place: Place,
    /// There is none once a stored timer has taken the percept over.
    pub(crate) item: Option<Item>,
    pub(crate) delay: Option<Duration>,
}

impl Outgoing {
    /// Makes it a stored percept, or a stored timer, of `batch`.
    pub(super) fn write(
        &mut self,
        mailboxes: &dyn Mailboxes,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let kernel = mailboxes.kernel();
        let to = self.place.instance.address();
        let Some(Item { percept, .. }) = self.item.take() else {
            return Ok(());
        };
        let Some(delay) = self.delay else {
            let row = kernel.inbox_row(to, percept, DIRECT);
            self.item = Some(mailboxes.write(row, None, batch)?);
            return Ok(());
        };
        let due = kernel.records.clock().after(delay);
        TimerRow::sending_bounded(due, to.clone(), percept)?.set(&kernel.records.new_id(), batch)
    }
}
