//! `check`.

use std::path::Path;

use serde_json::json;

use crate::args::Output;
use crate::failure::Result;
use crate::project::Project;
use crate::terminal::{count, note, print, print_json};

pub(super) async fn check(path: &Path, starts_servers: bool, output: Output) -> Result {
    let project = Project::load(path, None)?;
    let agents = project.agent_names();
    let tools = project.tool_names();
    let mut warnings = project.warnings();
    if starts_servers {
        let toolset = project.survey_tools().await?;
        toolset.ready().await;
        warnings.extend(project.tool_changes(&toolset.tools));
        toolset.stop().await;
    } else {
        warnings.extend(project.tool_changes(&project.local_tools()));
    }
    // What this system lacks is no fault of the file, so it is not counted among its warnings.
    let confinement = project.confinement();
    if output.json {
        return print_json(&json!({
            "agents": agents, "tools": tools, "warnings": warnings, "confinement": confinement,
            "demo": project.is_demo(),
        }));
    }
    for gap in confinement.iter().flat_map(|it| &it.exposed) {
        note(format!("warning: {gap}\n"));
    }
    if let Some(notice) = project.demo_notice() {
        note(notice);
    }
    for warning in warnings.iter() {
        note(format!("warning: {warning}\n"));
    }
    let but = if warnings.is_empty() {
        String::new()
    } else {
        format!(", with {}", count(warnings.len(), "warning"))
    };
    let file = project.path().display();
    let agents = count(agents.len(), "agent");
    let tools = count(tools.len(), "tool");
    print(format!("{file} is valid{but}: {agents}, {tools}."))
}
