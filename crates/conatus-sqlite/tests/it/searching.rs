//! The index: old files, long histories, common words, and what stays in the file.

use std::path::Path;

use conatus_core::model::Scripted;
use conatus_core::store::{Batch, Entry, Filter, MemoryStore, Store, Table};
use conatus_core::tool::{Tool, ToolError};
use conatus_core::{Assistant, Export, Records, Timestamp, TypedTable};
use conatus_sqlite::SqliteStore;
use serde_json::json;

use crate::saying;

/// Imports one conversation for each list of messages, as `c0`, `c1` and so on.
async fn fill(records: &Records, conversations: &[Vec<String>]) {
    let export = |(number, texts): (usize, &Vec<String>)| {
        let id = format!("c{number}");
        let events = (1..).zip(texts).map(|(at, text)| saying(&id, at, text));
        let export = json!({"version": 2, "id": id, "events": Vec::from_iter(events)});
        Export::parse(&export.to_string()).unwrap()
    };
    let exports: Vec<_> = conversations.iter().enumerate().map(export).collect();
    records.import(&exports, "ops").await.unwrap();
}

async fn count(records: &Records, words: &str) -> u64 {
    let filter = Filter::default().words(words);
    let found = records.find_conversations(&filter, None, 1).await;
    found.unwrap().total.unwrap()
}

async fn best(records: &Records, question: &str) -> (String, u64) {
    let scopes = [Entry::scope_of("ops", None)];
    let hits = records.rank_events(question, &scopes, 5).await.unwrap();
    (hits[0].key.clone(), hits[0].sequence)
}

fn remove_index(folder: &Path) {
    let connection = rusqlite::Connection::open(folder.join("conatus.db")).unwrap();
    for table in ["entries", "passages", "backlog", "cursor", "counts"] {
        let sql = format!("DROP TABLE search_{table}");
        connection.execute_batch(&sql).unwrap();
    }
}

#[tokio::test]
async fn a_file_from_before_the_index_is_searched_by_readers_and_indexed_by_its_owner() {
    let folder = tempfile::tempdir().unwrap();
    let mut conversations = vec![vec!["short talk".to_owned()]; 600];
    conversations.push((0..1200).map(|turn| format!("talk n{turn}")).collect());
    let store = SqliteStore::open(&folder).unwrap();
    fill(&Records::new(store.clone()), &conversations).await;
    store.close();
    remove_index(folder.path());

    let reader = SqliteStore::open_read_only(&folder).unwrap();
    let is_indexed = async || {
        let index = reader.index().unwrap();
        let hits = index.rank(Entry::CONVERSATIONS, &[], &[], 1).await;
        hits.unwrap().is_some()
    };
    assert_eq!(count(&Records::new(reader.clone()), "n7 n1199").await, 1);

    let owner = SqliteStore::open(&folder).unwrap();
    assert!(!is_indexed().await, "opening must not wait for the index");
    let assistant = Assistant::new(Scripted::new().says("Fresh.")).named("ops");
    let assistant = assistant.store(owner);
    assistant.open("c600").unwrap().send("Hi").await.unwrap();
    assert_eq!(count(assistant.records(), "talk").await, 601);
    assert!(is_indexed().await);
    assert_eq!(count(assistant.records(), "n0 n700 fresh").await, 1);
    assert_eq!(
        best(assistant.records(), "talk n3").await,
        ("c600".into(), 4)
    );
}

#[tokio::test]
async fn an_old_passage_is_found_by_words_that_are_all_common() {
    let folder = tempfile::tempdir().unwrap();
    let records = Records::new(SqliteStore::open(&folder).unwrap());
    let old = ["checkout latency", "checkout zebra", "zebra"].map(String::from);
    let mut conversations = vec![old.to_vec()];
    conversations.extend(vec![
        vec!["checkout".to_owned(), "latency".to_owned()];
        1100
    ]);
    fill(&records, &conversations).await;
    assert_eq!(best(&records, "checkout latency").await, ("c0".into(), 1));
    assert_eq!(best(&records, "zebra checkout").await, ("c0".into(), 2));
    assert_eq!(count(&records, "latency checkout").await, 1101);
    assert_eq!(count(&records, "latency zebra").await, 1);
}

