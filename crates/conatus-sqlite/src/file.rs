//! The database file: making it, knowing it for ours, bringing it up to date and copying it.
//!
//! Only SQLite may open a file that is in use: closing any other handle to it drops the locks of
//! the whole process.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use conatus_core::store::{Folder, HeldFile, OpenError};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::index;
use crate::sql::text;

pub(crate) const NAME: &str = "conatus.db";
const LOG: &str = "conatus.db-wal";
const LOG_INDEX: &str = "conatus.db-shm";
const DRAFT: &str = "conatus.db-draft";

/// "Cnts" in ASCII.
const APPLICATION_ID: i64 = 0x436E_7473;
/// The format of a file is the number of these that it has had.
const STEPS: &[M<'static>] = &[
    M::up(include_str!("format-1.sql")),
    M::up(include_str!("format-2.sql")),
];
const FORMAT: u32 = STEPS.len() as u32;
/// A file of up to this many pages is checked whole when it is opened. A bound keeps opening quick
/// at any size.
const CHECKED_PAGES: i64 = 1024;
/// More than a connection has, so that none is compiled twice.
const STATEMENTS: usize = 64;

pub(crate) type Connect = fn(&Path) -> rusqlite::Result<Connection>;

/// The owner's connection, to a file of today's format.
pub(crate) fn open_to_write(folder: &Folder) -> Result<Connection, OpenError> {
    let path = folder.path().join(NAME);
    if !holds_store(folder.path()) {
        publish(folder, create).map_err(|cause| OpenError::failed(&path, cause))?;
    }
    check(&path)?;
    for name in [NAME, LOG, LOG_INDEX] {
        Folder::make_private(&folder.path().join(name));
    }
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;";
    let mut connection = connect(&path).map_err(|cause| refusal(&path, &cause))?;
    connection
        .execute_batch(settings)
        .map_err(|cause| refusal(&path, &cause))?;
    Migrations::from_slice(STEPS)
        .to_latest(&mut connection)
        .map_err(|cause| OpenError::failed(&path, cause))?;
    index::create(&connection).map_err(|cause| refusal(&path, &cause))?;
    Ok(connection)
}

/// The files that the owner's connection writes to. Both exist for as long as it is open.
pub(crate) fn held(folder: &Folder) -> Result<Vec<HeldFile>, OpenError> {
    [NAME, LOG]
        .iter()
        .map(|name| HeldFile::at(folder.path().join(name)))
        .collect()
}

/// The file in `folder`, if it has one.
pub(crate) fn find(folder: &Path) -> Result<PathBuf, OpenError> {
    let path =
        std::path::absolute(folder.join(NAME)).map_err(|cause| OpenError::failed(folder, cause))?;
    if !holds_store(folder) {
        return Err(OpenError::Missing(folder.into()));
    }
    Ok(path)
}

/// Readers too ask for the right to write, without which the last to close could not remove the
/// log.
pub(crate) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    connect_with(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
}

/// A connection that writes to no file, for a store that nobody else writes to. It reads the log
/// that a killed host has left, and does not fold it in.
pub(crate) fn connect_frozen(path: &Path) -> rusqlite::Result<Connection> {
    let option = match [LOG, LOG_INDEX].map(|name| path.with_file_name(name).exists()) {
        [false, _] => "immutable=1",
        [true, true] => "readonly_shm=1",
        // A log cannot be read without an index, so SQLite makes one.
        [true, false] => "mode=ro",
    };
    let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let access = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    connect_with(format!("file:{name}?{option}").as_ref(), access)
}

fn connect_with(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(STATEMENTS);
    // Otherwise a statement is compiled again whenever a bound value might suit another plan.
    connection.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG,
        true,
    )?;
    Ok(connection)
}

pub(crate) fn backup(source: &Connection, folder: &Path) -> Result<(), Box<dyn Error>> {
    if holds_store(folder) {
        return Err(format!("`{}` already holds a store", folder.display()).into());
    }
    publish(&Folder::own(folder)?, |draft| {
        source.execute(
            "VACUUM INTO ?",
            [text(draft.as_os_str().as_encoded_bytes())],
        )?;
        Ok(())
    })
}

/// A folder that cannot be searched may hold one.
fn holds_store(folder: &Path) -> bool {
    [NAME, LOG]
        .iter()
        .any(|name| folder.join(name).try_exists().unwrap_or(true))
}

/// Fills a draft and then renames it, so a file under the real name is always whole, and an empty
/// one is damage.
fn publish(
    folder: &Folder,
    fill: impl FnOnce(&Path) -> Result<(), Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    let draft = folder.path().join(DRAFT);
    let file = Folder::private_file()
        .create(true)
        .truncate(true)
        .open(&draft)?;
    let published = fill(&draft).and_then(|()| {
        file.sync_all()?;
        fs::rename(&draft, folder.path().join(NAME))?;
        Ok(folder.sync()?)
    });
    if published.is_err() {
        fs::remove_file(draft).ok();
    }
    published
}

fn create(draft: &Path) -> Result<(), Box<dyn Error>> {
    let mut connection = connect(draft)?;
    connection.execute_batch(
        "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;",
    )?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    Migrations::from_slice(STEPS).to_latest(&mut connection)?;
    index::create(&connection)?;
    Ok(connection.execute_batch("PRAGMA journal_mode = WAL")?)
}

/// Refuses a file that is not ours, whole and of a known format, and leaves it as it is.
pub(crate) fn check(path: &Path) -> Result<(), OpenError> {
    // A connection that may write folds a log it finds into the file. One that may not leaves a new
    // log behind.
    if path.with_file_name(LOG).exists() {
        check_with(path, |path| {
            connect_with(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        })
    } else {
        check_with(path, connect)
    }
}

pub(crate) fn check_with(path: &Path, connect: Connect) -> Result<(), OpenError> {
    match fs::metadata(path) {
        Ok(file) if file.len() > 0 => {}
        Ok(_) => return Err(OpenError::damaged(path, "it is empty")),
        Err(cause) => return Err(OpenError::failed(path, cause)),
    }
    let refuse = |cause| refusal(path, &cause);
    let connection = connect(path).map_err(refuse)?;
    let number = |name| {
        connection
            .pragma_query_value(None, name, |row| row.get::<_, i64>(0))
            .map_err(refuse)
    };

    if number("application_id")? != APPLICATION_ID {
        return Err(OpenError::Foreign(path.into()));
    }
    match u32::try_from(number("user_version")?) {
        Ok(1..=FORMAT) => {}
        Ok(0) | Err(_) => return Err(OpenError::damaged(path, "it names no format")),
        Ok(found) => {
            return Err(OpenError::Newer {
                path: path.into(),
                found,
                supported: FORMAT,
            });
        }
    }
    if number("page_count")? <= CHECKED_PAGES {
        let verdict: String = connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
            .map_err(refuse)?;
        if verdict != "ok" {
            return Err(OpenError::damaged(
                path,
                verdict.lines().last().unwrap_or_default(),
            ));
        }
    }
    Ok(())
}

/// SQLite does not notice damage inside a text, but we write none that is not UTF-8.
pub(crate) fn is_damage(cause: &rusqlite::Error) -> bool {
    matches!(
        cause.sqlite_error_code(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    ) || matches!(cause, rusqlite::Error::Utf8Error(..))
}

pub(crate) fn refusal(path: &Path, cause: &rusqlite::Error) -> OpenError {
    if is_damage(cause) {
        OpenError::damaged(path, cause)
    } else {
        OpenError::failed(path, cause)
    }
}
