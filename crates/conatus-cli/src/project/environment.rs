//! A project's variables: the real environment, and behind it the `.env` beside `conatus.toml`.
//!
//! The file's variables never enter this process's environment, so no program inherits them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::finding::{Finding, Level, fail_on};
use super::values::is_secret_name;
use super::{locate, read_lines};
use crate::failure::Result;

const FILE_NAME: &str = ".env";

#[derive(Clone, Default)]
pub(crate) struct Environment {
    written: Arc<BTreeMap<String, String>>,
}

impl Environment {
    /// The variables of the project at `path`, or the real ones alone if there is none.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let Ok(project) = locate(path) else {
            return Ok(Self::default());
        };
        let (environment, mut findings) = Self::beside(&project);
        findings.retain(|finding| finding.level == Level::Error);
        fail_on(findings).map(|()| environment)
    }

    /// Reads the `.env` beside a project's file. No finding shows a value.
    pub(super) fn beside(project: &Path) -> (Self, Vec<Finding>) {
        let mut file = EnvFile {
            path: project.with_file_name(FILE_NAME),
            variables: BTreeMap::new(),
            findings: Vec::new(),
        };
        file.read();
        let written = Arc::new(file.variables);
        (Self { written }, file.findings)
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        match std::env::var_os(name) {
            Some(real) => real.into_string().ok(),
            None => self.written(name).map(Into::into),
        }
    }

    /// The value in `.env`, whatever the real environment has.
    pub(crate) fn written(&self, name: &str) -> Option<&str> {
        self.written.get(name).map(String::as_str)
    }

    /// Like [`get`](Self::get), and keeps the value out of the results of tools.
    pub(crate) fn secret(&self, name: &str) -> Option<String> {
        self.get(name).inspect(|value| crate::secrets::keep(value))
    }
}

struct EnvFile {
    path: PathBuf,
    variables: BTreeMap<String, String>,
    findings: Vec<Finding>,
}

impl EnvFile {
    fn read(&mut self) {
        match read_lines(&self.path) {
            Ok(text) => self.parse(&(text + "\n")),
            // Python's virtual environments are often folders of this name.
            Err(error) if error.kind() == ErrorKind::NotFound || self.path.is_dir() => {}
            Err(error) => {
                // A service manager may read the file as root, and pass its variables on.
                let (level, help) = match error.kind() {
                    ErrorKind::PermissionDenied => (Level::Warning, "let this user read it"),
                    _ => (Level::Error, "save it as UTF-8 text"),
                };
                self.note(level, 1, format!("cannot read this file: {error}"), help);
            }
        }
    }

    fn parse(&mut self, text: &str) {
        let taken = Cell::new(0);
        let mut start = 0;
        let mut next_line = 1;
        for entry in dotenvy::from_read_iter(ByLine {
            text,
            taken: &taken,
        }) {
            let lines: Vec<_> = text[start..taken.get()].lines().map(str::trim).collect();
            let is_skipped = |line: &&&str| line.is_empty() || line.starts_with('#');
            let skipped = lines.iter().take_while(is_skipped).count();
            let line = next_line + skipped;
            let written = lines[skipped..].join("\n");
            start = taken.get();
            next_line += lines.len();
            match entry {
                // The parser takes a quote in some comments for the start of a value.
                Ok((name, value)) if value.contains('\n') || !written.contains('\n') => {
                    self.add(line, &written, name, value);
                }
                _ => {
                    let help = "write NAME=value, with single quotes around a value that has spaces, \
                                quotes or backslashes, and put a comment with quotes on a line of its own";
                    return self.note(Level::Error, line, "cannot read this line".into(), help);
                }
            }
        }
    }

    fn add(&mut self, line: usize, written: &str, name: String, value: String) {
        if self.loses_text(written) {
            let message = format!("a `$` in the value of {name} names no variable that is set");
            let help =
                "put the value in single quotes to keep the `$`, or write a variable as ${NAME}";
            self.note(Level::Error, line, message, help);
        }
        if is_for_the_process(&name) && std::env::var_os(&name).is_none() {
            let message = format!("Conatus itself takes {name} only from the real environment");
            self.note(
                Level::Warning,
                line,
                message,
                "set it where the command runs",
            );
        }
        if is_secret_name(&name) {
            crate::secrets::keep(&value);
        }
        self.variables.insert(name, value);
    }

    /// Whether a `$` would be replaced by nothing, which makes `pa` of the password `pa$word`.
    fn loses_text(&self, written: &str) -> bool {
        let value = written.split_once('=').unwrap_or_default().1;
        let value = match value.trim_start().chars().next() {
            Some('\'') => "",
            Some('"') => value.rsplit_once('"').unwrap_or_default().0,
            _ => value.split_whitespace().next().unwrap_or_default(),
        };
        value.replace("\\$", "").split('$').skip(1).any(|rest| {
            let name = match rest.strip_prefix('{') {
                Some(rest) => rest.split('}').next(),
                None => rest.split(|letter: char| !letter.is_alphanumeric()).next(),
            };
            name.is_none_or(|name| {
                !self.variables.contains_key(name) && std::env::var_os(name).is_none()
            })
        })
    }

    fn note(&mut self, level: Level, line: usize, message: String, help: &str) {
        self.findings.push(Finding {
            level,
            file: self.path.clone(),
            line,
            column: 1,
            message,
            help: Some(help.into()),
            excerpt: String::new(),
        });
    }
}

/// Whether a variable is read before there is a project, or by a library that sees only the real
/// environment.
fn is_for_the_process(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    let families = ["CONATUS_LOG", "OTEL_", "SSL_CERT_"];
    proxies.contains(&&*name) || families.iter().any(|start| name.starts_with(start))
}

/// Gives the parser one line at a time, since neither its entries nor its errors say where they are.
struct ByLine<'a> {
    text: &'a str,
    taken: &'a Cell<usize>,
}

impl Read for ByLine<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let rest = &self.text.as_bytes()[self.taken.get()..];
        let rest = &rest[..rest.len().min(buffer.len())];
        let mut lines = rest.split_inclusive(|byte| *byte == b'\n');
        let length = lines.next().unwrap_or_default().read(buffer)?;
        self.taken.set(self.taken.get() + length);
        Ok(length)
    }
}
