//! The number of entries by their labels. With it, a list that asks only for labels reads its page
//! and not the whole table.

use std::collections::HashMap;

use conatus_core::store::{Filter, Found, Pager, Table};
use rusqlite::{Connection, params};

use super::label_line;
use crate::sql::{run, text};

/// A step in the order of positions costs several times what one of a plain pass does. So a walk
/// gives up after this part of the entries.
const LONGEST_WALK: u64 = 16;

/// How one flush changes the counts, by table and labels.
#[derive(Default)]
pub(super) struct Changes(HashMap<(String, String), i64>);

impl Changes {
    pub(super) fn add(&mut self, table: &str, labels: &str, change: i64) {
        *self.0.entry((table.into(), labels.into())).or_default() += change;
    }

    pub(super) fn write(&self, connection: &Connection) -> rusqlite::Result<()> {
        for ((table, labels), change) in self.0.iter().filter(|(_, change)| **change != 0) {
            let sql = "INSERT INTO search_counts VALUES (?1, ?2, ?3)
                ON CONFLICT DO UPDATE SET entries = entries + ?3";
            run(connection, sql, params![table, labels, change])?;
            if *change < 0 {
                // Labels can name a person, and must go with their last entry.
                let sql = "DELETE FROM search_counts WHERE tbl = ? AND labels = ? AND entries = 0";
                run(connection, sql, [table, labels])?;
            }
        }
        Ok(())
    }
}

/// One page, found by going down from the position `after`. There is none if the filter has words
/// or times, or if its entries lie so far apart that a plain pass is quicker.
pub(super) fn walk(
    connection: &Connection,
    table: Table,
    filter: &Filter,
    after: Option<&str>,
    limit: usize,
) -> rusqlite::Result<Option<Found<String>>> {
    if !filter.terms.is_empty() || filter.since.is_some() || filter.until.is_some() {
        return Ok(None);
    }
    let wanted = filter.labels.iter();
    let wanted: Vec<_> = wanted
        .map(|(name, value)| label_line(name, value))
        .collect();
    let passes = |labels: &str| wanted.iter().all(|line| labels.contains(line));
    let (all, total) = count(connection, table, passes)?;

    let sql = "SELECT position, key, labels FROM search_entries INDEXED BY search_order
        WHERE tbl = ? AND position < ? ORDER BY position DESC";
    let mut select = connection.prepare_cached(sql)?;
    // No UTF-8 holds the byte 0xFF.
    let below = text(after.map_or(&[0xFF], str::as_bytes));
    let mut rows = select.query(params![table.0, below])?;
    let mut pager = Pager::new(after, limit);
    // One more than a page tells whether there is another.
    let mut missing = total.min((limit as u64).saturating_add(1));
    let mut passed_over = 0;
    while missing > 0
        && let Some(row) = rows.next()?
    {
        if passes(row.get_ref(2)?.as_str()?) {
            pager.offer(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?);
            missing -= 1;
        } else if passed_over < all / LONGEST_WALK {
            passed_over += 1;
        } else {
            return Ok(None);
        }
    }
    Ok(Some(Found {
        total: Some(total),
        ..pager.finish()
    }))
}

/// How many entries a table has, and how many of them pass.
fn count(
    connection: &Connection,
    table: Table,
    passes: impl Fn(&str) -> bool,
) -> rusqlite::Result<(u64, u64)> {
    let sql = "SELECT labels, entries FROM search_counts WHERE tbl = ?";
    let mut select = connection.prepare_cached(sql)?;
    let mut rows = select.query([table.0])?;
    let mut all = 0;
    let mut passing = 0;
    while let Some(row) = rows.next()? {
        let entries = row.get::<_, i64>(1)?.unsigned_abs();
        all += entries;
        if passes(row.get_ref(0)?.as_str()?) {
            passing += entries;
        }
    }
    Ok((all, passing))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use conatus_core::store::{Batch, Store};
    use serde_json::json;

    use super::*;
    use crate::{SqliteStore, file, index};

    const NOTES: Table = Table("indexed_notes");

    /// What this thread has read from files.
    fn bytes_read() -> u64 {
        let counters = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// The bytes that it takes to list the last five of every second entry.
    async fn bytes_to_list(entries: u64) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(&folder).unwrap();
        let mut batch = Batch::default();
        for number in 0..entries {
            let key = format!("{number:032}");
            let time = "2030-01-01T00:00:00Z";
            let labels = json!({"agent": (number % 2).to_string()});
            let entry = json!({
                "position": key, "began": time, "changed": time, "labels": labels, "scope": "", "text": "",
            });
            batch.put(NOTES, key, json!({"entry": entry}).to_string());
        }
        store.commit(batch).await.unwrap();
        store.close();

        let connection = file::connect(&folder.path().join(file::NAME)).unwrap();
        let before = bytes_read();
        let found = index::list(&connection, NOTES, &Filter::default().agent("1"), None, 5);
        let read = bytes_read() - before;
        let found = found.unwrap().unwrap();
        assert_eq!(found.total, Some(entries / 2));
        assert_eq!(found.items[4], format!("{:032}", entries - 9));
        read
    }

    #[tokio::test]
    async fn a_page_of_a_long_list_reads_little_more_than_one_of_a_short_list() {
        let short = bytes_to_list(500).await;
        let long = bytes_to_list(10_000).await;
        assert!(long < 2 * short, "{long} bytes against {short}");
    }
}
