//! A store as a person names it to `migrate`: a data folder or a URL.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use conatus::postgres::Postgres;

use super::Data;
use super::database::NOTE_FILE;
use super::host::CLUSTER_FILE;
use crate::failure::{Failure, Result};

/// The files by which a worker's folder leads commands to its cluster, and what that is.
const NOTES: [(&str, &str); 2] = [(NOTE_FILE, "PostgreSQL"), (CLUSTER_FILE, "Restate")];

/// It is displayed without any password.
pub(crate) enum Location {
    Folder(PathBuf),
    Database(Postgres),
    /// The URL of its ingress.
    Restate(String),
}

impl Location {
    /// `option` is where `name` was given. An error does not repeat what may be a mistyped URL.
    pub(crate) fn of(name: &str, option: &str) -> Result<Self> {
        let refuse = |cause: &dyn fmt::Display| Failure::usage(format!("{option}: {cause}"));
        let scheme = name.trim().split_once("://").map(|(scheme, _)| scheme);
        let may_have_password =
            (name.contains(':') && name.contains('@')) || name.contains("password=");
        match scheme {
            Some("postgres" | "postgresql") => Postgres::new(name)
                .map(Self::Database)
                .map_err(|error| refuse(&error)),
            Some("http" | "https") => Ok(Self::Restate(name.into())),
            None if Path::new(name).is_dir() || !(may_have_password || name.is_empty()) => {
                Ok(Self::Folder(name.into()))
            }
            _ => Err(refuse(
                &"write a data folder, a postgres:// URL, or the http:// URL of Restate's ingress",
            )),
        }
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(folder) => Some(folder),
            _ => None,
        }
    }

    /// Has this process hold a folder's token as a secret.
    pub(crate) fn conceal_tokens(&self) {
        if let Some(folder) = self.folder() {
            let data = Data {
                folder: folder.into(),
                database: None,
                kind: super::Kind::Real,
            };
            data.conceal_tokens();
        }
    }

    /// Whether both plainly name one folder, or one schema of one database.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let plain = |location: &Self| match location {
            Self::Folder(folder) => folder.canonicalize().ok(),
            _ => Some(location.to_string().into()),
        };
        plain(self).is_some() && plain(self) == plain(other)
    }

    /// Refuses a worker's folder. A data file that is left in one is out of date.
    pub(crate) fn check_holds_records(&self) -> Result {
        let Self::Folder(folder) = self else {
            return Ok(());
        };
        match NOTES.iter().find(|(file, _)| folder.join(file).exists()) {
            Some((file, cluster)) => Err(Failure::failed(format!(
                "the records of {self} are in {cluster}: give its URL to --from, or remove {} to migrate what is left \
                 in the folder",
                folder.join(file).display()
            ))),
            None => Ok(()),
        }
    }

    /// Has commands on a folder that was a worker's use the records that it holds now.
    pub(crate) fn forget_cluster(&self) -> io::Result<()> {
        if let Self::Folder(folder) = self {
            for note in NOTES.map(|(file, _)| folder.join(file)) {
                if note.exists() {
                    fs::remove_file(note)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Database(postgres) => write!(f, "PostgreSQL ({postgres})"),
            Self::Restate(_) => f.write_str("Restate"),
        }
    }
}
