//! What every store promises.

use conatus_core::store::{StoreError, encode};

use crate::*;

on!([memory, jsonl, sqlite] {
    an_event_comes_back_as_it_was_given,
    events_must_follow_on_and_are_read_in_pages,
    a_conflict_changes_nothing_and_fails_no_other_batch,
    expectations_are_of_the_state_before_the_batch,
    batches_apply_in_order_even_if_nobody_waits_for_them,
    rows_are_scanned_in_byte_order_both_ways,
    forgetting_everything_lets_a_conversation_start_again,
    of_writers_that_race_exactly_one_wins_each_time,
    large_values_and_odd_names_are_kept,
});

async fn an_event_comes_back_as_it_was_given(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    let times = [
        Timestamp::MIN,
        Timestamp::new(-1, -5).unwrap(),
        Timestamp::new(1_800_000_000, 123_456_789).unwrap(),
    ];
    for (sequence, at) in (1..).zip(times) {
        let mut given = saying("a", sequence, "two\nlines, a \0 and 🦀");
        given.turn = u32::MAX;
        given.round = 7;
        given.at = at;
        store
            .commit(batch(|b| b.append(given.clone())))
            .await
            .unwrap();
        assert_eq!(store.events("a", sequence - 1, 9).await.unwrap(), [given]);
    }
}

async fn events_must_follow_on_and_are_read_in_pages(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    store
        .commit(batch(|b| (1..=5).fold(b, |b, n| b.append(event("a", n)))))
        .await
        .unwrap();
    for (id, sequence) in [
        ("a", 0),
        ("a", 5),
        ("a", 7),
        ("a", u64::MAX),
        ("b", 0),
        ("b", 2),
    ] {
        let refused = store.commit(batch(|b| b.append(event(id, sequence)))).await;
        assert!(
            matches!(refused, Err(StoreError::Conflict)),
            "{id} {sequence}"
        );
    }
    assert_eq!(
        store.events("a", 2, 2).await.unwrap(),
        [event("a", 3), event("a", 4)]
    );
    for (id, after, limit) in [("a", 5, 9), ("a", u64::MAX, 9), ("a", 0, 0), ("b", 0, 9)] {
        assert_eq!(store.events(id, after, limit).await.unwrap(), []);
    }

    let mixed = |last| {
        [
            ("a", 6),
            ("b", 1),
            ("b", 2),
            ("a", 7),
            ("c", 1),
            ("b", last),
        ]
    };
    let commit = |last| {
        store.commit(batch(|b| {
            mixed(last)
                .into_iter()
                .fold(b, |b, (id, n)| b.append(event(id, n)))
        }))
    };
    for last in [1, 2, 4] {
        assert!(
            matches!(commit(last).await, Err(StoreError::Conflict)),
            "{last}"
        );
    }
    commit(3).await.unwrap();
    assert_eq!(
        store.events("a", 5, 9).await.unwrap(),
        [event("a", 6), event("a", 7)]
    );
    assert_eq!(
        store.events("b", 0, 9).await.unwrap(),
        [event("b", 1), event("b", 2), event("b", 3)]
    );
}

async fn a_conflict_changes_nothing_and_fails_no_other_batch(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    let before = store.commit(batch(|b| b.put(NOTES, "before", "1")));
    let clash = store.commit(batch(|b| {
        b.put(NOTES, "clash", "1")
            .append(event("a", 1))
            .expect(NOTES, "before", None)
    }));
    let after = store.commit(batch(|b| b.put(NOTES, "after", "1")));

    assert!(matches!(clash.await, Err(StoreError::Conflict)));
    assert!(
        note(&store, "before").await.is_some(),
        "whoever learns of a conflict can read its cause"
    );
    assert!(before.await.is_ok());
    assert!(after.await.is_ok());
    assert_eq!(keys(&store, Scan::prefix("")).await, ["after", "before"]);
    assert!(sequences(&store, "a").await.is_empty());
}

async fn expectations_are_of_the_state_before_the_batch(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    store
        .commit(batch(|b| b.put(NOTES, "k", "1").expect(NOTES, "k", None)))
        .await
        .unwrap();
    assert!(
        store
            .commit(batch(|b| b.put(NOTES, "k", "2").expect(
                NOTES,
                "k",
                Some("2".into())
            )))
            .await
            .is_err()
    );
    assert!(
        store
            .commit(batch(|b| b.expect(NOTES, "k", Some("1 ".into()))))
            .await
            .is_err()
    );
    store
        .commit(batch(|b| {
            b.delete(NOTES, "k").expect(NOTES, "k", Some("1".into()))
        }))
        .await
        .unwrap();
    assert_eq!(note(&store, "k").await, None);
}

