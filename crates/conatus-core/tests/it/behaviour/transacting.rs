//! A capability of a program's own, on tables, transactions and typed context for a tool.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use conatus_core::model::Scripted;
use conatus_core::store::Scan;
use conatus_core::tool::{Invocation, Tool, ToolError};
use conatus_core::{
    Address, Agent, Assistant, Context, Error, HostBuilder, Percept, Records, Result, Timestamp,
    Transaction, TypedTable,
};
use serde_json::json;
use tokio::time::sleep;

use super::disk::Disk;
use super::store;
use super::support::{DAY, SECOND, clock};

const COUNTS: TypedTable<u32> = TypedTable::new("counts");

async fn add_one(tx: &Transaction, key: &str) -> Result<u32> {
    let count = tx.get(COUNTS, key).await?.unwrap_or(0) + 1;
    tx.put(COUNTS, key, &count)?;
    Ok(count)
}

async fn counts(records: &Records) -> Vec<(String, u32)> {
    records.list(COUNTS, Scan::prefix("")).await.unwrap().items
}

/// Counts each topic. `plan` also sets two reminders, and takes one of them back.
struct Planner;

impl Agent for Planner {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let me = &cx.address().clone();
        let due = cx.now() + Duration::from_hours(1);
        cx.transact("count", (), |tx| async move {
            add_one(&tx, percept.topic()).await?;
            if percept.topic() == "plan" {
                tx.send(me.clone(), Percept::signal("at once"))?;
                tx.send_at(due, "a", me.clone(), Percept::signal("kept"))?;
                tx.send_at(due, "b", me.clone(), Percept::signal("cancelled"))?;
            }
            Ok(())
        })
        .await?;
        if percept.topic() == "plan" {
            cx.transact(
                "cancel",
                (),
                |tx| async move { Ok(tx.cancel_send(due, "b")?) },
            )
            .await?;
        }
        Ok(())
    }
}

async fn plan(mut host: HostBuilder) -> Vec<(String, u32)> {
    host.agent("planner", || Planner).on("*");
    let host = host.start().await.unwrap();
    let percept = Percept::signal("plan").with_id("once");
    host.deliver(percept).await.unwrap();
    sleep(Duration::from_mins(90)).await;
    counts(host.records()).await
}

#[test]
fn rows_and_sends_take_effect_once_whichever_write_a_crash_cuts() {
    let expected = ["at once", "kept", "plan"].map(|key| (key.to_owned(), 1));
    for boundary in 0.. {
        let disk = Disk::new();
        disk.kill_at(boundary);
        let survived = disk.life(plan).is_some();
        assert_eq!(disk.life(plan).unwrap(), expected, "at {boundary}");
        if survived {
            assert!(boundary > 10, "only {boundary} boundaries were tried");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_runs_again_when_a_row_that_it_read_has_changed() {
    let records = Records::with_clock(store(), clock());
    let runs = &AtomicUsize::new(0);
    let slow = records.transact(|tx| async move {
        runs.fetch_add(1, SeqCst);
        let count = add_one(&tx, "visits").await?;
        sleep(DAY).await;
        Ok(count)
    });
    let quick = async {
        sleep(SECOND).await;
        records
            .transact(|tx| async move { add_one(&tx, "visits").await })
            .await
    };
    let (slow, quick) = tokio::join!(slow, quick);
    assert_eq!(quick.unwrap(), 1);
    assert_eq!(slow.unwrap(), 2);
    assert_eq!(runs.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_reads_its_own_writes_and_one_that_fails_changes_nothing() {
    let records = Records::with_clock(store(), clock());
    let failed = records.transact(|tx| async move {
        add_one(&tx, "visits").await?;
        assert_eq!(add_one(&tx, "visits").await?, 2);
        tx.delete(COUNTS, "visits")?;
        assert_eq!(add_one(&tx, "visits").await?, 1);
        Err::<(), _>(Error::msg("no"))
    });
    assert_eq!(failed.await.unwrap_err().to_string(), "no");
    assert_eq!(counts(&records).await, []);
}

#[tokio::test(start_paused = true)]
async fn what_would_harm_the_record_is_refused_by_name() {
    let records = Records::with_clock(store(), clock());
    let long = &"k".repeat(4097);
    let escaped = records.transact(|tx| async move {
        let refusal = |name, key| {
            let refused = tx.put(TypedTable::new(name), key, &1);
            refused.unwrap_err().to_string()
        };
        assert_eq!(
            refusal("inbox", "a"),
            "the table `inbox` is the runtime's own: choose another name"
        );
        assert_eq!(
            refusal("../Notes", "a"),
            "the table name \"../Notes\" is not 1 to 64 lowercase letters and `_`"
        );
        assert_eq!(refusal("notes", long), "a key is at most 4,096 bytes");
        let huge = Percept::new("huge", "x".repeat(17 << 20));
        let refused = tx.send_at(Timestamp::UNIX_EPOCH, "a", Address::new("a"), huge);
        assert!(refused.unwrap_err().to_string().contains("16 MiB"));
        Ok(tx)
    });
    let late = escaped.await.unwrap().put(COUNTS, "a", &1);
    assert_eq!(late.unwrap_err().to_string(), "the transaction has ended");
}

#[tokio::test(start_paused = true)]
async fn a_tool_finds_the_records_and_what_middleware_has_added() {
    struct Tenant(Arc<str>);
    let count = |call: Invocation| async move {
        let records = call.extension::<Records>().unwrap();
        let Tenant(tenant) = call.extension().unwrap();
        let counted = records.transact(|tx| async move { add_one(&tx, tenant).await });
        let counted = counted
            .await
            .map_err(|error| ToolError::failed(error.to_string()))?;
        Ok(json!(counted))
    };
    let mut host = super::host_on(store(), None);
    host.clock(clock());
    let model = Scripted::new().calls("count", json!({})).says("Counted.");
    let tool = Tool::dynamic("count", "Counts.", json!({"type": "object"}), count);
    host.assistant(Assistant::new(model).named("ops").tool(tool))
        .toolbox(|toolbox| {
            toolbox.middleware(|mut call: Invocation, next| {
                call.set_extension(Tenant("acme".into()));
                next.run(call)
            })
        });
    let host = host.start().await.unwrap();
    let id = host.create_conversation("ops").await.unwrap();
    host.run_turn(&id, "Count.").await.unwrap();
    assert_eq!(counts(host.records()).await, [("acme".to_owned(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_rests_on_reads_from_either_side_of_a_commit_is_not_final() {
    let records = Records::with_clock(store(), clock());
    let compare = records.transact(|tx| async move {
        let left = tx.get(COUNTS, "left").await?;
        sleep(DAY).await;
        if tx.get(COUNTS, "right").await? != left {
            return Err(Error::msg("they differ"));
        }
        Ok(left)
    });
    let add_to_both = async {
        sleep(SECOND).await;
        let change = |tx| async move {
            add_one(&tx, "left").await?;
            add_one(&tx, "right").await
        };
        records.transact(change).await
    };
    let (compared, added) = tokio::join!(compare, add_to_both);
    assert_eq!(added.unwrap(), 1);
    assert_eq!(compared.unwrap(), Some(1));
}
