//! The store and its workers on a real server. `scripts/test-postgres` runs this.

#[path = "../../../conatus-core/tests/it/behaviour/mod.rs"]
#[allow(
    dead_code,
    reason = "the core's other tests use the rest of its helpers"
)]
mod behaviour;
mod connecting;
#[path = "../../../conatus-core/tests/it/cluster/behaviour/mod.rs"]
mod dispatched;
mod limits;
mod losing_workers;
mod paused;
mod relay;
mod storing;
mod support;
#[path = "../../../conatus-core/tests/it/cluster/together.rs"]
mod together;

use std::sync::Arc;

use conatus_core::store::Store;
use conatus_core::{Host, HostBuilder};

use crate::paused::PausedCluster as ClusterOfOne;
use crate::support::Schema;

/// Runs `scenario` on the two workers of a new schema, each of which `wire` has set up.
#[tokio::main]
async fn on_two_workers(
    wire: impl Fn(&mut HostBuilder, usize),
    scenario: impl AsyncFnOnce([Host; 2]),
) {
    let schema = Schema::new();
    let start = |number| {
        let mut host = Host::builder();
        wire(host.cluster(schema.open()), number);
        host.start()
    };
    let (one, other) = tokio::try_join!(start(0), start(1)).unwrap();
    scenario([one.clone(), other.clone()]).await;
    tokio::join!(one.stop(), other.stop());
}

/// An empty store for the behaviour suite.
fn store() -> Arc<dyn Store> {
    Arc::new(support::Lent::new())
}
