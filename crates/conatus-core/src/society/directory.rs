//! The directory: who is there, in what roles and with what skills.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::access::{Access, Operation, row_key, rows};
use super::checks::{fold, invalid, label};
use crate::{Address, AgentInfo, Context, Host, Page, Records, Result, Transaction, TypedTable};

/// Entries by address.
const ENTRIES: TypedTable<Entry> = TypedTable::new("directory");
/// The keys of entries, under each of their roles and skills.
const INDEX: TypedTable<bool> = TypedTable::new("directory_index");
/// What the program said of each agent at the last start: whether it is keyed, and its entry.
const DECLARED: TypedTable<(bool, Entry)> = TypedTable::new("directory_declared");

const MOST_LABELS: usize = 256;
const LONGEST_DESCRIPTION: usize = 16 << 10;
const MOST_FOUND: usize = 10_000;

/// What the directory says of one agent, or of one instance of a keyed agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Entry {
    /// Where to send to it.
    pub address: Address,
    /// What it is for.
    pub description: String,
    /// The parts that it plays.
    pub roles: Vec<String>,
    /// What it can do.
    pub skills: Vec<String>,
}

impl Entry {
    /// An entry with no roles or skills.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            description: String::new(),
            roles: Vec::new(),
            skills: Vec::new(),
        }
    }

    /// Says what it is for.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            ..self
        }
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Adds a skill.
    #[must_use]
    pub fn skill(mut self, skill: impl Into<String>) -> Self {
        self.skills.push(skill.into());
        self
    }

    fn labels(&self) -> impl Iterator<Item = Label> {
        self.roles
            .iter()
            .map(|role| Label::role(role))
            .chain(self.skills.iter().map(|skill| Label::skill(skill)))
    }

    fn check(&self) -> Result {
        let refuse = |problem: &dyn std::fmt::Display| {
            invalid(format!("the entry of `{}`: {problem}", self.address))
        };
        if self.roles.len() + self.skills.len() > MOST_LABELS {
            return Err(refuse(&"there are at most 256 roles and skills"));
        }
        if self.description.len() > LONGEST_DESCRIPTION {
            return Err(refuse(&"a description is at most 16 KiB"));
        }
        for text in self.roles.iter().chain(&self.skills) {
            label("role or skill", text).map_err(|error| refuse(&error))?;
        }
        Ok(())
    }
}

/// A role or a skill, as the prefix of its rows in the index.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Label(String);

impl Label {
    pub(super) fn role(role: &str) -> Self {
        Self(format!("role {}\n", fold(role.trim())))
    }

    pub(super) fn skill(skill: &str) -> Self {
        Self(format!("skill {}\n", fold(skill.trim())))
    }

    pub(super) fn fits(&self, entry: &Entry) -> bool {
        entry.labels().any(|label| label == *self)
    }
}

/// The agents of a host, with their roles and skills. Every agent is in it from the start, as it
/// was registered.
///
/// Roles and skills ignore case. Names and keys do not, here or anywhere else.
///
/// ```
/// use conatus_core::{Context, Percept, Result};
///
/// async fn page_everyone_on_call(cx: &mut Context) -> Result {
///     for entry in cx.directory().with_role("on-call").await? {
///         cx.send(&entry.address, Percept::signal("wake-up"))?;
///     }
///     Ok(())
/// }
/// ```
pub struct Directory<'a>(pub(super) Access<'a>);

impl<'a> Directory<'a> {
    pub(crate) fn in_handler(cx: &'a mut Context) -> Self {
        Self(Access::handler(cx))
    }

    pub(crate) fn of(host: &Host) -> Self {
        Self(Access::host(host))
    }

    /// Adds an entry for an agent of this host or for one of its instances, in place of any that it
    /// had.
    ///
    /// It outlasts a restart, unless the program then says something else of that agent or no
    /// longer has it.
    pub async fn register(&mut self, entry: Entry) -> Result {
        self.0.known_agents()?.check(&entry.address)?;
        entry.check()?;
        self.set("directory.register", &entry.address, Some(&entry))
            .await?;
        Ok(())
    }

    /// Removes an entry, and says whether there was one. An agent's own entry is back at the next
    /// start.
    pub async fn unregister(&mut self, address: &Address) -> Result<bool> {
        self.set("directory.unregister", address, None).await
    }

    /// The entry at exactly this address.
    pub async fn find(&mut self, address: &Address) -> Result<Option<Entry>> {
        let key = &row_key(address);
        let find = |Operation {
                        tx, known_agents, ..
                    }| async move {
            let entry = tx.get(ENTRIES, key).await?;
            Ok(entry.filter(|entry| known_agents.check(&entry.address).is_ok()))
        };
        self.0.run("directory.find", key, find).await
    }

    /// The entries that have a role, in the order of their addresses. More than 10,000 are an
    /// error.
    pub async fn with_role(&mut self, role: &str) -> Result<Vec<Entry>> {
        self.with(&Label::role(role)).await
    }

