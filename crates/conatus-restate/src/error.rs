//! The error of setting a worker up.

/// A worker cannot be set up as it was told, for the reason given.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct RestateError(pub(crate) String);
