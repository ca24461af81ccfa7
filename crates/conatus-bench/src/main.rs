//! Measures Conatus through its public API, with default settings. It runs on Linux.
//!
//! `conatus-bench WORKLOAD key=value...` prints one line of JSON, and fails if the work gave a
//! wrong result. Every workload takes `threads`, the number of scheduler threads (2 by default).

mod adder;
mod ageing;
mod commit;
mod faults;
mod kernel;
mod measure;
mod program;
#[cfg(feature = "service")]
mod service;
mod startup;
mod turn;

use std::process::exit;

use measure::{Args, Result};
use tokio::runtime::Builder;

async fn run(args: Args) -> Result {
    match args.workload.as_str() {
        "ageing" => ageing::run(&args).await,
        "commit" => commit::run(&args).await,
        "fanout" => kernel::fanout(&args).await,
        "pingpong" => kernel::pingpong(&args).await,
        "idle" => kernel::idle(&args).await,
        "flood" => kernel::flood(&args).await,
        "turn" => turn::turn(&args).await,
        "durable" => turn::durable(&args).await,
        "thread" => turn::thread(&args).await,
        "hosted" => turn::hosted(&args).await,
        "fill" => startup::fill(&args).await,
        "startup" => startup::startup(&args).await,
        "program" => program::run(&args).await,
        "stress" => faults::stress(&args).await,
        "crash" => faults::crash(&args).await,
        #[cfg(feature = "service")]
        _ => service::run(&args).await,
        #[cfg(not(feature = "service"))]
        other => Err(format!("without the feature `service`, there is no `{other}`").into()),
    }
}

fn start() -> Result {
    let args = Args::parse(std::env::args().skip(1))?;
    let runtime = match args.get("threads", 2)? {
        0 => return Err("threads must be at least 1".into()),
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()?,
    };
    // As a task, so that it runs on the scheduler's threads and on no other.
    runtime.block_on(runtime.spawn(run(args)))??;
    // Taking the runtime down is part of no workload.
    exit(0)
}

fn main() {
    if let Err(error) = start() {
        eprintln!("conatus-bench: {error}");
        exit(1);
    }
}
