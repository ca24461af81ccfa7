//! What a host leaves in its data folder for the other commands: its token, where it listens, and
//! its cluster.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use conatus::restate::Restate;
use conatus::server::Token;
use conatus::store::Folder;
use serde::{Deserialize, Serialize};

use super::{Api, Data};
use crate::failure::{Failure, Result};
use crate::project::Environment;

const ADDRESS_FILE: &str = "host.json";
pub(super) const CLUSTER_FILE: &str = "restate";
const TOKEN_FILE: &str = "token";

#[derive(Serialize, Deserialize)]
struct Address {
    url: String,
    token: String,
}

/// The host's address in the folder, for as long as this lives.
pub(crate) struct Posted {
    path: PathBuf,
    _lock: File,
}

impl Drop for Posted {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The token of whoever gives this command. That in `.env` is the server's, and so plays no part.
pub(crate) fn given_token() -> Option<String> {
    let given = std::env::var("CONATUS_TOKEN").ok();
    Some(given.filter(|given| !given.is_empty())?.trim().into())
}

impl Data {
    /// The API of the host that runs on this folder now.
    ///
    /// The address counts only while its file is locked. One that a killed host left may be
    /// anybody's by now, and the folder's own lock does not tell, since a `chat` takes that too.
    pub(crate) fn host(&self) -> Result<Option<Api>> {
        let Ok(file) = File::open(self.folder.join(ADDRESS_FILE)) else {
            return Ok(None);
        };
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            || self.is_folder_elsewhere()?
        {
            return Ok(None);
        }
        let Address { url, token } = serde_json::from_reader(file)?;
        Api::new(&url, token).map(Some)
    }

    pub(crate) fn host_to_reload(&self) -> Result<Api> {
        self.host()?.ok_or_else(|| {
            let folder = self.folder.display();
            Failure::failed(format!(
                "no host runs on {folder}, so there is nothing to reload"
            ))
        })
    }

    /// The cluster that has this folder's records, if a worker has ever run on it.
    pub(crate) fn cluster(&self) -> Result<Option<Restate>> {
        let path = self.folder.join(CLUSTER_FILE);
        let unusable =
            |cause: &dyn std::fmt::Display| Failure::failed(format!("{}: {cause}", path.display()));
        match fs::read_to_string(&path) {
            Ok(url) => Restate::new(&url)
                .map(Some)
                .map_err(|error| unusable(&error)),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(unusable(&error)),
        }
    }

    /// Says for good that the records are in a cluster. A database that is left here has turns
    /// which go on there, and approving one of them here would run its tool a second time.
    pub(crate) fn move_to_cluster(&self, url: &str) -> io::Result<()> {
        self.replace(CLUSTER_FILE, url).map(drop)
    }

    pub(super) fn needs_worker(&self) -> Failure {
        Failure::failed(format!(
            "the records of this folder are in Restate: start a worker on it with `conatus run --restate URL`, or remove {} \
             to go back to SQLite",
            self.folder.join(CLUSTER_FILE).display()
        ))
    }

    /// Leaves the address for other commands. The caller owns the folder.
    pub(crate) fn post(&self, url: String, token: &Token) -> io::Result<Posted> {
        let address = serde_json::to_string(&Address {
            url,
            token: token.expose().into(),
        })?;
        Ok(Posted {
            _lock: self.replace(ADDRESS_FILE, &address)?,
            path: self.folder.join(ADDRESS_FILE),
        })
    }

    /// `CONATUS_TOKEN`, or else the folder's token, which is made if there is none. The caller owns
    /// the folder.
    pub(crate) fn token(&self, environment: &Environment) -> Result<Token> {
        let given = environment.get("CONATUS_TOKEN");
        if let Some(given) = given.filter(|given| !given.is_empty()) {
            return Token::new(given.trim())
                .map_err(|error| Failure::usage(format!("CONATUS_TOKEN: {error}")));
        }
        let path = self.folder.join(TOKEN_FILE);
        let unusable =
            |cause: &dyn std::fmt::Display| Failure::failed(format!("{}: {cause}", path.display()));
        Folder::make_private(&path);
        match fs::read_to_string(&path) {
            Ok(kept) => Token::new(&kept)
                .map_err(|error| unusable(&format!("{error}; remove it to get a new one"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let token = Token::generate()?;
                self.replace(TOKEN_FILE, token.expose())
                    .map(|_| token)
                    .map_err(|error| unusable(&error))
            }
            Err(error) => Err(unusable(&error)),
        }
    }

    /// Whether `token` is the server's own, as `.env` or else the folder has it.
    pub(crate) fn is_servers_token(&self, token: &str, environment: &Environment) -> bool {
        let own = match environment.written("CONATUS_TOKEN") {
            Some(written) if !written.is_empty() => written.into(),
            _ => fs::read_to_string(self.folder.join(TOKEN_FILE)).unwrap_or_default(),
        };
        Token::new(&own).is_ok_and(|own| own.expose() == token)
    }

    /// Keeps the folder's token, and that of a host on it, out of the results of the tools that
    /// this command runs.
    pub(crate) fn conceal_tokens(&self) {
        let read = |name| fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        crate::secrets::keep(&read(TOKEN_FILE));
        if let Ok(address) = serde_json::from_str::<Address>(&read(ADDRESS_FILE)) {
            crate::secrets::keep(&address.token);
        }
    }

    /// Puts a private file in place whole, and gives it back locked.
    pub(super) fn replace(&self, name: &str, line: &str) -> io::Result<File> {
        let draft = self.folder.join(format!("{name}.new"));
        fs::remove_file(&draft).ok();
        let mut file = Folder::private_file().create_new(true).open(&draft)?;
        writeln!(file, "{line}")?;
        file.sync_all()?;
        file.lock()?;
        fs::rename(draft, self.folder.join(name))?;
        Ok(file)
    }
}
