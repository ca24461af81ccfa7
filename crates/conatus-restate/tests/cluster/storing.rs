//! What is particular to rows and events on Restate.

use conatus_core::Timestamp;
use conatus_core::event::{Event, EventKind};
use conatus_core::model::Message;
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table};

const NOTES: Table = Table("notes");

#[tokio::test]
async fn random_batches_and_reads_agree_with_the_store_in_memory() {
    let store = crate::store();
    let model = MemoryStore::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys = fastrand::Rng::with_seed(2);
    let mut key = || {
        (0..keys.u8(..4))
            .map(|_| keys.choice(["a", "A", "/", "\0", "\u{10ffff}"]).unwrap())
            .collect::<String>()
    };
    for _ in 0..100 {
        let mut outcomes = Vec::new();
        for _ in 0..3 {
            let mut batch = Batch::default();
            let id = random.choice(["a", "a0", "a/../b"]).unwrap();
            let mut last = model
                .events(id, 0, usize::MAX)
                .await
                .unwrap()
                .last()
                .map_or(0, |event| event.sequence);
            for _ in 0..random.u8(..6) {
                let table = random.choice([NOTES, Table("notes_too")]).unwrap();
                let value = "1".repeat(1 << random.u8(..12));
                match random.u8(..20) {
                    0 => batch.delete_prefix(table, key() + "a"),
                    1 => batch.expect(table, key(), random.bool().then_some(value)),
                    2 => batch.forget(id, random.u64(..40)..=random.u64(..80)),
                    3..5 => batch.delete(table, key()),
                    5..13 => batch.put(table, key(), value),
                    _ => {
                        last += 1 + u64::from(random.u8(..30) == 0);
                        let kind = EventKind::MessageAdded {
                            message: Message::user(value),
                        };
                        batch.append(Event::new(id, last, Timestamp::UNIX_EPOCH, kind))
                    }
                };
            }
            outcomes.push((store.commit(batch.clone()), model.commit(batch).await));
        }
        for (got, wanted) in outcomes {
            assert_eq!(format!("{:?}", got.await), format!("{wanted:?}"));
        }
        let prefix = key();
        let after = random.bool().then(&mut key);
        let limit = random.usize(..20);
        let scan = Scan {
            prefix: &prefix,
            after: after.as_deref(),
            limit,
            reverse: random.bool(),
        };
        assert_eq!(
            store.scan(NOTES, scan).await.unwrap(),
            model.scan(NOTES, scan).await.unwrap()
        );
        assert_eq!(
            store.get(NOTES, &prefix).await.unwrap(),
            model.get(NOTES, &prefix).await.unwrap()
        );
        assert_eq!(
            store.events("a", limit as u64, 50).await.unwrap(),
            model.events("a", limit as u64, 50).await.unwrap()
        );
    }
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