#[tokio::test]
async fn the_index_finds_what_reading_finds() {
    let folder = tempfile::tempdir().unwrap();
    let indexed = Records::new(SqliteStore::open(&folder).unwrap());
    let read = Records::new(MemoryStore::new());
    let mut random = fastrand::Rng::with_seed(15);
    // Low numbers are common and high ones rare, so each way of searching is taken.
    let mut words = move |count| {
        let word = |_| format!("w{}", random.u32(0..6) * random.u32(0..6));
        (0..count).map(word).collect::<Vec<_>>().join(" ")
    };
    let conversations: Vec<_> = (0..400).map(|_| vec![words(3), words(2)]).collect();
    fill(&indexed, &conversations).await;
    fill(&read, &conversations).await;
    for length in [1, 2, 3].repeat(5) {
        let words = words(length);
        assert_eq!(
            count(&indexed, &words).await,
            count(&read, &words).await,
            "{words}"
        );
    }
}

#[tokio::test]
async fn pages_and_totals_follow_rows_that_move_change_their_labels_and_go() {
    const NOTES: TypedTable<serde_json::Value> = TypedTable::new("indexed_notes");
    let folder = tempfile::tempdir().unwrap();
    let indexed = Records::new(SqliteStore::open(&folder).unwrap());
    let read = Records::new(MemoryStore::new());
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..5 {
        let mut batch = Batch::default();
        for _ in 0..150 {
            let key = random.u32(0..200).to_string();
            // The first agent is common and the last is rare, so both ways of listing are taken.
            let agent = random.u32(1..200).leading_zeros() - 24;
            let time = "2030-01-01T00:00:00Z";
            let entry = json!({
                "position": format!("{}/{key}", random.u32(0..3)), "began": time, "changed": time,
                "labels": {"agent": agent.to_string()}, "scope": "", "text": "",
            });
            match random.u32(0..4) {
                0 => batch.delete(Table("indexed_notes"), key),
                _ => batch.put(
                    Table("indexed_notes"),
                    key,
                    json!({"entry": entry}).to_string(),
                ),
            };
        }
        indexed.store().commit(batch.clone()).await.unwrap();
        read.store().commit(batch).await.unwrap();
        let by_agent = (0..9).map(|agent| Filter::default().agent(&agent.to_string()));
        for filter in by_agent.chain([Filter::default()]) {
            let mut after = None;
            loop {
                let found = indexed.find(NOTES, &filter, after.as_deref(), 7).await;
                let wanted = read.find(NOTES, &filter, after.as_deref(), 7).await;
                let found = found.unwrap();
                assert_eq!(found, wanted.unwrap(), "{filter:?} after {after:?}");
                after = found.next;
                if after.is_none() {
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn no_word_of_a_removed_conversation_stays_in_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(&folder).unwrap();
    let records = Records::new(store.clone());
    fill(&records, &[vec!["Hello.".into(), "xylophonist".into()]]).await;
    assert_eq!(count(&records, "xylophonist").await, 1);
    records.prune(Timestamp::MAX).await.unwrap();
    assert_eq!(count(&records, "xylophonist").await, 0);
    store.close();
    let file = std::fs::read(folder.path().join("conatus.db")).unwrap();
    assert!(!String::from_utf8_lossy(&file).contains("ylophon"));
}

#[tokio::test]
async fn the_middle_of_a_result_that_was_set_aside_is_found_without_its_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let filler = "line\n".repeat(5000);
    let result = json!({"a": filler, "cause": "x\npgbouncer", "password": "hunter2", "z": filler});
    let read = Tool::dynamic("read", "Read.", json!({"type": "object"}), move |_| {
        std::future::ready(Ok::<_, ToolError>(result.clone()))
    });
    let model = Scripted::new().calls("read", json!({})).says("Read.");
    let store = SqliteStore::open(&folder).unwrap();
    let chat = Assistant::new(model)
        .tool(read)
        .store(store.clone())
        .conversation();
    chat.send("Read it.").await.unwrap();
    assert_eq!(chat.export().await.unwrap().set_aside.len(), 1);
    let check = async |store| {
        let records = Records::new(store);
        assert_eq!(count(&records, "pgbouncer").await, 1);
        assert_eq!(count(&records, "hunter2").await, 0);
    };
    check(store.clone()).await;
    store.close();
    remove_index(folder.path());
    check(SqliteStore::open(&folder).unwrap()).await;
}
