//! The text of `conatus.toml` or of a case, and the problems found in it, each tied to its line.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Environment;
use super::finding::{Finding, Level, fail_on};
use super::unreadable::{drop_entry, explain, place_of_item};
use super::values::{Variable, is_secret_name, looks_like_a_key};
use crate::expression::Mistake;
use crate::failure::Result;
use crate::terminal::one_line;

/// Reading stops at this many mistakes.
const MOST_MISTAKES: usize = 50;
/// A line with more characters than this is not shown.
const LONGEST_EXCERPT: usize = 200;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    pub(super) text: String,
    pub(super) environment: Environment,
    /// What is wrong or doubtful in `.env`.
    pub(super) env_findings: Vec<Finding>,
}

/// Collects problems. A place in the file is a path of keys, in which a string of a list or an
/// [`item`](super::unreadable::item) may stand.
pub(super) struct Report<'a> {
    source: &'a Source,
    document: DeValue<'a>,
    /// The tables from which a key was dropped as unreadable, so that it is not also reported as
    /// missing.
    damaged: Vec<Vec<String>>,
    pub(super) problems: Vec<Finding>,
}

impl<'a> Report<'a> {
    pub(super) fn new(source: &'a Source) -> Self {
        let document = DeValue::Table(DeTable::parse_recoverable(&source.text).0.into_inner());
        Self {
            source,
            document,
            damaged: Vec::new(),
            problems: Vec::new(),
        }
    }

    /// Reads the file. Each key that cannot be read is reported and left out, so that the rest is
    /// checked too.
    pub(super) fn read<File: DeserializeOwned>(&mut self) -> Option<File> {
        let (mut table, errors) = DeTable::parse_recoverable(&self.source.text);
        for error in errors.iter().take(MOST_MISTAKES) {
            let help =
                "TOML has `[table.name]` headings and `key = \"value\"` lines, with each key once";
            self.add(
                Level::Error,
                error.span().unwrap_or_default(),
                error.message(),
                Some(help.into()),
            );
        }
        // One slip of syntax tends to bring several errors on its line.
        self.problems.dedup_by_key(|problem| problem.line);
        let in_env = self.source.env_findings.iter().cloned();
        self.problems.extend(in_env.take(MOST_MISTAKES / 2));
        while errors.is_empty() && self.problems.len() < MOST_MISTAKES {
            let error = match File::deserialize(Deserializer::from(table.clone())) {
                Ok(file) => return Some(file),
                Err(error) => error,
            };
            let span = error.span().unwrap_or_default();
            let place = drop_entry(table.get_mut(), &|key, _| key == span)
                .or_else(|| drop_entry(table.get_mut(), &|_, value| value.contains(&span.start)));
            let (message, help) = explain(error.message(), place.as_deref().unwrap_or_default());
            self.add(Level::Error, span, &message, help);
            let mut place = place?;
            place.pop();
            self.damaged.push(place);
        }
        None
    }

    pub(super) fn error(
        &mut self,
        at: &[&str],
        message: impl fmt::Display,
        help: impl fmt::Display,
    ) {
        self.note(Level::Error, at, message, help);
    }

    pub(super) fn note(
        &mut self,
        level: Level,
        at: &[&str],
        message: impl fmt::Display,
        help: impl fmt::Display,
    ) {
        let help = Some(help.to_string()).filter(|help| !help.is_empty());
        self.add(level, self.span(at), &message.to_string(), help);
    }

    /// Reports a mistake in the expression `text`, which is written `at` a place.
    pub(super) fn expression(
        &mut self,
        at: &[&str],
        text: &str,
        Mistake {
            offset,
            message,
            help,
        }: Mistake,
    ) {
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let string = self.span(at);
        // With escapes the file spells it differently, and then the place is the start of its
        // string.
        let within = self
            .source
            .text
            .get(string.clone())
            .and_then(|written| written.find(text));
        let start = string.start + within.map_or(0, |start| start + before.len());
        let key = at.iter().rfind(|key| place_of_item(key).is_none());
        let key = key.copied().unwrap_or_default();
        let message = format!(
            "`{key}`, at character {}: {message}",
            before.chars().count() + 1
        );
        let mut problem = self.problem(
            Level::Error,
            start..start,
            &message,
            Some(help).filter(|help| !help.is_empty()),
        );

        // The expression is shown alone, since the line that holds it is often too long.
        let before = before.rsplit('\n').next().unwrap_or_default();
        let line =
            format!("{before}{}", after.lines().next().unwrap_or_default()).replace('\t', " ");
        if !line.trim().is_empty()
            && line.chars().count() <= LONGEST_EXCERPT
            && !may_hold_a_secret(&line)
        {
            problem.excerpt = excerpt(
                problem.line,
                &line,
                &format!("{}^", " ".repeat(before.chars().count())),
            );
        }
        self.problems.push(problem);
    }

    /// Reports that the table `at` lacks `what`, unless that may be the key that could not be read.
    pub(super) fn missing(&mut self, at: &[&str], what: &str, example: &str) {
        if !self.is_damaged(at) {
            self.error(
                at,
                format!("[{}] needs {what}", at.join(".")),
                format!("add a line such as `{example}`"),
            );
        }
    }

