//! What a running host adds to the status of its records.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Host;
use crate::model::AdmissionPoint;
use crate::{Problem, Status};

/// A model that has not been asked for this long after a failure may well be back.
const FORGOTTEN: Duration = Duration::from_mins(5);

impl Host {
    /// Whether the agents are doing their work, and if not, why and since when.
    ///
    /// It reads the entries of the account that wait or are dead letters, up to 10,000 of them. If
    /// there are more, it reports a `backlog` problem, and its counts of those are too low.
    pub async fn status(&self) -> Status {
        let kernel = &self.0.kernel;
        self.records().probe_store().await;
        let mut status = self
            .records()
            .status_of_agents(|name| kernel.registry.agent(name).is_some())
            .await;
        for agent in self.agents() {
            status.agents.entry(agent.name.clone()).or_default();
        }
        for problem in self
            .failing_models()
            .into_iter()
            .chain(self.spent_budgets().await)
        {
            status.add(problem);
        }
        for check in &self.0.checks {
            if let Some(problem) = kernel.contain("a check of the status", check).flatten() {
                status.add(problem);
            }
        }
        status
    }

    fn failing_models(&self) -> Vec<Problem> {
        let now = self.records().clock().now();
        let mut seen: Vec<AdmissionPoint> = Vec::new();
        let mut problems = Vec::new();
        for route in self.routes().values().flat_map(|routes| routes.iter()) {
            if seen.iter().any(|other| other.is_same(&route.admission)) {
                continue;
            }
            seen.push(route.admission.clone());
            if let Some(outage) = route
                .admission
                .outage()
                .filter(|outage| outage.last_failure.elapsed() < FORGOTTEN)
            {
                let message = match outage.error.message.starts_with(&*route.name) {
                    true => format!("A model is failing: {}", outage.error),
                    false => format!("The model {} is failing: {}", route.name, outage.error),
                };
                problems.push(Problem::new(
                    "model",
                    message,
                    now.checked_sub(outage.since.elapsed()).unwrap_or(now),
                ));
            }
        }
        problems
    }

    async fn spent_budgets(&self) -> Vec<Problem> {
        let records = self.records();
        let today = records.today();
        let mut problems = BTreeMap::new();
        for assistant in self.assistants() {
            for budget in assistant
                .members()
                .flat_map(|member| member.daily_budgets())
            {
                // A store that fails has a problem of its own.
                if records
                    .spent(&budget, today)
                    .await
                    .is_ok_and(|spent| spent >= budget.limit)
                {
                    let since = records
                        .last_charged(budget.agent, today)
                        .unwrap_or_else(|| records.clock().now());
                    let message = format!(
                        "{}, and its events become dead letters",
                        budget.spent_message(today)
                    );
                    problems.insert(
                        budget.agent.clone(),
                        Problem::new("budget", message, since).of(budget.agent),
                    );
                }
            }
        }
        problems.into_values().collect()
    }
}