    /// The entries that have a skill, in the order of their addresses. More than 10,000 are an
    /// error.
    pub async fn with_skill(&mut self, skill: &str) -> Result<Vec<Entry>> {
        self.with(&Label::skill(skill)).await
    }

    /// Up to `limit` entries, and at most 1,000. `after` is the [`Page::next`] of the page before.
    pub async fn list(&mut self, after: Option<&str>, limit: usize) -> Result<Page<Entry>> {
        self.page(None, after, limit.clamp(1, 1000)).await
    }

    pub(super) async fn with(&mut self, label: &Label) -> Result<Vec<Entry>> {
        match self.page(Some(label), None, MOST_FOUND).await? {
            Page { items, next: None } => Ok(items),
            _ => Err(invalid(format!(
                "more than 10,000 entries have the {}: page through `list`",
                label.0.trim()
            ))),
        }
    }

    pub(super) async fn page(
        &mut self,
        label: Option<&Label>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<Entry>> {
        let read = |Operation {
                        tx, known_agents, ..
                    }| async move {
            let records = tx.records();
            // One more than the page holds tells whether another follows.
            let mut found = match label {
                Some(label) => labelled(records, label, after, limit + 1).await?,
                None => rows(records, ENTRIES, "", after, limit + 1).await?,
            };
            let next = (found.len() > limit).then(|| found[limit - 1].0.clone());
            found.truncate(limit);
            let mut entries: Vec<_> = found.into_iter().map(|(_, entry)| entry).collect();
            entries.retain(|entry| known_agents.check(&entry.address).is_ok());
            Ok((entries, next))
        };
        let input = json!([label, after, limit]);
        let (items, next) = self.0.run("directory.list", input, read).await?;
        Ok(Page { items, next })
    }

    async fn set(&mut self, name: &str, address: &Address, entry: Option<&Entry>) -> Result<bool> {
        let key = &row_key(address);
        let change = |Operation { tx, .. }| async move { replace(&tx, key, entry).await };
        self.0.write(name, key, json!(entry), change).await
    }
}

/// Up to `limit` entries that have `label`, with their keys.
async fn labelled(
    records: &Records,
    label: &Label,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<(String, Entry)>> {
    let prefix = &label.0;
    let mut after = after.map(|after| format!("{prefix}{after}"));
    let mut entries = Vec::new();
    while entries.len() < limit {
        let wanted = limit - entries.len();
        let indexed = rows(records, INDEX, prefix, after.as_deref(), wanted).await?;
        let is_last = indexed.len() < wanted;
        for (index_key, _) in indexed {
            let key = &index_key[prefix.len()..];
            // The entry may have been replaced since the index was read.
            if let Some(entry) = records.get(ENTRIES, key).await?
                && label.fits(&entry)
            {
                entries.push((key.to_owned(), entry));
            }
            after = Some(index_key);
        }
        if is_last {
            break;
        }
    }
    Ok(entries)
}

/// Puts `entry` in the place of the one under `key`, and says whether there was one.
async fn replace(tx: &Transaction, key: &str, entry: Option<&Entry>) -> Result<bool> {
    let before = tx.get(ENTRIES, key).await?;
    if let Some(before) = &before {
        for Label(prefix) in before.labels() {
            tx.delete(INDEX, &(prefix + key))?;
        }
    }
    match entry {
        Some(entry) => {
            for Label(prefix) in entry.labels() {
                tx.put(INDEX, &(prefix + key), &true)?;
            }
            tx.put(ENTRIES, key, entry)?;
        }
        None => tx.delete(ENTRIES, key)?,
    }
    Ok(before.is_some())
}

/// Enters the agents that are missing or declared anew, and removes those that nothing could be
/// sent to any more.
pub(super) async fn fill(tx: Transaction, agents: &[AgentInfo]) -> Result {
    let records = tx.records();
    let earlier = rows(records, DECLARED, "", None, usize::MAX).await?;
    let mut earlier = BTreeMap::from_iter(earlier);
    // How the keys of the entries to remove begin.
    let mut gone = Vec::new();
    for agent in agents {
        let entry = Entry {
            address: Address::new(&agent.name),
            description: agent.description.clone(),
            roles: agent.roles.clone(),
            skills: agent.skills.clone(),
        };
        entry.check()?;
        let key = row_key(&entry.address);
        let declared = (agent.keyed, entry.clone());
        let is_changed = earlier.remove(&key).as_ref() != Some(&declared);
        if is_changed || records.get(ENTRIES, &key).await?.is_none() {
            replace(&tx, &key, Some(&entry)).await?;
            tx.put(DECLARED, &key, &declared)?;
            if !agent.keyed {
                gone.push(key + ":");
            }
        }
    }
    // Other processes on these records may have agents that this one lacks. Readers pass over them.
    if !records.is_shared() {
        for key in earlier.into_keys() {
            tx.delete(DECLARED, &key)?;
            gone.push(key);
        }
    }
    for prefix in gone {
        for (key, _) in rows(records, ENTRIES, &prefix, None, usize::MAX).await? {
            replace(&tx, &key, None).await?;
        }
    }
    Ok(())
}
