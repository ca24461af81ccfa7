//! The core, through its public API.

mod behaviour;
mod cluster;
mod kernel;
mod layers;
mod model_chat;
mod model_fit;
mod model_scripts;
mod narrow_model;
mod society_blackboard;
mod society_contracts;
mod society_directory;
mod society_support;
mod society_tools;
mod society_watching;
mod store;
mod tool_arguments;
mod tool_calls;
mod tool_counts;
mod tool_policies;
mod tool_programs;
mod tool_registry;
mod tool_room;
mod tool_secrets;
mod tool_support;
mod turns;
mod unattended;

/// An empty store, for the behaviour suite.
fn store() -> std::sync::Arc<dyn conatus_core::store::Store> {
    std::sync::Arc::new(conatus_core::store::MemoryStore::new())
}
