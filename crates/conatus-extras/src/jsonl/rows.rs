//! Reads rows. Each is a file in its table's folder: the key as a JSON string on the first line,
//! then the value.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use conatus_core::store::{Scan, StoreError, Table, encode};

use super::file_error::{failed, if_present};
use super::name;

pub(super) fn contents(key: &str, value: &str) -> Result<String, StoreError> {
    Ok(format!("{}\n{value}", encode(&key)?))
}

pub(super) fn get(folder: &Path, table: Table, key: &str) -> Result<Option<String>, StoreError> {
    Ok(read(&folder.join(name::row(table, key)))?.map(|(_, value)| value))
}

pub(super) fn scan(
    folder: &Path,
    table: Table,
    scan: Scan<'_>,
) -> Result<Vec<(String, String)>, StoreError> {
    let keys = keys(folder, table, scan)?;
    let mut rows = Vec::with_capacity(keys.len());
    for key in keys {
        if let Some(value) = get(folder, table, &key)? {
            rows.push((key, value));
        }
    }
    if scan.reverse {
        rows.reverse();
    }
    Ok(rows)
}

/// Lists the whole table, but holds only one page of keys.
pub(super) fn keys(
    folder: &Path,
    table: Table,
    scan: Scan<'_>,
) -> Result<BTreeSet<String>, StoreError> {
    let folder = folder.join(name::table(table));
    let mut keys = BTreeSet::new();
    let Some(entries) = if_present(fs::read_dir(&folder)).map_err(failed(&folder))? else {
        return Ok(keys);
    };
    for entry in entries {
        let file = entry.map_err(failed(&folder))?.file_name();
        let Some(stem) = file.to_str().and_then(|file| file.strip_suffix(name::ROW)) else {
            continue;
        };
        let key = match name::text(stem) {
            Some(key) => Some(key),
            None => read(&folder.join(&file))?.map(|(key, _)| key),
        };
        let is_next = |key: &str| {
            scan.after.is_none_or(|after| {
                if scan.reverse {
                    key < after
                } else {
                    key > after
                }
            })
        };
        if let Some(key) = key
            && key.starts_with(scan.prefix)
            && is_next(&key)
        {
            keys.insert(key);
        }
        if keys.len() > scan.limit {
            if scan.reverse {
                keys.pop_first();
            } else {
                keys.pop_last();
            }
        }
    }
    Ok(keys)
}

fn read(path: &Path) -> Result<Option<(String, String)>, StoreError> {
    let Some(contents) = if_present(fs::read_to_string(path)).map_err(failed(path))? else {
        return Ok(None);
    };
    let row = contents.trim_start_matches('\u{feff}').split_once('\n');
    match row.and_then(|(key, value)| Some((serde_json::from_str(key).ok()?, value.to_owned()))) {
        None => Err(StoreError::Invalid(format!(
            "`{}` is damaged at line 1: it is not a key",
            path.display()
        ))),
        row => Ok(row),
    }
}
