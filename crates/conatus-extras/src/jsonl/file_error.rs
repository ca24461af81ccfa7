//! Errors of the file system, as the store reports them.

use std::io;
use std::path::Path;

use conatus_core::store::StoreError;

pub(super) fn failed(path: &Path) -> impl Fn(io::Error) -> StoreError + Copy {
    move |cause| StoreError::Failed(format!("`{}`: {cause}", path.display()))
}

/// Makes a missing file `None`.
pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
