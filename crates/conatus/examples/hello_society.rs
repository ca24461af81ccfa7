//! Agents working together. A coordinator posts tasks to the blackboard, workers race to claim
//! them, and the coordinator gathers the results.

use std::time::Duration;

use conatus::society::{Change, ChangeKind};
use conatus::{Agent, Context, Host, HostBuilder, Kind, Percept, Registration, Result};

struct Coordinator;

impl Agent for Coordinator {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        if percept.kind() == Kind::Tick {
            let workers = cx.directory().with_role("worker").await?;
            let posted = cx.knowledge().get_or_default::<usize>("posted")?;
            for number in posted + 1..=posted + workers.len() {
                cx.blackboard()
                    .post(&format!("tasks/{number}"), number)
                    .await?;
            }
            cx.knowledge().set("posted", posted + workers.len());
            cx.trace(format!(
                "posted {} tasks, one for each worker",
                workers.len()
            ));
        } else {
            let result: Change = percept.payload()?;
            cx.trace(format!(
                "gathered {} = {}",
                result.key,
                result.read::<u64>()?
            ));
            cx.blackboard().remove(&result.key).await?;
        }
        Ok(())
    }
}

struct Worker;

impl Agent for Worker {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        // If a worker dies with a task, its lease runs out and the others hear of it here.
        let Change { kind, key, .. } = percept.payload()?;
        if kind != ChangeKind::Removed
            && let Some((number, lease)) = cx
                .blackboard()
                .claim::<u64>(&key, Duration::from_secs(30))
                .await?
        {
            cx.trace(format!("claimed {key}"));
            let effort = Duration::from_millis(cx.random().u64(100..=500));
            cx.sleep(effort).await?;
            cx.blackboard()
                .post(&format!("squares/{number}"), number * number)
                .await?;
            cx.blackboard().complete(&lease).await?;
        }
        Ok(())
    }
}

pub(crate) fn add(host: &mut HostBuilder) -> &mut Registration {
    host.society();
    for name in ["worker-1", "worker-2", "worker-3"] {
        host.agent(name, || Worker)
            .role("worker")
            .on("blackboard/tasks/*");
    }
    host.agent("coordinator", || Coordinator)
        .on("blackboard/squares/*")
}

#[tokio::main]
async fn main() -> Result {
    tracing_subscriber::fmt().init();
    let mut host = Host::builder();
    add(&mut host).every(Duration::from_secs(1));
    host.run().await?;
    Ok(())
}
