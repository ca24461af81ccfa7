//! Counts a call's steps, and looks at the clock every few thousand of them.

use std::cell::Cell;

use super::{Outcome, stop};
use crate::limits::{Deadline, Limit};

const STEPS_BETWEEN_CHECKS: u64 = 4096;
/// Copying or searching this many bytes is one step.
const BYTES_PER_STEP: usize = 64;

#[derive(Default)]
pub(crate) struct Meter {
    /// Steps until the next check. It goes below zero when one operation does much work.
    fuel: Cell<i64>,
    /// Steps allowed beyond those.
    reserve: Cell<u64>,
    deadline: Deadline,
}

impl Meter {
    pub(crate) fn new(steps: u64, deadline: Deadline) -> Self {
        let fuel = steps.min(STEPS_BETWEEN_CHECKS);
        Self {
            fuel: Cell::new(fuel as i64),
            reserve: Cell::new(steps - fuel),
            deadline,
        }
    }

    #[inline]
    pub(crate) fn spend(&self, steps: usize) -> Outcome<()> {
        self.fuel
            .set(self.fuel.get().saturating_sub_unsigned(steps as u64));
        if self.fuel.get() < 0 {
            self.refuel()
        } else {
            Ok(())
        }
    }

    pub(crate) fn spend_on_bytes(&self, bytes: usize) -> Outcome<()> {
        self.spend(bytes / BYTES_PER_STEP)
    }

    /// For after work of unknown length.
    pub(crate) fn check_clock(&self) -> Outcome<()> {
        if self.deadline.has_passed() {
            stop(Limit::Time)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn refuel(&self) -> Outcome<()> {
        let Some(left) = self.reserve.get().checked_add_signed(self.fuel.get()) else {
            return stop(Limit::Steps);
        };
        let fuel = left.min(STEPS_BETWEEN_CHECKS);
        self.fuel.set(fuel as i64);
        self.reserve.set(left - fuel);
        self.check_clock()
    }
}
