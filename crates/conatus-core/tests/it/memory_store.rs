//! The store in memory, and the contract that other stores are checked with.

use std::collections::BTreeSet;

use conatus_core::BoxFuture;
use conatus_core::event::Event;
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table, Write};
use conatus_core::testing::{check_durable_store, check_store};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[tokio::test]
async fn memory_keeps_the_contract() {
    check_store(async |_| MemoryStore::new()).await;
}

#[tokio::test]
#[should_panic(expected = "left == right")]
async fn a_store_that_forgets_when_it_is_dropped_is_not_durable() {
    check_durable_store(async |_| MemoryStore::new()).await;
}

#[tokio::test]
#[should_panic(expected = "must be a conflict")]
async fn a_store_that_ignores_expectations_breaks_the_contract() {
    check_store(async |_| Careless(MemoryStore::new())).await;
}

struct Careless(MemoryStore);

type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

impl Store for Careless {
    fn commit(&self, mut batch: Batch) -> Answer<'static, ()> {
        batch
            .writes
            .retain(|write| !matches!(write, Write::Expect { .. }));
        self.0.commit(batch)
    }

    fn get<'a>(&'a self, table: Table, key: &'a str) -> Answer<'a, Option<String>> {
        self.0.get(table, key)
    }

    fn scan<'a>(&'a self, table: Table, scan: Scan<'a>) -> Answer<'a, Vec<(String, String)>> {
        self.0.scan(table, scan)
    }

    fn events<'a>(&'a self, id: &'a str, after: u64, limit: usize) -> Answer<'a, Vec<Event>> {
        self.0.events(id, after, limit)
    }
}

fn key() -> impl Strategy<Value = String> {
    let pieces = &["a", "A", "/", "\0", "%", "\u{d7ff}", "\u{10ffff}"];
    vec(select(pieces), 0..3).prop_map(|pieces| pieces.concat())
}

#[tokio::main(flavor = "current_thread")]
async fn scanned(keys: &BTreeSet<String>, scan: Scan<'_>) -> Vec<String> {
    const NOTES: Table = Table("notes");
    let store = MemoryStore::new();
    let mut batch = Batch::default();
    for key in keys {
        batch.put(NOTES, key, "1");
    }
    store.commit(batch).await.unwrap();
    let rows = store.scan(NOTES, scan).await.unwrap();
    rows.into_iter().map(|(key, _)| key).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn memory_scans_as_a_sorted_and_filtered_list_does(
        stored in btree_set(key(), 0..40),
        prefix in key(),
        after in proptest::option::of(key()),
        reverse in any::<bool>(),
    ) {
        let mut expected = Vec::from_iter(stored.iter().cloned());
        expected.retain(|key| key.starts_with(&prefix));
        match &after {
            Some(after) if reverse => expected.retain(|key| key < after),
            Some(after) => expected.retain(|key| key > after),
            None => {}
        }
        if reverse {
            expected.reverse();
        }
        let scan = Scan { after: after.as_deref(), reverse, ..Scan::prefix(&prefix) };
        prop_assert_eq!(scanned(&stored, scan), expected);
    }
}
