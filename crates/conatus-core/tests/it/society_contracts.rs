//! Contract Net, in simulated time.

use std::time::Duration;

use conatus_core::society::{Call, Contracting, Contractor, Outcome, Settlement};
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Agent, Context, Decision, Error, Host, HostBuilder, Percept, Result};
use tokio::time::{Instant, sleep};

use crate::society_support::{Does, Log, SECOND, SlowStore, count_rows, settle, start};

#[derive(Clone, Copy)]
enum Firm {
    Delivers(f64),
    Refuses,
    BidsAfter(u32, f64),
    Fails(f64),
    Panics(f64),
    Takes(u32, f64),
    NeedsApproval(f64),
}

impl Contractor for Firm {
    type Task = u32;
    type Output = u32;

    async fn bid(&mut self, _: u32, cx: &mut Context) -> Result<Option<f64>> {
        match *self {
            Self::Refuses => Ok(None),
            Self::BidsAfter(seconds, cost) => cx.sleep(SECOND * seconds).await.map(|()| Some(cost)),
            Self::Delivers(cost) | Self::Fails(cost) | Self::Panics(cost) => Ok(Some(cost)),
            Self::Takes(_, cost) | Self::NeedsApproval(cost) => Ok(Some(cost)),
        }
    }

    async fn perform(&mut self, task: u32, cx: &mut Context) -> Result<u32> {
        match *self {
            Self::Fails(_) => return Err(Error::msg("out of stock")),
            Self::Panics(_) => panic!("bankrupt"),
            Self::Takes(seconds, _) => cx.sleep(SECOND * seconds).await?,
            Self::NeedsApproval(_) => cx.call_tool("pay", serde_json::json!({})).await?,
            _ => {}
        }
        Ok(task * 2)
    }
}

struct Manager(Log, Instant);

impl Agent for Manager {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        if percept.topic() != Settlement::TOPIC {
            let call = Call::to_skill("Doubling")
                .bids_within(SECOND * 10)
                .result_within(SECOND * 60);
            let id = cx
                .call_for_bids(call, percept.payload::<serde_json::Value>()?)
                .await?;
            cx.knowledge().set(&id, true);
            return if cx.attempt() == 1 && percept.topic() == "shaky" {
                Err(Error::msg("again"))
            } else {
                Ok(())
            };
        }
        let settlement: Settlement = percept.payload()?;
        let mut story: Vec<_> = settlement
            .breaches
            .iter()
            .map(|breach| format!("{}: {}", breach.bid.contractor, breach.reason))
            .collect();
        story.push(match &settlement.outcome {
            Outcome::Done { bid, .. } => format!(
                "{} made {}",
                bid.contractor,
                settlement.result::<u32>()?.unwrap()
            ),
            other => format!("{other:?}"),
        });
        assert!(cx.knowledge().remove(&settlement.contract));
        cx.blackboard()
            .post(&format!("settled/{}", settlement.contract), 0)
            .await?;
        self.0.note(format!(
            "{} s: {}",
            self.1.elapsed().as_secs(),
            story.join("; ")
        ));
        Ok(())
    }
}

fn market(host: &mut HostBuilder, log: &Log, firms: &[Firm]) {
    let log = log.clone();
    let began = Instant::now();
    host.contract_net()
        .agent("manager", move || Manager(log.clone(), began))
        .skill("doubling");
    for (firm, name) in firms.iter().copied().zip(["a", "b", "c", "d"]) {
        host.agent(name, move || Contracting(firm))
            .skill("doubling");
    }
}

async fn order(
    host: &Host,
    topic: &'static str,
    task: impl serde::Serialize + Send + Sync + 'static,
) {
    host.agent("manager")
        .unwrap()
        .ask::<()>(Percept::new(topic, task))
        .await
        .unwrap();
}

/// Checks that the one contract is settled once and leaves nothing behind, and returns how.
async fn settled(host: &Host, log: &Log) -> String {
    sleep(SECOND * 600).await;
    assert!(
        host.blackboard()
            .list("contracts/", None, 1)
            .await
            .unwrap()
            .items
            .is_empty()
    );
    assert_eq!(count_rows(host, "timers").await, 0);
    let [story] = log.take().await.try_into().unwrap();
    story
}

async fn story(firms: &[Firm]) -> String {
    let log = Log::default();
    let host = start(|host| market(host, &log, firms)).await;
    order(&host, "order", 21).await;
    settled(&host, &log).await
}

#[tokio::test(start_paused = true)]
async fn the_lowest_bid_wins_as_soon_as_all_have_answered() {
    assert_eq!(
        story(&[Firm::Delivers(5.0), Firm::Refuses, Firm::BidsAfter(3, 2.0)]).await,
        "3 s: c made 42"
    );
    assert_eq!(
        story(&[Firm::BidsAfter(2, 1.0), Firm::BidsAfter(1, 1.0)]).await,
        "2 s: b made 42"
    );
}

#[tokio::test(start_paused = true)]
async fn the_deadline_closes_the_bidding_and_a_late_bid_is_ignored() {
    assert_eq!(
        story(&[Firm::Takes(30, 5.0), Firm::BidsAfter(15, 1.0)]).await,
        "40 s: a made 42"
    );
}

