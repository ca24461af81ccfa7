//! JSON Schemas rewritten for providers that take only a part of the language.

use std::borrow::Cow;

use conatus_core::model::ToolSpec;
use serde::{Serialize, Serializer, ser};
use serde_json::{Map, Value, json};

/// How often a schema that refers to itself is written out along one path.
const REPEATS: usize = 2;

/// How many schemas may be written in all before references stop being followed.
const LARGEST_INLINED: usize = 2_000;

/// How many references may be open along one path.
const DEEPEST_INLINED: usize = 16;

/// A tool as Chat Completions and Ollama declare it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Declaration<'a> {
    pub(super) function: Function<'a>,
}

#[derive(Serialize)]
pub(super) struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Parameters<'a>,
}

impl<'a> Declaration<'a> {
    pub(super) fn new(tool: &'a ToolSpec, allow_references: bool) -> Self {
        let parameters = Parameters {
            tool,
            allow_references,
        };
        Self {
            function: Function {
                name: &tool.name,
                description: &tool.description,
                parameters,
            },
        }
    }
}

/// A tool's schema, as a provider takes it.
pub(super) struct Parameters<'a> {
    pub(super) tool: &'a ToolSpec,
    pub(super) allow_references: bool,
}

impl Serialize for Parameters<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rewrite = if self.allow_references {
            parameters
        } else {
            inlined
        };
        self.tool
            .encode_once(self.allow_references.into(), rewrite)
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

/// An output schema as both of OpenAI's APIs take it, in strict mode if that is wanted and can
/// express it.
pub(super) fn named(schema: &Value, try_strict: bool) -> Value {
    match try_strict.then(|| strict(schema, true)).flatten() {
        Some(schema) => json!({"name": "answer", "schema": schema, "strict": true}),
        None => json!({"name": "answer", "schema": schema, "strict": false}),
    }
}

/// A tool's parameters, with the `properties` that servers expect even when there are none.
fn parameters(schema: &Value) -> Cow<'_, Value> {
    let mut schema = Cow::Borrowed(schema);
    if schema.get("properties").is_none()
        && let Some(object) = schema.to_mut().as_object_mut()
    {
        object.insert("properties".into(), json!({}));
    }
    schema
}

/// A tool's parameters without references. Past the limits, a reference keeps only its target's
/// type.
fn inlined(schema: &Value) -> Cow<'_, Value> {
    let mut inlined = schema.clone();
    inline(&mut inlined, schema, &mut Vec::new(), &mut 0);
    Cow::Owned(parameters(&inlined).into_owned())
}

fn inline(schema: &mut Value, root: &Value, open: &mut Vec<String>, written: &mut usize) {
    *written += 1;
    let Value::Object(object) = schema else {
        *schema = json!({});
        return;
    };
    object.retain(|key, _| !matches!(&**key, "$schema" | "$defs" | "definitions"));
    let Some(Value::String(reference)) = object.shift_remove("$ref") else {
        for schema in subschemas(object) {
            inline(schema, root, open, written);
        }
        return;
    };
    let target = reference
        .strip_prefix('#')
        .and_then(|pointer| root.pointer(pointer))
        .and_then(Value::as_object);
    let is_followed = *written < LARGEST_INLINED
        && open.len() < DEEPEST_INLINED
        && open.iter().filter(|other| **other == reference).count() < REPEATS;
    for (key, value) in target
        .into_iter()
        .flatten()
        .filter(|(key, _)| is_followed || *key == "type")
    {
        object.entry(key).or_insert_with(|| value.clone());
    }
    open.push(reference);
    inline(schema, root, open, written);
    open.pop();
}

fn subschemas(object: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    object
        .iter_mut()
        .flat_map(|(key, value)| match (&**key, value) {
            ("properties" | "patternProperties" | "$defs", Value::Object(named)) => {
                named.values_mut().collect()
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            ("items", one) | ("additionalProperties" | "not", one @ Value::Object(_)) => vec![one],
            _ => Vec::new(),
        })
}

/// An output schema as strict modes want it: every property required, no others allowed, and no
/// bounds or formats.
///
/// It is `None` for what they cannot say, such as a map. The reply is checked against the full
/// schema either way.
pub(super) fn strict(schema: &Value, allow_references: bool) -> Option<Value> {
    let mut schema = schema.clone();
    close(&mut schema, allow_references).map(|()| schema)
}

fn close(schema: &mut Value, allow_references: bool) -> Option<()> {
    const KEPT: [&str; 8] = [
        "type",
        "properties",
        "items",
        "enum",
        "const",
        "anyOf",
        "$defs",
        "description",
    ];
    let object = schema.as_object_mut()?;
    let has = |object: &Map<String, Value>, keys: &[&str]| {
        keys.iter().any(|key| object.contains_key(*key))
    };
    if let Some(reference) = object.get("$ref") {
        let is_kept = allow_references && !reference.as_str()?.starts_with("#/definitions");
        object.retain(|key, _| key == "$ref" || key == "$defs");
        return is_kept.then(|| subschemas(object).try_for_each(|schema| close(schema, true)))?;
    }
    if let Some(choices) = object.shift_remove("oneOf") {
        object.insert("anyOf".into(), choices);
    }
    let is = |kind: &str| {
        object.get("type").is_some_and(|own| {
            own == kind || own.as_array().is_some_and(|all| all.contains(&kind.into()))
        })
    };
    let is_object = is("object");
    if has(object, &["allOf", "prefixItems", "patternProperties"])
        || !has(object, &["type", "anyOf", "enum", "const"])
        || is("array") && !object.get("items").is_some_and(Value::is_object)
        || is_object && has(object, &["anyOf"])
        || object
            .get("additionalProperties")
            .is_some_and(|others| others != false)
    {
        return None;
    }
    object.retain(|key, _| KEPT.contains(&&**key));
    if is_object {
        let names = object
            .get("properties")?
            .as_object()?
            .keys()
            .cloned()
            .collect();
        object.insert("required".into(), names);
        object.insert("additionalProperties".into(), false.into());
    }
    subschemas(object).try_for_each(|schema| close(schema, allow_references))
}
