//! An agent's `on`: the events that wake it, with their conditions, keys, contexts and batches.

use std::time::Duration;

use conatus::engine::{Filter, On};
use conatus::{Error, Percept};
use serde_json::{Map, Value};

use super::Project;
use super::finding::Level;
use super::report::Report;
use super::subscription_table::{Batch, Subscription, TopicOrTable};
use super::unreadable::item;
use super::values::Period;
use crate::expression::{Expression, Kind, Purpose};

const VARIABLES: [(&str, Kind); 2] = [("topic", Kind::Text), ("payload", Kind::Unknown)];

const DEFAULT_QUIET: Duration = Duration::from_secs(30);
/// Where a batch has only one of `quiet` and `max`, the second is this many times the first.
const MAX_PER_QUIET: u32 = 10;

impl Project {
    /// An agent's subscriptions. Those with a mistake are reported and left out.
    pub(super) fn subscriptions(&self, agent: &str, report: &mut Report<'_>) -> Vec<On> {
        let Some(written) = self.file.agents.get(agent).map(|agent| &agent.on) else {
            return Vec::new();
        };
        let mut subscriptions = Vec::new();
        for (place, TopicOrTable(table)) in written.iter().enumerate() {
            let at = ["agents", agent, "on", &item(place)];
            subscriptions.extend(subscription(&at, table, report));
            check_reached(&at, table, &written[..place], report);
            self.check_sent(&at, table, report);
        }
        subscriptions
    }

    /// Warns of a topic under a webhook's name that has more segments than the webhook ever sends.
    fn check_sent(&self, at: &[&str], written: &Subscription, report: &mut Report<'_>) {
        let topic = written.topic.as_deref().unwrap_or_default();
        let [name, event, _, ..] = Vec::from_iter(topic.split('/'))[..] else {
            return;
        };
        let sent = format!("{name}/{event}");
        if self.file.webhooks.contains_key(name) && !matches_topic(topic, &sent) {
            let message = format!("[webhooks.{name}] sends no event on `{topic}`");
            let help = format!("write `{sent}`, and test the payload with `when`");
            report.note(Level::Warning, at, message, help);
        }
    }
}

fn subscription(at: &[&str], written: &Subscription, report: &mut Report<'_>) -> Option<On> {
    let within = |key| [at, &[key]].concat();
    let topic = written.topic.as_deref().unwrap_or_default();
    let before = report.problems.len();
    if written.topic.is_none() {
        if !report.is_damaged(at) {
            report.error(
                at,
                "a subscription needs a `topic`",
                "add one, such as `topic = \"alerts/*\"`",
            );
        }
    } else if !is_topic_pattern(topic) {
        let help = "write a topic, or end it with `/*` for one more segment or `/#` for any number";
        report.error(
            &within("topic"),
            format!("`{topic}` is not a topic pattern"),
            help,
        );
    }
    let mut on = On::topic(topic);
    if let Some(when) = expression(
        &within("when"),
        written.when.as_deref(),
        Purpose::Condition,
        report,
    ) {
        on = on.when(move |percept| {
            when.holds(|name| variable(name, percept))
                .map_err(Error::msg)
        });
    }
    if let Some(key) = expression(
        &within("key"),
        written.key.as_deref(),
        Purpose::Label,
        report,
    ) {
        on = on.key(move |percept| {
            key.label(|name| variable(name, percept))
                .map_err(Error::msg)
        });
    }
    let mut fields = Vec::new();
    for (name, text) in &written.context {
        let at = [at, &["context", name]].concat();
        let field = expression(&at, Some(text), Purpose::Label, report);
        fields.extend(field.map(|field| (name.clone(), field)));
    }
    if !fields.is_empty() {
        on = on.context(move |percept| context(&fields, percept).map_err(Error::msg));
    }
    if let Some(batch) = &written.batch {
        let (quiet, max) = times(batch);
        if quiet > max {
            let help =
                "a batch ends after `max` at the latest, so shorten `quiet` or lengthen `max`";
            report.error(
                &[at, &["batch", "quiet"]].concat(),
                "`quiet` is longer than `max`",
                help,
            );
        }
        on = on.batch(quiet, max);
    }
    (report.problems.len() == before).then_some(on)
}

fn expression(
    at: &[&str],
    text: Option<&str>,
    purpose: Purpose,
    report: &mut Report<'_>,
) -> Option<Expression> {
    let text = text?;
    Expression::new(text, purpose, &VARIABLES)
        .map_err(|mistake| report.expression(at, text, mistake))
        .ok()
}

fn context(fields: &[(String, Expression)], percept: &Percept) -> Result<Value, String> {
    let mut context = Map::new();
    for (name, field) in fields {
        let value = field.text_or_number(|name| variable(name, percept))?;
        context.insert(name.clone(), value);
    }
    Ok(context.into())
}

fn variable(name: &str, percept: &Percept) -> Result<Value, String> {
    match name {
        "topic" => Ok(percept.topic().into()),
        _ => percept.payload().map_err(|error| error.to_string()),
    }
}

/// A batch's `quiet` and `max`.
fn times(batch: &Batch) -> (Duration, Duration) {
    match (batch.quiet, batch.max) {
        (Some(Period(quiet)), Some(Period(max))) => (quiet, max),
        (Some(Period(quiet)), None) => (quiet, quiet.saturating_mul(MAX_PER_QUIET)),
        (None, Some(Period(max))) => (max / MAX_PER_QUIET, max),
        (None, None) => (DEFAULT_QUIET, DEFAULT_QUIET * MAX_PER_QUIET),
    }
}

/// Warns of a subscription whose settings never apply, because an earlier one takes all of its
/// events.
fn check_reached(
    at: &[&str],
    written: &Subscription,
    earlier: &[TopicOrTable],
    report: &mut Report<'_>,
) {
    let Some(topic) = written.topic.as_deref().filter(|_| written.has_settings()) else {
        return;
    };
    let unconditional = earlier.iter().filter(|other| other.0.when.is_none());
    if let Some(other) = unconditional
        .filter_map(|other| other.0.topic.as_deref())
        .find(|other| covers(other, topic))
    {
        let message =
            format!("this subscription gets no event, because `{other}` before it takes them all");
        report.note(
            Level::Warning,
            at,
            message,
            "put it first, or remove the other",
        );
    }
}

/// Whether `pattern` matches every topic that `other` does.
fn covers(pattern: &str, other: &str) -> bool {
    let is_endless = |pattern: &str| pattern == "*" || pattern.ends_with("/#");
    (is_endless(pattern) || !is_endless(other)) && matches_topic(pattern, other)
}

pub(super) fn matches_topic(pattern: &str, topic: &str) -> bool {
    Filter::topic(pattern).matches(&Percept::signal(topic.to_owned()))
}

/// Wildcards anywhere else would be taken literally, and match nothing.
fn is_topic_pattern(pattern: &str) -> bool {
    let fixed = pattern
        .strip_suffix("/*")
        .or_else(|| pattern.strip_suffix("/#"))
        .unwrap_or(pattern);
    pattern == "*" || !fixed.trim().is_empty() && !fixed.contains(['*', '#'])
}