#[tokio::test(start_paused = true)]
async fn there_are_no_bids_when_all_refuse_or_stay_silent() {
    assert_eq!(story(&[]).await, "0 s: NoBids");
    assert_eq!(
        story(&[Firm::Refuses, Firm::Delivers(f64::NAN)]).await,
        "0 s: NoBids"
    );
    assert_eq!(story(&[Firm::BidsAfter(15, 1.0)]).await, "10 s: NoBids");
}

#[tokio::test(start_paused = true)]
async fn a_task_of_another_type_is_refused() {
    let log = Log::default();
    let host = start(|host| market(host, &log, &[Firm::Delivers(1.0)])).await;
    order(&host, "order", "text").await;
    assert_eq!(settled(&host, &log).await, "0 s: NoBids");
}

#[tokio::test(start_paused = true)]
async fn a_winner_that_fails_gives_way_to_the_next_best_at_once() {
    let firms = [Firm::Delivers(3.0), Firm::Fails(1.0), Firm::Delivers(2.0)];
    assert_eq!(story(&firms).await, "0 s: b: out of stock; c made 42");
    assert_eq!(
        story(&[Firm::Fails(1.0)]).await,
        "0 s: a: out of stock; AllFailed"
    );
}

#[tokio::test(start_paused = true)]
async fn a_winner_that_does_not_report_in_time_gives_way_too() {
    let late = "a: there was no result within 60s";
    assert_eq!(
        story(&[Firm::Panics(1.0), Firm::Delivers(2.0)]).await,
        format!("60 s: {late}; b made 42")
    );
    assert_eq!(
        story(&[Firm::Takes(70, 1.0), Firm::Takes(30, 2.0)]).await,
        format!("90 s: {late}; b made 42")
    );
}

#[tokio::test(start_paused = true)]
async fn a_winner_that_waits_for_an_approval_has_not_failed() -> Result {
    let log = Log::default();
    let pay =
        Tool::new("pay", "Pay.", async |(): ()| Ok::<_, ToolError>(())).effect(Effect::External);
    let host = start(|host| {
        market(
            host.tool(pay),
            &log,
            &[Firm::NeedsApproval(1.0), Firm::Delivers(2.0)],
        )
    })
    .await;
    order(&host, "order", 21).await;
    sleep(SECOND * 20).await;
    let approvals = host.records().pending_approvals(None, 1).await?;
    host.records()
        .decide(&approvals.items[0].id, Decision::approve("operator"))
        .await?;
    assert_eq!(settled(&host, &log).await, "20 s: a made 42");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_manager_is_free_while_its_contracts_are_open() {
    let log = Log::default();
    let host = start(|host| market(host, &log, &[Firm::BidsAfter(2, 1.0)])).await;
    let began = Instant::now();
    order(&host, "order", 1).await;
    order(&host, "order", 2).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(
        host.blackboard()
            .list("contracts/", None, 10)
            .await
            .unwrap()
            .items
            .len(),
        2
    );
    sleep(SECOND * 10).await;
    assert_eq!(log.take().await, ["4 s: a made 2", "4 s: a made 4"]);
}

#[tokio::test(start_paused = true)]
async fn a_retried_manager_calls_once() {
    let log = Log::default();
    let host = start(|host| market(host, &log, &[Firm::Takes(5, 1.0)])).await;
    order(&host, "shaky", 21).await;
    assert_eq!(settled(&host, &log).await, "5 s: a made 42");
}

#[tokio::test(start_paused = true)]
async fn a_contract_is_settled_once_whichever_write_the_host_dies_at() -> Result {
    // The start itself takes two.
    for batches in 2.. {
        let store = SlowStore::dying_after(batches);
        let log = Log::default();
        let firms = [Firm::Fails(1.0), Firm::Delivers(2.0)];
        let host =
            start(|host| market(host.store(store.clone()).drain(SECOND), &log, &firms)).await;
        let ordered = host
            .agent("manager")?
            .deliver(Percept::new("order", 21))
            .await
            .is_ok();
        settle().await;
        host.stop().await;
        let host = start(|host| market(host.store(store.rows.clone()), &log, &firms)).await;
        sleep(SECOND * 5).await;
        let facts = host.blackboard().list("", None, 10).await?.items;
        let kinds: Vec<_> = facts
            .iter()
            .filter_map(|fact| fact.key.split('/').next())
            .collect();
        assert_eq!(
            kinds,
            Vec::from_iter(ordered.then_some("settled")),
            "after {batches} batches"
        );
        assert!(
            log.take()
                .await
                .iter()
                .all(|story| story.ends_with("a: out of stock; b made 42"))
        );
        if !store.is_cut() {
            assert!(batches > 20);
            break;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_needs_the_switch() -> Result {
    let calls = Does(|_, cx| {
        Box::pin(async move { cx.call_for_bids(Call::to_role("any"), ()).await.map(drop) })
    });
    let host = start(|host| _ = host.agent("manager", move || calls)).await;
    let error = host
        .agent("manager")?
        .ask::<()>(Percept::signal("order"))
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("without `HostBuilder::contract_net`"),
        "{error}"
    );
    Ok(())
}
