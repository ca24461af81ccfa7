//! An agent with nobody there.

mod account;
mod admission;
mod backlog;
mod batching;
mod brakes;
mod queueing;
mod week;

use conatus_core::engine::Filter;
use conatus_core::store::MemoryStore;
use conatus_core::{Assistant, Host, testing};

/// A host on a store in memory, with `assistant` as `ops`.
async fn host_on(filter: impl Into<Filter>, assistant: Assistant) -> Host {
    let mut host = testing::builder(1);
    host.store(MemoryStore::new());
    host.assistant(assistant.named("ops")).on(filter);
    host.start().await.unwrap()
}

async fn host(assistant: Assistant) -> Host {
    host_on("*", assistant).await
}
