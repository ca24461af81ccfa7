//! `reload`: asking a host to take up its edited project, and the host's side of that.

use std::sync::Arc;

use conatus::Host;
use conatus::protoscript::Scripts;
use conatus::server::{Server, Switch, Token};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::args::{Output, Place};
use crate::data::Data;
use crate::failure::{Failure, Result};
use crate::project::{Project, Toolset, Triggers};
use crate::{logging, terminal};

/// What the host reads from `.env` only when it starts.
const FIXED_VARIABLES: [&str; 2] = ["CONATUS_TOKEN", "CONATUS_DATABASE_URL"];

/// A reload's warnings, or why it did not happen.
type Outcome = std::result::Result<Vec<String>, String>;

/// Somebody who waits for a reload.
pub(super) type Request = oneshot::Sender<Outcome>;

pub(super) async fn reload(place: &Place, output: Output) -> Result {
    let api = Data::at(place)?.host_to_reload()?.signed_in().await;
    let answer: Value = api.post(&["reload"], &json!({})).await?;
    if output.json {
        return terminal::print_json(&answer);
    }
    let warnings = answer["warnings"].as_array().into_iter().flatten();
    for warning in warnings.filter_map(Value::as_str) {
        terminal::note(format!("warning: {warning}"));
    }
    let agents = api.agents().await?.join(", ");
    terminal::print(format!("Reloaded. The host runs {agents}."))
}

/// What the servers of one `run` have in common, whatever the project says.
pub(super) struct Site {
    pub(super) token: Token,
    pub(super) allowed_hosts: Vec<String>,
    /// What the dashboard says on every page.
    pub(super) banner: Option<String>,
    pub(super) requests: mpsc::UnboundedSender<Request>,
}

impl Site {
    pub(super) fn server(&self, triggers: Triggers, toolset: &Toolset) -> Result<Server> {
        let mut server = Server::new(self.token.clone());
        for name in &self.allowed_hosts {
            server = server.allow_host(name);
        }
        if let Some(banner) = &self.banner {
            server = server.banner(banner);
        }
        let requests = self.requests.clone();
        let scripts: Arc<[Scripts]> = toolset.scripts.as_slice().into();
        Ok(triggers
            .serve(server, &self.token)?
            .reload(move || reload_scripts(scripts.clone()))
            .on_reload(move || ask(requests.clone())))
    }
}

async fn ask(requests: mpsc::UnboundedSender<Request>) -> Outcome {
    let (request, outcome) = oneshot::channel();
    // If nobody takes it, it is dropped, and that ends the wait.
    requests.send(request).ok();
    outcome.await.map_err(|_| "the host is stopping")?
}

async fn reload_scripts(projects: Arc<[Scripts]>) -> std::result::Result<(), Vec<String>> {
    let mut problems = Vec::new();
    for scripts in projects.iter() {
        if let Err(error) = scripts.reload().await {
            problems.push(error.to_string());
        }
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

/// A project while it runs.
pub(super) struct Running {
    pub(super) host: Host,
    pub(super) toolset: Toolset,
    /// The project as it was at the start.
    pub(super) first: Project,
    pub(super) site: Site,
    pub(super) url: String,
    pub(super) switch: Switch,
    /// Each stops the tools of an earlier project, once the turns that use them have ended.
    pub(super) retiring: JoinSet<()>,
}

impl Running {
    /// One reload for all of `requests`, of which a signal has none.
    pub(super) async fn reload(&mut self, requests: Vec<Request>) {
        let outcome = self.take_up_project().await.map_err(|failure| {
            let cause = failure.message().unwrap_or("it was interrupted");
            tracing::error!("Not reloaded, so the host goes on as it was: {cause}");
            cause.to_owned()
        });
        for request in requests {
            request.send(outcome.clone()).ok();
        }
    }

    async fn take_up_project(&mut self) -> Result<Vec<String>> {
        let project = Project::load(
            self.first.path(),
            self.first.replaced_model().map(Into::into),
        )?
        .with_data(self.first.data_folder());
        for name in FIXED_VARIABLES {
            if project.environment().get(name) != self.first.environment().get(name) {
                return Err(Failure::usage(format!(
                    "a reload cannot change {name}: restart the host for that"
                )));
            }
        }
        if project.is_demo() != self.first.is_demo() {
            return Err(Failure::usage(
                "a reload cannot begin or end the demo, which has data of its own: restart the host \
                 for that",
            ));
        }
        let (mut builder, toolset, triggers) = project.host().await?;
        builder.check(logging::problem);
        let reloading = async {
            triggers.outlets.clone().attach(&mut builder, &self.url)?;
            let server = self.site.server(triggers, &toolset)?;
            toolset.ready_or_late().await;
            let host = self.host.reload(builder).await?;
            self.switch.to(server, &host).await;
            Ok::<_, Failure>(host)
        };
        let host = match reloading.await {
            Ok(host) => host,
            Err(failure) => {
                toolset.stop().await;
                return Err(failure);
            }
        };
        let earlier = std::mem::replace(&mut self.host, host);
        let its_tools = std::mem::replace(&mut self.toolset, toolset);
        while self.retiring.try_join_next().is_some() {}
        self.retiring.spawn(async move {
            earlier.superseded().await;
            its_tools.stop().await;
        });
        tracing::info!("Reloaded. Running {}.", project.agent_names().join(", "));
        Ok(project.warnings().iter().map(ToString::to_string).collect())
    }

    /// Call it once the host has stopped.
    pub(super) async fn stop_tools(self) {
        tokio::join!(self.toolset.stop(), self.retiring.join_all());
    }
}
