//! Search, on PostgreSQL's text index. The core makes the terms and does the ranking, so the
//! results are those of any other store, whatever languages the server knows.

use conatus_core::store::{
    Filter, Found, Hit, Index, StoreError, Table, best_passages, encode, terms,
};
use conatus_core::{BoxFuture, Timestamp};
use tokio_postgres::Row;

use crate::Postgres;
use crate::database::statement;
use crate::keys::{clamp, number_of, text};

/// A `tsvector` holds one megabyte. That is more than the longest text that is searched gives.
const MOST_TOKENS: usize = 130_000;
const TOKEN_LENGTH: u32 = 8;
const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// Of a term that more passages have, only the latest are read.
const COMMON: i64 = 1000;

macro_rules! select_page {
    ($having_terms:literal) => {
        concat!(
            "WITH passing AS NOT MATERIALIZED (
                SELECT position, key FROM entries
                WHERE tbl = $1 AND changed >= $2 AND began < $3
                    AND NOT EXISTS (SELECT FROM unnest($4::bytea[]) AS label WHERE position(label IN labels) = 0)
                    AND ", $having_terms, "
            )
            SELECT total, position, key
            FROM (SELECT count(*) AS total FROM passing) AS counted
            LEFT JOIN (
                SELECT * FROM passing WHERE $5::bytea IS NULL OR position < $5 ORDER BY position DESC LIMIT $6
            ) AS page ON true
            ORDER BY position DESC"
        )
    };
}

const LIST: &str = select_page!("cardinality($7::text[]) = 0");
const LIST_HAVING: &str = select_page!(
    "id IN (
        SELECT id FROM unnest($7::text[]) AS token,
        LATERAL (SELECT DISTINCT id FROM passages WHERE tbl = $1 AND terms @@ token::tsquery) AS found
        GROUP BY id HAVING count(*) = cardinality($7::text[])
    )"
);

/// The candidates have one of the terms, or all of them. Each comes with the places of those that
/// it has, and the newest comes last.
const RANK: &str = "
    SELECT key, sequence, length(terms), ARRAY(
        SELECT place FROM unnest($2::text[]) WITH ORDINALITY AS sought (token, place) WHERE terms @@ token::tsquery
    )
    FROM (
        SELECT DISTINCT ON (position, sequence) found.*
        FROM unnest($2::text[] || array_to_string($2::text[], ' & ')) AS query,
        LATERAL (
            SELECT key, position, sequence, terms FROM passages
            WHERE tbl = $1 AND scope = ANY ($3) AND terms @@ query::tsquery
            ORDER BY position DESC, sequence DESC LIMIT $4
        ) AS found
        ORDER BY position, sequence
    ) AS candidates
    ORDER BY position, sequence";

/// The tokens of a text, with spaces between them.
pub(crate) fn tokens(text: &str) -> String {
    let terms = terms(text);
    Vec::from_iter(terms.iter().take(MOST_TOKENS).map(|term| token(term))).join(" ")
}

/// A term as the index has it. A digest is short, is safe in a query, and needs no encoding.
fn token(term: &str) -> String {
    let digest = number_of(term).cast_unsigned();
    let digit = |place| DIGITS[(digest / 62_u64.pow(place) % 62) as usize];
    (0..TOKEN_LENGTH).map(digit).map(char::from).collect()
}

/// Labels as they stand among an entry's. Quoting leaves no line break inside one.
pub(crate) fn label_lines<'a>(
    labels: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Vec<Vec<u8>> {
    let line = |label| format!("\n{}\n", encode(&label).unwrap_or_default()).into_bytes();
    labels.into_iter().map(line).collect()
}

pub(crate) fn nanoseconds(time: Timestamp) -> i64 {
    // The highest number is kept for a filter that has no end.
    let highest = i64::MAX - 1;
    time.as_nanosecond().clamp(i64::MIN.into(), highest.into()) as i64
}

impl Index for Postgres {
    fn list(
        &self,
        table: Table,
        filter: &Filter,
        after: Option<&str>,
        limit: usize,
    ) -> BoxFuture<'_, Result<Option<Found<String>>, StoreError>> {
        let has_terms = !filter.terms.is_empty();
        let statement = statement!(
            if has_terms { LIST_HAVING } else { LIST },
            table.0,
            filter.since.map_or(i64::MIN, nanoseconds),
            filter.until.map_or(i64::MAX, nanoseconds),
            label_lines(filter.labels.iter().map(|(name, value)| (name, value))),
            after.map(Vec::from),
            clamp(limit.saturating_add(1)),
            Vec::from_iter(filter.terms.iter().map(|term| token(term))),
        );
        Box::pin(async move { page(&self.search(statement).await?, limit).map(Some) })
    }

    fn rank(
        &self,
        table: Table,
        terms: &[String],
        scopes: &[String],
        limit: usize,
    ) -> BoxFuture<'_, Result<Option<Vec<Hit>>, StoreError>> {
        let sought = terms.len();
        let tokens = Vec::from_iter(terms.iter().map(|term| token(term)));
        let scopes = Vec::from_iter(scopes.iter().map(|scope| Vec::from(scope.as_str())));
        Box::pin(async move {
            if sought == 0 {
                return Ok(Some(Vec::new()));
            }
            let statement = statement!(RANK, table.0, tokens, scopes, COMMON);
            best(&self.search(statement).await?, sought, limit).map(Some)
        })
    }
}

/// `rows` has one more than the page if another follows, and a row without a key if it is empty.
fn page(rows: &[Row], limit: usize) -> Result<Found<String>, StoreError> {
    let keys = rows.iter().take(limit).filter_map(|row| row.get(2));
    let last = rows.iter().take(limit).next_back();
    let next = last
        .filter(|_| rows.len() > limit)
        .and_then(|row| row.get(1));
    let total: i64 = rows.first().map_or(0, |row| row.get(0));
    Ok(Found {
        items: keys.map(text).collect::<Result<_, _>>()?,
        next: next.map(text).transpose()?,
        total: Some(total.unsigned_abs()),
    })
}

fn best(candidates: &[Row], sought: usize, limit: usize) -> Result<Vec<Hit>, StoreError> {
    let mut by_term = vec![Vec::new(); sought];
    for (place, row) in candidates.iter().enumerate() {
        for term in row.get::<_, Vec<i64>>(3) {
            by_term[term as usize - 1].push(place);
        }
    }
    let size = |place: usize| candidates[place].get::<_, i32>(2).max(1).ilog2();
    let hit = |place: usize| {
        Ok(Hit {
            key: text(candidates[place].get(0))?,
            sequence: candidates[place].get::<_, i64>(1).unsigned_abs(),
        })
    };
    let best = best_passages(by_term, size, limit);
    best.into_iter().map(hit).collect()
}
