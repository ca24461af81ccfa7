//! A page's `conatus.toml`: adding to it, checking it, and seeing that it is safe to run.

use std::fs;

use serde_json::{Value, json};

use super::Result;
use super::shell::Shell;

pub(super) const FILE: &str = "conatus.toml";

fn read(shell: &Shell, name: &str) -> Result<Value> {
    let text = fs::read_to_string(shell.path(name)).unwrap_or_default();
    Ok(toml::from_str(&text)?)
}

fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(addition)) => {
            for (key, value) in addition {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, addition) => *base = addition,
    }
}

/// The keys of a table as TOML. Its strings and numbers are written as those of JSON are.
fn pairs(table: &Value, separator: &str) -> String {
    let pairs: Vec<_> = (table.as_object().into_iter().flatten())
        .map(|(key, value)| format!("{} = {}", json!(key), inline(value)))
        .collect();
    pairs.join(separator)
}

fn inline(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{ {} }}", pairs(value, ", ")),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(inline).collect();
            format!("[{}]", items.join(", "))
        }
        _ => value.to_string(),
    }
}

pub(super) fn add(shell: &Shell, name: &str, addition: &str) -> Result {
    let mut file = read(shell, name)?;
    merge(&mut file, toml::from_str(addition)?);
    shell.write(name, &pairs(&file, "\n"))
}

/// Checks the project as it would be with `fragment`, and with a default model if it has none.
pub(super) fn check(shell: &Shell, fragment: &str) -> Result {
    const TRIAL: &str = "with-fragment.toml";
    let mut project = json!({"models": {"default": {"name": "openai:gpt-4.1-mini"}}});
    merge(&mut project, read(shell, FILE)?);
    merge(&mut project, toml::from_str(fragment)?);
    shell.write(TRIAL, &pairs(&project, "\n"))?;
    let (status, printed) = shell.run(&format!("conatus check {TRIAL}"))?;
    fs::remove_file(shell.path(TRIAL))?;
    match status {
        0 => Ok(()),
        _ => Err(format!("`conatus check` refuses this:\n{printed}").into()),
    }
}

/// Refuses a command that could call a real model or another service.
pub(super) fn stays_here(shell: &Shell, command: &str) -> Result {
    if !command.split_whitespace().any(|word| word == "conatus")
        || command.starts_with("conatus check")
    {
        return Ok(());
    }
    let mut project = read(shell, FILE)?;
    // This address goes into links, and is never called.
    project["dashboard_url"].take();
    let mut models = project["models"].as_object().into_iter().flatten();
    let is_scripted = |name: &Value| {
        name.as_str()
            .is_some_and(|name| name.starts_with("scripted:"))
    };
    let reaches_out = models.any(|(_, model)| !is_scripted(&model["name"]))
        || project.get("slack").is_some()
        || project.get("mcp").is_some()
        || project.to_string().contains("://")
        || command.contains("://")
        || shell.has_url_in_variable()
        || command.contains("--model") && !command.contains("--model scripted:");
    if reaches_out {
        let advice = "use prepared replies and no URL, or an `sh` block, which is not run";
        return Err(format!("`{command}` could reach a service: {advice}").into());
    }
    Ok(())
}