async fn batches_apply_in_order_even_if_nobody_waits_for_them(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    for n in 1..=20 {
        drop(store.commit(batch(|b| {
            b.append(event("a", n)).put(NOTES, "last", n.to_string())
        })));
    }
    store.commit(Batch::default()).await.unwrap();
    assert_eq!(sequences(&store, "a").await, Vec::from_iter(1..=20));
    assert_eq!(note(&store, "last").await.as_deref(), Some("20"));
}

async fn rows_are_scanned_in_byte_order_both_ways(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    let sorted = [
        "",
        "A",
        "a",
        "a\0",
        "a%",
        "a/1",
        "a/10",
        "a/2",
        "a\u{10ffff}",
        "b",
        "é",
    ];
    let fill = batch(|b| {
        sorted
            .iter()
            .rev()
            .fold(b, |b, key| b.put(NOTES, *key, "1"))
            .put(Table("other"), "a/3", "1")
    });
    store.commit(fill).await.unwrap();

    assert_eq!(keys(&store, Scan::prefix("")).await, sorted);
    assert_eq!(keys(&store, Scan::prefix("a")).await, sorted[2..9]);
    assert_eq!(keys(&store, Scan::page(Some("a"), 2)).await, ["a\0", "a%"]);
    let down = Scan {
        reverse: true,
        limit: 2,
        ..Scan::prefix("a/")
    };
    assert_eq!(keys(&store, down).await, ["a/2", "a/10"]);
    assert_eq!(
        keys(
            &store,
            Scan {
                after: Some("a/10"),
                ..down
            }
        )
        .await,
        ["a/1"]
    );

    store
        .commit(batch(|b| {
            b.delete_prefix(NOTES, "a").put(NOTES, "a/9", "1")
        }))
        .await
        .unwrap();
    assert_eq!(
        keys(&store, Scan::prefix("")).await,
        ["", "A", "a/9", "b", "é"]
    );
    assert!(store.get(Table("other"), "a/3").await.unwrap().is_some());
}

async fn forgetting_everything_lets_a_conversation_start_again(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    store
        .commit(batch(|b| (1..=4).fold(b, |b, n| b.append(event("a", n)))))
        .await
        .unwrap();
    store
        .commit(batch(|b| b.forget("a", 2..=3).append(event("a", 5))))
        .await
        .unwrap();
    assert_eq!(sequences(&store, "a").await, [1, 4, 5]);
    store
        .commit(batch(|b| b.forget("a", 0..=u64::MAX)))
        .await
        .unwrap();
    store
        .commit(batch(|b| {
            b.append(event("b", 1))
                .append(event("b", 2))
                .append(event("a", 1))
        }))
        .await
        .unwrap();
    assert_eq!(sequences(&store, "a").await, vec![1]);
    assert_eq!(sequences(&store, "b").await, vec![1, 2]);
}

async fn of_writers_that_race_exactly_one_wins_each_time(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    let mut writers = tokio::task::JoinSet::new();
    for store in vec![store.clone(); 16] {
        writers.spawn(async move {
            loop {
                let seen = note(&store, "count").await;
                let next = seen
                    .as_deref()
                    .map_or(1, |count| count.parse::<u64>().unwrap() + 1)
                    .to_string();
                match store
                    .commit(batch(|b| {
                        b.expect(NOTES, "count", seen).put(NOTES, "count", next)
                    }))
                    .await
                {
                    Err(StoreError::Conflict) => {}
                    other => break other.unwrap(),
                }
            }
        });
    }
    writers.join_all().await;
    assert_eq!(note(&store, "count").await.as_deref(), Some("16"));
}

async fn large_values_and_odd_names_are_kept(open: Open, folder: &Path) {
    let store = open(folder).unwrap();
    let name = "../'; DROP TABLE rows; --é".repeat(400);
    let text = "x".repeat(1 << 20);
    let value = encode(&text).unwrap();
    store
        .commit(batch(|b| {
            b.append(saying(&name, 1, &text)).put(NOTES, &name, &value)
        }))
        .await
        .unwrap();
    store
        .commit(batch(|b| b.append(event(&name, 2))))
        .await
        .unwrap();
    assert!(store.events(&name, 0, 9).await.unwrap() == [saying(&name, 1, &text), event(&name, 2)]);
    assert!(store.scan(NOTES, Scan::prefix("../")).await.unwrap() == [(name, value)]);
}
