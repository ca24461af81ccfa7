//! Facts, versions and leases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use conatus_core::society::{Lease, SocietyError};
use conatus_core::store::MemoryStore;
use conatus_core::testing::{self, simulate};
use conatus_core::{Address, Error, Percept, Result};
use futures_util::future::join_all;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::society_support::{Does, Log, SECOND, SlowStore, settle, start};

#[tokio::test(start_paused = true)]
async fn keys_ignore_case() -> Result {
    let mut board = start(|_| {}).await.blackboard();
    board.post("ΟΔΟΣ/Plan", [1, 2]).await?;
    assert_eq!(board.read::<Vec<u8>>("οδος/plan").await?, Some(vec![1, 2]));
    assert_eq!(
        board.list("Οδος", None, 10).await?.items[0].key,
        "ΟΔΟΣ/Plan"
    );
    assert!(board.remove("οδοσ/PLAN").await?);
    assert!(!board.remove("οδοσ/PLAN").await?);
    assert_eq!(board.read::<Vec<u8>>("ΟΔΟΣ/Plan").await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_value_of_another_type_is_an_error_and_stays_unclaimed() -> Result {
    let mut board = start(|_| {}).await.blackboard();
    board.post("plan", "text").await?;
    let error = board.read::<u32>("plan").await.unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("the value of `plan` is not a `u32`"),
        "{error}"
    );
    assert!(board.claim::<u32>("plan", SECOND).await.is_err());
    assert!(board.claim::<String>("plan", SECOND).await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_is_past_a_limit_is_refused_for_good_and_changes_nothing() -> Result {
    let mut board = start(|_| {}).await.blackboard();
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    for (key, value, problem) in [
        (" ".into(), json!(1), "cannot be blank"),
        ("k".repeat(513), json!(1), "at most 512 bytes"),
        ("a\nb".into(), json!(1), "control character"),
        ("a/".repeat(32), json!(1), "at most 32 segments"),
        ("Contracts/1".into(), json!(1), "Contract Net alone"),
        (
            "big".into(),
            json!("x".repeat(1 << 20)),
            "the limit is 1 MiB",
        ),
        ("deep".into(), nested(65), "at most 64 levels"),
    ] {
        let error = board.post(&key, value).await.unwrap_err();
        assert!(error.is_permanent(), "{error}");
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert!(board.claim::<Value>("task", Duration::ZERO).await.is_err());
    assert!(board.list("", None, 10).await?.items.is_empty());
    board.post(&"k".repeat(512), nested(64)).await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_host_without_a_society_says_what_is_missing() -> Result {
    let host = testing::builder(1).start().await?;
    let error = host.blackboard().get("key").await.unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&SocietyError::Off("society")));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn pages_cover_a_prefix_once_and_are_bounded_in_bytes() -> Result {
    let mut board = start(|_| {}).await.blackboard();
    for number in 0..96 {
        board.post(&format!("Tasks/{number:02}"), number).await?;
    }
    for number in 0..6 {
        board
            .post(&format!("work/{number}"), "x".repeat(1_000_000))
            .await?;
    }
    for limit in [1, 31, 32, 48, 96, usize::MAX] {
        let mut seen = Vec::new();
        let mut after = None;
        loop {
            let page = board.list("tasks/", after.as_deref(), limit).await?;
            assert!((1..=limit).contains(&page.items.len()));
            seen.extend(page.items.iter().map(|fact| fact.read::<u32>().unwrap()));
            let Some(next) = page.next else { break };
            after = Some(next);
        }
        assert_eq!(seen, Vec::from_iter(0..96));
    }
    let page = board.list("work/", None, 100).await?;
    assert_eq!(page.items.len(), 5);
    assert_eq!(page.next.as_deref(), Some("work/4"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_version_does_not_come_back_after_a_removal() -> Result {
    let mut board = start(|_| {}).await.blackboard();
    let old = board.compare_and_set("key", None, 1).await?.unwrap();
    assert_eq!(board.compare_and_set("key", None, 2).await?, None);
    board.remove("key").await?;
    assert_eq!(board.compare_and_set("key", Some(&old), 3).await?, None);
    let new = board.post("key", 1).await?;
    assert_eq!(board.compare_and_set("key", Some(&old), 4).await?, None);
    assert!(board.compare_and_set("key", Some(&new), 5).await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn overlapping_writers_lose_no_update_and_one_of_them_claims() -> Result {
    let store = SlowStore::default();
    // Two hosts do not take turns, so only the store's conditions keep them apart.
    let mut hosts = Vec::new();
    for _ in 0..2 {
        hosts.push(start(|host| _ = host.store(store.clone())).await);
    }
    hosts[0].blackboard().post("count", 0).await?;
    let writers = || hosts.iter().cycle().take(12).map(|host| host.blackboard());
    join_all(writers().map(async |mut board| {
        loop {
            let fact = board.get("count").await.unwrap().unwrap();
            let count = fact.read::<u32>().unwrap() + 1;
            if board
                .compare_and_set("count", Some(&fact.version), count)
                .await
                .unwrap()
                .is_some()
            {
                break;
            }
        }
    }))
    .await;
    let claims = join_all(
        writers().map(async |mut board| board.claim::<u32>("count", SECOND).await.unwrap()),
    )
    .await;
    assert_eq!(
        Vec::from_iter(claims.into_iter().flatten().map(|(count, _)| count)),
        [12]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn completing_keeps_work_that_another_posted_meanwhile() -> Result {
    let host = start(|_| {}).await;
    let mut board = host.blackboard();
    let mut worker = host.blackboard().acting_as(Address::new("worker"));
    board.post("task", "old").await?;
    let (_, lease) = worker.claim::<String>("task", SECOND).await?.unwrap();
    board.post("task", "new").await?;
    assert!(board.claim::<String>("task", SECOND).await?.is_none());
    assert!(worker.complete(&lease).await?);
    let (task, lease) = worker.claim::<String>("task", SECOND).await?.unwrap();
    assert_eq!(task, "new");
    worker.post("task", "half done").await?;
    assert!(worker.complete(&lease).await?);
    assert_eq!(board.get("task").await?, None);
    Ok(())
}

/// Adds one to `count`, and fails until its third attempt.
const COUNTS: Does = Does(|_, cx| {
    Box::pin(async move {
        let count = cx.blackboard().read::<u32>("count").await?.unwrap_or(0);
        cx.blackboard().post("count", count + 1).await?;
        let claimed = cx
            .blackboard()
            .claim::<u32>("count", SECOND * 60)
            .await?
            .is_some();
        cx.reply(claimed);
        if cx.attempt() < 3 {
            Err(Error::msg("not yet"))
        } else {
            Ok(())
        }
    })
});

#[tokio::test(start_paused = true)]
async fn a_retried_handler_gets_its_results_back_and_writes_once() -> Result {
    let log = Log::default();
    let host = start(|host| {
        host.agent("counter", || COUNTS);
        host.agent("watcher", log.watcher()).on("blackboard/count");
    })
    .await;
    assert!(
        host.agent("counter")?
            .ask::<bool>(Percept::signal("go"))
            .await?
    );
    assert_eq!(log.take().await, ["watcher: Posted count 1"]);
    assert_eq!(
        host.blackboard().get("count").await?.unwrap().author,
        Some(Address::new("counter"))
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_neither_loses_nor_repeats_a_post() -> Result {
    // The start itself takes two.
    for batches in 2.. {
        let store = SlowStore::dying_after(batches);
        let host = start(|host| {
            _ = host
                .store(store.clone())
                .drain(SECOND)
                .agent("counter", || COUNTS)
        })
        .await;
        let delivered = host
            .agent("counter")?
            .deliver(Percept::signal("go"))
            .await
            .is_ok();
        sleep(SECOND * 5).await;
        host.stop().await;
        let host =
            start(|host| _ = host.store(store.rows.clone()).agent("counter", || COUNTS)).await;
        sleep(SECOND * 5).await;
        assert_eq!(
            host.blackboard().read("count").await?,
            delivered.then_some(1),
            "after {batches} batches"
        );
        if !store.is_cut() {
            assert!(batches > 5);
            break;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_uses_up_no_attempts() -> Result {
    let store = SlowStore::default();
    let reads = Does(|_, cx| Box::pin(async move { cx.blackboard().get("key").await.map(drop) }));
    let host = start(|host| _ = host.store(store.clone()).agent("reader", move || reads)).await;
    let reader = host.agent("reader")?;
    reader.ask::<()>(Percept::signal("before")).await?;
    store.cut(true);
    reader.send(Percept::signal("during")).await?;
    sleep(SECOND * 60).await;
    store.cut(false);
    sleep(SECOND * 60).await;
    assert_eq!(host.snapshot().outcomes.succeeded, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stopped_host_lets_go_of_its_store_though_its_tools_are_kept() {
    let store = Arc::new(MemoryStore::new());
    let mut tools = Vec::new();
    let host = start(|host| {
        tools = host.society().tools();
        host.store(store.clone())
            .tool(tools[0].clone())
            .contract_net();
    })
    .await;
    host.stop().await;
    drop(host);
    settle().await;
    assert_eq!(Arc::strong_count(&store), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn leases_follow_a_simple_model(moves in prop::collection::vec((0..7_u8, 0..2_usize, 0..8_usize, 1..4_u32), 1..60)) {
        simulate(1, async |mut host| {
            host.society();
            let mut board = host.start().await.unwrap().blackboard();
            // For each fact that is there: the number of the lease on it, and when that ends.
            let mut model: HashMap<&str, Option<(usize, u32)>> = HashMap::new();
            let (mut leases, mut now): (Vec<Lease>, u32) = (Vec::new(), 0);
            for (action, key, pick, seconds) in moves {
                let key = ["a", "b"][key];
                let number = leases.len().saturating_sub(pick / 3 + 1);
                let held = model.iter().find(|(_, lease)| lease.is_some_and(|(n, _)| n == number)).map(|(key, _)| *key);
                match (action, leases.get(number)) {
                    (0, _) => {
                        board.post(key, 0).await.unwrap();
                        model.entry(key).or_default();
                    }
                    (1, _) => assert_eq!(board.remove(key).await.unwrap(), model.remove(key).is_some()),
                    (2 | 3, _) => {
                        let claimed = board.claim::<u8>(key, SECOND * seconds).await.unwrap();
                        assert_eq!(claimed.is_some(), model.get(key) == Some(&None));
                        model.extend(claimed.is_some().then_some((key, Some((leases.len(), now + seconds)))));
                        leases.extend(claimed.map(|(_, lease)| lease));
                    }
                    (4, Some(lease)) => {
                        assert_eq!(board.renew(lease, SECOND * seconds).await.unwrap().is_some(), held.is_some());
                        model.extend(held.map(|key| (key, Some((number, now + seconds)))));
                    }
                    (5, Some(lease)) => {
                        assert_eq!(board.release(lease).await.unwrap(), held.is_some());
                        model.extend(held.map(|key| (key, None)));
                    }
                    _ => {
                        sleep(SECOND).await;
                        now += 1;
                        for lease in model.values_mut() { lease.take_if(|(_, until)| *until <= now); }
                    }
                }
                let fact = board.get(key).await.unwrap();
                assert_eq!(fact.map(|fact| fact.lease.is_some()), model.get(key).map(Option::is_some));
            }
        });
    }
}
