//! Compares the output that a page shows with what was printed.
//!
//! Each line that is shown must be part of what was printed, in that order. Spaces count as one,
//! `…` stands for the rest of a word or line, and a date or time for any other. An id of 12 or more
//! hexadecimal digits stands for any id, and later commands get the real one in its place.

use std::sync::LazyLock;

use regex::Regex;

const ID: &str = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}";
const DATE: &str = "[0-9]{4}-[0-9]{2}-[0-9]{2}";
const TIME: &str = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?";

static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(
        "(?<id>{ID})|(?<date>{DATE})|(?<time>{TIME})| *… *| +"
    ))
    .unwrap()
});

/// If `printed` has what is `shown`, each id that is shown with the real one.
pub(super) fn find(shown: &str, printed: &str) -> Option<Vec<(String, String)>> {
    let mut pattern = String::new();
    let mut ids = Vec::new();
    for line in shown.lines().map(str::trim) {
        let mut end = 0;
        for parts in VARYING.captures_iter(line) {
            let part = parts.get(0)?;
            pattern += &regex::escape(&line[end..part.start()]);
            end = part.end();
            if parts.name("id").is_some() {
                ids.push(part.as_str().to_owned());
                pattern += &format!("({ID})");
            } else if parts.name("date").is_some() {
                pattern += DATE;
            } else if parts.name("time").is_some() {
                pattern += TIME;
            } else if part.as_str().contains('…') {
                pattern += ".*?";
            } else {
                pattern += " +";
            }
        }
        pattern += &regex::escape(&line[end..]);
        pattern += "(?s:.*?)";
    }
    let found = Regex::new(&pattern).unwrap().captures(printed)?;
    let real = found.iter().skip(1).flatten().map(|id| id.as_str().into());
    Some(ids.into_iter().zip(real).collect())
}
