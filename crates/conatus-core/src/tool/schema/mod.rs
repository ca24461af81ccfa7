//! A tool's JSON Schemas: deriving them, checking values against them, and showing them to models.

mod inline;
mod problems;
mod reference;
mod shape;

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use schemars::JsonSchema;
use serde_json::{Value, json};

pub(super) use self::reference::resolve;
use self::shape::Shape;
use super::{ErrorCode, ToolError, ToolOutput};

/// The schema of a function's argument, and whether that is `()`, which stands for an object with
/// no fields.
pub(super) fn of<A: JsonSchema>() -> (Value, bool) {
    let mut schema = schemars::schema_for!(A);
    schema.remove("$schema");
    schema.remove("title");
    if schema.get("type").is_some_and(|kind| kind == "null") {
        return (json!({"type": "object", "properties": {}}), true);
    }
    if schema
        .as_object()
        .is_some_and(|keywords| keywords.is_empty())
    {
        return (
            json!({"type": "object", "additionalProperties": true}),
            false,
        );
    }
    (schema.to_value(), false)
}

/// A schema without the words that only explain it, and with its required names in order.
pub(super) fn without_annotations(schema: &Value) -> Value {
    let mut bare = schema.clone();
    remove_annotations(&mut bare);
    bare
}

fn remove_annotations(schema: &mut Value) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => {
            for schema in schemas {
                remove_annotations(schema);
            }
            return;
        }
        _ => return,
    };
    keywords.retain(|key, _| !["description", "title", "examples", "$comment"].contains(&&**key));
    for (key, value) in keywords {
        let key = key.as_str();
        let holds_named =
            inline::HOLD_NAMED_SCHEMAS.contains(&key) || matches!(key, "$defs" | "definitions");
        match value {
            Value::Array(names) if key == "required" => names.sort_by_key(Value::to_string),
            Value::Object(named) if holds_named => {
                for schema in named.values_mut() {
                    remove_annotations(schema);
                }
            }
            _ if inline::HOLD_SCHEMAS.contains(&key) => remove_annotations(value),
            _ => {}
        }
    }
}

/// An input schema, compiled once however many toolboxes get the tool.
pub(super) struct InputSchema {
    pub(super) source: Value,
    compiled: OnceLock<Result<Arc<Arguments>, String>>,
}

impl InputSchema {
    pub(super) fn new(source: Value) -> Self {
        Self {
            source,
            compiled: OnceLock::new(),
        }
    }

    pub(super) fn compiled(&self) -> Result<Arc<Arguments>, String> {
        self.compiled
            .get_or_init(|| Arguments::new(&self.source).map(Arc::new))
            .clone()
    }
}

pub(super) struct Arguments {
    pub(super) for_model: Arc<Value>,
    shape: Shape,
    validator: Validator,
}

impl Arguments {
    fn new(schema: &Value) -> Result<Self, String> {
        let (shape, mut for_model, validator) = compile(schema)?;
        let Some(root) = for_model.as_object_mut().filter(|_| shape.takes_objects()) else {
            return Err(
                "the arguments must be an object, such as a struct with named fields".to_owned(),
            );
        };
        root.insert("type".to_owned(), "object".into());
        root.entry("properties").or_insert_with(|| json!({}));
        Ok(Self {
            for_model: Arc::new(for_model),
            shape,
            validator,
        })
    }

    /// Coerces the arguments where nothing is lost, and leaves the rest as it is.
    pub(super) fn coerce(&self, arguments: &mut Value) {
        if arguments.is_object() {
            self.shape.fit(arguments);
        }
    }

    /// Coerces the arguments where nothing is lost, and then lists all that is wrong with them.
    pub(super) fn check(
        &self,
        arguments: &mut Value,
        fills_defaults: bool,
    ) -> Result<(), ToolError> {
        if !arguments.is_object() {
            return Err(not_an_object(arguments));
        }
        let mut problems = self.shape.fit(arguments);
        if fills_defaults {
            self.fill_defaults(arguments);
        }
        if problems.is_empty() && self.validator.is_valid(arguments) {
            return Ok(());
        }
        problems::gather(&self.validator, arguments, &mut problems);
        Err(problems::into_error(
            ErrorCode::ValidationFailed,
            "invalid arguments",
            problems,
        ))
    }

    fn fill_defaults(&self, arguments: &mut Value) {
        for (name, property) in self.for_model["properties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let default = &property["default"];
            if arguments[name].is_null() && !default.is_null() {
                arguments[name] = default.clone();
            }
        }
    }
}

fn not_an_object(arguments: &Value) -> ToolError {
    let fault = match arguments.as_str().map(serde_json::from_str::<Value>) {
        Some(Err(error)) => format!("are not valid JSON ({error})"),
        Some(Ok(_)) => "are malformed: a JSON string and not an object".to_owned(),
        None => format!(
            "are a JSON {} and not an object",
            problems::type_name(arguments)
        ),
    };
    ToolError::invalid(format!(
        "the arguments {fault}; call the tool again with one complete JSON object"
    ))
}

pub(super) struct ResultSchema(Validator);

impl ResultSchema {
    pub(super) fn new(schema: &Value) -> Result<Self, String> {
        compile(schema).map(|(_, _, validator)| Self(validator))
    }

    pub(super) fn check(&self, output: &Value) -> Result<(), ToolError> {
        if self.0.is_valid(output) {
            return Ok(());
        }
        // The schema describes the data, and not the words or images beside it.
        let data = ToolOutput::from(output.clone()).data;
        let output = data.as_ref().unwrap_or(output);
        if self.0.is_valid(output) {
            return Ok(());
        }
        let mut problems = Vec::new();
        problems::gather(&self.0, output, &mut problems);
        Err(problems::into_error(
            ErrorCode::OutputInvalid,
            "the tool ran, but its result is invalid",
            problems,
        ))
    }
}

/// Inlining comes first, because it bounds the size and the depth of what the other two walk.
fn compile(schema: &Value) -> Result<(Shape, Value, Validator), String> {
    let inlined = inline::references(schema)?;
    let shape = Shape::new(schema)?;
    let validator = jsonschema::options()
        .should_validate_formats(true)
        .offline()
        .build(schema)
        .map_err(|error| {
            let place = error.instance_path();
            if place.is_empty() {
                error.to_string()
            } else {
                format!("at {place}: {error}")
            }
        })?;
    Ok((shape, inlined, validator))
}
