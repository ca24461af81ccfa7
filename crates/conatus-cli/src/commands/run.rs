//! `run`: the host, on SQLite or as a worker of a cluster, with its API.

use std::net::SocketAddr;

use conatus::event::{Event, EventKind};
use conatus::restate::Restate;
use conatus::server::Traces;
use conatus::store::Folder;
use conatus::{DryRun, Signals, StopReason};
use futures_util::StreamExt;
use futures_util::future::Either;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::narration::narrator;
use super::reload::{Running, Site};
use crate::args::Run;
use crate::data::{Access, Api, Data, Owned};
use crate::failure::{Failure, Result, or_stop};
use crate::project::Project;
use crate::{logging, story, terminal};

/// The characters of a message or result that are logged.
const LOGGED: usize = 2000;

pub(super) async fn run(
    Run {
        setup,
        listen,
        dry_run,
        allow_host,
        cluster,
    }: Run,
    mut signals: Signals,
) -> Result {
    let mut hangups = signals.reloads()?;
    let (requests, mut requested) = mpsc::unbounded_channel();
    let project = Project::load(&setup.path, setup.model)?;
    let data = match dry_run {
        true => Data::for_dry_run(&setup.path, setup.data.as_deref())?,
        false => Data::with_url(&setup.path, setup.data.as_deref(), cluster.database.clone())?,
    };
    if data.is_dry() && !dry_run {
        return Err(Failure::usage(format!(
            "{} is the data of dry runs: add --dry-run, or choose another folder",
            data.folder().display()
        )));
    }
    if project.is_demo() && (cluster.restate.is_some() || cluster.database.is_some()) {
        return Err(Failure::usage(format!(
            "a demo cannot be a worker of a cluster: set {} to run the project for real",
            project.demo_variables()
        )));
    }
    data.admit(&project)?;
    let place = match (data.database()?, &cluster.restate) {
        (Some(postgres), Some(_)) => {
            return Err(Failure::usage(format!(
                "the records are in PostgreSQL ({postgres}), so they cannot be in Restate too"
            )));
        }
        (Some(postgres), None) => format!("PostgreSQL ({postgres})"),
        (None, Some(_)) => "Restate".into(),
        (None, None) => data.folder().display().to_string(),
    };
    let is_worker = data.database()?.is_some() || cluster.restate.is_some();
    let project = project.with_data(&data.real_folder());
    let traces = Traces::from_env().map_err(Failure::usage)?;
    // A collector could not tell them from those of the real host.
    let traces = traces.filter(|_| !dry_run && !project.is_demo());
    let connect = |url| restate(url, cluster.restate_listen, &cluster.restate_key);
    let restate = cluster.restate.as_deref().map(connect).transpose()?;
    let prepare = async {
        let (mut host, toolset, triggers) = project.host().await?;
        let owned = match restate {
            Some(restate) => {
                host.cluster(restate);
                Either::Left(own_folder(&data)?)
            }
            None if let Some(postgres) = data.database()? => {
                host.cluster(postgres.clone());
                Either::Left(own_folder(&data)?)
            }
            None => {
                let owned = own(&data).await?;
                owned.give_to(&mut host);
                Either::Right(owned)
            }
        };
        let site = Site {
            token: data.token(project.environment())?,
            allowed_hosts: allow_host,
            banner: project.demo_notice(),
            requests,
        };
        let outlets = triggers.outlets.clone();
        let server = site.server(triggers, &toolset)?;
        let listener = server
            .bind(listen.as_str())
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidInput => {
                    Failure::usage(format!("{error}: write --listen as HOST:PORT"))
                }
                _ => Failure::failed(format!("{error}: choose another address with --listen")),
            })?;
        outlets.attach(&mut host, &listener.url())?;
        toolset.ready_or_late().await;
        Ok::<_, Failure>((host, toolset, owned, site, listener))
    };
    let (mut host, toolset, _owned, site, listener) = tokio::select! {
        prepared = prepare => prepared?,
        _ = signals.next() => {
            tracing::info!("Stopped before any agent ran.");
            return Ok(());
        }
    };
    let url = listener.url();
    let sign_in_url = listener.sign_in_url();
    let switch = listener.switch();
    if !listener.address().ip().is_loopback() {
        tracing::warn!(
            "Other machines can reach {}, and the token travels in the clear: put TLS in front.",
            listener.address()
        );
    }
    if dry_run {
        tracing::warn!("This is a dry run: only pure tools run, and nobody is asked or told.");
        host.stand_in(DryRun::new());
    }
    if project.is_demo() {
        host.sink(narrator(&project, &data, &sign_in_url));
    } else {
        host.sink(log);
    }
    host.check(logging::problem).service(listener);
    if let Some(traces) = traces {
        host.service(traces);
    }
    let host = tokio::select! {
        biased;
        host = host.start() => host?,
        // A worker waits for its cluster for as long as that takes.
        _ = signals.next(), if is_worker => {
            toolset.stop().await;
            tracing::info!("Stopped before the cluster was joined.");
            return Ok(());
        }
    };
    let mut running = Running {
        host: host.clone(),
        toolset,
        first: project,
        site,
        url,
        switch,
        retiring: JoinSet::new(),
    };
    let serve = async {
        if let Some(url) = &cluster.restate {
            data.move_to_cluster(url)?;
        }
        data.note_database()?;
        let _posted = data.post(running.url.clone(), &running.site.token)?;
        tracing::info!(
            "Running {}, with the data in {place}.",
            running.first.agent_names().join(", ")
        );
        if host
            .records()
            .pending_approvals(None, 1)
            .await
            .is_ok_and(|page| !page.items.is_empty())
        {
            tracing::info!("Calls wait for approval.");
        }
        terminal::print(format!("Dashboard: {sign_in_url}")).ok();
        loop {
            let mut waiting = Vec::new();
            tokio::select! {
                biased;
                _ = signals.next() => return Ok(()),
                () = host.stopping() => {
                    return Err(Failure::failed("the host stopped, because one of its services failed"));
                }
                _ = requested.recv_many(&mut waiting, usize::MAX) => {}
                _ = hangups.next() => {}
            }
            running.reload(waiting).await;
        }
    };
    let served = serve.await;
    drop(requested);
    tracing::info!("Stopping once the work under way is done. A second signal stops at once.");
    let stopped = or_stop(&mut signals, async { Ok(host.stop().await) }).await?;
    running.stop_tools().await;
    tracing::info!(
        suspended = stopped.suspended,
        dropped = stopped.dropped,
        "Stopped."
    );
    served
}

