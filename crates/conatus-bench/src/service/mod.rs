//! The workloads that need a server or a cluster.

mod backtest;
mod cluster;
mod search;
mod served;
mod webhooks;

use crate::measure::{Args, Result};

pub(crate) async fn run(args: &Args) -> Result {
    match args.workload.as_str() {
        "backtest" => backtest::run(args).await,
        "past-calls" => backtest::fill(args).await,
        "backlog" => cluster::backlog::run(args).await,
        "cluster" => cluster::run(args).await,
        "cluster-worker" => cluster::worker::run(args).await,
        "served" => served::run(args).await,
        "search" => search::run(args).await,
        "webhooks" => webhooks::run(args).await,
        "webhook-host" => webhooks::host(args).await,
        other => Err(format!("there is no workload `{other}`").into()),
    }
}
