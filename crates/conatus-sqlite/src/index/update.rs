//! Keeping the index in step with the batches of one flush, inside their transaction.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use conatus_core::store::{Batch, Entry, Scan, Write};
use rusqlite::{Connection, OptionalExtension, params};

use super::{
    LAST_SEQUENCE, Passage, PassageId, counts, digest, label_line, nanoseconds, scope_token,
};
use crate::read::{self, Keys};
use crate::sql::{clamp, run, text};

pub(super) const CONVERSATIONS: &str = Entry::CONVERSATIONS.0;

/// The changes that one flush makes to the index.
pub(crate) struct Update<'a> {
    pub(super) connection: &'a Connection,
    /// FTS5 writes a segment whenever a row id is lower than the last, so these go in together.
    added: BTreeMap<PassageId, String>,
    counts: counts::Changes,
    has_backlog: bool,
}

/// An entry as it is stored.
pub(super) struct Stored {
    pub(super) id: i64,
    pub(super) scope: String,
    text_digest: i64,
    position: String,
    labels: String,
}

impl<'a> Update<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            added: BTreeMap::new(),
            counts: counts::Changes::default(),
            has_backlog: false,
        }
    }

    /// Follows a batch that has just been applied. `passages` are those of its events, in order.
    pub(crate) fn follow(
        &mut self,
        batch: &Batch,
        passages: &[Option<Passage>],
    ) -> rusqlite::Result<()> {
        // Rows first, since an event is filed under its conversation's entry.
        self.follow_rows(batch)?;
        let mut passages = passages.iter();
        for write in &batch.writes {
            match write {
                Write::Append(event) => {
                    if let Some(Some(passage)) = passages.next()
                        && let Some(entry) = self.stored(CONVERSATIONS, &event.conversation)?
                    {
                        self.add(CONVERSATIONS, &entry, event.sequence, passage);
                    }
                }
                Write::Forget {
                    conversation,
                    sequences,
                } => {
                    if let Some(entry) = self.stored(CONVERSATIONS, conversation)? {
                        self.remove(entry.id, 1.max(*sequences.start())..=*sequences.end())?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn follow_rows(&mut self, batch: &Batch) -> rusqlite::Result<()> {
        let begun = batch.writes.iter().filter_map(|write| match write {
            Write::Append(event) if event.sequence == 1 => Some(&*event.conversation),
            _ => None,
        });
        let begun: HashSet<&str> = begun.collect();
        for write in &batch.writes {
            match write {
                Write::Put { table, key, value } if Entry::is_kept_for(table.0) => {
                    self.put(table.0, key, value, begun.contains(key.as_str()))?
                }
                Write::Delete { table, key } if Entry::is_kept_for(table.0) => {
                    self.delete(table.0, key)?
                }
                Write::DeletePrefix { table, prefix } if Entry::is_kept_for(table.0) => {
                    let keys = Keys::of(Scan::prefix(prefix));
                    let sql =
                        "SELECT key FROM search_entries WHERE tbl = ? AND key >= ? AND key < ?";
                    let bounds = params![table.0, text(&keys.first), text(&keys.end)];
                    let keys: Vec<String> = (self.connection.prepare_cached(sql)?)
                        .query_map(bounds, |row| row.get(0))?
                        .collect::<Result<_, _>>()?;
                    for key in keys {
                        self.delete(table.0, &key)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives a row its entry. `is_begun` says that all of its events come with this batch.
    pub(super) fn put(
        &mut self,
        table: &str,
        key: &str,
        row: &str,
        is_begun: bool,
    ) -> rusqlite::Result<()> {
        let companion = match Entry::companion_table(table) {
            Some(companions) => read::row(self.connection, companions, key)?,
            None => None,
        };
        let Some(entry) = Entry::of(table, row, companion.as_deref()) else {
            return self.delete(table, key);
        };
        let before = self.stored(table, key)?;
        let labels = entry.labels.iter();
        let now = Stored {
            id: match &before {
                Some(before) => before.id,
                None => self.next_id()?,
            },
            text_digest: digest(&entry.text).cast_signed(),
            scope: entry.scope,
            position: entry.position,
            labels: labels
                .map(|(name, value)| label_line(name, value))
                .collect(),
        };
        // Setting a position rewrites it in `search_order`, even if it is the same.
        run(
            self.connection,
            "INSERT INTO search_entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                ON CONFLICT (tbl, key) DO UPDATE
                SET began = ?5, changed = ?6, labels = ?7, scope = ?8, text_digest = ?9",
            params![
                table,
                key,
                now.id,
                now.position,
                nanoseconds(entry.began),
                nanoseconds(entry.changed),
                now.labels,
                now.scope,
                now.text_digest
            ],
        )?;
        self.counts.add(table, &now.labels, 1);
        if let Some(before) = &before {
            self.counts.add(table, &before.labels, -1);
            if before.position != now.position {
                let sql = "UPDATE search_entries SET position = ? WHERE id = ?";
                run(self.connection, sql, params![now.position, now.id])?;
            }
        }
        let lacks_events = match before {
            None => true,
            Some(before) if before.scope != now.scope => {
                self.remove(now.id, 0..=LAST_SEQUENCE)?;
                true
            }
            Some(before) if before.text_digest != now.text_digest => {
                self.remove(now.id, 0..=0)?;
                false
            }
            Some(_) => return Ok(()),
        };
        if let Some(passage) = Passage::of(&entry.text) {
            self.add(table, &now, 0, &passage);
        }
        if lacks_events && table == CONVERSATIONS && !is_begun {
            let sql = "INSERT OR REPLACE INTO search_backlog VALUES (?, ?)";
            run(self.connection, sql, [now.id, clamp(LAST_SEQUENCE + 1)])?;
            self.has_backlog = true;
        }
        Ok(())
    }

    fn delete(&mut self, table: &str, key: &str) -> rusqlite::Result<()> {
        if let Some(Stored { id, labels, .. }) = self.stored(table, key)? {
            self.counts.add(table, &labels, -1);
            self.remove(id, 0..=LAST_SEQUENCE)?;
            run(
                self.connection,
                "DELETE FROM search_entries WHERE id = ?",
                [id],
            )?;
            run(
                self.connection,
                "DELETE FROM search_backlog WHERE id = ?",
                [id],
            )?;
        }
        Ok(())
    }

    pub(super) fn stored(&self, table: &str, key: &str) -> rusqlite::Result<Option<Stored>> {
        let sql = "SELECT id, scope, text_digest, position, labels FROM search_entries
            WHERE tbl = ? AND key = ?";
        let mut select = self.connection.prepare_cached(sql)?;
        let stored = select.query_row([table, key], |row| {
            Ok(Stored {
                id: row.get(0)?,
                scope: row.get(1)?,
                text_digest: row.get(2)?,
                position: row.get(3)?,
                labels: row.get(4)?,
            })
        });
        stored.optional()
    }

    fn next_id(&self) -> rusqlite::Result<i64> {
        let sql = "SELECT coalesce(max(id), 0) + 1 FROM search_entries";
        let mut select = self.connection.prepare_cached(sql)?;
        select.query_row([], |row| row.get(0))
    }

    pub(super) fn add(&mut self, table: &str, entry: &Stored, sequence: u64, passage: &Passage) {
        if sequence <= LAST_SEQUENCE {
            let id = PassageId::new(entry.id, sequence, passage.size);
            let tokens = [&*passage.tokens, &scope_token(table, &entry.scope)].concat();
            self.added.insert(id, tokens);
        }
    }

    pub(super) fn remove(
        &mut self,
        entry: i64,
        sequences: RangeInclusive<u64>,
    ) -> rusqlite::Result<()> {
        if sequences.is_empty() || *sequences.start() > LAST_SEQUENCE {
            return Ok(());
        }
        let ids = PassageId::range(entry, sequences);
        self.added
            .extract_if(ids.clone(), |_, _| true)
            .for_each(drop);
        let sql = "DELETE FROM search_passages WHERE rowid BETWEEN ? AND ?";
        run(self.connection, sql, [ids.start().0, ids.end().0]).map(drop)
    }

    /// Writes the new passages. A short history that this flush left without them gets them too.
    pub(crate) fn finish(mut self) -> rusqlite::Result<()> {
        if self.has_backlog {
            self.take_in_events()?;
        }
        for (id, tokens) in &self.added {
            let sql = "INSERT INTO search_passages (rowid, tokens) VALUES (?, ?)";
            run(self.connection, sql, params![id.0, tokens])?;
        }
        self.counts.write(self.connection)
    }
}
