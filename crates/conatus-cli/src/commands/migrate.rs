//! `migrate`: everything from one store to another.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use clap::Args;
use conatus::sqlite::{OpenError, SqliteStore};
use conatus::{Migrated, Migration, MigrationError, MigrationProgress, Records};

use super::run::restate;
use crate::args::Output;
use crate::data::Location;
use crate::failure::{Failure, Result};
use crate::project::{self, Project};
use crate::terminal::{self, count, note, print, print_json, print_table};

#[derive(Args)]
pub(crate) struct MigrateCommand {
    /// The store to read: a data folder, a postgres:// URL, or the URL of Restate's ingress
    #[arg(long, value_name = "STORE")]
    #[arg(env = "CONATUS_MIGRATE_FROM", hide_env_values = true)]
    from: String,
    /// The store to fill, which must be empty
    #[arg(long, value_name = "STORE")]
    #[arg(env = "CONATUS_MIGRATE_TO", hide_env_values = true)]
    to: String,
    /// The conatus.toml, or its folder, whose secrets are kept out of the target's search index
    /// [default: the one here, and the one beside a data folder]
    #[arg(long, value_name = "PATH")]
    project: Option<PathBuf>,
    /// Discard what an unfinished migration has left in the target
    #[arg(long)]
    start_over: bool,
    /// Where Restate calls this command, in a worker's place [default: 127.0.0.1:9080]
    #[arg(long, value_name = "IP:PORT")]
    restate_listen: Option<SocketAddr>,
    /// Accept only calls that Restate has signed with this public key. Needed beyond loopback. May
    /// be repeated
    #[arg(long, value_name = "KEY")]
    restate_key: Vec<String>,
    #[command(flatten)]
    pub(crate) output: Output,
}

pub(super) async fn migrate(command: MigrateCommand) -> Result {
    let from = Location::of(&command.from, "--from")?;
    let to = Location::of(&command.to, "--to")?;
    command.check(&from, &to)?;
    from.check_holds_records()?;
    // The target's index is made here, and leaves out only the secrets that this process holds.
    let _projects = command.projects(&from, &to)?;
    from.conceal_tokens();
    let source = command.open(&from, |folder| SqliteStore::open_frozen(folder))?;
    let target = command.open(&to, |folder| SqliteStore::open(folder))?;

    let shown = Mutex::new(None);
    let mut migration = Migration::new(&source, &target).on_progress(|progress| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        show(progress, &mut shown);
    });
    if command.start_over {
        migration = migration.start_over();
    }
    let migrated = migration.run().await.map_err(|error| match error {
        MigrationError::Stale(_) => Failure::failed(format!(
            "{error}. Run this again with --start-over to discard it"
        )),
        _ => error.into(),
    })?;
    to.forget_cluster()?;
    terminal::clear_status();
    if command.output.json {
        print_json(&migrated)
    } else {
        describe(&migrated, &from, &to)
    }
}

impl MigrateCommand {
    fn check(&self, from: &Location, to: &Location) -> Result {
        let has_restate_options = self.restate_listen.is_some() || !self.restate_key.is_empty();
        let mistake = match (from, to) {
            (Location::Restate(_), Location::Restate(_)) => {
                "one command serves one Restate cluster: migrate to a folder, and from there to the other"
            }
            (Location::Restate(_), _) | (_, Location::Restate(_)) => return Ok(()),
            _ if has_restate_options => {
                "--restate-listen and --restate-key need Restate's URL in --from or --to"
            }
            _ if from.is_same_as(to) => "--from and --to name the same store",
            _ => return Ok(()),
        };
        Err(Failure::usage(mistake))
    }

    /// Loads the projects that the records may belong to.
    fn projects(&self, from: &Location, to: &Location) -> Result<Vec<Project>> {
        if let Some(path) = &self.project {
            return Ok(vec![Project::load(path, None)?]);
        }
        let folders = [from, to].into_iter().filter_map(Location::folder);
        let beside = folders.map(|folder| folder.with_file_name(project::FILE_NAME));
        let files = beside.chain([project::FILE_NAME.into()]);
        let files = BTreeSet::from_iter(files.filter_map(|file| file.canonicalize().ok()));
        let mut projects = Vec::new();
        for file in files {
            match Project::load(&file, None) {
                Ok(project) => projects.push(project),
                Err(_) => note(format!(
                    "{} has mistakes, which `conatus check` shows.",
                    file.display()
                )),
            }
        }
        if projects.is_empty() {
            note(
                "No project was loaded, so its secrets are not known. If one was typed into a message, a search \
                 in the target will find that message. --project names the project.",
            );
        }
        Ok(projects)
    }

    fn open(
        &self,
        location: &Location,
        open_folder: fn(&Path) -> std::result::Result<SqliteStore, OpenError>,
    ) -> Result<Records> {
        Ok(match location {
            Location::Folder(folder) => match open_folder(folder) {
                Err(OpenError::InUse(_)) => {
                    return Err(Failure::failed(format!(
                        "{location} is in use by a running host or command: stop that first"
                    )));
                }
                opened => Records::new(opened?),
            },
            Location::Database(postgres) => Records::of_cluster(postgres.clone()),
            Location::Restate(url) => {
                Records::of_cluster(restate(url, self.restate_listen, &self.restate_key)?)
            }
        })
    }
}

/// A terminal gets one line that changes. A log gets a line for each stage, and one more every five
/// seconds.
fn show(progress: MigrationProgress, shown: &mut Option<(MigrationProgress, Instant)>) {
    let pause = Duration::from_millis(if terminal::is_rich() { 100 } else { 5000 });
    if shown.is_some_and(|(earlier, at)| {
        discriminant(&earlier) == discriminant(&progress) && at.elapsed() < pause
    }) {
        return;
    }
    *shown = Some((progress, Instant::now()));
    let line = match progress {
        MigrationProgress::Counting { done } => format!("Counting: {done} events and rows so far"),
        MigrationProgress::Copying { done, total } => format!("Copying: {done} of {total}"),
        MigrationProgress::Checking { done, total } => format!("Checking: {done} of {total}"),
    };
    if terminal::is_rich() {
        terminal::status(&line);
    } else {
        note(line);
    }
}

fn describe(migrated: &Migrated, from: &Location, to: &Location) -> Result {
    if migrated.already {
        return print(format!("{from} has been migrated to {to} already."));
    }
    let line = |(table, rows): (&String, &u64)| [table.clone(), rows.to_string()];
    print_table(["TABLE", "ROWS"], migrated.rows.iter().map(line))?;
    let events = count(migrated.events as usize, "event");
    let rows = count(migrated.rows.values().sum::<u64>() as usize, "row");
    print(format!(
        "Migrated {events} and {rows} from {from} to {to}, and checked them there."
    ))?;
    note("The source is unchanged. Run nothing on it again, or its waiting work is done twice.");
    Ok(())
}
