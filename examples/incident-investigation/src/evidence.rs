//! The evidence, and the tools that read it. It is loaded once, so no argument of a model ever
//! becomes a path.
//!
//! Each result has a `cite`: one line that a report can quote.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use conatus::tool::{Effect, Tool, ToolError};
use conatus::{Error, Result, Timestamp};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

type Answer<T = Value> = Result<T, ToolError>;

pub(crate) fn tools(data: &Path) -> Result<Vec<Tool>> {
    let evidence = Arc::new(
        Evidence::load(data).map_err(|cause| Error::msg(format!("{}: {cause}", data.display())))?,
    );
    Ok(vec![
        evidence.tool(
            "get_service_snapshot",
            "A service's owner, status and latest metrics.",
            Evidence::snapshot,
        ),
        evidence.tool(
            "get_recent_deployments",
            "A service's deployments, newest first.",
            Evidence::deployments,
        ),
        evidence.tool(
            "get_metric_window",
            "One metric of a service between two times.",
            Evidence::metric,
        ),
        evidence.tool(
            "read_log_excerpt",
            "A service's last log lines between two times.",
            Evidence::logs,
        ),
        evidence.tool(
            "search_runbooks",
            "The runbooks that have every word of a query.",
            Evidence::runbooks,
        ),
    ])
}

struct Evidence {
    services: BTreeMap<String, Service>,
    /// The text of each, by its file's name.
    runbooks: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Service {
    synthetic: bool,
    owner: String,
    dependencies: Vec<String>,
    status: String,
    metrics: BTreeMap<Timestamp, Sample>,
    deployments: BTreeMap<Timestamp, Deployment>,
    logs: Vec<(Timestamp, String)>,
}

#[derive(Serialize, Deserialize)]
struct Sample {
    p95_ms: f64,
    error_percent: f64,
    pool_percent: f64,
}

#[derive(Deserialize)]
struct Deployment {
    version: String,
    change: String,
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    service: String,
}

#[derive(Deserialize, JsonSchema)]
struct MetricWindow {
    service: String,
    metric: Metric,
    #[serde(flatten)]
    window: Window,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Metric {
    P95Ms,
    ErrorPercent,
    PoolPercent,
}

#[derive(Deserialize, JsonSchema)]
struct LogWindow {
    service: String,
    #[serde(flatten)]
    window: Window,
    #[schemars(range(min = 1, max = 50))]
    lines: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Window {
    /// The first moment, such as 2030-03-14T09:45:00Z.
    #[schemars(with = "String")]
    from: Timestamp,
    /// The last moment.
    #[schemars(with = "String")]
    to: Timestamp,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
}

impl Evidence {
    fn load(data: &Path) -> Result<Self> {
        let services = fs::read_to_string(data.join("services.json"))?;
        let services = serde_json::from_str(services.trim_start_matches('\u{feff}'))
            .map_err(|cause| Error::msg(format!("services.json: {cause}")))?;
        let mut runbooks = BTreeMap::new();
        for entry in fs::read_dir(data.join("runbooks"))? {
            let entry = entry?;
            // A link is not a file here, so nothing outside the folder is read.
            if entry.file_type()?.is_file()
                && entry.path().extension().is_some_and(|kind| kind == "md")
            {
                runbooks.insert(
                    entry.file_name().display().to_string(),
                    fs::read_to_string(entry.path())?,
                );
            }
        }
        Ok(Self { services, runbooks })
    }

    fn tool<A>(
        self: &Arc<Self>,
        name: &str,
        description: &str,
        read: fn(&Self, A) -> Answer,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + 'static,
    {
        let evidence = self.clone();
        Tool::new(name, description, move |arguments| {
            std::future::ready(read(&evidence, arguments))
        })
        .effect(Effect::Pure)
    }

    fn service(&self, name: &str) -> Answer<&Service> {
        let found = self
            .services
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, service)| service).ok_or_else(|| {
            ToolError::invalid(format!(
                "there is no service {name:?}; there are {}",
                cite(self.services.keys())
            ))
        })
    }

