//! The SQLite file: refusals, readers, backups and size.

use std::collections::BTreeMap;
use std::fs;

use conatus_core::store::StoreError;
use rusqlite::Connection;
use tempfile::{TempDir, tempdir};

use crate::*;

fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read(entry.path()).unwrap(),
            )
        })
        .collect()
}

fn conversation(id: &str, events: u64, text: &str) -> Batch {
    batch(|b| (1..=events).fold(b, |b, n| b.append(saying(id, n, text))))
}

/// A closed store that holds 200 events of `size` bytes in the conversation `a`.
async fn filled(size: usize) -> TempDir {
    let folder = tempdir().unwrap();
    SqliteStore::open(&folder)
        .unwrap()
        .commit(conversation("a", 200, &"x".repeat(size)))
        .await
        .unwrap();
    folder
}

fn run_sql(folder: &TempDir, sql: &str) -> Connection {
    let connection = Connection::open(folder.path().join("conatus.db")).unwrap();
    connection.execute_batch(sql).unwrap();
    connection
}

fn edit(folder: &TempDir, change: impl FnOnce(&mut Vec<u8>)) {
    let path = folder.path().join("conatus.db");
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The error of both ways to open the folder, which they must leave as it is.
fn refusal(folder: &TempDir) -> OpenError {
    let stored = || {
        Vec::from_iter(
            files(folder.path())
                .into_iter()
                .filter(|(name, _)| !name.ends_with("-shm")),
        )
    };
    let before = stored();
    let error = SqliteStore::open(folder).unwrap_err();
    assert_eq!(
        SqliteStore::open_read_only(folder).unwrap_err().to_string(),
        error.to_string()
    );
    assert!(stored() == before, "{error}: the folder changed");
    error
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_alone() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        Vec::clear,
        |bytes| *bytes = b"not a database, but a letter to a friend".repeat(9),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[..16].fill(0),
        |bytes| bytes[100..4096].fill(0xAB),
        |bytes| bytes[40_960..45_056].fill(0xAB),
    ];
    for damage in damages {
        let folder = filled(300).await;
        edit(&folder, damage);
        let error = refusal(&folder);
        assert!(matches!(error, OpenError::Damaged { .. }), "{error}");
        assert!(error.to_string().contains("conatus.db"), "{error}");
    }
}

#[tokio::test]
async fn damage_deep_in_a_large_file_fails_the_read_that_meets_it() {
    let folder = filled(25_000).await;
    let copy = tempdir().unwrap();
    edit(&folder, |bytes| bytes[2_000_000..2_100_000].fill(0xAB));
    let store = SqliteStore::open(&folder).unwrap();
    assert!(
        store
            .events("a", 0, 200)
            .await
            .unwrap_err()
            .to_string()
            .contains("is damaged")
    );
    assert!(store.backup(copy.path()).await.is_err());
    assert!(files(copy.path()).is_empty());
}

#[test]
fn the_database_of_another_program_is_refused_and_left_alone() {
    for mode in ["DELETE", "WAL"] {
        let folder = tempdir().unwrap();
        run_sql(
            &folder,
            &format!(
                "PRAGMA journal_mode = {mode}; PRAGMA user_version = 1; CREATE TABLE recipes (name)"
            ),
        );
        assert!(matches!(refusal(&folder), OpenError::Foreign(_)));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone_even_if_only_the_log_says_so() {
    let folder = filled(1).await;
    let crashed = tempdir().unwrap();
    let newer = run_sql(&folder, "PRAGMA user_version = 3");
    for (name, bytes) in files(folder.path()) {
        fs::write(crashed.path().join(name), bytes).unwrap();
    }
    drop(newer);
    for folder in [folder, crashed] {
        assert!(matches!(
            refusal(&folder),
            OpenError::Newer {
                found: 3,
                supported: 2,
                ..
            }
        ));
    }
}

#[test]
fn a_log_without_its_file_is_not_taken_for_a_new_store() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("conatus.db-wal"), "commits").unwrap();
    assert!(refusal(&folder).to_string().contains("conatus.db"));
}

#[tokio::test]
async fn a_reader_works_beside_an_owner_and_after_it_but_cannot_write() {
    let folder = tempdir().unwrap();
    assert!(matches!(
        SqliteStore::open_read_only(&folder),
        Err(OpenError::Missing(_))
    ));
    assert!(files(folder.path()).is_empty());

    let owner = SqliteStore::open(&folder).unwrap();
    let reader = SqliteStore::open_read_only(&folder).unwrap();
    owner.commit(conversation("a", 1, "")).await.unwrap();
    assert_eq!(sequences(&reader, "a").await, [1]);
    assert!(
        reader
            .commit(conversation("b", 1, ""))
            .await
            .unwrap_err()
            .to_string()
            .contains("read-only")
    );

    drop(owner);
    SqliteStore::open(&folder)
        .unwrap()
        .commit(conversation("c", 2, ""))
        .await
        .unwrap();
    assert_eq!(sequences(&reader, "c").await, [1, 2]);
    drop(reader);
    assert_eq!(
        Vec::from_iter(files(folder.path()).into_keys()),
        ["conatus.db"]
    );
}

