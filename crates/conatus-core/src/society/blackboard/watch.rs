//! Who watches which keys.
//!
//! A watch is kept as the topic pattern that its notices match, so that declared and stored ones
//! follow one rule.

use std::collections::BTreeMap;

use crate::society::access::{Operation, row_key, rows};
use crate::society::checks::{invalid, label};
use crate::society::known_agents::NOTICES;
use crate::{Address, Result, TypedTable};

/// For each pattern that is watched: how many watch it, and an id that changes whenever they do.
const PATTERNS: TypedTable<(usize, String)> = TypedTable::new("watched_patterns");
/// Addresses, under their pattern and a line feed, which no pattern has.
const WATCHERS: TypedTable<Address> = TypedTable::new("watchers");

const MOST_WATCHERS: usize = 10_000;

pub(super) type Watchers = BTreeMap<Address, WatchOrigin>;

/// Why an instance watches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WatchOrigin {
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
pub(super) async fn set(operation: Operation, pattern: &str, watching: bool) -> Result<bool> {
    let Operation {
        tx,
        known_agents,
        actor,
    } = operation;
    let watcher =
        actor.ok_or_else(|| invalid("only an agent can watch: name one with `acting_as`"))?;
    let key = format!("{pattern}\n{}", row_key(&watcher));
    if tx.get(WATCHERS, &key).await?.is_some() == watching {
        return Ok(false);
    }
    let (mut count, _) = tx.get(PATTERNS, pattern).await?.unwrap_or_default();
    if watching {
        known_agents.check(&watcher)?;
        if count >= MOST_WATCHERS {
            return Err(invalid("one pattern has at most 10,000 watchers"));
        }
        count += 1;
        tx.put(WATCHERS, &key, &watcher)?;
    } else {
        count = count.saturating_sub(1);
        tx.delete(WATCHERS, &key)?;
    }
    if count == 0 {
        tx.delete(PATTERNS, pattern)?;
    } else {
        tx.put(PATTERNS, pattern, &(count, tx.records().new_id()))?;
    }
    Ok(true)
}

/// Everyone who watches a folded key, each once.
pub(super) async fn watchers(operation: &Operation, key: &str) -> Result<Watchers> {
    let Operation {
        tx, known_agents, ..
    } = operation;
    let mut watchers = Watchers::new();
    for pattern in patterns_of(&format!("{NOTICES}{key}")) {
        for watcher in known_agents.declaring(&pattern, key) {
            watchers.entry(watcher).or_insert(WatchOrigin::Declared);
        }
        // The list below is not checked for changes, but this row is, and every watch that begins
        // or ends changes it.
        if tx.get(PATTERNS, &pattern).await?.is_none() {
            continue;
        }
        let prefix = format!("{pattern}\n");
        for (_, watcher) in rows(tx.records(), WATCHERS, &prefix, None, usize::MAX).await? {
            // The agent may have left the program since it began to watch.
            if known_agents.check(&watcher).is_ok() {
                watchers.insert(watcher, WatchOrigin::Asked);
            }
        }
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
    use crate::Percept;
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
