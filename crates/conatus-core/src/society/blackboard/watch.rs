//! Who watches which keys.
//!
//! A watch is kept as the topic pattern that its notices match, so that declared and stored ones
//! follow one rule.

use std::collections::BTreeMap;

use crate::society::access::{Scope, row_key};
use crate::society::roster::NOTICES;
use crate::society::{invalid, label};
use crate::store::{Batch, Scan, Table, decode, encode};
use crate::{Address, Percept, Result};

/// For each pattern that is watched: how many watch it, and an id that changes whenever they do.
const PATTERNS: Table = Table("watched_patterns");
/// Addresses, under their pattern and a line feed, which no pattern has.
const WATCHERS: Table = Table("watchers");

const MOST_WATCHERS: usize = 10_000;

pub(super) type Watchers = BTreeMap<Address, Origin>;

/// Why an instance watches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// Its agent declares the topic.
    Declared,
    Asked,
}

/// The topic pattern for a pattern of keys.
pub(super) fn topic_pattern(keys: &str) -> Result<String> {
    let keys = label("pattern", keys)?;
    Ok(format!(
        "{NOTICES}{}",
        if keys == "*" { "#" } else { &keys }
    ))
}

/// Starts or ends the actor's watch, and says whether that changes anything.
pub(super) async fn set(scope: Scope, pattern: &str, watching: bool) -> Result<(bool, Batch)> {
    let watcher = scope
        .actor
        .ok_or_else(|| invalid("only an agent can watch: name one with `acting_as`"))?;
    let store = scope.records.store();
    let mut batch = Batch::default();
    let summary = store.get(PATTERNS, pattern).await?;
    let key = format!("{pattern}\n{}", row_key(&watcher));
    if store.get(WATCHERS, &key).await?.is_some() == watching {
        return Ok((false, batch));
    }
    let (mut count, _): (usize, String) = summary
        .as_deref()
        .map(decode)
        .transpose()?
        .unwrap_or_default();
    if watching {
        scope.roster.check(&watcher)?;
        if count >= MOST_WATCHERS {
            return Err(invalid("one pattern has at most 10,000 watchers"));
        }
        count += 1;
        batch.put(WATCHERS, key, encode(&watcher)?);
    } else {
        count = count.saturating_sub(1);
        batch.delete(WATCHERS, key);
    }
    batch.expect(PATTERNS, pattern, summary);
    match count {
        0 => batch.delete(PATTERNS, pattern),
        _ => batch.put(PATTERNS, pattern, encode(&(count, scope.records.new_id()))?),
    };
    Ok((true, batch))
}

/// Everyone who watches a folded key, each once. `batch` then conflicts with a watch that begins
/// before it commits.
pub(super) async fn watchers(scope: &Scope, key: &str, batch: &mut Batch) -> Result<Watchers> {
    let store = scope.records.store();
    let mut watchers = Watchers::new();
    let notice = Percept::signal(format!("{NOTICES}{key}")).with_key(key);
    for pattern in patterns_of(notice.topic()) {
        for watcher in scope.roster.declaring(&pattern, &notice) {
            watchers.entry(watcher).or_insert(Origin::Declared);
        }
        let summary = store.get(PATTERNS, &pattern).await?;
        if summary.is_some() {
            for (_, row) in store
                .scan(WATCHERS, Scan::prefix(&format!("{pattern}\n")))
                .await?
            {
                // The agent may have left the program since it began to watch.
                let watcher = decode(&row)?;
                watchers.extend(
                    scope
                        .roster
                        .check(&watcher)
                        .is_ok()
                        .then_some((watcher, Origin::Asked)),
                );
            }
        }
        batch.expect(PATTERNS, pattern, summary);
    }
    Ok(watchers)
}

/// The patterns that match a topic, so that a write costs the same however many others are watched.
fn patterns_of(topic: &str) -> Vec<String> {
    let ancestors = topic
        .match_indices('/')
        .map(|(end, _)| &topic[..end])
        .chain([topic]);
    let parent = topic
        .rsplit_once('/')
        .filter(|(_, last)| !last.is_empty())
        .map(|(parent, _)| format!("{parent}/*"));
    ancestors
        .map(|ancestor| format!("{ancestor}/#"))
        .chain(parent)
        .chain([topic.to_owned()])
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::engine::Filter;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn key_patterns_match_as_topic_patterns_do(key in "[ab]{1,2}(/[ab]?){0,2}", pattern in "\\*|[ab](/[ab*#]?){0,2}") {
            let watched = patterns_of(&format!("{NOTICES}{key}")).contains(&topic_pattern(&pattern).unwrap());
            prop_assert_eq!(watched, Filter::topic(&pattern).matches(&Percept::signal(key)));
        }
    }
}
