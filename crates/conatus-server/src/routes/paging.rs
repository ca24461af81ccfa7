//! Lists and their pages.

use std::num::NonZeroUsize;

use axum::Json;
use conatus_core::Page;
use schemars::JsonSchema;
use serde::Deserialize;

/// Which page of a list is wanted.
#[derive(Deserialize, JsonSchema)]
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
