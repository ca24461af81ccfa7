//! The data of a demo, in a folder of its own inside the real one.
//!
//! Were it shared, a call that prepared replies had asked for could be approved on the real host,
//! and the real agent would recall incidents that never happened.

use std::path::Path;
use std::sync::Once;

use conatus::store::Folder;

use super::database::NOTE_FILE;
use super::host::CLUSTER_FILE;
use super::{Data, Kind};
use crate::failure::{Failure, Result};
use crate::project::{self, Project};

const FOLDER: &str = "demo";
/// Tells every command that is given the folder that nothing in it is real.
const MARK: &str = "is-demo";

impl Data {
    /// The demo's data for `folder`, if that is what a command on `project` means.
    ///
    /// A folder with real records stays what it is. Whoever looks after a host may well lack its
    /// variables.
    pub(super) fn of_demo(project: &Path, folder: &Path, has_database: bool) -> Option<Self> {
        let signs = ["conatus.db", NOTE_FILE, CLUSTER_FILE];
        let is_real = has_database || signs.iter().any(|name| folder.join(name).exists());
        let folder = if folder.join(MARK).exists() {
            folder.into()
        } else if !is_real && project::is_demo(project) {
            folder.join(FOLDER)
        } else {
            return None;
        };
        static TOLD: Once = Once::new();
        TOLD.call_once(|| tracing::warn!("The data in {} is a demo's.", folder.display()));
        Some(Self {
            folder,
            database: None,
            kind: Kind::Demo,
        })
    }

    /// Fails unless this data and `project` are both a demo's, or neither is. Call it before an
    /// agent or a tool runs.
    pub(crate) fn admit(&self, project: &Project) -> Result {
        let folder = self.folder.display();
        let variables = project.demo_variables();
        let problem = match (self.kind, project.is_demo()) {
            (Kind::Demo, true) => return self.mark_as_demo(),
            (Kind::Real | Kind::Dry, false) => return Ok(()),
            (Kind::Demo, false) => format!(
                "{folder} is the data of a demo, whose work must not be done for real: choose \
                 another folder"
            ),
            (Kind::Dry, true) => format!(
                "a dry run reads the real services, and this project is a demo until you set \
                 {variables}"
            ),
            (Kind::Real, true) => format!(
                "the records of {folder} are real, and without {variables} this project is a demo: \
                 set them, or give the demo a folder of its own with --data and no database"
            ),
        };
        Err(Failure::usage(problem))
    }

    fn mark_as_demo(&self) -> Result {
        let mark = self.folder.join(MARK);
        if mark.exists() {
            return Ok(());
        }
        let made = std::fs::create_dir_all(&self.folder).and_then(|()| {
            Folder::make_private(&self.folder);
            std::fs::write(mark, "")
        });
        made.map_err(|cause| Failure::failed(format!("{}: {cause}", self.folder.display())))
    }
}
