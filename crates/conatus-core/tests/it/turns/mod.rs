//! Assistants and their turns. The tests under `durable` reach a store only through [`store`].

mod answering;
mod cancelling;
mod delegating;
mod durable;
mod following;
mod importing;
mod replaying;
mod support;

/// An empty store.
fn store() -> std::sync::Arc<dyn conatus_core::store::Store> {
    std::sync::Arc::new(conatus_core::store::MemoryStore::new())
}
