//! Topic filters. A stand-in for Slack reports three topics, and the agent perceives the two that
//! it declares.

use std::time::Duration;

use conatus::engine::{self, Reactive};
use conatus::{Agent, Context, Host, HostBuilder, Percept, Result};
use futures_util::{Stream, StreamExt, stream};

const EVENTS: [(&str, &str, &str); 3] = [
    ("slack/message", "U1", "Is the deploy done?"),
    ("slack/reaction", "U2", ":thumbsup:"),
    ("slack/typing", "U1", "…"),
];

fn mock_slack(period: Duration) -> impl Stream<Item = Percept> {
    stream::iter(EVENTS)
        .cycle()
        .then(move |(topic, user, text)| async move {
            tokio::time::sleep(period).await;
            Percept::new(topic, (user, text))
        })
}

struct Listener;

impl Agent for Listener {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let (user, text): (String, String) = percept.payload()?;
        cx.trace(format!("{} from {user}: {text}", percept.topic()));
        Ok(())
    }
}

pub(crate) fn add(host: &mut HostBuilder, period: Duration) {
    let slack = host.engine("slack-reactive", Reactive::filtered());
    host.runner(slack, engine::stream(mock_slack(period)));
    host.agent("hello-slack", || Listener)
        .attach(slack)
        .on("slack/message")
        .on("slack/reaction");
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host, Duration::from_secs(2));
    host.run().await?;
    Ok(())
}
