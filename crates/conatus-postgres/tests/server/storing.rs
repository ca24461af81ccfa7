//! The store's contract, and what must hold when several processes write.

use std::time::Duration;

use conatus_core::store::{
    Batch, Cluster, Entry, Filter, MemoryStore, Scan, Store, StoreError, Table,
};
use conatus_core::testing::check_durable_store;
use conatus_core::{Migration, Records, Timestamp, TypedTable};
use conatus_postgres::Postgres;
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::relay::{Line, Relay};
use crate::support::{Schema, client, in_schema};

#[tokio::test]
async fn the_contract_is_kept() {
    let Schema(run) = Schema::new();
    check_durable_store(async |name| Schema(format!("{run}_{name}")).open()).await;
}

const NOTES: Table = Table("notes");

fn putting(key: &str, value: &str) -> Batch {
    let mut batch = Batch::default();
    batch.put(NOTES, key, value);
    batch
}

#[tokio::test]
async fn processes_that_start_together_make_one_schema_and_leave_other_tables_alone() {
    let schema = Schema::new();
    in_schema(
        &schema,
        "CREATE SCHEMA @; CREATE TABLE @.orders AS SELECT 7",
    );
    let all = Vec::from_iter((0..6).map(|_| schema.open()));
    let commits = (0..).zip(&all);
    let commits = commits.map(|(number, one)| one.commit(putting(&format!("{number}"), "1")));
    try_join_all(commits).await.unwrap();
    assert_eq!(all[0].scan(NOTES, Scan::prefix("")).await.unwrap().len(), 6);
    assert_eq!(in_schema(&schema, "SELECT * FROM @.orders"), [7]);
    assert_eq!(Schema::new().open().get(NOTES, "0").await.unwrap(), None);
}