    fn snapshot(&self, Named { service }: Named) -> Answer {
        let service = self.service(&service)?;
        let (now, latest) = service.latest()?;
        Ok(json!({
            "synthetic": service.synthetic,
            "owner": service.owner,
            "dependencies": service.dependencies,
            "latest": latest,
            "last_half_hour": {"from": now.checked_sub(Duration::from_mins(30)).ok(), "to": now},
            "cite": format!(
                "{} at {now}, with {}% errors, a p95 of {} ms and the pool at {}%",
                service.status, latest.error_percent, latest.p95_ms, latest.pool_percent
            ),
        }))
    }

    /// Ages count back from the latest metrics, since a later deployment cannot explain them.
    fn deployments(&self, Named { service }: Named) -> Answer {
        let service = self.service(&service)?;
        let (now, _) = service.latest()?;
        let earlier = service.deployments.range(..=now).rev().take(5);
        let aged: Vec<_> = earlier
            .map(|(time, deployed)| (now.duration_since(*time).as_mins(), deployed))
            .collect();
        Ok(json!({
            "synthetic": service.synthetic,
            "minutes_since_deployment": aged.first().map_or(-1, |(minutes, _)| *minutes),
            "cite": cite(aged.iter().map(|(minutes, Deployment { version, change })| {
                format!("{version}, {minutes} minutes earlier ({change})")
            })),
        }))
    }

    fn metric(
        &self,
        MetricWindow {
            service,
            metric,
            window,
        }: MetricWindow,
    ) -> Answer {
        let service = self.service(&service)?;
        let points = service
            .metrics
            .range(window.range()?)
            .map(|(time, sample)| match metric {
                Metric::P95Ms => format!("{} ms at {time}", sample.p95_ms),
                Metric::ErrorPercent => format!("{}% at {time}", sample.error_percent),
                Metric::PoolPercent => format!("{}% at {time}", sample.pool_percent),
            });
        Ok(json!({"synthetic": service.synthetic, "cite": cite(points)}))
    }

    fn logs(
        &self,
        LogWindow {
            service,
            window,
            lines,
        }: LogWindow,
    ) -> Answer {
        let service = self.service(&service)?;
        let range = window.range()?;
        let mut found: Vec<_> = service
            .logs
            .iter()
            .filter(|(time, _)| range.contains(time))
            .collect();
        found.sort_by_key(|(time, _)| time);
        let left_out = found.len().saturating_sub(lines);
        let shown = found[left_out..]
            .iter()
            .map(|(time, line)| format!("{time} {line}"));
        Ok(json!({"synthetic": service.synthetic, "left_out": left_out, "cite": cite(shown)}))
    }

    fn runbooks(&self, Search { query }: Search) -> Answer {
        let query = query.to_lowercase();
        let words: Vec<_> = query
            .split(|letter: char| !letter.is_alphanumeric())
            .filter(|w| !w.is_empty())
            .collect();
        if words.is_empty() {
            return Err(ToolError::invalid("the query has no words"));
        }
        let matches = |(_, text): &(&String, &String)| {
            words.iter().all(|word| text.to_lowercase().contains(word))
        };
        let found: BTreeMap<_, _> = self.runbooks.iter().filter(matches).collect();
        Ok(json!({"runbooks": found, "cite": cite(found.keys())}))
    }
}

impl Service {
    fn latest(&self) -> Answer<(&Timestamp, &Sample)> {
        self.metrics
            .last_key_value()
            .ok_or_else(|| ToolError::failed("the service has no metrics"))
    }
}

impl Window {
    fn range(self) -> Answer<RangeInclusive<Timestamp>> {
        if self.from <= self.to {
            Ok(self.from..=self.to)
        } else {
            Err(ToolError::invalid("`from` is after `to`"))
        }
    }
}

fn cite(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        "none".into()
    } else {
        items.join("; ")
    }
}
