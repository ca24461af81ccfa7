//! What one agent instance knows.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::percept::SharedValue;
use crate::record::inbox::encode_bounded;
use crate::store::{Batch, Scan, StoreError, Table, decode};
use crate::{Address, Records, ValueError};

/// Under each instance's prefix, the row `v` holds the version and `k<key>` a value.
const KNOWLEDGE: Table = Table("knowledge");

/// An agent's private values, by case-sensitive key. By convention `:` scopes a key, as in
/// `observe:cpu`.
///
/// It outlasts the agent's `self`, and with a store the process. A failed attempt's changes are
/// undone.
///
/// ```
/// let mut knowledge = conatus_core::Knowledge::new();
/// knowledge.set("seen", 3);
/// assert_eq!(knowledge.get::<u32>("seen")?, Some(3));
/// assert_eq!(knowledge.get::<u32>("heard")?, None);
/// assert!(knowledge.get::<String>("seen").is_err());
/// # Ok::<_, conatus_core::ValueError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Knowledge(Option<Box<Facts>>);

#[derive(Clone, Debug, Default)]
struct Facts {
    values: BTreeMap<String, SharedValue>,
    version: u64,
    /// The version at the last commit, and what each key changed since then held.
    committed: u64,
    undo: BTreeMap<String, Option<SharedValue>>,
}

impl Knowledge {
    /// Knowledge of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value under `key`. One that is not a `T` is an error: taken for absent, it would be
    /// overwritten.
    pub fn get<T: DeserializeOwned + Clone + 'static>(
        &self,
        key: &str,
    ) -> Result<Option<T>, ValueError> {
        self.0
            .as_ref()
            .and_then(|facts| facts.values.get(key))
            .map(SharedValue::read)
            .transpose()
    }

    /// The value under `key`, or if there is none the type's default.
    pub fn get_or_default<T: DeserializeOwned + Clone + Default + 'static>(
        &self,
        key: &str,
    ) -> Result<T, ValueError> {
        self.get(key).map(Option::unwrap_or_default)
    }

    /// Inserts or replaces a value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Serialize + Send + Sync + 'static) {
        let facts = self.0.get_or_insert_default();
        let key = key.into();
        let before = facts.values.insert(key.clone(), SharedValue::new(value));
        facts.undo.entry(key).or_insert(before);
        facts.version += 1;
    }

    /// Removes a value, and says whether there was one.
    pub fn remove(&mut self, key: &str) -> bool {
        let Some(facts) = &mut self.0 else {
            return false;
        };
        let Some((key, before)) = facts.values.remove_entry(key) else {
            return false;
        };
        facts.undo.entry(key).or_insert(Some(before));
        facts.version += 1;
        true
    }

    /// Removes every value.
    pub fn clear(&mut self) {
        let Some(facts) = self.0.as_mut().filter(|facts| !facts.values.is_empty()) else {
            return;
        };
        for (key, before) in std::mem::take(&mut facts.values) {
            facts.undo.entry(key).or_insert(Some(before));
        }
        facts.version += 1;
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .flat_map(|facts| facts.values.keys())
            .map(String::as_str)
    }

    /// Starts at 0, and grows by one with each call that changes something.
    pub fn version(&self) -> u64 {
        self.0.as_ref().map_or(0, |facts| facts.version)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|facts| facts.version != facts.committed)
    }

    /// Whether starting over from `initial` would lose anything but the version.
    pub(crate) fn differs(&self, initial: &Self) -> bool {
        self.version() > 0 && self.keys().chain(initial.keys()).next().is_some()
    }

    /// Takes the values of `initial` as version 0, unless something is known already.
    pub(crate) fn start_from(&mut self, initial: &Self) {
        if let (None, Some(initial)) = (&self.0, &initial.0) {
            self.0 = Some(Box::new(Facts {
                values: initial.values.clone(),
                ..Facts::default()
            }));
        }
    }

    pub(crate) fn commit(&mut self) {
        if let Some(facts) = self
            .0
            .as_mut()
            .filter(|facts| facts.version != facts.committed)
        {
            facts.committed = facts.version;
            facts.undo.clear();
        }
    }

    pub(crate) fn roll_back(&mut self) {
        let Some(facts) = &mut self.0 else { return };
        facts.version = facts.committed;
        for (key, before) in std::mem::take(&mut facts.undo) {
            match before {
                Some(value) => facts.values.insert(key, value),
                None => facts.values.remove(&key),
            };
        }
    }

    pub(crate) async fn load(records: &Records, owner: &Address) -> Result<Self, StoreError> {
        let prefix = prefix(owner);
        let mut knowledge = Self::new();
        for (key, row) in records
            .store()
            .scan(KNOWLEDGE, Scan::prefix(&prefix))
            .await?
        {
            let facts = knowledge.0.get_or_insert_default();
            match key
                .strip_prefix(&prefix)
                .and_then(|rest| rest.strip_prefix('k'))
            {
                Some(key) => {
                    facts.values.insert(key.into(), decode(&row)?);
                }
                None => {
                    facts.version = decode(&row)?;
                    facts.committed = facts.version;
                }
            }
        }
        Ok(knowledge)
    }

    /// Adds the changes since the last commit to `batch`.
    pub(crate) fn write_changes(
        &self,
        owner: &Address,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let Some(facts) = self.0.as_ref().filter(|_| self.has_changes()) else {
            return Ok(());
        };
        let prefix = prefix(owner);
        // Version 0 was never stored, so the initial values go in with the earliest change.
        let initial = (facts.committed == 0).then(|| {
            facts
                .values
                .keys()
                .filter(|key| !facts.undo.contains_key(*key))
        });
        for key in facts.undo.keys().chain(initial.into_iter().flatten()) {
            match facts.values.get(key) {
                Some(value) => {
                    batch.put(KNOWLEDGE, format!("{prefix}k{key}"), encode_bounded(value)?)
                }
                None => batch.delete(KNOWLEDGE, format!("{prefix}k{key}")),
            };
        }
        batch.put(KNOWLEDGE, prefix + "v", facts.version.to_string());
        Ok(())
    }
}

/// The key's length keeps one instance's prefix from beginning another's.
fn prefix(owner: &Address) -> String {
    match owner.key() {
        Some(key) => format!("{}/{}:{key}/", owner.agent(), key.len()),
        None => format!("{}//", owner.agent()),
    }
}
