//! The OpenAPI document, from the table of routes and the schemas in `components.json`.

use axum::Json;
use serde_json::{Map, Value, json};

use super::{Access, Route, table};
use crate::error::{ApiError, ApiResult};

pub(super) async fn document() -> ApiResult<Json<Value>> {
    let components: Value =
        serde_json::from_str(include_str!("components.json")).map_err(ApiError::internal)?;
    let mut paths = json!({});
    for route in table() {
        // A parameter that may hold slashes is written `{*id}` for the router.
        paths[route.path.replace("{*", "{")][route.method] = operation(&route);
    }
    Ok(Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Conatus", "version": env!("CARGO_PKG_VERSION")},
        // Relative to this document, so that it holds under any prefix.
        "servers": [{"url": ".."}],
        "security": [{"token": []}],
        "paths": paths,
        "components": components,
    })))
}

fn operation(route: &Route) -> Value {
    let in_path = route
        .path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| name.trim_start_matches('*'));
    let in_path = in_path.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let others = route
        .parameters
        .iter()
        .map(|name| json!({"$ref": format!("#/components/parameters/{name}")}));
    let content: Map<_, _> = route
        .responses
        .iter()
        .map(|(media_type, name)| ((*media_type).into(), json!({"schema": schema(name)})))
        .collect();
    let mut operation = json!({
        "operationId": route.id,
        "summary": route.summary,
        "parameters": in_path.chain(others).collect::<Vec<_>>(),
        "responses": {
            route.status.to_string(): {"description": "Done.", "content": content},
            "default": {"$ref": "#/components/responses/Error"},
        },
    });
    if let Some(name) = route.body {
        operation["requestBody"] =
            json!({"required": true, "content": {"application/json": {"schema": schema(name)}}});
    }
    if route.access == Access::Open {
        operation["security"] = json!([]);
    }
    operation
}

fn schema(name: &str) -> Value {
    match name.strip_suffix("[]") {
        None => json!({"$ref": format!("#/components/schemas/{name}")}),
        Some(item) => json!({
            "type": "object",
            "required": ["items", "next"],
            "properties": {"items": {"type": "array", "items": schema(item)}, "next": schema("Next")},
        }),
    }
}
