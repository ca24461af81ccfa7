//! A store under simulated time, whose process can be killed at a chosen write and whose disk can
//! fill.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use conatus_core::event::Event;
use conatus_core::store::{Batch, Scan, Store, StoreError, Table};
use conatus_core::{BoxFuture, Cancel, Clock, HostBuilder, Timestamp, testing};

#[derive(Clone)]
pub(crate) struct Disk(Arc<State>);

struct State {
    store: Arc<dyn Store>,
    /// Write boundaries that are left until the kill. Each commit has one before it and one after.
    fuse: AtomicUsize,
    killed: Mutex<Cancel>,
    full: AtomicBool,
    /// The time at which the next life begins, and its seed.
    next: Mutex<(Timestamp, u64)>,
}

impl Disk {
    pub(crate) fn new() -> Self {
        let fuse = usize::MAX.into();
        let next = Mutex::new((Timestamp::constant(1_900_000_000, 0), 0));
        Self(Arc::new(State {
            store: crate::store(),
            fuse,
            killed: Mutex::default(),
            full: false.into(),
            next,
        }))
    }

    /// Runs one life of a process on this disk. When `life` returns or is killed, everything in
    /// memory is gone.
    pub(crate) fn life<T>(&self, life: impl AsyncFnOnce(HostBuilder) -> T) -> Option<T> {
        let (start, seed) = *self.0.next.lock().unwrap();
        let killed = Cancel::new();
        *self.0.killed.lock().unwrap() = killed.clone();
        let result = testing::simulate(seed, async |_| {
            let clock = Clock::starting_at(start);
            let mut host = super::host_on(self.clone(), Some(seed));
            host.clock(clock);
            let result = tokio::select! {
                biased;
                _ = killed.cancelled() => None,
                result = life(host) => Some(result),
            };
            // Destructors run when the runtime is dropped. A killed process writes nothing.
            self.kill();
            *self.0.next.lock().unwrap() =
                (clock.after(std::time::Duration::from_secs(1)), seed + 1);
            result
        });
        self.0.fuse.store(usize::MAX, SeqCst);
        result
    }

    pub(crate) fn kill(&self) {
        self.0.killed.lock().unwrap().cancel();
    }

    pub(crate) fn is_killed(&self) -> bool {
        self.0.killed.lock().unwrap().reason().is_some()
    }

    /// Kills the next life at this write boundary, from 0.
    pub(crate) fn kill_at(&self, boundary: usize) {
        self.0.fuse.store(boundary, SeqCst);
    }

    pub(crate) fn set_full(&self, full: bool) {
        self.0.full.store(full, SeqCst);
    }

    fn cross_boundary(&self) -> bool {
        if self.0.fuse.fetch_sub(1, SeqCst) == 0 {
            self.kill();
        }
        !self.is_killed()
    }
}

/// Waits without letting the runtime go idle, since a paused clock would jump ahead while the
/// store's threads work.
fn at_once<'a, T: Send + 'a>(mut future: BoxFuture<'_, T>) -> BoxFuture<'a, T> {
    let mut task = std::task::Context::from_waker(std::task::Waker::noop());
    loop {
        match std::pin::pin!(tokio::task::coop::unconstrained(&mut future)).poll(&mut task) {
            std::task::Poll::Ready(output) => return Box::pin(std::future::ready(output)),
            std::task::Poll::Pending => std::thread::sleep(std::time::Duration::from_micros(20)),
        }
    }
}

impl Store for Disk {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        if self.0.full.load(SeqCst) {
            return Box::pin(async { Err(StoreError::Failed("the disk is full".into())) });
        }
        let committed = self
            .cross_boundary()
            .then(|| at_once(self.0.store.commit(batch)));
        committed
            .filter(|_| self.cross_boundary())
            .unwrap_or_else(|| Box::pin(std::future::pending()))
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        at_once(self.0.store.get(table, key))
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        at_once(self.0.store.scan(table, scan))
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        at_once(self.0.store.events(id, after, limit))
    }
}
