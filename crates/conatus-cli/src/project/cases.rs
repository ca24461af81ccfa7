//! `evals/*.toml`, as the cases of an evaluation.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use conatus::eval::{Case, Outcome};
use conatus::{Export, Percept};
use serde::Deserialize;
use serde_json::{Value, json};

use super::finding::fail_on;
use super::report::{Report, Source};
use super::unreadable::item;
use super::{Project, SharedModel, read_lines};
use crate::expression::{Expression, Kind, Purpose};
use crate::failure::{Failure, Result};
use crate::suggest::suggest;

/// The fields of an [`Outcome`].
const VARIABLES: [(&str, Kind); 6] = [
    ("answer", Kind::Text),
    ("calls", Kind::List),
    ("stop_reason", Kind::Text),
    ("rounds", Kind::Number),
    ("tokens", Kind::Number),
    ("usd", Kind::Number),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    agent: Option<String>,
    message: Option<String>,
    percept: Option<Event>,
    /// The path of an export, or its JSON.
    recording: Option<String>,
    turn: Option<NonZeroU32>,
    person: Option<String>,
    context: Option<toml::Table>,
    #[serde(default)]
    results: toml::Table,
    #[serde(default)]
    errors: BTreeMap<String, String>,
    #[serde(default)]
    expect: Vec<String>,
    judge: Option<String>,
    #[serde(default)]
    judged: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    topic: String,
    payload: Option<toml::Value>,
}

/// Opens the model that a case names as its judge.
pub(crate) type OpenJudge<'a> = dyn FnMut(&str) -> Result<SharedModel> + 'a;

/// Reads one case's file, and reports what is wrong in it.
struct Reader<'a> {
    project: &'a Project,
    path: &'a Path,
    file: CaseFile,
    report: Report<'a>,
}

impl Project {
    pub(crate) fn cases_folder(&self) -> PathBuf {
        self.folder().join("evals")
    }

    /// The cases of these names, or else all, each with its agent.
    pub(crate) fn cases(
        &self,
        wanted: &[String],
        open_judge: &mut OpenJudge<'_>,
    ) -> Result<Vec<(String, Case)>> {
        let mut cases = Vec::new();
        let mut problems = Vec::new();
        for path in self.case_files(wanted)? {
            let source = Source {
                text: read_lines(&path).map_err(|error| unreadable(&path, &error))?,
                path,
                environment: self.environment().clone(),
                env_findings: Vec::new(),
            };
            let mut report = Report::new(&source);
            // What is left of a file with a misspelt key would seem to have further mistakes.
            if let Some(file) = report.read().filter(|_| report.problems.is_empty()) {
                let mut reader = Reader {
                    project: self,
                    path: &source.path,
                    file,
                    report,
                };
                cases.extend(reader.case(open_judge));
                report = reader.report;
            }
            problems.append(&mut report.problems);
        }
        fail_on(problems).map(|()| cases)
    }

    fn case_files(&self, wanted: &[String]) -> Result<Vec<PathBuf>> {
        let folder = self.cases_folder();
        let mut paths = match files_in(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| unreadable(&folder, &error))?,
        };
        // Editors and archives leave hidden files beside the real ones.
        paths.retain(|path| {
            let ending = path.extension().unwrap_or_default();
            ending.eq_ignore_ascii_case("toml") && !name_of(path).starts_with('.')
        });
        if paths.is_empty() {
            return Err(Failure::usage(format!(
                "there are no cases: write one as {}, or make one with `conatus eval --from CONVERSATION`",
                folder.join("NAME.toml").display()
            )));
        }
        paths.sort();
        let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
        if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
            let help = suggest(unknown, names.iter().map(String::as_str), "cases");
            return Err(Failure::usage(format!("unknown case `{unknown}`: {help}")));
        }
        paths.retain(|path| wanted.is_empty() || wanted.contains(&name_of(path)));
        Ok(paths)
    }
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {}: {error}", path.display()))
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().display().to_string()
}

