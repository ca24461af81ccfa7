//! A batch as changes to files. Carrying a plan out twice does no harm, and the plan that undoes it
//! has the same form.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write as _};
use std::path::{Component, Path};

use conatus_core::event::Event;
use conatus_core::store::{Batch, Folder, Scan, StoreError, Write, encode};
use serde::{Deserialize, Serialize};

use super::file_error::{failed, if_present};
use super::{log, name, rows};

/// What becomes of each file, by its path in the store's folder.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Plan(BTreeMap<String, Change>);

/// The file keeps its first `keep` bytes, followed by `text`. If that leaves nothing, it is
/// removed.
#[derive(Default, Serialize, Deserialize)]
struct Change {
    keep: u64,
    text: String,
}

impl Plan {
    /// Reads what it must, and changes nothing.
    pub(super) fn of(folder: &Path, batch: &Batch) -> Result<Self, StoreError> {
        let mut tails = HashMap::new();
        let last = |id| log::tail(folder, id).map(|tail| tails.entry(id).or_insert(tail).sequence);
        if !batch.holds(|table, key| rows::get(folder, table, key), last)? {
            return Err(StoreError::Conflict);
        }

        let mut files = BTreeMap::new();
        // The events that each conversation gains, or all that it keeps if some are forgotten.
        let mut logs: HashMap<&str, (log::Tail, Vec<Event>)> = HashMap::new();
        logs.extend(tails.into_iter().map(|(id, tail)| (id, (tail, Vec::new()))));
        let mut rewritten = BTreeSet::new();
        let mut changed_rows = BTreeMap::new();
        for write in &batch.writes {
            match write {
                Write::Append(event) => logs
                    .entry(&event.conversation)
                    .or_default()
                    .1
                    .push(event.clone()),
                Write::Forget {
                    conversation,
                    sequences,
                } => {
                    let (tail, events) = logs.entry(conversation).or_default();
                    if rewritten.insert(conversation) {
                        *tail = log::Tail::default();
                        events.splice(..0, log::events(folder, conversation, 0, usize::MAX)?);
                    }
                    events.retain(|event| !sequences.contains(&event.sequence));
                }
                Write::Put { table, key, value } => {
                    changed_rows.insert((*table, key.clone()), Some(value));
                }
                Write::Delete { table, key } => {
                    changed_rows.insert((*table, key.clone()), None);
                }
                Write::DeletePrefix { table, prefix } => {
                    changed_rows
                        .retain(|(other, key), _| !(other == table && key.starts_with(prefix)));
                    let stored = rows::keys(folder, *table, Scan::prefix(prefix))?;
                    changed_rows.extend(stored.into_iter().map(|key| ((*table, key), None)));
                }
                Write::Expect { .. } => {}
            }
        }

        for (id, (tail, events)) in logs {
            let mut text = String::from(if tail.open { "\n" } else { "" });
            for event in events {
                text += &encode(&event)?;
                text.push('\n');
            }
            files.insert(
                name::log(id),
                Change {
                    keep: tail.end,
                    text,
                },
            );
        }
        for ((table, key), value) in changed_rows {
            let text = value
                .map(|value| rows::contents(&key, value))
                .transpose()?
                .unwrap_or_default();
            files.insert(name::row(table, &key), Change { keep: 0, text });
        }
        Ok(Self(files))
    }

    /// Whether a crash leaves all of it or none, unaided. So it is with one added line, since a
    /// torn one is ignored.
    pub(super) fn is_atomic(&self) -> bool {
        self.0.len() <= 1
            && self
                .0
                .values()
                .all(|change| change.keep > 0 && change.text.lines().count() == 1)
    }

    /// The plan that restores the files as they are now.
    pub(super) fn inverse(&self, folder: &Path) -> Result<Self, StoreError> {
        let mut files = BTreeMap::new();
        for (name, &Change { keep, .. }) in &self.0 {
            let path = folder.join(name);
            let lost = if keep == 0 {
                if_present(fs::read(&path)).map_err(failed(&path))?
            } else {
                None
            };
            // Only a torn line can hold part of a character.
            let text = String::from_utf8_lossy(&lost.unwrap_or_default()).into_owned();
            files.insert(name.clone(), Change { keep, text });
        }
        Ok(Self(files))
    }

    /// Carries it out, and syncs all that it touched.
    pub(super) fn apply(&self, folder: &Path) -> Result<(), StoreError> {
        let mut folders = BTreeSet::new();
        for (name, change) in &self.0 {
            if !Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
            {
                return Err(StoreError::Invalid(format!(
                    "{name:?} is not a file of the store"
                )));
            }
            let path = folder.join(name);
            if change.apply(&path).map_err(failed(&path))? {
                folders.extend(Path::new(name).ancestors().skip(1));
            }
        }
        for path in folders
            .into_iter()
            .filter(|_| cfg!(unix))
            .map(|name| folder.join(name))
        {
            File::open(&path)
                .and_then(|folder| folder.sync_all())
                .map_err(failed(&path))?;
        }
        Ok(())
    }
}

impl Change {
    /// Returns whether the file came or went.
    fn apply(&self, path: &Path) -> io::Result<bool> {
        if self.keep == 0 && self.text.is_empty() {
            return Ok(if_present(fs::remove_file(path))?.is_some());
        }
        let existing = if_present(Folder::private_file().open(path))?;
        let is_new = existing.is_none();
        if let Some(parent) = path.parent().filter(|parent| is_new && !parent.exists()) {
            fs::create_dir(parent)?;
            Folder::make_private(parent);
        }
        let file = existing.map_or_else(|| Folder::private_file().create(true).open(path), Ok)?;
        replace_from(&file, self.keep, &self.text)?;
        Ok(is_new)
    }
}

pub(super) fn replace_from(mut file: &File, offset: u64, text: &str) -> io::Result<()> {
    if file.metadata()?.len() > offset {
        file.set_len(offset)?;
    }
    file.seek(SeekFrom::End(0))?;
    file.write_all(text.as_bytes())?;
    file.sync_data()
}
