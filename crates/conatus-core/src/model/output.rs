//! Asking for a Rust type: its schema, and the check of a reply against it.

use std::fmt;
use std::sync::Arc;

use jsonschema::Validator;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Message, ModelError};

/// The property that holds an answer which is not an object.
const WRAPPER: &str = "value";

/// How many of a reply's mistakes the model is told about at once.
const MISTAKES_SHOWN: usize = 5;

/// The shape that a reply's text must have. Clones share it.
///
/// Providers want an object at the root, so any other shape is asked for as `{"value": …}`, and
/// unwrapped again by [`check`](Self::check) and [`parse`](Self::parse).
///
/// ```
/// use conatus_core::model::OutputSchema;
///
/// let schema = OutputSchema::of::<Vec<u8>>()?;
/// assert_eq!(schema.parse::<Vec<u8>>(r#"{"value": [2, 3]}"#)?, [2, 3]);
/// assert!(schema.check(r#"{"value": [300]}"#).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct OutputSchema(Arc<Compiled>);

struct Compiled {
    schema: Value,
    validator: Validator,
    wrapped: bool,
}

/// A reply did not have the shape that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply does not have the requested form: {0}")]
pub struct Mismatch(String);

impl Mismatch {
    /// A message that asks the model to put it right.
    pub fn re_ask(&self) -> Message {
        Message::follow_up(format!(
            "That reply was not valid: {}. Answer again, with only the corrected JSON.",
            self.0
        ))
    }
}

/// The form that an answer must have. A turn and a [`Chat`](super::Chat) judge replies by it, and
/// send back the [`Mismatch`] of one that does not have it.
#[derive(Clone)]
pub(crate) struct AnswerForm {
    pub(crate) schema: OutputSchema,
    /// A Rust type can refuse more than its schema does.
    check: fn(&OutputSchema, &str) -> Result<(), Mismatch>,
}

impl AnswerForm {
    pub(crate) fn of_schema(schema: OutputSchema) -> Self {
        Self {
            schema,
            check: |schema, text| schema.check(text).map(|_| ()),
        }
    }

    pub(crate) fn of_type<T: JsonSchema + DeserializeOwned>() -> Result<Self, ModelError> {
        Ok(Self {
            schema: OutputSchema::of::<T>()?,
            check: |schema, text| schema.parse::<T>(text).map(|_| ()),
        })
    }

    pub(crate) fn check(&self, reply: &Message) -> Result<(), Mismatch> {
        (self.check)(&self.schema, &reply.text())
    }
}

impl OutputSchema {
    /// The schema of `T`. It fails if a hand-written part of that schema, such as a pattern, is
    /// invalid.
    pub fn of<T: JsonSchema>() -> Result<Self, ModelError> {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.meta_schema = None;
            settings.inline_subschemas = true;
        });
        Self::new(
            settings
                .into_generator()
                .into_root_schema_for::<T>()
                .to_value(),
        )
    }

    /// A schema given as JSON Schema.
    pub fn new(schema: Value) -> Result<Self, ModelError> {
        let wrapped = schema.get("type").is_none_or(|kind| kind != "object");
        let schema = if wrapped { wrap(schema) } else { schema };
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| ModelError::new(format!("the output schema is invalid: {error}")))?;
        Ok(Self(Arc::new(Compiled {
            schema,
            validator,
            wrapped,
        })))
    }

    /// The JSON Schema that the model is given. Its root is an object.
    pub fn as_json(&self) -> &Value {
        &self.0.schema
    }

    /// Reads a reply's text as JSON that matches the schema. A Markdown code fence around it is
    /// allowed.
    pub fn check(&self, text: &str) -> Result<Value, Mismatch> {
        let mut value: Value = serde_json::from_str(unfenced(text))
            .map_err(|error| Mismatch(format!("it is not JSON ({error})")))?;
        let mistakes: Vec<String> = (self.0.validator.iter_errors(&value).take(MISTAKES_SHOWN))
            .map(|error| match error.instance_path().as_str() {
                "" => error.masked().to_string(),
                path => format!("at {path}, {}", error.masked()),
            })
            .collect();
        if !mistakes.is_empty() {
            return Err(Mismatch(mistakes.join("; ")));
        }
        Ok(if self.0.wrapped {
            value[WRAPPER].take()
        } else {
            value
        })
    }

    /// Checks a reply's text, and reads it as a `T`.
    pub fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, Mismatch> {
        Deserialize::deserialize(self.check(text)?).map_err(|error| Mismatch(error.to_string()))
    }
}

fn wrap(mut schema: Value) -> Value {
    re_root(&mut schema);
    let mut outer = json!({"type": "object", "required": [WRAPPER], "additionalProperties": false});
    for key in ["$schema", "$defs", "definitions"] {
        if let Some(value) = schema
            .as_object_mut()
            .and_then(|schema| schema.shift_remove(key))
        {
            outer[key] = value;
        }
    }
    outer["properties"] = json!({ WRAPPER: schema });
    outer
}

/// Points references into the old root at its place inside the wrapper.
fn re_root(schema: &mut Value) {
    match schema {
        Value::Object(object) => {
            if let Some(Value::String(target)) = object.get_mut("$ref")
                && (target == "#" || target.starts_with("#/"))
                && !target.starts_with("#/$defs/")
                && !target.starts_with("#/definitions/")
            {
                target.replace_range(..1, &format!("#/properties/{WRAPPER}"));
            }
            for value in object.values_mut() {
                re_root(value);
            }
        }
        Value::Array(items) => {
            for item in items {
                re_root(item);
            }
        }
        _ => {}
    }
}

fn unfenced(text: &str) -> &str {
    let inside = text
        .trim()
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside))
}

impl PartialEq for OutputSchema {
    fn eq(&self, other: &Self) -> bool {
        self.0.schema == other.0.schema
    }
}

impl fmt::Debug for OutputSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputSchema({})", self.0.schema)
    }
}
