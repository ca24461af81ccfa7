//! `[notify]` and `dashboard_url`: who is told of answers, waits and failures.

use std::collections::BTreeMap;

use conatus::HostBuilder;
use conatus::server::{NoticeKind, Notify, Slack, TriggerError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Project;
use super::demo::show_notices;
use super::finding::Level;
use super::report::Report;
use super::triggers::{STAND_IN, with_secret};
use super::values::{self, Period, Variable};
use crate::failure::{Failure, Result};
use crate::suggest::suggest;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Notify")]
pub(super) struct Table {
    /// Where each notice is posted, as JSON.
    url: Option<String>,
    /// The variable that holds the URL, in place of `url`, if the URL is a secret.
    url_env: Option<Variable>,
    /// The id of a channel, in which the app of `[slack]` posts.
    pub(super) slack: Option<String>,
    /// A program and its arguments. It reads each notice as JSON on standard input.
    pub(super) command: Option<Vec<String>>,
    /// The variable with the secret that signs a URL's notices, as Standard Webhooks. A program is
    /// passed the variable.
    secret_env: Option<Variable>,
    /// Variables for the program.
    env: BTreeMap<String, String>,
    /// Whether the program is kept from the host's data, secrets and project: true by default. One
    /// that uses `sudo` needs false.
    pub(super) sandbox: Option<bool>,
    /// The kinds of notice: `waiting` and `failure` by default.
    #[schemars(with = "Option<Vec<NoticeKind>>")]
    on: Option<Vec<AnyCase>>,
    /// The agents whose notices it gets: all by default.
    agents: Option<Vec<String>>,
    /// How many notices of a kind are sent one by one before digests begin: 10 by default.
    burst: Option<u32>,
    /// The time between digests in a storm: 20 seconds by default.
    digest_every: Option<Period>,
    /// How long events wait for a failing model before that is told: 2 minutes by default.
    outage_after: Option<Period>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct AnyCase(#[serde(deserialize_with = "values::any_case")] NoticeKind);

/// What posts outside the host. It links to the dashboard, whose address is known only once the
/// server listens.
#[derive(Clone)]
pub(crate) struct Outlets {
    slack: Option<Slack>,
    notices: Vec<(String, Notify)>,
    dashboard_url: Option<String>,
}

impl Outlets {
    pub(crate) fn attach(self, host: &mut HostBuilder, listening_at: &str) -> Result {
        let url = self.dashboard_url.as_deref().unwrap_or(listening_at);
        if let Some(slack) = self.slack {
            let slack = slack.dashboard_url(url).map_err(Failure::usage)?;
            slack.attach(host).map_err(Failure::usage)?;
        }
        let mut names = Vec::new();
        for (name, notify) in self.notices {
            let notify = notify.dashboard_url(url).map_err(Failure::usage)?;
            notify.attach(host);
            names.push(name);
        }
        host.service(OnlyThese(names));
        Ok(())
    }
}

/// Removes from the data the destinations that the project no longer has. Their items would
/// otherwise pile up, and keep their conversations from retention.
struct OnlyThese(Vec<String>);

impl conatus::Service for OnlyThese {
    async fn start(&mut self, host: &conatus::Host) -> conatus::Result {
        let keep: Vec<_> = self.0.iter().map(String::as_str).collect();
        match Notify::remove_others(host.records(), &keep).await {
            Ok(removed) => removed.iter().for_each(|name| {
                tracing::warn!(
                    "The project no longer has [notify.{name}], so nothing more is kept for it."
                );
            }),
            // A host must start on a full disk too.
            Err(error) => tracing::warn!("What was kept for old notices stays for now: {error}"),
        }
        Ok(())
    }
}

impl Project {
    /// `slack` is the project's app, if the environment has its secrets.
    pub(super) fn outlets(&self, slack: Option<Slack>, report: &mut Report<'_>) -> Outlets {
        let dashboard_url = self.file.dashboard_url.clone();
        if let Some(url) = &dashboard_url
            && let Err(error) = Slack::new(STAND_IN).and_then(|trial| trial.dashboard_url(url))
        {
            report.error(&["dashboard_url"], error, "");
        }
        let mut notices = Vec::new();
        for (name, written) in &self.file.notify {
            let made = match self.story {
                Some(_) => show_notices(name).ok(),
                None => self.destination(name, written, slack.as_ref(), report),
            };
            // The other settings are checked without the destination too.
            let trial = || Notify::function("trial", async |_| Ok(())).ok();
            let is_made = made.is_some();
            let notify = made.or_else(trial);
            let notify = notify.map(|notify| self.narrowed(notify, name, written, report));
            notices.extend(notify.filter(|_| is_made).map(|it| (name.clone(), it)));
        }
        Outlets {
            slack,
            notices,
            dashboard_url,
        }
    }

    fn destination(
        &self,
        name: &str,
        written: &Table,
        slack: Option<&Slack>,
        report: &mut Report<'_>,
    ) -> Option<Notify> {
        let at = |key| ["notify", name, key];
        let given = [
            ("url", written.url.is_some()),
            ("url_env", written.url_env.is_some()),
            ("slack", written.slack.is_some()),
            ("command", written.command.is_some()),
        ];
        let mut keys = given.into_iter().filter(|(_, is_given)| *is_given);
        let Some((key, _)) = keys.next() else {
            let example = "url = \"https://example.com/hook\"";
            report.missing(
                &["notify", name],
                "a `url`, `slack` or a `command`",
                example,
            );
            return None;
        };
        if let Some((second, _)) = keys.next() {
            let message = format!("notices go to `{key}` or to `{second}`");
            report.error(
                &at(second),
                message,
                "give each a [notify] table of its own",
            );
            return None;
        }
        if let Err(error) = Notify::function(name, async |_| Ok(())) {
            report.error(&["notify", name], error, "");
            return None;
        }
        if key != "command" && !written.env.is_empty() {
            report.error(&at("env"), "only a `command` has variables", "remove `env`");
        }
        let made = if let Some(command) = &written.command {
            let secrets = written.secret_env.as_slice();
            let table = ["notify", name];
            let program =
                self.program(&table, command, &written.env, secrets, Level::Error, report);
            Notify::program(name, program)
        } else if let Some(channel) = &written.slack {
            if self.file.slack.is_none() {
                let help = "add a [slack] table with the app's tokens";
                report.error(&at(key), "notices in Slack need a Slack app", help);
            }
            if written.secret_env.is_some() {
                let message = "notices in Slack are not signed";
                report.error(&at("secret_env"), message, "remove `secret_env`");
            }
            let app = slack.cloned().map_or_else(|| Slack::new(STAND_IN), Ok);
            app.and_then(|app| Notify::slack(name, &app, channel))
        } else {
            return webhook(name, written, report);
        };
        made.map_err(|error| report.error(&at(key), error, "")).ok()
    }

    fn narrowed(
        &self,
        mut notify: Notify,
        name: &str,
        written: &Table,
        report: &mut Report<'_>,
    ) -> Notify {
        let at = |key| ["notify", name, key];
        if let Some(kinds) = &written.on {
            if kinds.is_empty() {
                let help = "name some of `answer`, `waiting` and `failure`";
                report.error(&at("on"), "it would get no notice", help);
            }
            notify = notify.on(kinds.iter().map(|kind| kind.0));
        }
        if let Some(agents) = &written.agents {
            if agents.is_empty() {
                report.error(
                    &at("agents"),
                    "it names no agent",
                    "leave it out, for all agents",
                );
            }
            let known = &self.file.agents;
            for agent in agents.iter().filter(|agent| !known.contains_key(*agent)) {
                let help = suggest(agent, known.keys().map(String::as_str), "agents");
                let message = format!("there is no agent `{agent}`");
                report.error(&["notify", name, "agents", agent], message, help);
            }
            notify = notify.agents(agents);
        }
        let mut set = |key, changed: Option<std::result::Result<Notify, TriggerError>>| {
            changed?
                .map_err(|error| report.error(&at(key), error, ""))
                .ok()
        };
        let bursting = written.burst.map(|burst| notify.clone().burst(burst));
        notify = set("burst", bursting).unwrap_or(notify);
        let paced = written
            .digest_every
            .map(|every| notify.clone().digest_every(every.0));
        notify = set("digest_every", paced).unwrap_or(notify);
        match written.outage_after {
            Some(Period(after)) => notify.outage_after(after),
            None => notify,
        }
    }
}

fn webhook(name: &str, written: &Table, report: &mut Report<'_>) -> Option<Notify> {
    let at = |key| ["notify", name, key];
    let make = |url: &str| Notify::webhook(name, url);
    let notify = match (&written.url, &written.url_env) {
        (Some(url), _) => make(url)
            .map_err(|error| report.error(&at("url"), error, ""))
            .ok(),
        (None, variable) => with_secret(&at("url_env"), variable.as_ref()?, report, make),
    }?;
    let Some(variable) = &written.secret_env else {
        if written.url.is_some() {
            let message = "the receiver cannot tell these notices from forged ones";
            report.note(
                Level::Warning,
                &at("url"),
                message,
                "add a `secret_env`, to sign them",
            );
        }
        return Some(notify);
    };
    with_secret(&at("secret_env"), variable, report, |secret| {
        notify.secret(secret)
    })
}
