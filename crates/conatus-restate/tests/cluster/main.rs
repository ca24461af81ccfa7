//! The suites that the core runs in memory, on a real Restate server. `scripts/test-cluster` runs
//! this.

#[path = "../../../conatus-core/tests/it/behaviour/mod.rs"]
#[allow(
    dead_code,
    reason = "the core's other tests use the rest of its helpers"
)]
mod behaviour;
mod corner;
#[allow(dead_code, reason = "the command's tests use the rest")]
mod rig;
mod storing;
#[path = "../../../conatus-core/tests/it/cluster/together.rs"]
mod together;

use std::sync::{Arc, LazyLock};

use conatus_core::store::Store;
use conatus_core::{Host, HostBuilder};
use conatus_restate::Restate;
use rig::Rig;
use tokio::runtime::Runtime;

async fn two_workers(rig: &Arc<Rig>, wire: impl Fn(&mut HostBuilder, usize)) -> [Host; 2] {
    let start = |number: u16| {
        let restate = Restate::new(&rig.url())
            .unwrap()
            .listen(rig.worker(number).parse().unwrap());
        let mut host = Host::builder();
        wire(
            host.cluster(restate.identity_key(&rig.key).unwrap()),
            number.into(),
        );
        host.start()
    };
    let registering = rig.clone();
    let registered = tokio::task::spawn_blocking(move || registering.register(None));
    let (one, other, registered) = tokio::join!(start(0), start(1), registered);
    registered.unwrap();
    [one.unwrap(), other.unwrap()]
}

/// Runs `scenario` on the two workers of a new cluster, each of which `wire` has set up.
#[tokio::main]
async fn on_two_workers(
    wire: impl Fn(&mut HostBuilder, usize),
    scenario: impl AsyncFnOnce([Host; 2]),
) {
    let rig = Arc::new(Rig::new());
    scenario(two_workers(&rig, wire).await).await;
}

/// An empty store for the behaviour suite. They are all corners of one cluster, whose workers run
/// in real time.
fn store() -> Arc<dyn Store> {
    static CLUSTER: LazyLock<(Restate, Runtime, Arc<Rig>, [Host; 2])> = LazyLock::new(|| {
        let runtime = Runtime::new().unwrap();
        let rig = Arc::new(Rig::new());
        let start = || runtime.block_on(two_workers(&rig, |_, _| {}));
        let hosts = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
        let _real_time = runtime.enter();
        (Restate::new(&rig.url()).unwrap(), runtime, rig, hosts)
    });
    Arc::new(corner::Corner::of(&CLUSTER.0))
}
