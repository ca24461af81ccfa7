//! Rate limits and budgets that are stored. Each registry stands for one process.

use std::sync::Arc;
use std::time::Duration;

use conatus_core::event::Event;
use conatus_core::model::Scripted;
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table};
use conatus_core::tool::{CallOptions, Effect, ErrorCode, Tool, ToolError, Toolbox};
use conatus_core::{
    Agent, Assistant, BoxFuture, Clock, Context, Host, Percept, Records, Timestamp,
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::tool_support::{policies, registry, toolbox, worker};

const HOUR: Duration = Duration::from_hours(1);
const START: Timestamp = Timestamp::constant(1_900_000_000, 0);

fn twice_a_day() -> [Value; 2] {
    [
        json!({"rate_limit": {"calls": 2, "per": "24h"}}),
        json!({"budget": {"units": 2, "per": "24h"}}),
    ]
}

fn limited(settings: &Value) -> Tool {
    worker("t").0.policies(policies(settings.clone()))
}

fn records(store: &MemoryStore, now: Timestamp) -> Records {
    Records::with_clock(store.clone(), Clock::starting_at(now))
}

async fn call(
    toolbox: &Toolbox,
    records: &Records,
    name: &str,
    arguments: Value,
) -> Result<Value, ToolError> {
    let call = toolbox.catalog().prepare(name, &arguments).unwrap();
    call.count_in(Arc::new(records.clone()))
        .run(CallOptions::default())
        .await
        .result
}

/// How many of five calls at once are let through.
async fn allowed(toolbox: &Toolbox, records: &Records) -> usize {
    join_all((0..5).map(|_| call(toolbox, records, "t", json!({}))))
        .await
        .iter()
        .flatten()
        .count()
}

/// A store whose reads are slow enough for writers to meet, and whose commits may fail.
struct Faulty {
    store: MemoryStore,
    is_full: bool,
}

impl Store for Faulty {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        if self.is_full {
            return Box::pin(async { Err(StoreError::Failed("the disk is full".into())) });
        }
        self.store.commit(batch)
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        Box::pin(async move {
            let row = self.store.get(table, key).await;
            sleep(Duration::from_millis(3)).await;
            row
        })
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.store.scan(table, scan)
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        self.store.events(id, after, limit)
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_no_new_calls_and_time_does() {
    for settings in twice_a_day() {
        let records = records(&MemoryStore::new(), START);
        assert_eq!(
            allowed(&toolbox(limited(&settings)), &records).await,
            2,
            "first start: {settings}"
        );
        sleep(11 * HOUR).await;
        let second = toolbox(limited(&settings));
        let refusal = call(&second, &records, "t", json!({})).await.unwrap_err();
        assert!(
            refusal.message.ends_with("again in 1h") || refusal.message.ends_with("renewed in 13h"),
            "{refusal}"
        );
        assert_eq!(
            allowed(&second, &records).await,
            0,
            "second start: {settings}"
        );
        sleep(13 * HOUR).await;
        assert_eq!(
            allowed(&second, &records).await,
            2,
            "a day after the first calls: {settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn workers_share_one_count() {
    for settings in [
        json!({"rate_limit": {"calls": 7, "per": "24h"}}),
        json!({"budget": {"units": 7}}),
    ] {
        let store = MemoryStore::new();
        let one_worker = async |skew: u64| {
            let clock = Clock::starting_at(START + Duration::from_secs(skew));
            let records = Records::with_clock(
                Faulty {
                    store: store.clone(),
                    is_full: false,
                },
                clock,
            );
            allowed(&toolbox(limited(&settings)), &records).await
        };
        assert_eq!(
            join_all([0, 20, 3, 9].map(one_worker))
                .await
                .iter()
                .sum::<usize>(),
            7,
            "{settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_a_month_ahead_and_back_neither_frees_nor_locks_the_tool() {
    for settings in twice_a_day() {
        let store = MemoryStore::new();
        let running = toolbox(limited(&settings));
        let right = records(&store, START);
        let ahead = records(&store, START + 30 * 24 * HOUR);
        assert_eq!(
            allowed(&running, &right).await,
            2,
            "before the jump: {settings}"
        );
        assert_eq!(
            allowed(&running, &ahead).await,
            0,
            "a running process is not misled: {settings}"
        );

        let restarted = || toolbox(limited(&settings));
        assert_eq!(
            allowed(&restarted(), &ahead).await,
            2,
            "a new process sees a month of rest: {settings}"
        );
        assert_eq!(
            allowed(&restarted(), &right).await,
            0,
            "the jump back gives nothing: {settings}"
        );
        sleep(24 * HOUR).await;
        assert_eq!(
            allowed(&restarted(), &right).await,
            2,
            "a day after the jump back: {settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_be_counted_does_not_run_and_costs_nothing() {
    for settings in twice_a_day() {
        let (tool, starts) = worker("t");
        let toolbox = toolbox(tool.policies(policies(settings.clone())));
        let full = Records::new(Faulty {
            store: MemoryStore::new(),
            is_full: true,
        });
        for _ in 0..3 {
            let error = call(&toolbox, &full, "t", json!({})).await.unwrap_err();
            assert!(error.message.contains("did not run"), "{error}");
            assert!(error.message.contains("disk is full"), "{error}");
        }
        assert_eq!(starts.lock().len(), 0, "{settings}");
        assert_eq!(
            allowed(&toolbox, &records(&MemoryStore::new(), START)).await,
            2,
            "{settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_rate_limit_refuses_spends_none_of_the_budget() {
    let settings =
        json!({"rate_limit": {"calls": 1, "per": "1h"}, "budget": {"units": 2, "per": "24h"}});
    let records = records(&MemoryStore::new(), START);
    for (hour, expected) in [1, 1, 0].into_iter().enumerate() {
        assert_eq!(
            allowed(&toolbox(limited(&settings)), &records).await,
            expected,
            "hour {hour}"
        );
        assert_eq!(
            allowed(&toolbox(limited(&settings)), &records).await,
            0,
            "restarted in hour {hour}"
        );
        sleep(HOUR).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_short_limits_of_safe_tools_stay_in_memory() {
    for (effect, per, shares, is_stored) in [
        (Effect::Pure, "1m", false, false),
        (Effect::Pure, "1h", false, true),
        (Effect::Write, "1s", false, true),
        (Effect::Pure, "1s", true, true),
    ] {
        let settings = policies(json!({"rate_limit": {"calls": 2, "per": per, "id": "api"}}));
        let mut tools = vec![worker("t").0.effect(effect).policies(settings.clone())];
        if shares {
            tools.push(worker("unsafe").0.policies(settings));
        }
        let records = records(&MemoryStore::new(), START);
        allowed(&registry(tools.clone()).bind("ops"), &records).await;
        let again = allowed(&registry(tools).bind("ops"), &records).await;
        assert_eq!(
            again == 0,
            is_stored,
            "{effect} per {per}, shared with an unsafe tool: {shares}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn seconds_are_stored_for_a_call_that_ends_and_for_one_that_is_cancelled() {
    let settings = json!({"budget": {"units": 10, "charge": "second"}});
    let records = records(&MemoryStore::new(), START);
    let restarted = || toolbox(limited(&settings));
    call(&restarted(), &records, "t", json!({"ms": 6000}))
        .await
        .unwrap();
    timeout(
        Duration::from_secs(5),
        call(&restarted(), &records, "t", json!({"ms": 9000})),
    )
    .await
    .unwrap_err();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        call(&restarted(), &records, "t", json!({}))
            .await
            .unwrap_err()
            .code,
        ErrorCode::BudgetExceeded
    );
}

struct Caller;

impl Agent for Caller {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> conatus_core::Result {
        let _refused = cx.call_tool::<Value>("t", json!({})).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn assistants_and_plain_agents_count_in_their_store() {
    let store = MemoryStore::new();
    let mut ran = [0, 0];
    for _ in 0..3 {
        let (tool, starts) = worker("t");
        let tool = tool.policies(policies(twice_a_day()[0].clone()));
        let model = Scripted::new().calls("t", json!({})).says("Done.");
        Assistant::new(model)
            .tool(tool)
            .store(store.clone())
            .conversation()
            .send("Go.")
            .await
            .unwrap();
        ran[0] += starts.lock().len();

        let (tool, starts) = worker("t");
        let mut host = Host::builder();
        host.store(store.clone());
        host.agent("caller", || Caller)
            .on("go")
            .tool(tool.policies(policies(twice_a_day()[1].clone())));
        let host = host.start().await.unwrap();
        host.deliver(Percept::signal("go")).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        host.stop().await;
        ran[1] += starts.lock().len();
    }
    assert_eq!(ran, [2, 2]);
}
