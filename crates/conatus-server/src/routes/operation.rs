//! What a handler takes and gives, read from its signature.
//!
//! A route is described by the types that really parse its request and write its response, so the
//! OpenAPI document cannot differ from them.

use std::marker::PhantomData;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::responses::Accepted;
use crate::body::JsonBody;
use crate::error::ApiResult;

const SCHEMAS: &str = "/components/schemas";

/// The named schemas of the document.
pub(super) struct Schemas {
    /// In a response, a field is required unless it can be left out when it is written.
    responses: SchemaGenerator,
    /// In a request, a field with a default is not. A type that is in both has two schemas, so those
    /// of a request's parts are written in place.
    requests: SchemaGenerator,
    bodies: Map<String, Value>,
}

impl Schemas {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.definitions_path = SCHEMAS.into();
        });
        let inline = settings.clone().with(|settings| {
            settings.inline_subschemas = true;
        });
        let settings = settings.with_transform(RecursiveTransform(absent_or_set));
        Self {
            responses: settings.for_serialize().into_generator(),
            requests: inline.for_deserialize().into_generator(),
            bodies: Map::new(),
        }
    }

    pub(super) fn of_response<T: JsonSchema>(&mut self) -> Schema {
        self.responses.subschema_for::<T>()
    }

    fn of_body<T: JsonSchema>(&mut self) -> Schema {
        let name = T::schema_name();
        let schema = self.requests.subschema_for::<T>();
        self.bodies.insert(name.to_string(), schema.into());
        Schema::new_ref(format!("#{SCHEMAS}/{name}"))
    }

    /// All of them, by name.
    pub(super) fn finish(mut self) -> Map<String, Value> {
        let mut schemas = self.responses.take_definitions(true);
        schemas.append(&mut self.bodies);
        schemas.sort_keys();
        schemas
    }
}

/// In a response or a query, a field that may be left out is left out where it is `None`. So it is
/// never null.
fn absent_or_set(object: &mut Schema) {
    let required = object.get("required").cloned().unwrap_or_default();
    let Some(Value::Object(fields)) = object.get_mut("properties") else {
        return;
    };
    for (name, field) in fields {
        let is_required = required
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)));
        if !is_required {
            remove_null(field);
        }
    }
}

/// Undoes the two ways in which schemars lets an `Option` be null.
fn remove_null(field: &mut Value) {
    if let Some(Value::Array(types)) = field.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            field["type"] = only.clone();
        }
    }
    if let Some(Value::Array(alternatives)) = field.get_mut("anyOf") {
        alternatives.retain(|alternative| alternative["type"] != "null");
    }
}

/// The description of one route's request and response, while it is being made.
pub(super) struct Operation<'a> {
    schemas: &'a mut Schemas,
    pub(super) parameters: Vec<Value>,
    pub(super) body: Option<Schema>,
    pub(super) status: StatusCode,
    /// The forms of the response, by media type.
    pub(super) content: Map<String, Value>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(schemas: &'a mut Schemas) -> Self {
        Self {
            schemas,
            parameters: Vec::new(),
            body: None,
            status: StatusCode::OK,
            content: Map::new(),
        }
    }

    pub(super) fn responds(&mut self, media_type: &str, form: Value) {
        self.content.insert(media_type.into(), form);
    }
}

/// An argument or the result of a handler. By default it adds nothing to the description.
pub(super) trait Describe {
    fn describe(_: &mut Operation<'_>) {}
}

impl<T> Describe for State<T> {}
/// The route's path names its parameters.
impl<T> Describe for Path<T> {}
// These three say nothing of their form, so a route that has one names it with `Route::also`.
impl Describe for Body {}
impl Describe for HeaderMap {}
impl Describe for Response {}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let mut query = operation.schemas.requests.subschema_for::<T>();
        absent_or_set(&mut query);
        let Some(Value::Object(fields)) = query.get("properties") else {
            return;
        };
        let required = query.get("required").and_then(Value::as_array);
        for (name, schema) in fields {
            let mut parameter = json!({"name": name, "in": "query", "schema": schema});
            if let Some(description) = schema.get("description") {
                parameter["description"] = description.clone();
            }
            if required.is_some_and(|required| required.contains(&json!(name))) {
                parameter["required"] = true.into();
            }
            operation.parameters.push(parameter);
        }
    }
}

impl<T: JsonSchema> Describe for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body = Some(operation.schemas.of_body::<T>());
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.schemas.of_response::<T>();
        operation.responds("application/json", json!({"schema": schema}));
    }
}

impl<T: JsonSchema> Describe for Accepted<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.status = StatusCode::ACCEPTED;
        Json::<T>::describe(operation);
    }
}

/// Every route may give an error.
impl<T: Describe> Describe for ApiResult<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

/// Stands for a response of plain text.
pub(super) struct PlainText;

impl Describe for PlainText {
    fn describe(operation: &mut Operation<'_>) {
        operation.responds("text/plain", json!({"schema": {"type": "string"}}));
    }
}

/// Stands for server-sent events, each with the JSON of a `T` as its data.
pub(super) struct EventStream<T>(PhantomData<T>);

impl<T: JsonSchema> Describe for EventStream<T> {
    fn describe(operation: &mut Operation<'_>) {
        // OpenAPI 3.1 has no way to describe one event of a stream.
        let data = operation.schemas.of_response::<T>();
        let form = json!({"schema": {"type": "string"}, "x-event-data": data});
        operation.responds("text/event-stream", form);
    }
}

/// An async function whose arguments and result can all be described.
pub(super) trait DescribeHandler<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<Handler, Running, $($argument: Describe),*> DescribeHandler<($($argument,)*)> for Handler
        where
            Handler: FnOnce($($argument),*) -> Running,
            Running: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                <Running::Output>::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);
signature!(A B C D E F);
