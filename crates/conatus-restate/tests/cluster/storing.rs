//! What is particular to rows and events on Restate.

use conatus_core::store::{Batch, Scan, Store, StoreError, Table};
use conatus_core::testing::check_store;

const NOTES: Table = Table("notes");

#[tokio::test]
async fn it_keeps_the_contract_of_a_store() {
    check_store(async |_| crate::store()).await;
}

#[tokio::test]
async fn more_than_a_message_holds_is_read_in_parts_and_too_large_a_write_is_refused() {
    let store = crate::store();
    let value = "7".repeat(16 << 20);
    let putting = |keys: &[&str]| {
        let mut batch = Batch::default();
        for key in keys.iter() {
            batch.put(NOTES, *key, &value);
        }
        store.commit(batch)
    };
    tokio::try_join!(putting(&["a"]), putting(&["b"]), putting(&["c"])).unwrap();
    assert!(
        matches!(putting(&["d", "e"]).await, Err(StoreError::Invalid(cause)) if cause.contains("24 MiB"))
    );
    let rows = store
        .scan(
            NOTES,
            Scan {
                reverse: true,
                ..Scan::prefix("")
            },
        )
        .await
        .unwrap();
    assert!(rows.iter().map(|(key, _)| key).eq(["c", "b", "a"]));
    assert!(rows.iter().all(|(_, stored)| *stored == value));
}
