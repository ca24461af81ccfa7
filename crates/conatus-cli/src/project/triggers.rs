//! `[schedules]`, `[webhooks]` and `[slack]`: what wakes the agents.

use conatus::HostBuilder;
use conatus::engine::Cron;
use conatus::server::{People, Server, Slack, Token, Trigger, TriggerError, Webhook};

use super::Project;
use super::agents::check_name;
use super::file::{self, WebhookKind};
use super::finding::Level;
use super::notify::Outlets;
use super::people::read_people;
use super::report::Report;
use super::subscriptions::matches_topic;
use super::values::Variable;
use crate::failure::{Failure, Result};

/// Takes the place of a secret that is not set, so that the other settings are checked. What is
/// made with it is dropped.
pub(super) const STAND_IN: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// Makes a webhook, given the API's token. That is known only once the data folder is open.
type MakeWebhook = Box<dyn FnOnce(&Token) -> std::result::Result<Webhook, TriggerError> + Send>;

pub(crate) struct Triggers {
    schedules: Vec<(String, Cron)>,
    webhooks: Vec<MakeWebhook>,
    slack: Option<Slack>,
    people: People,
    pub(crate) outlets: Outlets,
}

/// Removes Slack's consumer from the data of a project that no longer has the app. Its items would
/// otherwise pile up, and keep their conversations from retention.
struct WithoutSlack;

impl conatus::Service for WithoutSlack {
    async fn start(&mut self, host: &conatus::Host) -> conatus::Result {
        match host.records().remove_consumer(Slack::CONSUMER).await {
            Ok(None) => {}
            Ok(Some(removed)) => tracing::warn!(
                unposted = removed.waiting,
                "The project no longer has [slack], so nothing more is kept for it."
            ),
            // A host must start on a full disk too.
            Err(error) => tracing::warn!("What was kept for Slack stays for now: {error}"),
        }
        Ok(())
    }
}

impl Triggers {
    /// Adds what runs with the host.
    pub(super) fn attach(&self, host: &mut HostBuilder) {
        for (_, schedule) in &self.schedules {
            host.runner(host.topics(), schedule.clone());
        }
        if self.slack.is_none() {
            host.service(WithoutSlack);
        }
    }

    /// Adds the routes and the people, and lists the schedules for the dashboard.
    pub(crate) fn serve(self, mut server: Server, token: &Token) -> Result<Server> {
        server = server.people(self.people).map_err(Failure::usage)?;
        for (name, cron) in &self.schedules {
            server = server
                .trigger(Trigger::new("schedule", name, cron.topic()).detail(cron.to_string()));
        }
        if let Some(slack) = &self.slack {
            server = server.slack(slack);
        }
        for make in self.webhooks {
            let webhook = make(token).map_err(Failure::usage)?;
            server = server.webhook(webhook).map_err(Failure::usage)?;
        }
        Ok(server)
    }
}

impl Project {
    pub(super) fn triggers(&self, report: &mut Report<'_>) -> Triggers {
        let mut schedules = Vec::new();
        let mut webhooks = Vec::new();
        for (name, written) in &self.file.schedules {
            self.check_audience(&["schedules", name], &format!("schedule/{name}"), report);
            if check_name(&["schedules", name], report)
                && let Some(cron) = schedule(name, written, report)
            {
                schedules.push((name.clone(), cron));
            }
        }
        for (name, written) in &self.file.webhooks {
            self.check_audience(&["webhooks", name], &format!("{name}/#"), report);
            if check_name(&["webhooks", name], report)
                && let Some(make) = webhook(name, written, report)
            {
                webhooks.push(make);
            }
        }
        let people = read_people(&self.file, report);
        let slack = self.file.slack.as_ref().and_then(|written| {
            // An app that posts notices has a use, even if nobody can talk to it.
            if self.file.notify.values().all(|it| it.slack.is_none()) {
                self.check_audience(&["slack"], "slack/#", report);
            }
            Some(slack(written, report)?.people(people.clone()))
        });
        Triggers {
            schedules,
            webhooks,
            outlets: self.outlets(slack.clone(), report),
            slack,
            people,
        }
    }

    /// Warns if no agent listens to any of the `topics` of the trigger `at`.
    fn check_audience(&self, at: &[&str], topics: &str, report: &mut Report<'_>) {
        let subscriptions = self.file.agents.values().flat_map(|agent| &agent.on);
        let mut patterns = subscriptions.filter_map(|subscription| subscription.0.topic.as_deref());
        if !patterns
            .any(|on| matches_topic(on, topics) || on.contains('/') && matches_topic(topics, on))
        {
            let message = format!("[{}] wakes no agent", at.join("."));
            report.note(
                Level::Warning,
                at,
                message,
                format!("give one `on = [\"{topics}\"]`"),
            );
        }
    }
}

fn schedule(name: &str, written: &file::Schedule, report: &mut Report<'_>) -> Option<Cron> {
    let at = |key| ["schedules", name, key];
    let (key, help, made) = match (&written.cron, written.every) {
        (Some(expression), None) => (
            "cron",
            "write minute, hour, day, month and weekday, as in \"30 2 * * *\"",
            Cron::new(name, expression),
        ),
        (None, Some(period)) => ("every", "", Cron::every(name, period.0)),
        (Some(_), Some(_)) => {
            report.error(
                &at("every"),
                "a schedule has `cron` or `every`",
                "remove one of them",
            );
            return None;
        }
        (None, None) => {
            report.missing(&["schedules", name], "`cron` or `every`", "every = \"10m\"");
            return None;
        }
    };
    let mut cron = made
        .map_err(|error| report.error(&at(key), error, help))
        .ok()?;
    if let Some(zone) = &written.timezone {
        cron = cron
            .timezone(zone)
            .map_err(|error| report.error(&at("timezone"), error, ""))
            .ok()?;
    }
    if written.immediately {
        cron = cron
            .immediately()
            .map_err(|error| report.error(&at("immediately"), error, ""))
            .ok()?;
    }
    if written.overlap {
        cron = cron.overlapping();
    }
    if let Some(message) = &written.message {
        cron = cron.message(message);
    }
    if let Some(key) = &written.key {
        cron = cron.key(key);
    }
    Some(cron.missed(written.missed))
}

