//! Reads a page as the steps that its reader takes.

use super::Result;

pub(super) enum Step {
    Write { name: String, text: String },
    Add { name: String, text: String },
    Fragment(String),
    Command { command: String, output: String },
    NeedsPostgres,
}

type Lines<'a> = dyn Iterator<Item = (usize, &'a str)> + 'a;

/// The steps of a page, each with the number of its line.
pub(super) fn steps(page: &str) -> Result<Vec<(usize, Step)>> {
    let lines: &mut Lines = &mut (1..).zip(page.lines());
    let mut steps = Vec::new();
    while let Some((number, line)) = lines.next() {
        if let Some(comment) = line.strip_prefix("<!-- ") {
            let step = marked(comment, lines).map_err(|error| format!("{number}: {error}"))?;
            steps.extend(step.map(|step| (number, step)));
        } else if let Some(language) = line.trim_start().strip_prefix("```") {
            let text = until("```", lines);
            match language {
                "toml" => steps.push((number, Step::Fragment(text))),
                "console" => steps.extend(commands(number + 1, &text)?),
                _ => {}
            }
        }
    }
    Ok(steps)
}

fn marked(comment: &str, lines: &mut Lines) -> Result<Option<Step>> {
    if comment == "needs: postgres -->" {
        return Ok(Some(Step::NeedsPostgres));
    }
    let (mark, rest) = comment.split_once(": ").unwrap_or((comment, ""));
    let (name, text) = match rest.strip_suffix(" -->") {
        Some(name) => (name.into(), next_block(lines)?),
        None => (rest.into(), until("-->", lines)),
    };
    match mark {
        "file" => Ok(Some(Step::Write { name, text })),
        "add" => Ok(Some(Step::Add { name, text })),
        "skip" => Ok(None),
        _ => Err(format!("`{mark}` is not a mark").into()),
    }
}

fn next_block(lines: &mut Lines) -> Result<String> {
    let mut filled = lines.filter(|(_, line)| !line.is_empty());
    match filled.next() {
        Some((_, line)) if line.starts_with("```") => Ok(until("```", lines)),
        _ => Err("no code block follows the mark".into()),
    }
}

fn until(end: &str, lines: &mut Lines) -> String {
    let mut text = String::new();
    for (_, line) in lines.take_while(|(_, line)| line.trim() != end) {
        text.push_str(line);
        text.push('\n');
    }
    text
}

/// A command follows `$ `, and goes on after a backslash or inside single quotes.
fn commands(first_line: usize, block: &str) -> Result<Vec<(usize, Step)>> {
    let mut steps = Vec::new();
    for (number, line) in (first_line..).zip(block.lines()) {
        if let Some(command) = line.strip_prefix("$ ") {
            let command = command.into();
            let output = String::new();
            steps.push((number, Step::Command { command, output }));
            continue;
        }
        let Some((_, Step::Command { command, output })) = steps.last_mut() else {
            return Err(format!("{number}: a console block begins with `$ `").into());
        };
        let in_quotes = line.starts_with(' ') && command.matches('\'').count() % 2 == 1;
        let continues = output.is_empty() && (command.ends_with('\\') || in_quotes);
        let text = if continues { command } else { output };
        text.push('\n');
        text.push_str(line);
    }
    Ok(steps)
}
