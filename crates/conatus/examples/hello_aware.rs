//! An agent that looks around: who is in the directory, and what is on the blackboard.

use std::time::Duration;

use conatus::{Agent, Context, Host, HostBuilder, Percept, Registration, Result};

struct Observer;

impl Agent for Observer {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> Result {
        let entries = cx.directory().list(None, 100).await?.items;
        let names: Vec<_> = entries
            .iter()
            .map(|entry| entry.address.to_string())
            .collect();
        cx.trace(format!("agents: {}", names.join(", ")));

        let status = format!("awake at {}", cx.now());
        cx.blackboard().post("hello-aware-status", status).await?;
        let facts = cx.blackboard().list("", None, 100).await?.items;
        cx.trace(format!("facts: {}", facts.len()));
        Ok(())
    }
}

pub(crate) fn add(host: &mut HostBuilder) -> &mut Registration {
    host.society();
    host.agent("hello-aware", || Observer).role("observer")
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host).every(Duration::from_secs(1));
    host.run().await?;
    Ok(())
}
