//! The two searches. Each sees the file at one moment, and gives `None` if the index is behind.

use conatus_core::store::{Filter, Found, Hit, Pager, Table, best_passages};
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::{
    LAST_SEQUENCE, PassageId, counts, exists, label_line, nanoseconds, scope_token, token,
};

/// A term with fewer passages than this is rare, and all of them are read.
const COMMON: usize = 1000;
/// Up to this many entries are looked at one by one, in place of a pass over all.
const FEW: usize = 200;

pub(crate) fn list(
    connection: &Connection,
    table: Table,
    filter: &Filter,
    after: Option<&str>,
    limit: usize,
) -> rusqlite::Result<Option<Found<String>>> {
    let _snapshot = connection.unchecked_transaction()?;
    if is_behind(connection, !filter.terms.is_empty())? {
        return Ok(None);
    }
    if let Some(found) = counts::walk(connection, table, filter, after, limit)? {
        return Ok(Some(found));
    }
    let mut pager = Pager::new(after, limit);
    let having = entries_having(connection, &filter.terms)?;
    let mut conditions = String::from("tbl = ?");
    let mut values = vec![Value::from(table.0.to_owned())];
    let mut require = |condition: &str, value: Value| {
        conditions.extend([" AND ", condition]);
        values.push(value);
    };
    if let Some(since) = filter.since {
        require("changed >= ?", nanoseconds(since).into());
    }
    if let Some(until) = filter.until {
        require("began < ?", nanoseconds(until).into());
    }
    for (name, value) in &filter.labels {
        require("instr(labels, ?)", label_line(name, value).into());
    }
    let mut offer = |row: &Row<'_>| -> rusqlite::Result<()> {
        pager.offer(row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_str()?);
        Ok(())
    };
    let select = format!("SELECT id, position, key FROM search_entries WHERE {conditions}");
    match &having {
        Some(ids) if ids.len() <= FEW => {
            let mut select = connection.prepare_cached(&format!("{select} AND id = ?"))?;
            for id in ids {
                let values = values.iter().cloned().chain([Value::from(*id)]);
                if let Some(row) = select.query(params_from_iter(values))?.next()? {
                    offer(row)?;
                }
            }
        }
        _ => {
            // Keys mostly rise with positions, so from the top the page is soon settled.
            let mut select = connection.prepare_cached(&format!("{select} ORDER BY key DESC"))?;
            let mut rows = select.query(params_from_iter(&values))?;
            while let Some(row) = rows.next()? {
                let id: i64 = row.get(0)?;
                if having
                    .as_ref()
                    .is_none_or(|ids| ids.binary_search(&id).is_ok())
                {
                    offer(row)?;
                }
            }
        }
    }
    Ok(Some(pager.finish()))
}

/// The entries that have all of the terms, in order, or `None` if no term is asked for.
fn entries_having(connection: &Connection, terms: &[String]) -> rusqlite::Result<Option<Vec<i64>>> {
    let mut tokens = Vec::new();
    for token in terms.iter().map(|term| token(term)) {
        tokens.push((latest(connection, &token, COMMON)?.len(), token));
    }
    // The rarest first, which leaves the fewest to check for the others.
    tokens.sort_unstable();
    let sql =
        "SELECT rowid >> 32 FROM search_passages(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid";
    let mut select = connection.prepare_cached(sql)?;
    let mut having: Option<Vec<i64>> = None;
    for (_, token) in tokens {
        let mut found = Vec::new();
        if let Some(few) = having.as_ref().filter(|ids| ids.len() <= FEW) {
            for id in few {
                let ids = PassageId::range(*id, 0..=LAST_SEQUENCE);
                if select.exists(params![token, ids.start().0, ids.end().0])? {
                    found.push(*id);
                }
            }
        } else {
            let mut earlier = having.iter().flatten().peekable();
            for id in select.query_map(params![token, 0, i64::MAX], |row| row.get(0))? {
                let id: i64 = id?;
                while earlier.next_if(|earlier| **earlier < id).is_some() {}
                if found.last() != Some(&id) && (having.is_none() || earlier.peek() == Some(&&id)) {
                    found.push(id);
                }
            }
        }
        having = Some(found);
    }
    Ok(having)
}

/// Of a common term it reads only the latest passages, those that also have a rare term, and those
/// that have all the common ones. So its time hardly grows with the index.
pub(crate) fn rank(
    connection: &Connection,
    table: Table,
    terms: &[String],
    scopes: &[String],
    limit: usize,
) -> rusqlite::Result<Option<Vec<Hit>>> {
    let _snapshot = connection.unchecked_transaction()?;
    if is_behind(connection, true)? {
        return Ok(None);
    }
    if scopes.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let in_scope: Vec<_> = scopes
        .iter()
        .map(|scope| scope_token(table.0, scope))
        .collect();
    let in_scope = in_scope.join(" OR ");
    let find = |query: &str, most| latest(connection, &format!("{query} AND ({in_scope})"), most);
    let mut by_token = Vec::new();
    for token in terms.iter().map(|term| token(term)) {
        let passages = find(&token, COMMON)?;
        if !passages.is_empty() {
            by_token.push((token, passages));
        }
    }
    by_token.sort_by_key(|(_, passages)| passages.len());
    let first_common = by_token.partition_point(|(_, passages)| passages.len() < COMMON);
    let (rare, common) = by_token.split_at_mut(first_common);

    let mut count = 0;
    let rarest = rare.iter().take_while(|(_, passages)| {
        count += passages.len();
        count <= 2 * COMMON
    });
    let any_rare = Vec::from_iter(rarest.map(|(token, _)| token.as_str())).join(" OR ");
    let with_all = match common.len() {
        0 | 1 => Vec::new(),
        _ => {
            let tokens = Vec::from_iter(common.iter().map(|(token, _)| token.as_str()));
            find(&tokens.join(" AND "), COMMON)?
        }
    };
    for (token, passages) in common {
        passages.extend(&with_all);
        if !any_rare.is_empty() {
            passages.extend(find(&format!("{token} AND ({any_rare})"), usize::MAX)?);
        }
    }

    let by_term = by_token.into_iter().map(|(_, passages)| passages).collect();
    let mut select =
        connection.prepare_cached("SELECT key, scope FROM search_entries WHERE id = ?")?;
    let mut hits = Vec::new();
    for passage in best_passages(by_term, PassageId::size, limit) {
        let (key, scope) =
            select.query_row([passage.entry()], |row| Ok((row.get(0)?, row.get(1)?)))?;
        // Two scopes can have one digest.
        if scopes.contains(&scope) {
            let sequence = passage.sequence();
            hits.push(Hit { key, sequence });
        }
    }
    Ok(Some(hits))
}

/// The passages that match a query of FTS5, from the latest entry back.
fn latest(connection: &Connection, query: &str, most: usize) -> rusqlite::Result<Vec<PassageId>> {
    let sql = "SELECT rowid FROM search_passages(?) ORDER BY rowid DESC";
    let mut select = connection.prepare_cached(sql)?;
    let ids = select.query_map([query], |row| row.get(0).map(PassageId))?;
    ids.take(most).collect()
}

fn is_behind(connection: &Connection, needs_events: bool) -> rusqlite::Result<bool> {
    let has_rows = |sql| connection.prepare_cached(sql)?.exists([]);
    Ok(!exists(connection)?
        || has_rows("SELECT 1 FROM search_cursor")?
        || (needs_events && has_rows("SELECT 1 FROM search_backlog")?))
}
