//! The data of dry runs, in a folder of its own inside the real one.

use std::path::{Path, PathBuf};

use conatus::store::Folder;

use super::{Data, Kind};
use crate::failure::{Failure, Result};
use crate::project;

const FOLDER: &str = "dry-run";
/// Tells every command that is given the folder that nothing in it is to be done for real.
const MARK: &str = "is-dry-run";

impl Data {
    /// The data of the dry runs beside the folder `chosen`, or else beside the project's own. It is
    /// made if need be.
    pub(crate) fn for_dry_run(project: &Path, chosen: Option<&Path>) -> Result<Self> {
        let real = match chosen {
            Some(folder) => folder.into(),
            None => project::locate(project)?.with_file_name(".conatus"),
        };
        if let Some(data) = Self::marked_dry(&real) {
            return Ok(data);
        }
        let folder = real.join(FOLDER);
        let is_new = real.read_dir().map_or(true, |mut it| it.next().is_none());
        let made = std::fs::create_dir_all(&folder).and_then(|()| {
            if is_new {
                Folder::make_private(&real);
            }
            Folder::make_private(&folder);
            std::fs::write(folder.join(MARK), "")
        });
        made.map_err(|cause| Failure::failed(format!("{}: {cause}", folder.display())))?;
        Ok(Self::dry(folder))
    }

    /// The data in `folder`, if it is that of dry runs. No database counts for it.
    pub(super) fn marked_dry(folder: &Path) -> Option<Self> {
        folder.join(MARK).exists().then(|| Self::dry(folder.into()))
    }

    fn dry(folder: PathBuf) -> Self {
        Self {
            folder,
            database: None,
            kind: Kind::Dry,
        }
    }

    pub(crate) fn is_dry(&self) -> bool {
        self.kind == Kind::Dry
    }

    /// The folder that is hidden from programs, and has the logins to MCP servers. A dry run shares
    /// those with the real host, because a copy would spend that host's refresh token.
    pub(crate) fn real_folder(&self) -> PathBuf {
        let is_inside = self.is_dry() && self.folder.ends_with(FOLDER);
        let outer = self.folder.parent().filter(|_| is_inside);
        let outer = outer.filter(|outer| !outer.as_os_str().is_empty());
        outer.unwrap_or(&self.folder).into()
    }
}
