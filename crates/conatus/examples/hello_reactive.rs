//! A reactive agent, and a runner of your own: a stand-in for an HTTP server.

use std::time::Duration;

use conatus::engine::{Feed, Reactive, Runner};
use conatus::{Agent, Context, Host, HostBuilder, Percept, Result};

struct MockHttp {
    period: Duration,
    requests: u64,
}

impl Runner for MockHttp {
    async fn run(&mut self, feed: &Feed) -> Result {
        let mut arrivals = tokio::time::interval(self.period);
        while feed.until_stopping(arrivals.tick()).await.is_some() {
            self.requests += 1;
            feed.send(Percept::new("http", format!("request {}", self.requests)))
                .await;
        }
        Ok(())
    }
}

struct Responder;

impl Agent for Responder {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        cx.trace(format!(
            "{}: {}",
            percept.topic(),
            percept.payload::<String>()?
        ));
        Ok(())
    }
}

pub(crate) fn add(host: &mut HostBuilder, period: Duration) {
    let engine = host.engine("reactive", Reactive::broadcast());
    host.runner(
        engine,
        MockHttp {
            period,
            requests: 0,
        },
    );
    host.agent("hello-reactive", || Responder).attach(engine);
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host, Duration::from_millis(1500));
    host.run().await?;
    Ok(())
}