    pub(super) fn mark_damaged(&mut self, at: &[&str]) {
        self.damaged
            .push(at.iter().map(|key| (*key).into()).collect());
    }

    pub(super) fn is_damaged(&self, at: &[&str]) -> bool {
        self.damaged.iter().any(|table| table == at)
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.source.environment
    }

    /// The value of the variable that is named `at` a place.
    pub(super) fn variable(&mut self, at: &[&str], variable: &Variable) -> Option<String> {
        let value = self.environment().secret(&variable.0);
        let value = value.filter(|value| !value.trim().is_empty());
        if value.is_none() {
            self.unset(at, variable);
        }
        value
    }

    /// Reports that the variable which is named `at` a place has no value.
    pub(super) fn unset(&mut self, at: &[&str], Variable(name): &Variable) {
        let message = format!("the variable {name} is not set");
        let help =
            format!("set it in `.env`, or where the command runs, as with `export {name}=…`");
        self.note(Level::Unset, at, message, help);
    }

    /// Adds the problems of a script project, which has files of its own.
    pub(super) fn scripts(&mut self, error: conatus::protoscript::LoadError) {
        self.problems
            .extend(error.diagnostics.into_iter().map(|found| Finding {
                level: Level::Error,
                excerpt: excerpt(found.line, &found.source_line, &found.marker),
                file: found.file,
                line: found.line,
                column: found.column,
                message: found.message,
                help: found.help,
            }));
    }

    /// Fails if anything that was looked at cannot be used.
    pub(super) fn finish(self) -> Result {
        fail_on(
            self.problems
                .into_iter()
                .filter(|problem| problem.level != Level::Warning)
                .collect(),
        )
    }

    fn span(&self, at: &[&str]) -> Range<usize> {
        let mut node = &self.document;
        let mut span = 0..0;
        for segment in at {
            let found = match node {
                DeValue::Table(table) => table.get_key_value(*segment).map(|(key, value)| {
                    (
                        if value.get_ref().is_table() {
                            key.span()
                        } else {
                            value.span()
                        },
                        value.get_ref(),
                    )
                }),
                DeValue::Array(items) => {
                    let by_place = place_of_item(segment).and_then(|place| items.get(place));
                    let item = by_place.or_else(|| {
                        items
                            .iter()
                            .find(|item| item.get_ref().as_str() == Some(segment))
                    });
                    item.map(|item| (item.span(), item.get_ref()))
                }
                _ => None,
            };
            let Some((found_span, found_node)) = found else {
                break;
            };
            span = found_span;
            node = found_node;
        }
        span
    }

    fn add(&mut self, level: Level, span: Range<usize>, message: &str, help: Option<String>) {
        let problem = self.problem(level, span, message, help);
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn problem(
        &self,
        level: Level,
        span: Range<usize>,
        message: &str,
        help: Option<String>,
    ) -> Finding {
        let text = &self.source.text;
        let before = &text[..text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let line = before.matches('\n').count() + 1;
        let column = before[start..].chars().count() + 1;
        let written = text[start..]
            .lines()
            .next()
            .unwrap_or_default()
            .replace('\t', " ");
        let mut message = message.to_owned();
        let mut shown = String::new();
        if may_hold_a_secret(&written) {
            // The reader's messages quote the value that they could not use.
            if let (Some(open), Some(close)) = (message.find(" \""), message.rfind('"')) {
                message.replace_range(open..=close, "");
            }
        } else if !span.is_empty() && written.chars().count() <= LONGEST_EXCERPT {
            let width = text
                .get(span)
                .and_then(|marked| marked.lines().next())
                .map_or(1, |part| part.chars().count());
            shown = excerpt(
                line,
                &written,
                &format!("{}{}", " ".repeat(column - 1), "^".repeat(width.max(1))),
            );
        }
        let hide = |text: &str| {
            let words = text
                .split(is_separator)
                .filter(|word| looks_like_a_key(word) && written.contains(word));
            words.fold(text.to_owned(), |text, word| text.replace(word, "…"))
        };
        let file = self.source.path.clone();
        let message = one_line(&hide(&message), 1000);
        let help = help.as_deref().map(hide);
        Finding {
            level,
            file,
            line,
            column,
            message,
            help,
            excerpt: shown,
        }
    }
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"_-".contains(character)
}

fn may_hold_a_secret(line: &str) -> bool {
    let has_credentials = line.contains("://") && line.contains(['@', '?']);
    has_credentials
        || line
            .split(is_separator)
            .any(|word| is_secret_name(word) || looks_like_a_key(word))
}

fn excerpt(line: usize, text: &str, marker: &str) -> String {
    format!("\n{line:>5} | {text}\n      | {marker}")
}

/// Reports the values in the table `at` that belong in a variable, to be named under the key
/// `instead`.
pub(super) fn refuse_secrets(
    at: &[&str],
    values: &BTreeMap<String, String>,
    instead: &str,
    report: &mut Report<'_>,
) {
    let is_secret = |name: &str, value: &str| is_secret_name(name) && !value.is_empty();
    for name in values
        .iter()
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, _)| name)
    {
        let message =
            format!("`{name}` would be a secret, and those are never written in this file");
        report.error(
            &[at, &[name]].concat(),
            message,
            format!("put it in a variable, and name that in `{instead}`"),
        );
    }
}
