//! The search index, on FTS5: its tables, and how passages and terms are written in them.

mod backlog;
mod counts;
mod query;
mod update;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::hash::Hasher;
use std::ops::RangeInclusive;

use conatus_core::Timestamp;
use conatus_core::event::Event;
use conatus_core::store::{Batch, Write, terms};
use fnv::FnvHasher;
use rusqlite::Connection;

pub(crate) use self::query::{list, rank};
pub(crate) use self::update::Update;

/// Events beyond this sequence are not found.
const LAST_SEQUENCE: u64 = (1 << 28) - 1;

/// Makes the tables, if the file has none. They are filled later, so this is quick at any size.
pub(crate) fn create(connection: &Connection) -> rusqlite::Result<()> {
    if exists(connection)? {
        return Ok(());
    }
    let transaction = connection.unchecked_transaction()?;
    transaction.execute_batch(include_str!("tables.sql"))?;
    transaction.commit()
}

fn exists(connection: &Connection) -> rusqlite::Result<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE name = 'search_counts'";
    connection.prepare_cached(sql)?.exists([])
}

/// The terms of one text, as FTS5 is given them.
pub(crate) struct Passage {
    tokens: String,
    size: u32,
}

impl Passage {
    /// That of each event that a batch appends.
    pub(crate) fn of_events(batch: &Batch) -> Vec<Option<Self>> {
        let rows = LazyCell::new(|| {
            let rows = batch.writes.iter().filter_map(|write| match write {
                Write::Put { table, key, value } => Some(((*table, key.clone()), value.as_str())),
                _ => None,
            });
            rows.collect::<HashMap<_, _>>()
        });
        let of_event = |event: &Event| {
            let companion = event
                .companion_row()
                .and_then(|row| rows.get(&row).copied());
            Self::of(&event.searchable_text(companion)?)
        };
        let passages = batch.writes.iter().filter_map(|write| match write {
            Write::Append(event) => Some(of_event(event)),
            _ => None,
        });
        passages.collect()
    }

    fn of(text: &str) -> Option<Self> {
        let terms = terms(text);
        let size = terms.len().checked_ilog2()?;
        let mut tokens = String::with_capacity(13 * (terms.len() + 2));
        for term in terms {
            push_token(&term, &mut tokens);
            tokens.push(' ');
        }
        Some(Self { tokens, size })
    }
}

/// FTS5 keeps a deleted passage's tokens until it next merges them, so it is given digests and never
/// a word. A digest is also safe in a query, whatever the word was.
fn push_token(term: &str, out: &mut String) {
    let digest = digest(term);
    let folded = digest ^ (digest >> 48);
    out.extend(
        (0..12).filter_map(|place| char::from_digit((folded >> (4 * place)) as u32 & 15, 16)),
    );
}

fn token(term: &str) -> String {
    let mut token = String::new();
    push_token(term, &mut token);
    token
}

/// Every passage has this too, so that FTS5 itself skips those of other scopes.
fn scope_token(table: &str, scope: &str) -> String {
    format!("s{:x}", digest(&format!("{table} {scope}")))
}

fn digest(text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// A label as it stands among an entry's. Quoting leaves no line break inside it.
fn label_line(name: &str, value: &str) -> String {
    format!("\n{}\n", serde_json::json!([name, value]))
}

fn nanoseconds(time: Timestamp) -> i64 {
    let limited = time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into());
    limited as i64
}

/// A passage's row id: 31 bits for its entry, 28 for its sequence and 4 for its size. A search then
/// reads nothing but FTS5's lists of ids.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct PassageId(i64);

impl PassageId {
    fn new(entry: i64, sequence: u64, size: u32) -> Self {
        Self(entry << 32 | (sequence.min(LAST_SEQUENCE) as i64) << 4 | i64::from(size.min(15)))
    }

    /// The ids that an entry's passages with these sequences can have.
    fn range(entry: i64, sequences: RangeInclusive<u64>) -> RangeInclusive<Self> {
        Self::new(entry, *sequences.start(), 0)..=Self::new(entry, *sequences.end(), 15)
    }

    fn entry(self) -> i64 {
        self.0 >> 32
    }

    fn sequence(self) -> u64 {
        (self.0 >> 4).unsigned_abs() & LAST_SEQUENCE
    }

    fn size(self) -> u32 {
        (self.0 & 15) as u32
    }
}
