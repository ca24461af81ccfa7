//! A key that the TOML reader refuses: taking it out so that the rest is read, and saying why in the
//! file's own terms. The reader's errors have no kinds, so its messages are matched as text.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::values::is_secret_name;
use crate::suggest::suggest;

/// The part of a place that stands for an item of a list, counted from 0.
pub(super) fn item(place: usize) -> String {
    format!("[{place}]")
}

pub(super) fn place_of_item(segment: &str) -> Option<usize> {
    segment.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

/// Removes the innermost entry for whose key and value `is_at_fault` holds, and gives its place.
pub(super) fn drop_entry(
    table: &mut DeTable<'_>,
    is_at_fault: &dyn Fn(Range<usize>, Range<usize>) -> bool,
) -> Option<Vec<String>> {
    for (key, value) in table.iter_mut() {
        if let Some(place) = drop_within(value.get_mut(), is_at_fault) {
            return Some([vec![key.get_ref().to_string()], place].concat());
        }
    }
    let key = table
        .iter()
        .find(|(key, value)| is_at_fault(key.span(), value.span()))?
        .0
        .clone();
    table.remove(&key);
    Some(vec![key.get_ref().to_string()])
}

fn drop_within(
    value: &mut DeValue<'_>,
    is_at_fault: &dyn Fn(Range<usize>, Range<usize>) -> bool,
) -> Option<Vec<String>> {
    match value {
        DeValue::Table(table) => drop_entry(table, is_at_fault),
        DeValue::Array(items) => items.iter_mut().enumerate().find_map(|(place, value)| {
            drop_within(value.get_mut(), is_at_fault)
                .map(|within| [vec![item(place)], within].concat())
        }),
        _ => None,
    }
}

/// The reader's message in this file's terms, and what to do about it.
pub(super) fn explain(message: &str, place: &[String]) -> (String, Option<String>) {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let keys: Vec<_> = place
        .iter()
        .map(String::as_str)
        .filter(|segment| place_of_item(segment).is_none())
        .collect();
    let (key, table) = keys
        .split_last()
        .map_or(("", String::new()), |(key, table)| (*key, table.join(".")));
    match quoted.split_first() {
        Some((_, known)) if message.starts_with("unknown field") => {
            let mut by_variable = known.iter().copied().filter(|name| name.ends_with("_env"));
            let exact = by_variable
                .clone()
                .find(|name| name.strip_suffix("_env") == Some(key));
            if let Some(name) = exact.or(by_variable.next().filter(|_| is_secret_name(key))) {
                let help =
                    format!("put it in a variable, and give the variable's name as `{name}`");
                return (
                    format!("`{key}` would be a secret, and those are never written in this file"),
                    Some(help),
                );
            }
            let within = if table.is_empty() {
                table
            } else {
                format!(" in [{table}]")
            };
            (
                format!("unknown key `{key}`{within}"),
                Some(suggest(key, known.iter().copied(), "keys")),
            )
        }
        Some((wrong, known)) if message.starts_with("unknown variant") => (
            format!("`{key}` cannot be \"{wrong}\""),
            Some(suggest(wrong, known.iter().copied(), "choices")),
        ),
        _ => {
            let (cause, expected) = message.rsplit_once(", expected ").unzip();
            let expected = expected.map(|expected| match expected {
                "a sequence" => "a list, such as [\"one\", \"two\"]",
                "u32" | "u64" | "usize" => "a whole number",
                "f64" => "a number",
                "a boolean" => "true or false",
                "a string" | "path string" => "text in quotes",
                "a nonzero u16" => "a whole number from 1 to 65535",
                _ if expected.starts_with("a nonzero") => "a whole number above 0",
                _ if expected.starts_with("struct") || expected == "a map" => {
                    "a table, under a heading or in { }"
                }
                _ => expected,
            });
            (
                format!("`{key}`: {}", cause.unwrap_or(message)),
                expected.map(|expected| format!("write {expected}")),
            )
        }
    }
}