#[tokio::test]
async fn reads_do_not_wait_for_the_writer_and_a_barrier_does() {
    let folder = filled(1).await;
    let store = SqliteStore::open(&folder).unwrap();
    let obstacle = run_sql(&folder, "BEGIN IMMEDIATE");
    store
        .commit(Batch::default())
        .await
        .expect("a barrier with nothing before it needs no transaction");

    drop(store.commit(batch(|b| b.put(NOTES, "k", "1"))));
    let barrier = store.commit(Batch::default());
    assert_eq!(note(&store, "k").await, None);
    drop(obstacle);
    barrier.await.unwrap();
    assert!(note(&store, "k").await.is_some());
}

#[tokio::test]
async fn batches_that_wait_together_share_a_flush() {
    let folder = filled(1).await;
    let store = SqliteStore::open(&folder).unwrap();
    let obstacle = run_sql(&folder, "BEGIN IMMEDIATE");
    let commits: Vec<_> = (0..100)
        .map(|n| store.commit(batch(|b| b.put(NOTES, n.to_string(), "1"))))
        .collect();
    drop(obstacle);
    for commit in commits {
        commit.await.unwrap();
    }
    let pages_written = fs::metadata(folder.path().join("conatus.db-wal"))
        .unwrap()
        .len()
        / 4096;
    assert!(pages_written < 10, "{pages_written}");
}

#[tokio::test]
async fn a_backup_taken_during_commits_is_a_whole_store() {
    let folder = filled(300).await;
    let copies = tempdir().unwrap();
    let owner = SqliteStore::open(&folder).unwrap();
    let reader = SqliteStore::open_read_only(&folder).unwrap();
    for (source, id) in [(&owner, "owner's"), (&reader, "reader's")] {
        for n in 1..=300 {
            drop(owner.commit(batch(|b| {
                b.append(event(id, n)).put(NOTES, id, n.to_string())
            })));
        }
        let copy = copies.path().join(id);
        source.backup(&copy).await.unwrap();
        assert_eq!(Vec::from_iter(files(&copy).into_keys()), ["conatus.db"]);
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&copy.join("conatus.db").metadata().unwrap())
                & 0o077,
            0
        );
        assert!(
            source
                .backup(&copy)
                .await
                .unwrap_err()
                .to_string()
                .contains("already holds a store")
        );

        let restored = SqliteStore::open(&copy).unwrap();
        assert_eq!(sequences(&restored, "a").await.len(), 200);
        let count = note(&restored, id)
            .await
            .map_or(0, |count| count.parse().unwrap());
        assert_eq!(sequences(&restored, id).await.len(), count);
        let emptied = batch(|b| {
            ["a", "owner's", "reader's"]
                .into_iter()
                .fold(b, |b, id| b.forget(id, 1..=300))
        });
        restored.commit(emptied).await.unwrap();
        restored.close();
        assert!(files(&copy)["conatus.db"].len() < 80_000);
    }
}

#[tokio::test]
async fn closing_leaves_one_file_that_shrinks_with_what_it_holds() {
    let folder = filled(10_000).await;
    assert!(files(folder.path())["conatus.db"].len() > 2_000_000);
    let store = SqliteStore::open(&folder).unwrap();
    let clone = store.clone();
    drop(store.commit(batch(|b| b.forget("a", 1..=200))));
    store.close();

    let left = files(folder.path());
    assert!(left.len() == 1);
    assert!(left["conatus.db"].len() <= 96 * 1024);
    assert!(matches!(
        clone.commit(Batch::default()).await,
        Err(StoreError::Failed(_))
    ));
    assert!(clone.get(NOTES, "k").await.is_err());
    SqliteStore::open(&folder).unwrap();
}

#[tokio::test]
async fn an_event_takes_little_more_room_than_what_it_says() {
    let folder = tempdir().unwrap();
    let store = SqliteStore::open(&folder).unwrap();
    for n in 0..300 {
        drop(store.commit(conversation(&format!("{n:032}"), 17, "hello")));
    }
    drop(store);
    let kind = serde_json::to_string(&event("a", 1).kind).unwrap().len();
    assert!(files(folder.path())["conatus.db"].len() / (300 * 17) < kind + 50);
}

#[test]
fn every_field_of_an_event_has_a_column() {
    let fields =
        |json: serde_json::Value| Vec::from_iter(json.as_object().unwrap().keys().cloned());
    let of_kind = fields(serde_json::to_value(event("a", 1).kind).unwrap());
    let mut own = fields(serde_json::to_value(event("a", 1)).unwrap());
    own.retain(|field| !of_kind.contains(field));
    assert_eq!(
        own,
        ["version", "conversation", "sequence", "turn", "round", "at"]
    );
}
