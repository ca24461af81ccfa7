//! Reading the conversations of Buffaly Agent Kit: its export, and the folders that it saves in.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::export::read_one;
use super::{Export, ImportError};
use crate::Clock;
use crate::event::{Event, EventKind};
use crate::model::{Message, Part, Role, ToolCall, ToolResult};
use crate::turn::check_pairing;

const LATEST: &str = "conversation.json";
const SAVES: &str = "conversations.jsonl";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Conversation {
    #[serde(alias = "id")]
    id: String,
    #[serde(alias = "messages")]
    messages: Option<Vec<Value>>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KitMessage {
    #[serde(alias = "role")]
    role: Value,
    #[serde(alias = "contents")]
    contents: Vec<Content>,
}

#[derive(Deserialize)]
#[serde(
    tag = "$type",
    rename_all = "camelCase",
    rename_all_fields = "PascalCase"
)]
enum Content {
    Text {
        #[serde(alias = "text")]
        text: String,
    },
    FunctionCall {
        #[serde(alias = "callId")]
        call_id: String,
        #[serde(alias = "name")]
        name: String,
        #[serde(alias = "arguments")]
        arguments: Map<String, Value>,
    },
    FunctionResult {
        #[serde(alias = "callId")]
        call_id: String,
        #[serde(alias = "name")]
        name: String,
        #[serde(alias = "result")]
        result: String,
        #[serde(default, alias = "isError")]
        is_error: bool,
    },
}

/// A line of the file to which every save is appended.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Save {
    #[serde(alias = "id")]
    id: String,
    #[serde(alias = "state")]
    state: String,
}

/// Each message becomes one `message_added` event.
pub(super) fn convert(json: Value) -> Result<Export, ImportError> {
    let Conversation {
        id,
        messages,
        unknown,
    } = serde_json::from_value(json).map_err(|cause| {
        ImportError::Invalid(format!(
            "it is neither an export of Conatus nor one of Agent Kit: {cause}"
        ))
    })?;
    let invalid = |cause: String| {
        ImportError::Invalid(format!(
            "Agent Kit's conversation {id:?} is not sound: {cause}"
        ))
    };
    if let Some(field) = unknown.keys().next().filter(|_| messages.is_none()) {
        return Err(invalid(format!(
            "it has no `Messages`, but has the unknown field {field:?}"
        )));
    }
    let messages = (messages.unwrap_or_default().into_iter().zip(1..))
        .map(|(json, number)| {
            message(json).map_err(|cause| invalid(format!("message {number}: {cause}")))
        })
        .collect::<Result<Vec<_>, _>>()?;
    check_pairing(&messages).map_err(|cause| {
        invalid(format!("{cause}. Providers refuse such a history: give each call one `functionResult`, or remove it"))
    })?;
    let now = Clock::system().now();
    let event =
        |(message, sequence)| Event::new(&*id, sequence, now, EventKind::MessageAdded { message });
    Ok(Export {
        events: messages.into_iter().zip(1..).map(event).collect(),
        ..Export::empty(&id, None)
    })
}

fn message(json: Value) -> Result<Message, String> {
    let KitMessage { role, contents } =
        serde_json::from_value(json).map_err(|cause| cause.to_string())?;
    let role = match role
        .as_str()
        .map_or_else(|| role.to_string(), str::to_ascii_lowercase)
        .as_str()
    {
        "0" | "system" => Role::System,
        "1" | "user" => Role::User,
        "2" | "assistant" => Role::Assistant,
        "3" | "tool" => Role::Tool,
        _ => return Err(format!("its role is {role}, and not 0, 1, 2 or 3")),
    };
    let parts = contents.into_iter().map(|content| match content {
        Content::Text { text } => Part::Text { text },
        Content::FunctionCall {
            call_id,
            name,
            arguments,
        } => Part::ToolCall(ToolCall {
            id: call_id,
            name,
            arguments: arguments.into(),
        }),
        Content::FunctionResult {
            call_id,
            name,
            result,
            is_error,
        } => Part::ToolResult(ToolResult {
            call_id,
            name,
            content: result,
            is_error,
        }),
    });
    Ok(Message::new(role, parts.collect()))
}

/// Reads a store's folder, the folder above it, or the folder of one conversation.
pub(super) fn read_folder(folder: &Path) -> Result<Vec<Export>, ImportError> {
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
    for (id, state) in if saves.is_file() {
        last_saves(&saves)?
    } else {
        BTreeMap::new()
    } {
        if let std::collections::btree_map::Entry::Vacant(entry) = found.entry(id) {
            entry.insert(Export::parse(&state).map_err(|cause| at(&saves, cause))?);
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

pub(super) fn read_saves(file: &Path) -> Result<Vec<Export>, ImportError> {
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

/// The last state of each id. A last line that a crash has cut short is skipped.
fn last_saves(file: &Path) -> Result<BTreeMap<String, String>, ImportError> {
    let mut saves = BTreeMap::new();
    let mut torn = None;
    for (line, number) in BufReader::new(File::open(file).map_err(|cause| at(file, cause))?)
        .split(b'\n')
        .zip(1..)
    {
        let line = line.map_err(|cause| at(file, cause))?;
        let line = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        if line.is_empty() {
            continue;
        }
        torn.take().map_or(Ok(()), Err)?;
        match serde_json::from_slice::<Save>(line) {
            Ok(save) => {
                saves.insert(save.id, save.state);
            }
            Err(cause) if cause.is_eof() => {
                torn = Some(at(file, format!("line {number} is cut short")))
            }
            Err(cause) => {
                return Err(at(
                    file,
                    format!("line {number} is not a save of Agent Kit's: {cause}"),
                ));
            }
        }
    }
    Ok(saves)
}

fn at(path: &Path, cause: impl Display) -> ImportError {
    ImportError::Invalid(format!("{}: {cause}", path.display()))
}
