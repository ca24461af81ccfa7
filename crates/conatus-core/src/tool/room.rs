//! The bound on the programs that run at once.

use std::num::NonZeroU16;
use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Prepared, Tools};

/// Eight turns with a full round of calls each. Their pipes take a quarter of the usual limit of
/// 1,024 open files.
const DEFAULT_PROGRAMS: u16 = 64;

/// The right to run one program. Dropping it lets the next one start.
pub(super) type ProgramPlace = OwnedSemaphorePermit;

/// Places for programs, which are given out in the order of asking.
pub(super) struct ProgramRoom {
    places: Arc<Semaphore>,
    size: u16,
}

impl ProgramRoom {
    fn new(size: u16) -> Arc<Self> {
        Arc::new(Self {
            places: Arc::new(Semaphore::new(size.into())),
            size,
        })
    }

    /// Takes `count` places in one step, or all that there are. The semaphore is never closed, so
    /// this is `Some`.
    pub(super) async fn take(&self, count: usize) -> Option<ProgramPlace> {
        let count = u16::try_from(count).unwrap_or(u16::MAX).min(self.size);
        self.places
            .clone()
            .acquire_many_owned(count.into())
            .await
            .ok()
    }
}

impl Tools {
    /// Sets how many calls of this registry's [program tools](super::Tool::program) run at once.
    /// The others wait, and their timeouts begin when they start.
    ///
    /// The registries on which this is not set share one bound of 64. Set it before the first call:
    /// programs that are running or waiting already do not count toward the new bound.
    pub fn set_max_programs(&self, programs: NonZeroU16) {
        *self.0.room.lock() = Some(ProgramRoom::new(programs.get()));
    }

    pub(super) fn room(&self) -> Arc<ProgramRoom> {
        static SHARED: LazyLock<Arc<ProgramRoom>> =
            LazyLock::new(|| ProgramRoom::new(DEFAULT_PROGRAMS));
        self.0.room.lock().as_ref().unwrap_or(&SHARED).clone()
    }
}

impl Prepared {
    /// Waits until a program may start, and keeps that place for [`run`](Self::run), which
    /// otherwise does the waiting. For any other kind of tool it returns at once. Dropping the
    /// future, or the call, gives the place up.
    ///
    /// Do not wait for one call while you hold another that has its place and is not running:
    /// callers who do so can take every place and wait for each other for ever. Use
    /// [`wait_for_room_together`](Self::wait_for_room_together).
    pub async fn wait_for_room(&mut self) {
        Self::wait_for_room_together(vec![self]).await;
    }

    /// Like [`wait_for_room`](Self::wait_for_room), for calls that will run together. They get
    /// their places in one step. If they are more than the bound, the last of them wait in
    /// [`run`](Self::run).
    pub async fn wait_for_room_together(mut calls: Vec<&mut Self>) {
        calls.retain(|call| call.place.is_none() && call.tool().is_program());
        let Some(first) = calls.first() else { return };
        let room = first.bound.binding.tools.room();
        calls.retain(|call| Arc::ptr_eq(&call.bound.binding.tools.room(), &room));
        let Some(mut places) = room.take(calls.len()).await else {
            return;
        };
        for call in calls {
            call.place = places.split(1);
        }
    }
}
