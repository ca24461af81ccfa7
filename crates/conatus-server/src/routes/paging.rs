//! Lists and their pages, and other responses that several routes give.

use std::num::NonZeroUsize;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use conatus_core::Page;
use serde::{Deserialize, Serialize};

/// Which page of a list is wanted.
#[derive(Deserialize)]
pub(super) struct Paging {
    /// The `next` of the page before. For events, it is the sequence after which to begin.
    after: Option<String>,
    /// The most items in a page. No page has over 1,000.
    limit: Option<NonZeroUsize>,
}

impl Paging {
    pub(super) fn after(&self) -> Option<&str> {
        self.after.as_deref().filter(|after| !after.is_empty())
    }

    pub(super) fn limit(&self) -> usize {
        self.limit_or(100)
    }

    pub(super) fn limit_or(&self, usual: usize) -> usize {
        self.limit.map_or(usual, NonZeroUsize::get)
    }
}

/// A list that is short enough to have one page.
pub(super) fn whole<T>(items: impl IntoIterator<Item = T>) -> Json<Page<T>> {
    Json(Page {
        items: items.into_iter().collect(),
        next: None,
    })
}

/// JSON with the status 202: the work is stored, and goes on after the response.
pub(super) struct Accepted<T>(pub(super) T);

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

/// Names what a request has made or acted on.
#[derive(Serialize)]
pub(super) struct Subject {
    pub(super) id: String,
}