#[tokio::test]
async fn a_schema_that_is_newer_or_in_the_way_is_refused_and_not_changed() {
    let newer = Schema::new();
    newer.open().commit(putting("k", "1")).await.unwrap();
    in_schema(&newer, "UPDATE @.conatus_layout SET version = 99");
    let refusal = newer.open().commit(putting("k", "2")).await.unwrap_err();
    assert!(refusal.to_string().contains("newer version"), "{refusal}");

    let taken = Schema::new();
    in_schema(&taken, "CREATE SCHEMA @; CREATE TABLE @.events ()");
    let refusal = taken.open().commit(putting("k", "1")).await.unwrap_err();
    let refusal = refusal.to_string();
    assert!(refusal.contains(r#""events" already exists"#), "{refusal}");
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = '@'";
    assert_eq!(in_schema(&taken, tables), [1]);
}

#[tokio::test]
async fn reading_makes_no_schema_and_sees_one_that_is_made_later() {
    let schema = Schema::new();
    let reader = schema.open();
    assert_eq!(reader.get(NOTES, "k").await.unwrap(), None);
    assert_eq!(reader.workers().await.unwrap(), 0);
    assert_eq!(reader.tables().await.unwrap().len(), 0);
    reader.commit(Batch::default()).await.unwrap();
    let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname = '@'";
    assert_eq!(in_schema(&schema, schemas), [0]);

    schema.open().commit(putting("k", "1")).await.unwrap();
    assert_eq!(reader.get(NOTES, "k").await.unwrap().unwrap(), "1");
}

#[tokio::test]
async fn a_migration_reads_its_source_without_the_right_to_write() {
    let schema = Schema::new();
    schema.open().commit(putting("k", "1")).await.unwrap();
    let read_only = schema.url() + "&options=-c%20default_transaction_read_only%3Don";
    let target = Records::new(MemoryStore::new());
    for url in [read_only, schema.url()] {
        let source = Records::of_cluster(Postgres::new(&url).unwrap());
        let migrated = Migration::new(&source, &target).run().await.unwrap();
        assert_eq!(migrated.rows["notes"], 1);
    }
    assert_eq!(in_schema(&schema, "SELECT count(*) FROM @.writers"), [1]);
}

/// Each takes two of three counters, in its own order, and the first to take one makes it.
#[tokio::test]
async fn processes_that_race_lose_no_update() {
    let schema = Schema::new();
    let add = async |keys: [&str; 2]| {
        let store = schema.open();
        let mut added = 0;
        while added < 25 {
            let mut batch = Batch::default();
            for key in keys {
                let seen = store.get(NOTES, key).await.unwrap();
                let count: u32 = seen.as_deref().map_or(0, |count| count.parse().unwrap());
                batch.put(NOTES, key, (count + 1).to_string());
                batch.expect(NOTES, key, seen);
            }
            match store.commit(batch).await {
                Err(StoreError::Conflict) => {}
                committed => added += committed.map(|()| 1).unwrap(),
            }
        }
    };
    join_all([["a", "b"], ["b", "c"], ["c", "a"]].map(add)).await;
    let counts = schema.open().scan(NOTES, Scan::prefix("")).await.unwrap();
    assert_eq!(Vec::from_iter(counts.iter().map(|row| &row.1)), ["50"; 3]);
}

#[tokio::test]
async fn of_two_that_each_expect_the_others_row_to_be_absent_one_wins() {
    let schema = Schema::new();
    let stores = [schema.open(), schema.open()];
    for round in 0..20 {
        let commits = [(0, 1), (1, 0)].map(|(own, other): (usize, usize)| {
            let mut batch = putting(&format!("{round}/{own}"), "1");
            batch.expect(NOTES, format!("{round}/{other}"), None);
            stores[own].commit(batch)
        });
        let outcomes = join_all(commits).await;
        let is_conflict = |outcome: &&_| matches!(outcome, Err(StoreError::Conflict));
        assert_eq!(outcomes.iter().filter(is_conflict).count(), 1);
    }
    let rows = stores[0].scan(NOTES, Scan::prefix("")).await.unwrap();
    assert_eq!(rows.len(), 20);
}

#[tokio::test]
async fn keys_that_differ_only_far_from_their_start_keep_their_order() {
    let store = Schema::new().open();
    let model = MemoryStore::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut key = move || {
        let start = "é".repeat([0, 998, 999, 1000, 5000][random.usize(..5)]);
        let end = (0..random.u8(..4)).map(|_| ['\0', 'a', '€'][random.usize(..3)]);
        start + &String::from_iter(end)
    };
    for round in 0..60 {
        let mut batch = Batch::default();
        for _ in 0..6 {
            batch.put(NOTES, key(), format!("{round}"));
        }
        batch.delete(NOTES, key());
        if round % 4 == 0 {
            batch.delete_prefix(NOTES, key() + "a");
        }
        model.commit(batch.clone()).await.unwrap();
        store.commit(batch).await.unwrap();
        let (prefix, after) = (key(), key());
        for (prefix, reverse) in [("", false), ("", true), (&prefix, false), (&prefix, true)] {
            let scan = Scan {
                prefix,
                after: Some(&after),
                limit: 7,
                reverse,
            };
            let found = store.scan(NOTES, scan).await.unwrap();
            assert!(found == model.scan(NOTES, scan).await.unwrap(), "{round}");
        }
        let all = model.scan(NOTES, Scan::prefix(&prefix)).await.unwrap();
        let count = store.count(NOTES, &prefix, 999).await.unwrap();
        assert_eq!(count, Some(all.len()));
        let row = store.get(NOTES, &after).await.unwrap();
        assert_eq!(row, model.get(NOTES, &after).await.unwrap());
    }
}

#[tokio::test]
async fn search_finds_and_ranks_as_reading_everything_does() {
    let words = [
        "disk",
        "Café",
        "连接池",
        "серверы",
        "db-1",
        "خادم",
        "pool\0",
        "🦀",
        "ข้อมูล",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut text = move || {
        let chosen = (0..random.u8(1..6)).map(|_| words[random.usize(..words.len())]);
        Vec::from_iter(chosen).join(" ")
    };
    let memory = MemoryStore::new();
    let store = Schema::new().open();
    let cards = TypedTable::<Value>::new("indexed_cards");
    let mut batch = Batch::default();
    for number in 0..60 {
        let entry = Entry {
            position: format!("{number:02}"),
            began: Timestamp::UNIX_EPOCH,
            changed: Timestamp::MAX,
            labels: [("kind\0".into(), format!("{}\n", number % 3))].into(),
            scope: format!("{}\0", number % 2),
            // As many different terms as a text can have.
            text: match number {
                0 => (0..80_000).map(|_| fastrand::char('一'..='龥')).collect(),
                _ => text(),
            },
        };
        let row = json!({"entry": entry}).to_string();
        batch.put(Table("indexed_cards"), format!("{number}"), row);
    }
    store.commit(batch.clone()).await.unwrap();
    batch.writes.remove(0);
    memory.commit(batch).await.unwrap();
    let mut without_long = Batch::default();
    without_long.delete(Table("indexed_cards"), "0");
    store.commit(without_long).await.unwrap();

    let both = [Records::new(store), Records::new(memory)];
    for _ in 0..15 {
        let question = text();
        let filter = Filter::default().words(&question).label("kind\0", "1\n");
        let search = async |records: &Records| {
            let found = records.find(cards, &filter, Some("50"), 2).await.unwrap();
            let ranked = records.rank(cards, &question, &["1\0".into()], 9).await;
            (found, ranked.unwrap())
        };
        assert_eq!(search(&both[0]).await, search(&both[1]).await, "{question}");
    }
}

#[tokio::test]
async fn a_commit_whose_connection_is_cut_reports_what_became_of_it() {
    let schema = Schema::new();
    let relay = Relay::to(&schema).await;
    let (store, witness) = (relay.open(), schema.open());
    let once = |key: &str| {
        let mut batch = putting(key, "777777");
        batch.expect(NOTES, key, None);
        store.commit(batch)
    };
    let is_stored = async |key: &str| witness.get(NOTES, key).await.unwrap().is_some();
    // The answer to the first statement, the value on its way there, and the answer to the last.
    let cuts = [
        ("BEGIN", false, false),
        ("777777", true, false),
        ("COMMIT", true, true),
    ];
    for (number, (text, is_in_doubt, took_effect)) in cuts.into_iter().enumerate() {
        // The statements are then prepared, so the client does not send their text again.
        once(&format!("before {number}")).await.unwrap();
        let key = format!("cut {number}");
        *relay.cut_at.lock() = Some(text);
        let commit = once(&key);
        relay.is_cut().await;
        let behind = store.commit(putting("behind", "1")).await;
        assert!(matches!(behind, Err(StoreError::Failed(_))), "{text}");
        assert_eq!(is_stored(&key).await, took_effect, "{text}");

        relay.set(Line::Open);
        let outcome = commit.await;
        assert_eq!(outcome.is_ok(), is_in_doubt, "{text}: {outcome:?}");
        assert_eq!(is_stored(&key).await, is_in_doubt, "{text}");
    }
    assert!(!is_stored("behind").await);
}

#[tokio::test]
async fn a_process_that_is_stuck_on_one_row_holds_up_no_other() {
    let schema = Schema::new();
    let (stuck, other) = (schema.open(), schema.open());
    stuck.commit(putting("locked", "1")).await.unwrap();
    let locker = client().await;
    let lock = format!("BEGIN; SELECT FROM {}.rows FOR UPDATE", schema.0);
    locker.batch_execute(&lock).await.unwrap();
    let mut waiting = stuck.commit(putting("locked", "2"));
    assert!(
        timeout(Duration::from_millis(200), &mut waiting)
            .await
            .is_err()
    );
    other.commit(putting("free", "1")).await.unwrap();
    drop(locker);
    waiting.await.unwrap();
}
