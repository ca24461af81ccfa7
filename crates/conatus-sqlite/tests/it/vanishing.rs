//! A folder or a file that is taken away under an open store.

use std::fs;

use conatus_core::store::StoreError;

use crate::*;

on!([jsonl, sqlite] {
    a_deleted_folder_fails_every_commit,
    a_folder_that_is_replaced_is_left_to_its_new_owner,
    a_folder_that_is_put_back_works_again,
});

async fn refuses(store: &impl Store, why: &str) {
    for batch in [batch(|b| b.put(NOTES, "k", "0")), Batch::default()] {
        match store.commit(batch).await {
            Err(StoreError::Failed(message)) => assert!(message.contains(why), "{message}"),
            other => panic!("{other:?}, where it should say that it {why}"),
        }
    }
}

async fn a_deleted_folder_fails_every_commit(open: Open, root: &Path) {
    let folder = root.join("data");
    let store = open(&folder).unwrap();
    fs::remove_dir_all(&folder).unwrap();
    refuses(&store, "data` was deleted or moved").await;
    assert!(!folder.exists(), "the store made its folder again");
}

async fn a_folder_that_is_replaced_is_left_to_its_new_owner(open: Open, root: &Path) {
    let folder = root.join("data");
    let names = || fs::read_dir(&folder).unwrap().count();
    let (new, before) = {
        let old = open(&folder).unwrap();
        old.commit(batch(|b| b.put(NOTES, "k", "1"))).await.unwrap();
        fs::remove_dir_all(&folder).unwrap();
        let new = open(&folder).unwrap();
        new.commit(batch(|b| b.put(NOTES, "k", "2"))).await.unwrap();
        refuses(&old, "was replaced").await;
        (new, names())
    };
    assert_eq!(
        names(),
        before,
        "closing the old store removed a file of the new one"
    );
    new.commit(Batch::default()).await.unwrap();
    assert_eq!(note(&new, "k").await.as_deref(), Some("2"));
}

async fn a_folder_that_is_put_back_works_again(open: Open, root: &Path) {
    let folder = root.join("data");
    let store = open(&folder).unwrap();
    fs::rename(&folder, root.join("aside")).unwrap();
    refuses(&store, "was deleted or moved").await;
    fs::rename(root.join("aside"), &folder).unwrap();
    assert_eq!(note(&store, "k").await, None, "a refused batch was kept");
    store
        .commit(batch(|b| b.put(NOTES, "k", "1")))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_deleted_database_fails_every_commit() {
    let folder = tempfile::tempdir().unwrap();
    let store = sqlite(folder.path()).unwrap();
    fs::remove_file(folder.path().join("conatus.db")).unwrap();
    refuses(&store, "conatus.db` was deleted").await;
}

#[tokio::test]
async fn what_a_deleted_log_held_is_saved_in_the_database() {
    let folder = tempfile::tempdir().unwrap();
    let store = sqlite(folder.path()).unwrap();
    store
        .commit(batch(|b| b.put(NOTES, "k", "1")))
        .await
        .unwrap();
    fs::remove_file(folder.path().join("conatus.db-wal")).unwrap();
    refuses(&store, "conatus.db-wal` was deleted").await;

    let after_a_kill = tempfile::tempdir().unwrap();
    fs::copy(
        folder.path().join("conatus.db"),
        after_a_kill.path().join("conatus.db"),
    )
    .unwrap();
    assert_eq!(
        note(&sqlite(after_a_kill.path()).unwrap(), "k")
            .await
            .as_deref(),
        Some("1")
    );
}
