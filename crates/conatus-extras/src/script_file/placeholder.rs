//! Placeholders and conditions: how a prepared reply reads the real turn.

use serde::Deserialize;
use serde_json::{Map, Value};

use conatus_core::model::{Message, Role};

const ROOTS: [&str; 5] = ["message", "match", "result", "results", "failed"];

/// How many opening braces are tried in looking for the JSON object inside a message.
const PAYLOAD_ATTEMPTS: usize = 32;

/// What placeholders can read.
pub(super) struct Facts {
    text: Value,
    by_root: Value,
}

impl Facts {
    pub(super) fn new(message: String, groups: Map<String, Value>, turn: &[Message]) -> Self {
        let mut by_root = Value::Object(Map::new());
        by_root["message"] = payload(&message).unwrap_or_default();
        by_root["match"] = groups.into();
        for result in turn.iter().flat_map(Message::tool_results) {
            let value: Value = serde_json::from_str(&result.content)
                .unwrap_or_else(|_| result.content.clone().into());
            by_root["results"][&result.name] = value.clone();
            by_root["result"] = value;
        }
        let latest_round = turn
            .iter()
            .rev()
            .take_while(|message| message.role() != Role::Assistant || message.is_filler());
        by_root["failed"] = latest_round
            .flat_map(Message::tool_results)
            .any(|result| result.is_error)
            .into();
        Self {
            text: message.into(),
            by_root,
        }
    }

    fn get(&self, path: &str) -> Option<&Value> {
        if path == "message" {
            Some(&self.text)
        } else {
            self.find(path)
        }
    }

    fn find(&self, path: &str) -> Option<&Value> {
        path.split('.')
            .try_fold(&self.by_root, |value, key| match value {
                Value::Array(items) => items.get(key.parse::<usize>().ok()?),
                value => value.get(key),
            })
    }

    fn require(&self, path: &str) -> Result<&Value, String> {
        self.get(path).ok_or_else(|| {
            let mut parents = path.rmatch_indices('.').map(|(end, _)| &path[..end]);
            let nearest =
                parents.find_map(|parent| Some((parent, self.find(parent)?.as_object()?)));
            let hint = nearest.map(|(parent, fields)| {
                let names: Vec<_> = fields.keys().take(20).map(String::as_str).collect();
                format!(": `{parent}` has {}", names.join(", "))
            });
            format!(
                "there is nothing at `{{{{{path}}}}}` in this turn{}",
                hint.unwrap_or_default()
            )
        })
    }
}

fn payload(message: &str) -> Option<Value> {
    (message.match_indices('{').take(PAYLOAD_ATTEMPTS)).find_map(|(at, _)| {
        serde_json::Deserializer::from_str(&message[at..])
            .into_iter()
            .next()?
            .ok()
    })
}

/// JSON whose strings may hold `{{placeholders}}`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Template(Value);

impl Template {
    /// Fills it in. A string that is one placeholder and nothing else takes that value's type.
    pub(super) fn value(&self, facts: &Facts) -> Result<Value, String> {
        fill(&self.0, &|path| facts.require(path))
    }

    pub(super) fn text(&self, facts: &Facts) -> Result<String, String> {
        let value = self.value(facts)?;
        Ok(if self.0.is_string() {
            in_words(&value)
        } else {
            value.to_string()
        })
    }
}

impl TryFrom<Value> for Template {
    type Error = String;

    fn try_from(template: Value) -> Result<Self, String> {
        fill(&template, &|path| known(path).map(|()| &Value::Null))?;
        Ok(Self(template))
    }
}

fn fill<'a>(
    template: &Value,
    look_up: &impl Fn(&str) -> Result<&'a Value, String>,
) -> Result<Value, String> {
    match template {
        Value::Array(items) => items.iter().map(|item| fill(item, look_up)).collect(),
        Value::Object(object) => object
            .iter()
            .map(|(key, value)| Ok((key, fill(value, look_up)?)))
            .collect(),
        Value::String(text) => {
            let mut filled = String::new();
            let mut rest = &**text;
            while let Some((before, opened)) = rest.split_once("{{") {
                let (path, after) = opened
                    .split_once("}}")
                    .ok_or("a placeholder has no closing `}}`")?;
                let value = look_up(path.trim())?;
                if path.len() + "{{}}".len() == text.len() {
                    return Ok(value.clone());
                }
                filled.extend([before, &in_words(value)]);
                rest = after;
            }
            Ok((filled + rest).into())
        }
        other => Ok(other.clone()),
    }
}

fn in_words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(in_words).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

fn known(path: &str) -> Result<(), String> {
    match path.split('.').next() {
        Some(root) if ROOTS.contains(&root) => Ok(()),
        _ => Err(format!(
            "unknown placeholder `{path}`: it must start with one of {}",
            ROOTS.join(", ")
        )),
    }
}

/// Placeholders' names, each with the value that it must have, `{"contains": text}` or
/// `{"above": number}`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Condition(Map<String, Value>);

impl Condition {
    pub(super) fn holds(&self, facts: &Facts) -> bool {
        self.0.iter().all(|(path, wanted)| {
            let found = facts.get(path).unwrap_or(&Value::Null);
            if let Some(limit) = wanted.get("above").and_then(Value::as_f64) {
                // Services such as Prometheus write their numbers as text.
                let number = in_words(found).parse::<f64>();
                return number.is_ok_and(|number| number > limit);
            }
            match wanted.get("contains") {
                Some(part) => in_words(found)
                    .to_lowercase()
                    .contains(&in_words(part).to_lowercase()),
                None if found.is_f64() || wanted.is_f64() => found.as_f64() == wanted.as_f64(),
                None => found == wanted,
            }
        })
    }
}

impl TryFrom<Map<String, Value>> for Condition {
    type Error = String;

    fn try_from(tests: Map<String, Value>) -> Result<Self, String> {
        tests.keys().try_for_each(|path| known(path))?;
        let mut limits = tests.values().filter_map(|wanted| wanted.get("above"));
        if limits.any(|limit| !limit.is_number()) {
            return Err("`above` takes a number".into());
        }
        Ok(Self(tests))
    }
}
