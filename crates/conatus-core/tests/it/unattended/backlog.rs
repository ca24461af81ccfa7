//! A backlog that is too large to read at once.

use conatus_core::engine::On;
use conatus_core::store::{Batch, MemoryStore, Store, Table};
use conatus_core::{Assistant, Clock, Error, EventState, Host, Percept, WaitingFor, testing};
use serde_json::json;
use tokio::time::sleep;

use crate::behaviour::provider::Provider;
use crate::behaviour::support::{DAY, SECOND, clock};
use crate::behaviour::waiting::{MINUTE, alert, entry, problems};

struct Broken;

impl conatus_core::Agent for Broken {
    async fn perceive(&mut self, _: &Percept, _: &mut conatus_core::Context) -> Result<(), Error> {
        Err(Error::msg("it broke").permanent())
    }
}

async fn start(store: &MemoryStore, clock: Clock) -> Host {
    let mut host = testing::builder(1);
    host.store(store.clone()).clock(clock);
    host.agent("broken", || Broken).on("break");
    host.assistant(Assistant::new(Provider::answering()).named("ops"))
        .on(On::topic("alerts/*").batch(MINUTE, MINUTE));
    host.start().await.unwrap()
}

/// Enters events that wait for a person into the account, ahead of all that have a word as their id.
async fn pile_up(store: &MemoryStore, count: usize) {
    let now = clock().now();
    let mut batch = Batch::default();
    for number in 0..count {
        let id = format!("{number:05}");
        let entry = json!({
            "id": id, "agent": "ops", "topic": "alerts/firing", "received_at": now, "since": now,
            "state": "waiting", "waiting_for": "person",
        });
        batch.put(Table("account_open"), format!("{id:?}"), entry.to_string());
    }
    store.commit(batch).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_status_counts_ten_thousand_events_and_says_when_there_are_more() {
    let store = MemoryStore::new();
    let host = start(&store, clock()).await;
    pile_up(&store, 10_000).await;
    assert!(host.status().await.ok);

    pile_up(&store, 12_000).await;
    let breaking = Percept::signal("break").with_id("last");
    host.deliver(breaking).await.unwrap();
    sleep(SECOND).await;
    let agents = host.status().await.agents;
    assert_eq!(agents["ops"].waiting[&WaitingFor::Person], 10_000);
    assert_eq!(agents["broken"].dead_letters, 1);
    assert_eq!(problems(&host).await, ["backlog", "dead_letters"]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_starts_reads_a_large_backlog_slowly_and_still_finds_what_a_wrong_clock_put_off()
 {
    let store = MemoryStore::new();
    let wrong = start(&store, Clock::starting_at(clock().after(30 * DAY))).await;
    wrong.deliver(alert("last")).await.unwrap();
    sleep(SECOND).await;
    wrong.stop().await;
    pile_up(&store, 15_000).await;

    let host = start(&store, clock()).await;
    sleep(3 * SECOND).await;
    assert_eq!(entry(&host, "last").await.state, EventState::Waiting);
    sleep(2 * MINUTE).await;
    assert_eq!(entry(&host, "last").await.state, EventState::Answered);
}
