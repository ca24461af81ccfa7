//! What erasing reads, and the list by which it finds a conversation's rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use conatus_core::event::Event;
use conatus_core::model::{Finish, Scripted};
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table};
use conatus_core::{Assistant, BoxFuture, Decision, Records, Timestamp, TypedTable};
use serde_json::json;

use super::support::{World, reply};

const DRAFTS: TypedTable<u32> = TypedTable::new("drafts");

/// Counts the rows that are read.
#[derive(Clone, Default)]
struct Counting(Arc<MemoryStore>, Arc<AtomicUsize>);

type Read<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

impl Store for Counting {
    fn commit(&self, batch: Batch) -> Read<'static, ()> {
        self.0.commit(batch)
    }

    fn get<'a>(&'a self, table: Table, key: &'a str) -> Read<'a, Option<String>> {
        self.1.fetch_add(1, SeqCst);
        self.0.get(table, key)
    }

    fn scan<'a>(&'a self, table: Table, scan: Scan<'a>) -> Read<'a, Vec<(String, String)>> {
        Box::pin(async move {
            let rows = self.0.scan(table, scan).await?;
            self.1.fetch_add(rows.len(), SeqCst);
            Ok(rows)
        })
    }

    fn events<'a>(&'a self, id: &'a str, after: u64, limit: usize) -> Read<'a, Vec<Event>> {
        self.0.events(id, after, limit)
    }
}

/// Stores conversations `c0`, `c1` and so on. Each has a specialist, a decided approval and a tied
/// row.
async fn fill(store: &Counting, conversations: usize) -> Records {
    let calling = |tool, arguments| {
        Scripted::new()
            .replies(reply("", &[(tool, arguments)], Finish::ToolCalls))
            .says("Done.")
    };
    let dba = Assistant::new(calling("pay", json!({}))).tools(World::default().tools());
    let ops = Assistant::new(calling("ask_dba", json!({"request": "Pay."})))
        .delegate(dba.named("dba"))
        .store(store.clone());
    ops.records().upgrade().await.unwrap();
    for number in 0..conversations {
        let id = format!("c{number}");
        let parked = ops.open(&id).unwrap().send("Go").await.unwrap();
        let decided = ops.decide(&parked.approvals[0].id, Decision::approve("ann"));
        decided.await.unwrap();
        tie(ops.records(), &id, &id).await;
    }
    ops.records().clone()
}

async fn tie(records: &Records, key: &str, conversation: &str) {
    let tied = records.transact(async |tx| {
        tx.put(DRAFTS, key, &1)?;
        Ok(tx.tie(DRAFTS, key, conversation)?)
    });
    tied.await.unwrap();
}

/// How many conversations, approvals, drafts and entries of the list there are.
async fn left(store: &Counting) -> Vec<usize> {
    let mut counts = Vec::new();
    for table in ["conversations", "approvals", "drafts", "belongings"] {
        let rows = store.0.scan(Table(table), Scan::prefix("")).await;
        counts.push(rows.unwrap().len());
    }
    counts
}

#[tokio::test]
async fn erasing_reads_no_more_of_a_large_store_than_of_a_small_one() {
    let mut reads = Vec::new();
    for others in [1, 30] {
        let store = Counting::default();
        let records = fill(&store, others + 1).await;
        store.1.store(0, SeqCst);
        records.erase("c1").await.unwrap();
        reads.push(store.1.load(SeqCst));
        assert_eq!(left(&store).await, [2 * others, others, others, 3 * others]);
    }
    assert_eq!(reads[0], reads[1]);
}

#[tokio::test]
async fn what_was_stored_before_the_list_is_erased_too() {
    let store = Counting::default();
    let records = fill(&store, 2).await;
    let mut batch = Batch::default();
    batch.delete_prefix(Table("belongings"), "");
    batch.delete_prefix(Table("meta"), "");
    store.commit(batch).await.unwrap();
    records.upgrade().await.unwrap();
    records.erase("c0").await.unwrap();
    assert_eq!(left(&store).await, [2, 1, 1, 3]);
    records.erase("c1").await.unwrap();
    assert_eq!(left(&store).await, [0; 4]);
}

#[tokio::test]
async fn the_list_keeps_nothing_of_rows_that_are_gone_or_tied_to_another() {
    let store = Counting::default();
    let records = fill(&store, 2).await;
    tie(&records, "c0", "c1").await;
    assert_eq!(left(&store).await, [4, 2, 2, 6]);
    records.erase("c0").await.unwrap();
    assert_eq!(left(&store).await, [2, 1, 2, 4]);

    let deleted = records.transact(async |tx| Ok(tx.delete(DRAFTS, "c0")?));
    deleted.await.unwrap();
    records.prune(Timestamp::MAX).await.unwrap();
    assert_eq!(left(&store).await, [0, 0, 1, 1]);
    // A tied row outlasts retention, and can still be erased.
    records.erase("c1").await.unwrap();
    assert_eq!(left(&store).await, [0; 4]);
}