impl Reader<'_> {
    fn case(&mut self, open_judge: &mut OpenJudge<'_>) -> Option<(String, Case)> {
        let started = self.start();
        let agent = started.as_ref().and_then(|_| self.agent());
        // The rest is checked even without a start, so that one run shows every mistake.
        let mut case = started.unwrap_or_else(|| Case::message("", ""));
        if let Some(person) = &self.file.person {
            case = case.person(person);
        }
        if let Some(context) = self.file.context.take() {
            case = case.context(to_json(context.into()));
        }
        case = self.with_results(case, agent.as_deref());
        case = self.with_expectations(case);
        case = self.with_judged(case, open_judge);
        agent.map(|agent| (agent.clone(), case.agent(agent)))
    }

    fn start(&mut self) -> Option<Case> {
        let name = name_of(self.path);
        let file = &mut self.file;
        let report = &mut self.report;
        if file.turn.is_some() && file.recording.is_none() {
            report.error(&["turn"], "only a `recording` has turns", "remove `turn`");
        }
        let choices = "write `message = \"…\"`, `percept = { topic = \"…\", payload = … }` or `recording = \"FILE\"`";
        match (
            file.message.take(),
            file.percept.take(),
            file.recording.take(),
        ) {
            (Some(message), None, None) if message.trim().is_empty() => {
                report.error(&["message"], "the message is empty", "");
            }
            (Some(message), None, None) => return Some(Case::message(name, message)),
            (None, Some(Event { topic, .. }), None) if topic.trim().is_empty() => {
                report.error(&["percept", "topic"], "the topic is empty", "");
            }
            (None, Some(Event { topic, payload }), None) => {
                return Some(Case::event(name, Percept::new(topic, payload.map(to_json))));
            }
            (None, None, Some(recording)) => return self.recorded(name, &recording),
            (None, None, None) => report.error(&[], "the case has nothing to start from", choices),
            (message, ..) => {
                let key = if message.is_some() {
                    "message"
                } else {
                    "percept"
                };
                report.error(&[key], "a case starts from only one thing", choices);
            }
        }
        None
    }

    fn recorded(&mut self, name: String, recording: &str) -> Option<Case> {
        let exports = match recording.trim_start().starts_with('{') {
            true => Export::parse(recording).map(|export| vec![export]),
            false => Export::read(self.path.with_file_name("").join(recording)),
        };
        let turn = self.file.turn.map(NonZeroU32::get);
        let (key, problem) = match exports.as_deref() {
            Ok([export]) => match Case::recording(name, export, turn) {
                Ok(case) => {
                    self.file.agent = self.file.agent.take().or(export.agent.clone());
                    return Some(case);
                }
                Err(error) => (turn.map_or("recording", |_| "turn"), error.to_string()),
            },
            Ok(_) => ("recording", "it has several conversations".into()),
            Err(error) => ("recording", error.to_string()),
        };
        let help = "a recording is what `conatus export` writes, and its path starts from this file's folder";
        self.report.error(&[key], problem, help);
        None
    }

    fn agent(&mut self) -> Option<String> {
        let wanted = self.file.agent.as_deref();
        let chosen = self.project.choose_agent(wanted);
        if chosen.is_err() {
            let problem = match wanted {
                Some(name) => format!("unknown agent `{name}`"),
                None => "the case needs an `agent`".into(),
            };
            let known = self.project.agent_names();
            let help = suggest(wanted.unwrap_or_default(), known, "agents");
            self.report.error(&["agent"], problem, help);
        }
        chosen.ok()
    }

    fn with_results(&mut self, mut case: Case, agent: Option<&str>) -> Case {
        let mut check = |table: &str, tool: &str| {
            let checked = agent.map(|agent| self.project.check_answerable(agent, tool));
            if let Some(Err((problem, help))) = checked {
                self.report.error(&[table, tool], problem, help);
            }
        };
        for (tool, result) in &self.file.results {
            check("results", tool);
            case = case.result(tool, to_json(result.clone()));
        }
        for (tool, message) in &self.file.errors {
            check("errors", tool);
            case = case.error(tool, message);
        }
        let errors = self.file.errors.keys();
        for tool in errors.filter(|tool| self.file.results.contains_key(*tool)) {
            let problem = format!("`{tool}` has both a result and an error");
            self.report.error(&["errors", tool], problem, "remove one");
        }
        case
    }

    fn with_expectations(&mut self, mut case: Case) -> Case {
        if self.file.expect.is_empty() && self.file.judged.is_empty() {
            let help = "add one, such as `expect = ['stop_reason == \"final_answer\"']`";
            self.report
                .error(&["expect"], "the case has no expectation", help);
        }
        for (place, text) in self.file.expect.iter().enumerate() {
            match Expression::new(text, Purpose::Condition, &VARIABLES) {
                Ok(expression) => {
                    let reads = expression.variables().to_vec();
                    let holds =
                        move |outcome: &Outcome| expression.holds(|name| variable(name, outcome));
                    case = case.try_expect(text, reads, holds);
                }
                Err(mistake) => self
                    .report
                    .expression(&["expect", &item(place)], text, mistake),
            }
        }
        case
    }

    fn with_judged(&mut self, mut case: Case, open_judge: &mut OpenJudge<'_>) -> Case {
        let report = &mut self.report;
        match (self.file.judge.as_deref(), self.file.judged.is_empty()) {
            (None, true) => {}
            (None, false) => {
                let help = "add `judge`, with one of the [models] or PROVIDER:NAME";
                report.error(&["judged"], "no model is named to judge these", help);
            }
            (Some(_), true) => {
                let help = "add `judged = [\"A sentence.\"]`, or remove `judge`";
                report.error(&["judge"], "the judge has nothing to judge", help);
            }
            (Some(name), false) => match open_judge(name) {
                Ok(judge) => {
                    for sentence in &self.file.judged {
                        if sentence.trim().is_empty() {
                            report.error(&["judged", sentence], "the sentence is empty", "");
                        }
                        case = case.expect_judged(sentence, judge.clone());
                    }
                }
                Err(failure) => report.error(&["judge"], failure.message().unwrap_or_default(), ""),
            },
        }
        case
    }
}

fn variable(name: &str, outcome: &Outcome) -> std::result::Result<Value, String> {
    match json!(outcome)[name].take() {
        Value::Null => Err("the model's price is not known: give it a `price`".into()),
        value => Ok(value),
    }
}

/// A date becomes text, where serde would make an object of it.
pub(super) fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(fields) => {
            let fields = fields.into_iter();
            fields.map(|(key, field)| (key, to_json(field))).collect()
        }
        plain => json!(plain),
    }
}
