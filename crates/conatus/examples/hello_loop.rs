//! An agent on a timer. About one tick in three fails, and the kernel tries it again.

use std::time::Duration;

use conatus::{Agent, Context, Error, Host, HostBuilder, Percept, Registration, Result};

struct Greeter;

impl Agent for Greeter {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> Result {
        // A failed attempt's changes to knowledge are undone, so the retry gets the same number.
        let greeting = cx.knowledge().get_or_default::<u64>("greetings")? + 1;
        cx.knowledge().set("greetings", greeting);
        cx.trace(format!("hello number {greeting}"));
        cx.sleep(Duration::from_millis(100)).await?;
        if cx.attempt() == 1 && cx.random().u8(0..3) == 0 {
            return Err(Error::msg("the greeting was lost in the wind"));
        }
        Ok(())
    }
}

pub(crate) fn add(host: &mut HostBuilder) -> &mut Registration {
    host.agent("hello-loop", || Greeter)
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host).every(Duration::from_secs(1));
    host.run().await?;
    Ok(())
}
