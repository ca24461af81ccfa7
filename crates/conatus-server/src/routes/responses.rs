//! Responses that several routes give.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

/// JSON with the status 202: the work is stored, and goes on after the response.
pub(super) struct Accepted<T>(pub(super) T);

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

/// Names what a request has made or acted on.
#[derive(Serialize, JsonSchema)]
pub(super) struct Subject {
    pub(super) id: String,
}
