//! Writes a schema without references, which some providers refuse. Calls are still checked against
//! the original.

use serde_json::{Map, Value, json};

use super::reference::resolve;

const MOST_PARTS: usize = 20_000;
const DEEPEST: usize = 100;

/// Unfolding a recursive schema stops short of `MOST_PARTS`, since a model reads it in every
/// request.
const MOST_PARTS_UNFOLDED: usize = 500;

pub(super) const HOLD_SCHEMAS: [&str; 15] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
pub(super) const HOLD_NAMED_SCHEMAS: [&str; 4] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
];

/// A part that contains itself is written out three times if that stays small, and otherwise fewer.
pub(super) fn references(root: &Value) -> Result<Value, String> {
    let attempt = |repeats, room| {
        Inliner {
            root,
            repeats,
            room,
            open: vec![root],
        }
        .schema(root, 0)
    };
    attempt(3, MOST_PARTS_UNFOLDED)
        .or_else(|_| attempt(2, MOST_PARTS_UNFOLDED))
        .or_else(|_| attempt(1, MOST_PARTS))
}

struct Inliner<'a> {
    root: &'a Value,
    repeats: usize,
    room: usize,
    /// The targets that are being written out.
    open: Vec<&'a Value>,
}

impl<'a> Inliner<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        if self.room == 0 || depth > DEEPEST {
            return Err(format!(
                "written out in full it has over {MOST_PARTS} parts or {DEEPEST} levels"
            ));
        }
        self.room -= 1;
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Array(schemas) => {
                return schemas
                    .iter()
                    .map(|schema| self.schema(schema, depth + 1))
                    .collect();
            }
            other => return Ok(other.clone()),
        };
        let mut written = Map::new();
        for (keyword, value) in keywords {
            let value = match (keyword.as_str(), value) {
                ("$ref" | "$defs" | "definitions" | "$schema" | "$id", _) => continue,
                ("$dynamicRef" | "$recursiveRef", _) => {
                    return Err(format!("{keyword} is not supported; use $ref"));
                }
                (keyword, _) if HOLD_SCHEMAS.contains(&keyword) => self.schema(value, depth + 1)?,
                (keyword, Value::Object(named)) if HOLD_NAMED_SCHEMAS.contains(&keyword) => (named
                    .iter())
                .map(|(name, schema)| Ok((name.clone(), self.schema(schema, depth + 1)?)))
                .collect::<Result<Value, String>>()?,
                _ => value.clone(),
            };
            written.insert(keyword.clone(), value);
        }
        if let Some(reference) = keywords.get("$ref").and_then(Value::as_str) {
            match self.target(reference, depth)? {
                Value::Object(target) => merge(&mut written, target),
                Value::Bool(false) => return Ok(false.into()),
                _ => {}
            }
        }
        Ok(written.into())
    }

    fn target(&mut self, reference: &str, depth: usize) -> Result<Value, String> {
        let target = resolve(self.root, reference)?;
        if self
            .open
            .iter()
            .filter(|open| std::ptr::eq(**open, target))
            .count()
            >= self.repeats
        {
            let mut stub =
                json!({"description": "Nested further, in the same form as the enclosing value."});
            if let Some(kind) = target.get("type") {
                stub["type"] = kind.clone();
            }
            if stub["type"] == "array" {
                stub["items"] = json!({});
            }
            return Ok(stub);
        }
        self.open.push(target);
        let written = self.schema(target, depth + 1);
        self.open.pop();
        written
    }
}

/// Adds a reference's target to the keywords that stood beside the reference.
fn merge(beside: &mut Map<String, Value>, target: Map<String, Value>) {
    for (keyword, value) in target {
        match (keyword.as_str(), beside.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, schema) in more {
                    own.entry(name).or_insert(schema);
                }
            }
            ("required" | "allOf", Some(Value::Array(own)), Value::Array(mut more)) => {
                more.retain(|item| !own.contains(item));
                own.append(&mut more);
            }
            (_, Some(_), _) => {}
            (_, None, value) => {
                beside.insert(keyword, value);
            }
        }
    }
}