pub(super) fn restate(url: &str, listen: Option<SocketAddr>, keys: &[String]) -> Result<Restate> {
    let mut restate = Restate::new(url).map_err(Failure::usage)?;
    if let Some(address) = listen {
        restate = restate.listen(address);
    }
    for key in keys {
        restate = restate.identity_key(key).map_err(Failure::usage)?;
    }
    Ok(restate)
}

async fn own(data: &Data) -> Result<Owned> {
    match data.access().await? {
        Access::Own(owned) => Ok(owned),
        Access::Host(api) => Err(in_use(data, &api)),
    }
}

/// A worker's folder holds its token and its address. Any database in it is left as it is.
fn own_folder(data: &Data) -> Result<Folder> {
    Folder::own(data.folder()).or_else(|error| {
        Err(data
            .host()?
            .map_or_else(|| error.into(), |api| in_use(data, &api)))
    })
}

fn in_use(data: &Data, api: &Api) -> Failure {
    Failure::failed(format!(
        "the data folder {} is in use by the host at {}: stop that one, or choose another folder with --data",
        data.folder().display(),
        api.url()
    ))
}

fn log(event: &Event) {
    let conversation = &*event.conversation;
    let told = || story::tell(event, LOGGED);
    match &event.kind {
        EventKind::ModelRequestStarted { .. } | EventKind::ToolCallStarted { .. } => {
            tracing::debug!(%conversation, "{}", told());
        }
        EventKind::TurnEnded { stop_reason, .. } if *stop_reason != StopReason::FinalAnswer => {
            tracing::warn!(%conversation, "{}", told());
        }
        EventKind::ModelAwaited { error: Some(_), .. }
        | EventKind::ReportRequested { .. }
        | EventKind::ViewOmitted(_) => {
            tracing::warn!(%conversation, "{}", told());
        }
        _ => tracing::info!(%conversation, "{}", told()),
    }
}
