//! Hosts as the workers of a cluster, which is simulated here. `conatus-restate` runs `together` on
//! a real one.

mod behaviour;
mod consuming;
mod dispatch;
mod losing_workers;
mod migrating;
mod simulated;
mod together;

use conatus_core::{Host, HostBuilder};

use self::dispatch::Dispatch as ClusterOfOne;

/// Runs `scenario` on two workers, each of which `wire` has set up.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn on_two_workers(
    wire: impl Fn(&mut HostBuilder, usize),
    scenario: impl AsyncFnOnce([Host; 2]),
) {
    let cluster = simulated::Simulated::default();
    let clock = crate::behaviour::support::clock();
    let start = |number| {
        let mut host = Host::builder();
        wire(host.cluster(cluster.member()).clock(clock), number);
        host.start()
    };
    let (one, other) = tokio::try_join!(start(0), start(1)).unwrap();
    scenario([one, other]).await;
}
