//! `commit dir= concurrency= seconds= bytes=`: the store alone. An operation is a batch that puts
//! one new row.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use conatus_core::store::{Batch, Store, Table, encode};
use conatus_sqlite::SqliteStore;

use crate::measure::{Args, Result, closed_loops};

pub(crate) async fn run(args: &Args) -> Result {
    args.allow(&["dir", "concurrency", "seconds", "bytes"])?;
    let store = SqliteStore::open(args.need::<PathBuf>("dir")?)?;
    let value = encode(&"x".repeat(args.get("bytes", 200)?))?;
    let count = Arc::new(AtomicU64::new(0));
    let commit = move || {
        let mut batch = Batch::default();
        batch.put(
            Table("bench"),
            format!("{:016}", count.fetch_add(1, Ordering::Relaxed)),
            &value,
        );
        let committed = store.commit(batch);
        async { Ok(committed.await?) }
    };
    closed_loops(
        args.get("concurrency", 1)?,
        args.get("seconds", 1.0)?,
        commit,
    )
    .await?
    .report(args, &[])
}
