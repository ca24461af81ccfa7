//! What must hold on every store. It reaches one only through `crate::store`, and `conatus-sqlite`
//! runs it too.

mod approving;
pub(crate) mod consuming;
pub(crate) mod disk;
mod gate;
mod hosting;
mod keeping;
mod plain_agents;
pub(crate) mod provider;
mod recovering;
mod steady;
pub(crate) mod support;
mod transacting;
pub(crate) mod waiting;

use std::sync::Arc;

use conatus_core::store::Store;

fn store() -> Arc<dyn Store> {
    Arc::new(steady::Steady(crate::store()))
}
