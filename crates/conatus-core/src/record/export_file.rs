//! Reading exports from text, files and folders, ours and Agent Kit's.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use serde_json::Value;

use super::agent_kit::{self, LATEST, SAVES, at, last_saves};
use super::export::{Export, ImportError};

/// The largest file that is read.
const MAX_FILE: u64 = 1 << 30;

impl Export {
    /// Reads the JSON of an export, ours or Agent Kit's.
    pub fn parse(json: &str) -> Result<Self, ImportError> {
        let json = json.trim_start_matches('\u{feff}');
        let invalid =
            |cause| ImportError::Invalid(format!("it is not an exported conversation: {cause}"));
        let fields: std::collections::HashMap<String, &serde_json::value::RawValue> =
            serde_json::from_str(json).map_err(invalid)?;
        match fields
            .get("version")
            .map(|version| version.get().parse::<u32>())
        {
            Some(Ok(version)) if version > Self::VERSION => Err(ImportError::Invalid(format!(
                "the export has format {version}, from a newer version of Conatus"
            ))),
            None if !fields.contains_key("events") => {
                agent_kit::convert(serde_json::from_str::<Value>(json).map_err(invalid)?)
            }
            _ => serde_json::from_str(json).map_err(invalid),
        }
    }

    /// Reads a file with one export, or the conversations in a folder or `conversations.jsonl` of
    /// Agent Kit's.
    pub fn read(path: impl AsRef<Path>) -> Result<Vec<Self>, ImportError> {
        let path = path.as_ref();
        if path.is_dir() {
            read_folder(path)
        } else if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
        {
            read_saves(path)
        } else {
            read_one(path).map(|export| vec![export])
        }
    }
}

fn read_one(path: &Path) -> Result<Export, ImportError> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_FILE) {
        return Err(at(path, "an export may have at most 1 GiB"));
    }
    let json = std::fs::read_to_string(path).map_err(|cause| at(path, cause))?;
    Export::parse(&json).map_err(|cause| at(path, cause))
}

/// Reads a store's folder, the folder above it, or the folder of one conversation.
fn read_folder(folder: &Path) -> Result<Vec<Export>, ImportError> {
    if folder.join(LATEST).is_file() {
        return read_one(&folder.join(LATEST)).map(|export| vec![export]);
    }
    let folder = Some(folder.join(".agentkit"))
        .filter(|inner| inner.is_dir())
        .unwrap_or_else(|| folder.into());
    let mut found = BTreeMap::new();
    for entry in folder.read_dir().map_err(|cause| at(&folder, cause))? {
        let file = entry
            .map_err(|cause| at(&folder, cause))?
            .path()
            .join(LATEST);
        if file.is_file() {
            let export = read_one(&file)?;
            if let Some(earlier) = found.insert(export.id.clone(), export) {
                return Err(at(
                    &file,
                    format!("another folder holds the conversation {:?} too", earlier.id),
                ));
            }
        }
    }
    let saves = folder.join(SAVES);
    if saves.is_file() {
        for (id, state) in last_saves(&saves)? {
            if let Entry::Vacant(entry) = found.entry(id) {
                entry.insert(Export::parse(&state).map_err(|cause| at(&saves, cause))?);
            }
        }
    }
    if found.is_empty() {
        return Err(at(
            &folder,
            format!("there is no `<id>/{LATEST}` here, and nothing in a `{SAVES}`"),
        ));
    }
    Ok(found.into_values().collect())
}

fn read_saves(file: &Path) -> Result<Vec<Export>, ImportError> {
    let saves = last_saves(file)?;
    if saves.is_empty() {
        return Err(at(
            file,
            "it holds no conversation that Agent Kit has saved",
        ));
    }
    saves
        .values()
        .map(|state| Export::parse(state).map_err(|cause| at(file, cause)))
        .collect()
}
