//! The dashboard's `types.d.ts` is the OpenAPI document's schemas, written as TypeScript.

use std::fs;

use conatus_core::model::Scripted;
use serde_json::{Value, json};

use crate::site::{Site, ops};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/types.d.ts");
const UPDATE: &str = "UPDATE_TYPES=1 cargo test -p conatus-server --test it typescript";

#[tokio::test]
async fn the_dashboards_types_are_current() {
    let site = Site::of(ops(Scripted::new())).await;
    let mut types = format!("// Generated from the OpenAPI document by `{UPDATE}`.\n");
    for (name, schema) in site.openapi["components"]["schemas"].as_object().unwrap() {
        types += &format!("\nexport type {name} = {};\n", type_of(schema, 0));
    }
    if std::env::var_os("UPDATE_TYPES").is_some() {
        fs::write(FILE, &types).unwrap();
    }
    let committed = fs::read_to_string(FILE).unwrap();
    assert!(committed == types, "types.d.ts is stale: run `{UPDATE}`");
}

#[test]
fn a_schema_becomes_the_type_of_its_values() {
    let usage = json!({"$ref": "#/components/schemas/Usage"});
    for (schema, expected) in [
        (json!(true), "unknown"),
        (json!({"type": ["integer", "null"]}), "number | null"),
        (
            json!({"type": "string", "enum": ["a", "b"]}),
            r#""a" | "b""#,
        ),
        (json!({"anyOf": [usage, {"type": "null"}]}), "Usage | null"),
        (
            json!({"type": "array", "items": {"type": ["string", "null"]}}),
            "Array<string | null>",
        ),
        (
            json!({"type": "object", "additionalProperties": usage}),
            "Record<string, Usage>",
        ),
        (
            json!({
                "type": "object",
                "properties": {"id": {"type": "string"}, "own": usage},
                "required": ["id"],
                "oneOf": [usage, {"const": 1}],
            }),
            "{\n  id: string;\n  own?: Usage;\n} & (Usage | 1)",
        ),
    ] {
        assert_eq!(type_of(&schema, 0), expected, "{schema}");
    }
}

/// The type of the values that fit `schema`, for a line that is indented `depth` levels.
fn type_of(schema: &Value, depth: usize) -> String {
    let of_each = |schemas: &Value| -> Vec<String> {
        let schemas = schemas.as_array().unwrap().iter();
        schemas.map(|schema| type_of(schema, depth)).collect()
    };
    // A value meets each of these constraints, by being one of its alternatives.
    let mut constraints = Vec::new();
    if let Some(target) = schema["$ref"].as_str() {
        constraints.push(vec![target.rsplit('/').next().unwrap().to_owned()]);
    }
    let own = own_types(schema, depth);
    if !own.is_empty() {
        constraints.push(own);
    }
    for keyword in ["oneOf", "anyOf"] {
        if let Some(alternatives) = schema.get(keyword) {
            constraints.push(of_each(alternatives));
        }
    }
    if let Some(all) = schema.get("allOf") {
        constraints.extend(
            of_each(all)
                .into_iter()
                .map(|part| vec![format!("({part})")]),
        );
    }

    match &constraints[..] {
        [] => "unknown".into(),
        [alternatives] => alternatives.join(" | "),
        _ => {
            let parts = constraints
                .iter()
                .map(|alternatives| match &alternatives[..] {
                    [only] => only.clone(),
                    _ => format!("({})", alternatives.join(" | ")),
                });
            parts.collect::<Vec<_>>().join(" & ")
        }
    }
}

/// The alternatives that `const`, `enum` or `type` allow.
fn own_types(schema: &Value, depth: usize) -> Vec<String> {
    if let Some(value) = schema.get("const") {
        return vec![value.to_string()];
    }
    if let Some(values) = schema["enum"].as_array() {
        return values.iter().map(Value::to_string).collect();
    }
    let names = match &schema["type"] {
        Value::Null => &[],
        Value::Array(names) => &names[..],
        name => std::slice::from_ref(name),
    };
    let named = |name: &Value| match name.as_str().unwrap() {
        "integer" => "number".to_owned(),
        "array" => format!("Array<{}>", type_of(&schema["items"], depth)),
        "object" => object(schema, depth),
        same => same.to_owned(),
    };
    names.iter().map(named).collect()
}

fn object(schema: &Value, depth: usize) -> String {
    let Some(properties) = schema["properties"].as_object() else {
        let values = type_of(&schema["additionalProperties"], depth);
        return format!("Record<string, {values}>");
    };
    let indent = "  ".repeat(depth);
    let required = schema["required"].as_array();
    let mut text = String::from("{\n");
    for (name, property) in properties {
        let is_required = required.is_some_and(|required| required.contains(&json!(name)));
        let mark = if is_required { "" } else { "?" };
        text += &format!(
            "{indent}  {name}{mark}: {};\n",
            type_of(property, depth + 1)
        );
    }
    format!("{text}{indent}}}")
}
