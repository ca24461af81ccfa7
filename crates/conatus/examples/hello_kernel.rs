//! All the other examples in one host: three engines, two workers and a time-slice aware scheduler.
//! It prints the address of its dashboard, which is at port 6060.

#![allow(
    dead_code,
    reason = "each of the other examples has a `main` of its own"
)]

#[path = "hello_aware.rs"]
pub(crate) mod hello_aware;
#[path = "hello_loop.rs"]
pub(crate) mod hello_loop;
#[path = "hello_mape.rs"]
pub(crate) mod hello_mape;
#[path = "hello_reactive.rs"]
pub(crate) mod hello_reactive;
#[path = "hello_slack.rs"]
pub(crate) mod hello_slack;
#[path = "hello_society.rs"]
pub(crate) mod hello_society;
#[path = "hello_tools.rs"]
pub(crate) mod hello_tools;

use std::time::Duration;

use conatus::engine::{Loop, Timer};
use conatus::policy::{self, Policies, TimeSlice};
use conatus::server::{Server, Token};
use conatus::{Host, HostBuilder, Result};

/// `beat` is the period of the ticks, and the other sources keep pace with it.
pub(crate) fn add(host: &mut HostBuilder, beat: Duration) {
    host.workers(2)
        .scheduling(TimeSlice::default())
        .policies(Policies::new().retry(policy::backoff(2)));

    let ticks = host.engine("loop", Loop::default());
    host.runner(ticks, Timer::every(beat));
    hello_loop::add(host).attach(ticks);
    hello_mape::add(host).attach(ticks);
    hello_tools::add(host).attach(ticks);
    hello_aware::add(host).attach(ticks);
    hello_society::add(host).attach(ticks);

    hello_reactive::add(host, beat * 3 / 2);
    hello_slack::add(host, beat * 2);
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let listener = Server::new(Token::generate()?).bind("127.0.0.1:6060")?;
    println!("Dashboard: {}", listener.sign_in_url());
    let mut host = Host::builder();
    add(&mut host, Duration::from_secs(1));
    host.service(listener);
    host.run().await?;
    Ok(())
}
