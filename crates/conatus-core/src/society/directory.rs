//! The directory: who is there, in what roles and with what skills.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::access::{Access, Scope, row_key};
use super::{fold, invalid, label};
use crate::store::{Batch, Scan, Table, decode, encode};
use crate::{Address, AgentInfo, Page, Records, Result};

/// Entries by address.
const ENTRIES: Table = Table("directory");
/// The keys of entries, under each of their roles and skills.
const INDEX: Table = Table("directory_index");
/// What the program said of each agent at the last start.
const DECLARED: Table = Table("directory_declared");

const MOST_LABELS: usize = 256;
const LONGEST_DESCRIPTION: usize = 16 << 10;
const MOST_FOUND: usize = 10_000;

/// What the directory says of one agent, or of one instance of a keyed agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        let mut labels = self.roles.iter().chain(&self.skills);
        labels
            .try_for_each(|text| label("role or skill", text).map(drop))
            .map_err(|error| refuse(&error))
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

impl Directory<'_> {
    /// Adds an entry for an agent of this host or for one of its instances, in place of any that it
    /// had.
    ///
    /// It outlasts a restart, unless the program then says something else of that agent or no
    /// longer has it.
    pub async fn register(&mut self, entry: Entry) -> Result {
        self.0.scope()?.roster.check(&entry.address)?;
        entry.check()?;
        self.set("directory.register", &entry.address, Some(&entry))
            .await
            .map(drop)
    }

    /// Removes an entry, and says whether there was one. An agent's own entry is back at the next
    /// start.
    pub async fn unregister(&mut self, address: &Address) -> Result<bool> {
        self.set("directory.unregister", address, None).await
    }

    /// The entry at exactly this address.
    pub async fn find(&mut self, address: &Address) -> Result<Option<Entry>> {
        let key = &row_key(address);
        let find = |Scope {
                        records, roster, ..
                    }| async move {
            Ok(records
                .row::<Entry>(ENTRIES, key)
                .await?
                .filter(|entry| roster.check(&entry.address).is_ok()))
        };
        self.0.read("directory.find", json!(key), find).await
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
        let read = |Scope {
                        records, roster, ..
                    }| async move {
            let (table, prefix) = label.map_or((ENTRIES, ""), |label| (INDEX, &label.0));
            let after = after.map(|after| format!("{prefix}{after}"));
            let mut rows = records
                .store()
                .scan(
                    table,
                    Scan {
                        prefix,
                        ..Scan::page(after.as_deref(), limit + 1)
                    },
                )
                .await?;
            let next = (rows.len() > limit).then(|| rows[limit - 1].0[prefix.len()..].to_owned());
            rows.truncate(limit);
            let mut entries: Vec<Entry> = Vec::new();
            for (key, row) in rows {
                entries.extend(match label {
                    // The entry may have been replaced since the index was read.
                    Some(label) => records
                        .row(ENTRIES, &key[prefix.len()..])
                        .await?
                        .filter(|entry| label.fits(entry)),
                    None => Some(decode(&row)?),
                });
            }
            entries.retain(|entry| roster.check(&entry.address).is_ok());
            Ok((entries, next))
        };
        let (items, next) = self
            .0
            .read("directory.list", json!([label, after, limit]), read)
            .await?;
        Ok(Page { items, next })
    }

    async fn set(&mut self, name: &str, address: &Address, entry: Option<&Entry>) -> Result<bool> {
        let key = &row_key(address);
        let change = |Scope { records, .. }| async move {
            let before = records.store().get(ENTRIES, key).await?;
            let mut batch = Batch::default();
            let existed = before.is_some();
            replace(key, before, entry, &mut batch)?;
            Ok((existed, batch))
        };
        self.0.write(name, key, json!(entry), change).await
    }
}

fn replace(key: &str, before: Option<String>, entry: Option<&Entry>, batch: &mut Batch) -> Result {
    for Label(prefix) in before
        .as_deref()
        .map(decode::<Entry>)
        .transpose()?
        .iter()
        .flat_map(Entry::labels)
    {
        batch.delete(INDEX, prefix + key);
    }
    for Label(prefix) in entry.into_iter().flat_map(Entry::labels) {
        batch.put(INDEX, prefix + key, "true");
    }
    batch.expect(ENTRIES, key, before);
    match entry {
        Some(entry) => batch.put(ENTRIES, key, encode(entry)?),
        None => batch.delete(ENTRIES, key),
    };
    Ok(())
}

/// Enters the agents that are missing or declared anew, and removes those that nothing could be
/// sent to any more.
pub(super) async fn fill(records: &Records, agents: &[AgentInfo]) -> Result {
    // In a conflict, another worker is starting too.
    while !records
        .commit_unless_gone(changes(records, agents).await?)
        .await?
    {}
    Ok(())
}

async fn changes(records: &Records, agents: &[AgentInfo]) -> Result<Batch> {
    let store = records.store();
    let mut batch = Batch::default();
    let mut earlier: BTreeMap<_, _> = store
        .scan(DECLARED, Scan::prefix(""))
        .await?
        .into_iter()
        .collect();
    let mut gone = Vec::new();
    for AgentInfo {
        name,
        keyed,
        description,
        roles,
        skills,
        ..
    } in agents.iter().cloned()
    {
        let entry = Entry {
            address: Address::new(&name),
            description,
            roles,
            skills,
        };
        entry.check()?;
        let key = row_key(&entry.address);
        let declared = encode(&(keyed, &entry))?;
        let before = store.get(ENTRIES, &key).await?;
        let declared_before = earlier.remove(&key);
        if before.is_none() || declared_before.as_ref() != Some(&declared) {
            replace(&key, before, Some(&entry), &mut batch)?;
            batch.put(DECLARED, &key, declared);
            gone.extend((!keyed).then(|| key + ":"));
        }
    }
    // In a cluster, other workers may have agents that this one lacks. Readers pass over them.
    for key in earlier.into_keys().filter(|_| !records.is_shared()) {
        batch.delete(DECLARED, &key);
        gone.push(key);
    }
    for prefix in gone {
        for (key, row) in store.scan(ENTRIES, Scan::prefix(&prefix)).await? {
            replace(&key, Some(row), None, &mut batch)?;
        }
    }
    Ok(batch)
}
