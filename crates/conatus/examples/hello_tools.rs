//! A plain agent calls a tool through the same pipeline as an assistant: schema, policies, metrics.

use std::time::Duration;

use conatus::tool::{Effect, Tool, ToolError};
use conatus::{Agent, Context, Host, HostBuilder, Percept, Registration, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Echo {
    /// What to say back.
    message: String,
}

#[derive(Serialize, Deserialize)]
struct Echoed {
    echoed: String,
}

async fn echo(Echo { message }: Echo) -> Result<Echoed, ToolError> {
    Ok(Echoed { echoed: message })
}

struct Caller;

impl Agent for Caller {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> Result {
        // The call's correlation id is this item's id.
        let message = format!("hello from item {}", cx.item_id());
        match cx.call_tool("echo", Echo { message }).await {
            Ok(Echoed { echoed }) => cx.trace(format!("echoed: {echoed}")),
            Err(error) => match error.downcast_ref::<ToolError>() {
                Some(ToolError { code, .. }) => cx.trace(format!("echo failed: {code:?}")),
                None => return Err(error),
            },
        }
        let pause = Duration::from_millis(cx.random().u64(200..=500));
        cx.sleep(pause).await
    }
}

pub(crate) fn add(host: &mut HostBuilder) -> &mut Registration {
    host.tool(Tool::new("echo", "Say a message back.", echo).effect(Effect::Pure));
    host.agent("hello-tools", || Caller)
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host).every(Duration::from_secs(1));
    host.run().await?;
    Ok(())
}
