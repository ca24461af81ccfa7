//! The parts of the behaviour suite that run a host, once more with that host as the worker of a
//! cluster. Every percept then comes to its handler through a wake request and a claim.
//!
//! `conatus-postgres` runs it too, with its own `ClusterOfOne`.

#![allow(
    clippy::duplicate_mod,
    dead_code,
    unused_imports,
    reason = "the same tests are built for a second kind of host, without the users of their helpers"
)]

/// Leaves out a test that needs percepts to wait in memory.
macro_rules! with_queues {
    ($test:item) => {};
}

#[path = "../../behaviour/consuming.rs"]
mod consuming;
#[path = "../../behaviour/deciding.rs"]
mod deciding;
#[path = "../../behaviour/disk.rs"]
mod disk;
#[path = "../../behaviour/gate.rs"]
mod gate;
#[path = "../../behaviour/hosting.rs"]
mod hosting;
#[path = "../../behaviour/plain_agents.rs"]
mod plain_agents;
#[path = "../../behaviour/reloading.rs"]
mod reloading;
#[path = "../../behaviour/steady.rs"]
mod steady;
#[path = "../../behaviour/transacting.rs"]
mod transacting;
#[path = "../../behaviour/verifying.rs"]
mod verifying;
#[path = "../../behaviour/waiting.rs"]
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use conatus_core::store::Store;
use conatus_core::{Host, HostBuilder};

use crate::behaviour::{provider, support};

// What a cluster does differently, as `docs/cluster.md` says.
const FATAL_DEATHS: usize = 7;
const UNSERVED: Duration = Duration::from_secs(601);
const TAKEOVER: Duration = Duration::from_secs(41);
const HAS_QUEUES: bool = false;

/// A cluster takes no seed.
fn host_on(store: impl Store, _seed: Option<u64>) -> HostBuilder {
    let mut host = Host::builder();
    host.cluster(super::ClusterOfOne::on(store));
    host
}

fn store() -> Arc<dyn Store> {
    Arc::new(steady::Steady(crate::store()))
}
