//! `export`, `import`, `replay` and `backup`: records on their way in and out.

use std::io::Write;
use std::path::{Path, PathBuf};

use conatus::sqlite::SqliteStore;
use conatus::store::Folder;
use conatus::tool::Tools;
use conatus::{Divergence, ReplayError};
use serde_json::{Value, json};

use super::log::unknown;
use crate::args::{Export, Import, Place, Replay};
use crate::data::{Access, Data};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::story;
use crate::terminal::{announcing, count, note, print, print_json};

async fn stored(id: &str, place: &Place) -> Result<conatus::Export> {
    let data = Data::at(place)?;
    data.read()?
        .export(id)
        .await?
        .ok_or_else(|| unknown(id, &data))
}

pub(super) async fn export(
    Export {
        id,
        output,
        redact,
        place,
    }: Export,
) -> Result {
    let export = stored(&id, &place).await?;
    let json = serde_json::to_string_pretty(&if redact { export.redacted() } else { export })?;
    let Some(path) = output else {
        return print(json);
    };
    (Folder::private_file()
        .create_new(true)
        .open(&path)
        .and_then(|mut file| writeln!(file, "{json}")))
    .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))
}

pub(super) async fn import(
    Import {
        source,
        agent,
        place,
        output,
    }: Import,
) -> Result {
    let data = Data::at(&place)?;
    let mut exports = conatus::Export::read(&source)?;
    if agent.is_some() || exports.iter().any(|export| export.agent.is_none()) {
        let chosen = Project::load(&place.project, None)?.choose_agent(agent.as_deref())?;
        for export in exports
            .iter_mut()
            .filter(|export| agent.is_some() || export.agent.is_none())
        {
            export.agent = Some(chosen.clone());
        }
    }
    match data.access().await? {
        Access::Own(owned) => owned.records().import(&exports, "").await?,
        Access::Host(api) => {
            api.post::<Value>(&["import"], &exports).await?;
        }
    }
    let ids: Vec<_> = exports.iter().map(|export| &export.id).collect();
    if output.json {
        return print_json(&json!({"ids": ids}));
    }
    note(format!("Imported {}.", count(ids.len(), "conversation")));
    for id in ids {
        print(id)?;
    }
    Ok(())
}

pub(super) async fn replay(
    Replay {
        conversation,
        place,
        output,
    }: Replay,
) -> Result {
    let project = Project::load(&place.project, None)?;
    let exports = match Path::new(&conversation) {
        path if path.is_file() || path.components().count() > 1 => conatus::Export::read(path)?,
        _ => vec![stored(&conversation, &place).await?],
    };
    let toolset = project.survey_tools().await?;
    toolset.ready().await;
    let replayed = replay_all(&project, &toolset.tools, &exports);
    toolset.stop().await;
    let divergence = match replayed? {
        Replayed::Same { turns } if output.json => {
            return print_json(&json!({"turns": turns, "divergence": null}));
        }
        Replayed::Same { turns } => {
            return print(format!("No divergence in {}.", count(turns, "turn")));
        }
        Replayed::Diverged(divergence) => divergence,
    };
    let recorded = &divergence.recorded;
    let today = &divergence.today;
    let printed = match output.json {
        true => print_json(&json!({"divergence": {"recorded": recorded, "today": today}})),
        false => print(format!(
            "The first divergence is at event {} of {}, in turn {}.\n  recorded: {}\n  today:    {today}",
            recorded.sequence,
            recorded.conversation,
            recorded.turn,
            story::tell(recorded, 2000)
        )),
    };
    Err(printed
        .err()
        .filter(|failure| failure.message().is_some())
        .unwrap_or(Failure::Exit(1)))
}

enum Replayed {
    Same { turns: usize },
    Diverged(Box<Divergence>),
}

/// Replays up to the first divergence.
fn replay_all(project: &Project, tools: &Tools, exports: &[conatus::Export]) -> Result<Replayed> {
    let mut turns = 0;
    for export in exports {
        let agent = project.choose_agent(export.agent.as_deref())?;
        match project.team_without_models(&agent, tools).replay(export) {
            Ok(same) => turns += same as usize,
            Err(ReplayError::Diverged(divergence)) => return Ok(Replayed::Diverged(divergence)),
            Err(other) => return Err(other.into()),
        }
    }
    Ok(Replayed::Same { turns })
}

pub(super) async fn backup(place: &Place, to: PathBuf) -> Result {
    let data = Data::at(place)?;
    if data.database()?.is_some() {
        return Err(Failure::failed(
            "the records are in PostgreSQL: back them up there, as with pg_dump",
        ));
    }
    if data.cluster()?.is_some() {
        return Err(Failure::failed(
            "the records of this folder are in Restate: back them up there",
        ));
    }
    let store = SqliteStore::open_read_only(data.folder())?;
    announcing("Copying the whole data file.", store.backup(&to)).await?;
    print(format!(
        "Copied {} to {}.",
        data.folder().display(),
        to.display()
    ))
}