/// Makes something of the secret in `variable`. One that is unusable is a fault of the environment,
/// like one not set.
pub(super) fn with_secret<T>(
    at: &[&str],
    variable: &Variable,
    report: &mut Report<'_>,
    make: impl FnOnce(&str) -> std::result::Result<T, TriggerError>,
) -> Option<T> {
    let made = make(&report.variable(at, variable)?);
    made.map_err(|error| {
        report.note(
            Level::Unset,
            at,
            error,
            format!("check the variable {}", variable.0),
        )
    })
    .ok()
}

fn webhook(name: &str, written: &file::Webhook, report: &mut Report<'_>) -> Option<MakeWebhook> {
    let at = |key| ["webhooks", name, key];
    let Some(kind) = written.kind else {
        report.missing(&["webhooks", name], "a `kind`", "kind = \"github\"");
        return None;
    };
    let make = match kind {
        WebhookKind::Github => Webhook::github,
        WebhookKind::Alertmanager => Webhook::alertmanager,
        WebhookKind::Standard => Webhook::standard,
        WebhookKind::Token => Webhook::token,
    };
    let trial = make(name, STAND_IN)
        .map_err(|error| report.error(&["webhooks", name], error, ""))
        .ok()?;
    let key = written.key.clone();
    let tolerance = written.tolerance;
    let window = written.repeat_window;
    if let Some(Err(error)) = key.as_ref().map(|pointer| trial.clone().key(pointer)) {
        report.error(&at("key"), error, "");
    }
    let bots = written.bots;
    if let Some(Err(error)) = bots.map(|bots| trial.clone().bots(bots)) {
        report.error(&at("bots"), error, "remove `bots`");
    }
    let merge = written.merge;
    if let Some(Err(error)) = merge.map(|merge| trial.clone().merge(merge)) {
        report.error(
            &at("merge"),
            error,
            "remove `merge`, and give a subscription a `batch`",
        );
    }
    if let Some(Err(error)) = tolerance.map(|tolerance| trial.tolerance(tolerance.0)) {
        report.error(&at("tolerance"), error, "");
    }
    let own = match (&written.secret_env, kind) {
        (Some(variable), _) => Some(with_secret(
            &at("secret_env"),
            variable,
            report,
            |secret| make(name, secret),
        )?),
        (None, WebhookKind::Alertmanager | WebhookKind::Token) => None,
        (None, _) => {
            report.missing(
                &["webhooks", name],
                "a `secret_env`",
                "secret_env = \"WEBHOOK_SECRET\"",
            );
            return None;
        }
    };
    let name = name.to_owned();
    Some(Box::new(move |token| {
        let mut hook = own.map_or_else(|| make(&name, token.expose()), Ok)?;
        if let Some(pointer) = &key {
            hook = hook.key(pointer)?;
        }
        if let Some(tolerance) = &tolerance {
            hook = hook.tolerance(tolerance.0)?;
        }
        if let Some(bots) = bots {
            hook = hook.bots(bots)?;
        }
        if let Some(merge) = merge {
            hook = hook.merge(merge)?;
        }
        if let Some(window) = &window {
            hook = hook.repeat_window(window.0);
        }
        Ok(hook)
    }))
}

fn slack(written: &file::Slack, report: &mut Report<'_>) -> Option<Slack> {
    let Some(bot_token) = &written.bot_token_env else {
        report.missing(
            &["slack"],
            "a `bot_token_env`",
            "bot_token_env = \"SLACK_BOT_TOKEN\"",
        );
        return None;
    };
    if written.signing_secret_env.is_none() && written.app_token_env.is_none() {
        report.missing(
            &["slack"],
            "a `signing_secret_env` or an `app_token_env`",
            "app_token_env = \"SLACK_APP_TOKEN\"",
        );
    }
    let real = with_secret(&["slack", "bot_token_env"], bot_token, report, Slack::new);
    let mut is_real = real.is_some();
    let mut app = real.or_else(|| Slack::new(STAND_IN).ok())?;
    type Setter = fn(Slack, &str) -> std::result::Result<Slack, TriggerError>;
    let secrets: [(_, _, Setter); 2] = [
        (
            "signing_secret_env",
            &written.signing_secret_env,
            Slack::signing_secret,
        ),
        ("app_token_env", &written.app_token_env, Slack::app_token),
    ];
    for (key, variable, set) in secrets {
        let Some(variable) = variable else { continue };
        let changed = with_secret(&["slack", key], variable, report, |secret| {
            set(app.clone(), secret)
        });
        is_real &= changed.is_some();
        app = changed.unwrap_or(app);
    }
    let settings: [(_, _, Setter); 2] = [
        ("api_url", &written.api_url, Slack::api_url),
        (
            "approvals_channel",
            &written.approvals_channel,
            Slack::approvals_channel,
        ),
    ];
    for (key, value, set) in settings {
        let Some(value) = value else { continue };
        app = set(app, value)
            .map_err(|error| report.error(&["slack", key], error, ""))
            .ok()?;
    }
    for emoji in &written.reactions {
        app = app.reaction(emoji);
    }
    is_real.then_some(app)
}
