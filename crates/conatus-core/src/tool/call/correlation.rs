//! The id that ties a call to the calls that its tool makes.

use std::sync::Arc;

tokio::task_local! {
    /// The correlation id of the call whose tool is running.
    pub(super) static CORRELATION: Arc<str>;
}

/// The caller's correlation id, or that of the tool which is calling, or a new one.
pub(super) fn correlation_id(given: Option<String>) -> Arc<str> {
    let given = given.filter(|id| !id.trim().is_empty()).map(Arc::from);
    (given.or_else(|| CORRELATION.try_get().ok()))
        .unwrap_or_else(|| Arc::from(&*uuid::Uuid::new_v4().simple().encode_lower(&mut [0; 32])))
}
