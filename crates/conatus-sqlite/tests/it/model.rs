//! Random batches and reads give the same results on a store as on the one in memory, across
//! restarts.

use std::collections::BTreeMap;

use conatus_core::store::Write;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::*;

const CONVERSATIONS: &[&str] = &["a", "A", "a/../b"];
const TABLES: &[Table] = &[NOTES, Table("notes_too")];

fn key() -> impl Strategy<Value = String> {
    let long = "k".repeat(250);
    let pieces = ["a", "A", "/", "\0", "%", "\u{d7ff}", "\u{10ffff}", &long].map(String::from);
    vec(select(pieces.to_vec()), 0..3).prop_map(|pieces| pieces.concat())
}

/// The sequence of an append is for [`number`] to fill in: here it says by how much it is to be
/// wrong.
fn write() -> impl Strategy<Value = Write> {
    let table = || select(TABLES);
    let id = || select(CONVERSATIONS);
    let value = || select(&["1", "[\n2]"]).prop_map_into();
    let mistake = prop_oneof![20 => Just(0), 1 => Just(1), 1 => Just(u64::MAX)];
    prop_oneof![
        6 => (id(), mistake, select(&[1, 700, 5000])).prop_map(|(id, by, n)| Write::Append(saying(id, by, &"é".repeat(n)))),
        2 => (id(), 0..6u64, 0..12u64).prop_map(|(id, a, b)| Write::Forget { conversation: id.into(), sequences: a..=b }),
        6 => (table(), key(), value()).prop_map(|(table, key, value)| Write::Put { table, key, value }),
        2 => (table(), key()).prop_map(|(table, key)| Write::Delete { table, key }),
        1 => (table(), key()).prop_map(|(table, prefix)| Write::DeletePrefix { table, prefix }),
        1 => (table(), key(), proptest::option::of(value())).prop_map(|(table, key, value)| Write::Expect { table, key, value }),
    ]
}

async fn number(mut writes: Vec<Write>, model: &MemoryStore) -> Batch {
    let mut last = BTreeMap::new();
    for write in &mut writes {
        if let Write::Append(event) = write {
            let stored = sequences(model, &event.conversation)
                .await
                .last()
                .copied()
                .unwrap_or(0);
            let last = last.entry(event.conversation.clone()).or_insert(stored);
            *last += 1;
            event.sequence = last.wrapping_add(event.sequence);
        }
    }
    let mut batch = Batch::default();
    batch.writes = writes;
    batch
}

/// Batches that are committed together, then where to read, and whether to restart first.
type Round = (Vec<Vec<Write>>, (String, Option<String>, usize, u64), bool);

fn rounds() -> impl Strategy<Value = Vec<Round>> {
    let read = (key(), proptest::option::of(key()), 0..5usize, 0..8u64);
    vec(
        (
            vec(vec(write(), 0..6), 1..4),
            read,
            proptest::bool::weighted(0.2),
        ),
        1..8,
    )
}

#[tokio::main(flavor = "current_thread")]
async fn agrees(open: Open, rounds: Vec<Round>) {
    let folder = tempfile::tempdir().unwrap();
    let model = MemoryStore::new();
    let mut store = open(folder.path()).unwrap();
    for (batches, (prefix, after, limit, sequence), restart) in rounds {
        let mut outcomes = Vec::new();
        for writes in batches {
            let batch = number(writes, &model).await;
            outcomes.push((store.commit(batch.clone()), model.commit(batch).await));
        }
        if restart {
            drop(store);
            store = open(folder.path()).unwrap();
        }
        for (got, wanted) in outcomes {
            assert_eq!(format!("{:?}", got.await), format!("{wanted:?}"));
        }

        let page = Scan {
            prefix: &prefix,
            after: after.as_deref(),
            limit,
            reverse: false,
        };
        for &table in TABLES {
            assert_eq!(
                store.get(table, &prefix).await.unwrap(),
                model.get(table, &prefix).await.unwrap()
            );
            for scan in [
                Scan::prefix(""),
                page,
                Scan {
                    reverse: true,
                    ..page
                },
                Scan {
                    prefix: "",
                    reverse: true,
                    ..page
                },
            ] {
                assert_eq!(
                    store.scan(table, scan).await.unwrap(),
                    model.scan(table, scan).await.unwrap()
                );
            }
        }
        for id in CONVERSATIONS {
            for (after, limit) in [(0, usize::MAX), (sequence, limit)] {
                assert_eq!(
                    store.events(id, after, limit).await.unwrap(),
                    model.events(id, after, limit).await.unwrap()
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(32, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn jsonl_agrees_with_memory(rounds in rounds()) {
        agrees(jsonl, rounds);
    }

    #[test]
    fn sqlite_agrees_with_memory(rounds in rounds()) {
        agrees(sqlite, rounds);
    }

    #[test]
    fn memory_scans_as_a_sorted_and_filtered_list_does(
        stored in proptest::collection::btree_set(key(), 0..40),
        (prefix, after, reverse) in (key(), proptest::option::of(key()), any::<bool>()),
    ) {
        let beyond = |key: &String| after.as_ref().is_none_or(|after| if reverse { key < after } else { key > after });
        let mut wanted: Vec<_> = stored.iter().filter(|key| key.starts_with(&prefix) && beyond(key)).cloned().collect();
        if reverse {
            wanted.reverse();
        }
        let found = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let store = MemoryStore::new();
            store.commit(batch(|b| stored.iter().fold(b, |b, key| b.put(NOTES, key, "1")))).await.unwrap();
            keys(&store, Scan { after: after.as_deref(), reverse, ..Scan::prefix(&prefix) }).await
        });
        prop_assert_eq!(found, wanted);
    }
}
