//! A thermostat as a MAPE-K loop: Monitor, Analyze, Plan and Execute, over its Knowledge.

use std::time::Duration;

use conatus::{Context, Host, HostBuilder, Mape, MapeK, Registration, Result};

const TARGET: f64 = 22.5;

struct Thermostat;

#[derive(Debug)]
enum Need {
    Cool,
    Heat,
}

impl MapeK for Thermostat {
    type Observation = f64;
    type Analysis = Need;
    type Plan = &'static str;

    async fn monitor(&mut self, cx: &mut Context) -> Result<f64> {
        work(cx).await?;
        let celsius = f64::from(cx.random().u8(200..=250)) / 10.0;
        cx.trace(format!("monitor: {celsius} °C"));
        Ok(celsius)
    }

    async fn analyze(&mut self, celsius: f64, cx: &mut Context) -> Result<Need> {
        work(cx).await?;
        let need = if celsius > TARGET {
            Need::Cool
        } else {
            Need::Heat
        };
        cx.trace(format!("analyze: {need:?}"));
        Ok(need)
    }

    async fn plan(&mut self, need: Need, cx: &mut Context) -> Result<&'static str> {
        work(cx).await?;
        let device = match need {
            Need::Cool => "fan",
            Need::Heat => "heater",
        };
        cx.trace(format!("plan: run the {device}"));
        Ok(device)
    }

    async fn execute(&mut self, device: &'static str, cx: &mut Context) -> Result {
        work(cx).await?;
        let running = cx.knowledge().get::<String>("running")?;
        let verb = if running.as_deref() == Some(device) {
            "keep"
        } else {
            "switch to"
        };
        cx.trace(format!("execute: {verb} the {device}"));
        cx.knowledge().set("running", device);
        Ok(())
    }
}

async fn work(cx: &mut Context) -> Result {
    let time = Duration::from_millis(cx.random().u64(100..=500));
    cx.sleep(time).await
}

pub(crate) fn add(host: &mut HostBuilder) -> &mut Registration {
    host.agent("hello-mape", || Mape(Thermostat))
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host).every(Duration::from_secs(1));
    host.run().await?;
    Ok(())
}
