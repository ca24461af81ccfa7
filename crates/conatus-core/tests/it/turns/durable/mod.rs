//! What must hold on every store. These tests need only `store` and `support` from the module above.

mod approving;
mod hosting;
mod keeping;
mod recovering;
mod steady;

use std::sync::Arc;

use conatus_core::store::Store;

use super::support;

fn store() -> Arc<dyn Store> {
    Arc::new(steady::Steady(super::store()))
}
