//! The formats of Buffaly Agent Kit: its export, and its file of saves.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Export, ImportError};
use crate::Clock;
use crate::event::{Event, EventKind};
use crate::model::{Message, Part, Role, ToolCall, ToolResult};
use crate::turn::check_pairing;

/// The file that holds a conversation's latest state, in a folder named by its id.
pub(super) const LATEST: &str = "conversation.json";
/// The file to which every save is appended.
pub(super) const SAVES: &str = "conversations.jsonl";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImportedConversation {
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
    let ImportedConversation {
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

/// The last state of each id. A last line that a crash has cut short is skipped.
pub(super) fn last_saves(file: &Path) -> Result<BTreeMap<String, String>, ImportError> {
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
        if let Some(error) = torn {
            return Err(error);
        }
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

pub(super) fn at(path: &Path, cause: impl Display) -> ImportError {
    ImportError::Invalid(format!("{}: {cause}", path.display()))
}
