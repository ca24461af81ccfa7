//! Random batches and reads must give the same results on a store as on the one in memory.

use std::collections::HashMap;

use fastrand::Rng;

use super::samples::{NOTES, saying, sequences};
use crate::store::{Batch, MemoryStore, Scan, Store, Table};

const SEEDS: u64 = 16;
const ROUNDS: usize = 8;

/// Names that a careless store would take for one another.
const CONVERSATIONS: [&str; 4] = ["a", "A", "a0", "a/../b"];
const TABLES: [Table; 2] = [NOTES, Table("notes_too")];

/// Whether the store is dropped and opened again between rounds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reopening {
    Never,
    Sometimes,
}

pub(super) async fn check<S: Store>(open: &impl AsyncFn(&str) -> S, reopening: Reopening) {
    for seed in 0..SEEDS {
        let name = format!("random_{seed}");
        println!("checking {name}");
        let mut random = Rng::with_seed(seed);
        let model = MemoryStore::new();
        let mut store = open(&name).await;
        for _ in 0..ROUNDS {
            commit_together(&store, &model, &mut random).await;
            if reopening == Reopening::Sometimes && random.u8(..4) == 0 {
                // A store may have only one owner.
                drop(store);
                store = open(&name).await;
            }
            compare_rows(&store, &model, &mut random).await;
            compare_events(&store, &model, &mut random).await;
        }
    }
}

/// Begins a few batches before it waits for any.
async fn commit_together(store: &impl Store, model: &MemoryStore, random: &mut Rng) {
    let mut begun = Vec::new();
    for _ in 0..random.u8(1..4) {
        let batch = random_batch(model, random).await;
        let expected = model.commit(batch.clone()).await;
        begun.push((store.commit(batch.clone()), expected, batch));
    }
    for (commit, expected, batch) in begun {
        let outcome = commit.await;
        assert_eq!(format!("{outcome:?}"), format!("{expected:?}"), "{batch:?}");
    }
}

async fn random_batch(model: &MemoryStore, random: &mut Rng) -> Batch {
    let mut last_sequences = HashMap::new();
    for id in CONVERSATIONS {
        let last = sequences(model, id).await.pop().unwrap_or(0);
        last_sequences.insert(id, last);
    }
    let mut batch = Batch::default();
    for _ in 0..random.u8(..7) {
        let id = pick(random, &CONVERSATIONS);
        let table = pick(random, &TABLES);
        let key = random_key(random);
        let value = pick(random, &["1", "[\n2]", &"3".repeat(2_000)]).to_owned();
        match random.u8(..18) {
            0 => batch.delete_prefix(table, key),
            1 => batch.expect(table, key, random.bool().then_some(value)),
            2..4 => batch.forget(id, random.u64(..6)..=random.u64(..12)),
            4..6 => batch.delete(table, key),
            6..12 => batch.put(table, key, value),
            _ => {
                let last = last_sequences.entry(id).or_default();
                // Now and then a sequence is repeated or skipped.
                *last += match random.u8(..22) {
                    0 => 0,
                    1 => 2,
                    _ => 1,
                };
                let text = "é".repeat(pick(random, &[1, 700, 5_000]));
                batch.append(saying(id, *last, &text))
            }
        };
    }
    batch
}

async fn compare_rows(store: &impl Store, model: &MemoryStore, random: &mut Rng) {
    let key = random_key(random);
    let after = random.bool().then(|| random_key(random));
    let mut scans = vec![Scan::prefix("")];
    for prefix in ["", &key] {
        for reverse in [false, true] {
            scans.push(Scan {
                prefix,
                after: after.as_deref(),
                limit: random.usize(..5),
                reverse,
            });
        }
    }
    for table in TABLES {
        assert_eq!(
            store.get(table, &key).await.unwrap(),
            model.get(table, &key).await.unwrap(),
            "{key:?} of {table:?}"
        );
        for &scan in &scans {
            assert_eq!(
                store.scan(table, scan).await.unwrap(),
                model.scan(table, scan).await.unwrap(),
                "{scan:?} of {table:?}"
            );
        }
    }
}

async fn compare_events(store: &impl Store, model: &MemoryStore, random: &mut Rng) {
    for id in CONVERSATIONS {
        for (after, limit) in [(0, usize::MAX), (random.u64(..8), random.usize(..5))] {
            assert_eq!(
                store.events(id, after, limit).await.unwrap(),
                model.events(id, after, limit).await.unwrap(),
                "{limit} events of {id:?} after {after}"
            );
        }
    }
}

/// A key of pieces that matter to file names, to patterns and to the end of a range.
fn random_key(random: &mut Rng) -> String {
    let long = "k".repeat(250);
    let pieces = ["a", "A", "/", "\0", "%", "\u{d7ff}", "\u{10ffff}", &long];
    (0..random.u8(..3)).map(|_| pick(random, &pieces)).collect()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
