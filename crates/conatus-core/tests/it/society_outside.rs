//! The society's source is also built as a module of this test crate, `crate::society`, where it
//! can reach only what the core makes public.

use conatus_core::{Agent, Context, Percept, Result, testing};

use crate::society::{Blackboard, Call, Contracting, Contractor, Directory, Settlement, Society};
use crate::society_support::settle;

struct Manager;

impl Agent for Manager {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        if percept.topic() == Settlement::TOPIC {
            let result = percept.payload::<Settlement>()?.result::<u32>()?;
            Blackboard::in_handler(cx).post("result", result).await?;
        } else {
            Call::to_role("doubler").offer(cx, 21).await?;
        }
        Ok(())
    }
}

struct Doubler;

impl Contractor for Doubler {
    type Task = u32;
    type Output = u32;

    async fn bid(&mut self, _: u32, _: &mut Context) -> Result<Option<f64>> {
        Ok(Some(1.0))
    }

    async fn perform(&mut self, task: u32, _: &mut Context) -> Result<u32> {
        Ok(task * 2)
    }
}

#[tokio::test(start_paused = true)]
async fn a_society_that_is_built_outside_the_crate_settles_a_contract() {
    let mut host = testing::builder(1);
    Society::add_contract_net_to(&mut host);
    host.agent("manager", || Manager).on("work");
    host.agent("doubler", || Contracting(Doubler))
        .role("doubler");
    let host = host.start().await.unwrap();
    assert!(
        host.capability::<conatus_core::society::Society>()
            .is_none()
    );
    host.deliver(Percept::signal("work")).await.unwrap();
    settle().await;
    let result = Blackboard::of(&host).read::<u32>("result").await;
    assert_eq!(result.unwrap(), Some(42));
    let doublers = Directory::of(&host).with_role("doubler").await;
    assert_eq!(doublers.unwrap().len(), 1);
}
