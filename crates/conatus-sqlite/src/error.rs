//! What a failure of SQLite means to the user of a store.

use conatus_core::store::StoreError;

use crate::file;

pub(crate) fn failed(cause: rusqlite::Error) -> StoreError {
    if file::is_damage(&cause) {
        return StoreError::Failed(format!(
            "`{}` is damaged ({cause}): restore it from a backup",
            file::NAME
        ));
    }
    StoreError::Failed(
        match cause.sqlite_error().map(|error| error.extended_code) {
            Some(rusqlite::ffi::SQLITE_FULL) => {
                format!("the disk that holds `{}` is full", file::NAME)
            }
            Some(rusqlite::ffi::SQLITE_IOERR_WRITE | rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => {
                format!(
                    "`{}` cannot be written: the disk is full or failing, or a quota or size limit is reached",
                    file::NAME
                )
            }
            _ => cause.to_string(),
        },
    )
}
