//! Reading rows and events. Reads that are asked for while others are under way go together, as
//! one statement.

use std::sync::Arc;

use conatus_core::store::{Scan, StoreError, Table};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_postgres::Row;

use crate::database::{Database, Statement, statement};
use crate::keys::{beyond, clamp, id_of, split};

/// How many requests of one queue may be under way.
const LANES: usize = 2;
const MOST_TOGETHER: usize = 256;
/// A scan of more rows than this may take long, and is kept from holding up the short reads.
const SHORT: i64 = 64;

macro_rules! select_rows {
    ($order:literal) => {
        concat!(
            "SELECT wanted.place, found.head || found.tail, found.json
            FROM unnest($1::int[], $2::text[], $3::bytea[], $4::bytea[], $5::bytea[], $6::bytea[], $7::bigint[])
                AS wanted (place, tbl, first_head, first_tail, end_head, end_tail, most),
            LATERAL (
                SELECT head, tail, json FROM rows
                WHERE tbl = wanted.tbl AND head BETWEEN first_head AND end_head
                    AND (head > first_head OR tail >= first_tail) AND (head < end_head OR tail < end_tail)
                ORDER BY ", $order, " LIMIT most
            ) AS found"
        )
    };
}

const EVENTS: &str = "
    SELECT wanted.place, found.json
    FROM unnest($1::int[], $2::bytea[], $3::bigint[], $4::bigint[]) AS wanted (place, log, after, most),
    LATERAL (
        SELECT json FROM events WHERE log = wanted.log AND sequence > after ORDER BY sequence LIMIT most
    ) AS found";

pub(crate) enum Wanted {
    Rows(Span),
    Events { log: Vec<u8>, after: i64, most: i64 },
}

/// The rows whose keys are at least `first` and below `end`.
pub(crate) struct Span {
    table: Table,
    first: Vec<u8>,
    end: Vec<u8>,
    most: i64,
    reverse: bool,
}

/// What is wanted, and where its rows go. Their first column is the reader's own.
pub(crate) struct Read(
    pub(crate) Wanted,
    pub(crate) oneshot::Sender<Result<Vec<Row>, StoreError>>,
);

impl Wanted {
    pub(crate) fn row(table: Table, key: &str) -> Self {
        Self::Rows(Span {
            table,
            first: key.into(),
            end: successor(key),
            most: 1,
            reverse: false,
        })
    }

    pub(crate) fn rows(table: Table, scan: Scan<'_>) -> Self {
        let mut first = Vec::from(scan.prefix);
        let mut end = beyond(scan.prefix);
        match scan.after {
            Some(after) if scan.reverse => end = end.min(after.into()),
            Some(after) => first = first.max(successor(after)),
            None => {}
        }
        Self::Rows(Span {
            table,
            first,
            end,
            most: clamp(scan.limit),
            reverse: scan.reverse,
        })
    }

    pub(crate) fn events(conversation: &str, after: u64, limit: usize) -> Self {
        Self::Events {
            log: id_of(conversation),
            after: clamp(after),
            most: clamp(limit),
        }
    }

    /// Whether it is a page of a whole table, as lists and retention read them.
    pub(crate) fn is_long(&self) -> bool {
        matches!(self, Self::Rows(span) if span.most > SHORT && span.most < i64::MAX)
    }
}

/// The lowest key above `key`.
fn successor(key: &str) -> Vec<u8> {
    [key.as_bytes(), &[0]].concat()
}

/// Answers the reads of one queue until it is closed.
pub(crate) async fn serve(database: Arc<Database>, mut queue: mpsc::UnboundedReceiver<Read>) {
    let lanes = Arc::new(Semaphore::new(LANES));
    while let Ok(lane) = lanes.clone().acquire_owned().await {
        let mut reads = Vec::new();
        if queue.recv_many(&mut reads, MOST_TOGETHER).await == 0 {
            return;
        }
        reads.retain(|Read(_, answer)| !answer.is_closed());
        let database = database.clone();
        tokio::spawn(async move {
            answer(&database, reads).await;
            drop(lane);
        });
    }
}

async fn answer(database: &Database, reads: Vec<Read>) {
    let statements = [
        rows_of(&reads, false),
        rows_of(&reads, true),
        events_of(&reads),
    ];
    let statements = Vec::from_iter(statements.into_iter().flatten());
    let mut found = Vec::from_iter(reads.iter().map(|_| Vec::new()));
    let outcome = database.read(&statements).await.map(|results| {
        for row in results.into_iter().flatten() {
            found[row.get::<_, i32>(0) as usize].push(row);
        }
    });
    for (Read(_, answer), rows) in reads.into_iter().zip(found) {
        let _ = answer.send(outcome.clone().map(|()| rows).map_err(Into::into));
    }
}

fn rows_of(reads: &[Read], reverse: bool) -> Option<Statement> {
    let wanted = (0..).zip(reads).filter_map(|(place, read)| match &read.0 {
        Wanted::Rows(span) if span.reverse == reverse => Some((place, span)),
        _ => None,
    });
    let (places, spans): (Vec<i32>, Vec<&Span>) = wanted.unzip();
    let halves = |key: &[u8]| {
        let (head, tail) = split(key);
        (head.to_vec(), tail.to_vec())
    };
    let firsts: (Vec<_>, Vec<_>) = spans.iter().map(|span| halves(&span.first)).unzip();
    let ends: (Vec<_>, Vec<_>) = spans.iter().map(|span| halves(&span.end)).unzip();
    let sql = if reverse {
        select_rows!("head DESC, tail DESC")
    } else {
        select_rows!("head, tail")
    };
    (!spans.is_empty()).then(|| {
        statement!(
            sql,
            places,
            Vec::from_iter(spans.iter().map(|span| span.table.0)),
            firsts.0,
            firsts.1,
            ends.0,
            ends.1,
            Vec::from_iter(spans.iter().map(|span| span.most)),
        )
    })
}

fn events_of(reads: &[Read]) -> Option<Statement> {
    let wanted = (0..).zip(reads).filter_map(|(place, read)| match &read.0 {
        Wanted::Events { log, after, most } => Some((place, log.clone(), *after, *most)),
        Wanted::Rows(_) => None,
    });
    let (places, logs, afters, mosts): (Vec<i32>, Vec<_>, Vec<_>, Vec<_>) = wanted.collect();
    (!places.is_empty()).then(|| statement!(EVENTS, places, logs, afters, mosts))
}

/// Counts the rows whose keys begin with `prefix`, up to `most`.
pub(crate) fn count(table: Table, prefix: &str, most: usize) -> Statement {
    let sql = "
        SELECT count(*) FROM (
            SELECT FROM rows WHERE tbl = $1 AND head >= $2 AND head < $2 || '\\xff'::bytea
                AND substr(tail, 1, length($3::bytea)) = $3
            LIMIT $4
        ) AS counted";
    let (head, tail) = split(prefix.as_bytes());
    statement!(sql, table.0, head.to_vec(), tail.to_vec(), clamp(most))
}
