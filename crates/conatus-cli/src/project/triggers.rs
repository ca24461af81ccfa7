//! `[schedules]`, `[webhooks]` and `[slack]`: what wakes the agents.

use conatus::engine::{Filter, Timer};
use conatus::server::{Server, Trigger};
use conatus::{HostBuilder, Kind, Percept};

use super::Project;
use super::agents::check_name;
use super::source::{Level, Report};
use crate::failure::Result;

impl Project {
    pub(super) fn check_triggers(&self, report: &mut Report<'_>) {
        self.add_schedules(&mut conatus::Host::builder(), report);
    }

    pub(super) fn add_schedules(&self, host: &mut HostBuilder, report: &mut Report<'_>) {
        for (name, schedule) in &self.file.schedules {
            let (at, topic) = (["schedules", name.as_str()], format!("schedule/{name}"));
            check_name(&at, report);
            let signal = Percept::signal(topic.clone());
            if !self.file.agents.values().flat_map(|agent| &agent.on).any(|on| Filter::topic(on).matches(&signal)) {
                report.note(Level::Warning, &at, "this wakes no agent", format!("give one `on = [\"{topic}\"]`"));
            }
            let percept = schedule.message.as_ref().map_or(signal, |message| Percept::message(topic, message));
            match schedule.every {
                Some(every) => {
                    _ = host.runner(host.topics(), Timer::every(every.0).reporting(percept.with_kind(Kind::Tick)))
                }
                None => report.missing(&at, "`every`", "every = \"10m\""),
            }
        }
    }

    pub(crate) fn serve(&self, server: Server) -> Result<Server> {
        Ok(self
            .file
            .schedules
            .keys()
            .fold(server, |server, name| server.trigger(Trigger::new("schedule", name, format!("schedule/{name}")))))
    }
}
