use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;

use super::*;

/// Opens the tree in `state`, works on it, and writes it back. It gives how many entries were read.
fn invoke(state: &mut BTreeMap<u64, Bytes>, work: impl AsyncFnOnce(&mut Tree<'_>)) -> usize {
    let reads = AtomicUsize::new(0);
    let fetch = |numbers: Vec<u64>| -> BoxFuture<'_, _> {
        reads.fetch_add(numbers.len(), Relaxed);
        Box::pin(std::future::ready(Ok(numbers
            .iter()
            .map(|number| state.get(number).cloned())
            .collect())))
    };
    let mut tree = Tree::open(&fetch).now_or_never().unwrap().unwrap();
    work(&mut tree).now_or_never().unwrap();
    for (number, entry) in tree.close().unwrap() {
        match entry {
            Some(entry) => state.insert(number, entry),
            None => state.remove(&number),
        };
    }
    reads.into_inner()
}

async fn read(
    tree: &mut Tree<'_>,
    span: &Span,
    reverse: bool,
    limit: usize,
) -> Vec<(String, String)> {
    let cells = tree
        .scan(span, reverse, limit, &mut { usize::MAX })
        .await
        .unwrap();
    tree.values(cells).await.unwrap()
}

#[test]
fn it_behaves_as_a_sorted_map_and_leaves_nothing_behind() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = BTreeMap::new();
        let mut model = BTreeMap::new();
        // Long keys make the tree deep.
        let padding = "-".repeat([0, 600][seed as usize % 2]);
        for _ in 0..60 {
            invoke(&mut state, async |tree| {
                for _ in 0..random.usize(..40) {
                    let [key, other] =
                        [(); 2].map(|()| format!("{:03}{padding}", random.u16(..1000)));
                    let span = match random.u8(..4) {
                        0 => Span {
                            from: key.clone().into(),
                            to: other.into(),
                        },
                        1 => Span::prefix(&key[..2]),
                        _ => Span::key(&key),
                    };
                    let holds = |key: &String| (&*span.from..&*span.to).contains(&key.as_bytes());
                    match random.u8(..40) {
                        0 => {
                            tree.remove(span.clone()).await.unwrap();
                            model.retain(|key, _| !holds(key));
                        }
                        1..12 => {
                            let reverse = random.bool();
                            let limit = [1, 7, usize::MAX][random.usize(..3)];
                            let mut wanted: Vec<_> = model
                                .clone()
                                .into_iter()
                                .filter(|(key, _)| holds(key))
                                .collect();
                            wanted.sort_by(|a, b| if reverse { b.cmp(a) } else { a.cmp(b) });
                            wanted.truncate(limit);
                            tree.approach(&[(span.clone(), reverse)]).await.unwrap();
                            assert_eq!(
                                read(tree, &span, reverse, limit).await,
                                wanted,
                                "seed {seed}"
                            );
                        }
                        _ => {
                            let value =
                                random.alphabetic().to_string().repeat(random.usize(..1500));
                            model.insert(key.clone(), value.clone());
                            tree.put(key, value).await.unwrap();
                        }
                    }
                }
            });
        }
        invoke(&mut state, async |tree| {
            assert_eq!(
                read(tree, &Span::prefix(""), false, usize::MAX).await,
                Vec::from_iter(model)
            );
            tree.remove(Span::prefix("")).await.unwrap();
        });
        assert_eq!(Vec::from_iter(state.into_keys()), [ROOT]);
    }
}

#[test]
fn a_row_among_many_takes_few_reads() {
    let mut state = BTreeMap::new();
    let key = |number: u32| format!("conversations/{number:032}");
    invoke(&mut state, async |tree| {
        for number in 0..20_000 {
            tree.put(key(number), "x".repeat(200)).await.unwrap();
        }
    });
    let reads = invoke(&mut state, async |tree| {
        assert_eq!(read(tree, &Span::key(&key(777)), false, 1).await.len(), 1)
    });
    assert!(reads <= 4, "{reads}");
    assert!(
        state.values().all(|entry| entry.len() < 2 * PAGE_BYTES),
        "{reads}"
    );
}

#[test]
fn stored_pages_stay_readable_and_a_later_format_is_refused() {
    let root = b"\x01\x04\x01\x02\x00\x01\x01b\x02";
    let pages = [
        &root[..],
        b"\x00\x01\x01a\x00\x011",
        b"\x00\x01\x01b\x01\x03\x01",
        b"2",
    ];
    let mut state = (0..).zip(pages.map(Bytes::from_static)).collect();
    invoke(&mut state, async |tree| {
        let rows = read(tree, &Span::prefix(""), false, 10).await;
        assert_eq!(
            rows,
            vec![("a".into(), "1".into()), ("b".into(), "2".into())]
        );
        assert_eq!(tree.number(), 4);
    });
    let later =
        |_| -> BoxFuture<'_, _> { Box::pin(async { Ok(vec![Some(Bytes::from_static(b"\x02"))]) }) };
    let refused = Tree::open(&later).now_or_never().unwrap().err().unwrap();
    assert_eq!(
        refused.message(),
        "the records have format 2, from a later Conatus"
    );
}
