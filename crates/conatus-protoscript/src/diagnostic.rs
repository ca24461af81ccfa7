//! Places in source text, and the problems found there.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use unicode_width::UnicodeWidthChar;

/// How many problems one load lists. The rest are only counted.
const MAX_LISTED: usize = 500;
/// How many characters of a long line are shown on each side of the marker's start.
const CONTEXT: usize = 120;

/// Why a project did not load: every problem found, in file and line order.
///
/// `Display` prints them all, each with its source line and a marker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LoadError {
    /// The problems. There is at least one.
    pub diagnostics: Vec<Diagnostic>,
    /// How many more there were beyond the first 500.
    pub omitted: usize,
}

/// One problem in a manifest or a script.
///
/// ```text
/// error: unknown name `totl`
///  --> rules/Project.pts:3:12
///   |
/// 3 |     return totl;
///   |            ^^^^
///   = help: did you mean `total`?
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The file, starting with the manifest's folder as it was given.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The source line, fit for a terminal: tabs are spaces, control characters are replaced, a
    /// long line is cut.
    pub source_line: String,
    /// Spaces and carets that go under `source_line`.
    pub marker: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            message,
            line,
            column,
            source_line,
            marker,
            ..
        } = self;
        let gutter = " ".repeat(line.to_string().len());
        write!(
            f,
            "error: {message}\n{gutter}--> {}:{line}:{column}",
            printable(self.file.to_string_lossy().chars())
        )?;
        if !source_line.is_empty() {
            write!(
                f,
                "\n{gutter} |\n{line} | {source_line}\n{gutter} | {marker}"
            )?;
        }
        match &self.help {
            Some(help) => write!(f, "\n{gutter} = help: {help}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed: Vec<String> = self.diagnostics.iter().map(Diagnostic::to_string).collect();
        f.write_str(&listed.join("\n\n"))?;
        if self.omitted > 0 {
            write!(f, "\n\nand {} more errors", self.omitted)?;
        }
        Ok(())
    }
}

impl std::error::Error for LoadError {}

impl LoadError {
    /// One problem with a file as a whole.
    pub(crate) fn about(file: &Path, message: String) -> Self {
        let mut report = Report::default();
        report.error(Span::default(), message);
        report.into_error(&[Source {
            path: file.to_owned(),
            name: String::new(),
            text: String::new(),
        }])
    }
}

/// A range of bytes in one of a project's files. The default is the start of the manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(crate) fn to(self, last: Span) -> Span {
        Span {
            end: last.end.max(self.end),
            ..self
        }
    }
}

/// A file that was read.
pub(crate) struct Source {
    /// The path for people to open.
    pub path: PathBuf,
    /// The path within the project, which tells a model nothing about the host.
    pub name: String,
    pub text: String,
}

impl Source {
    /// The line and column at which `span` starts.
    pub(crate) fn position(&self, span: Span) -> (usize, usize) {
        let before = &self.text[..span.start as usize];
        (
            before.matches('\n').count() + 1,
            last_line(before).chars().count() + 1,
        )
    }

    fn diagnostic(
        &self,
        Problem {
            span,
            message,
            help,
        }: Problem,
    ) -> Diagnostic {
        let (line, column) = self.position(span);
        let (before, after) = self.text.split_at(span.start as usize);
        let skipped = column.saturating_sub(CONTEXT + 1);
        let before = printable(last_line(before).chars().skip(skipped));
        let after = || {
            after
                .char_indices()
                .take_while(|&(_, c)| c != '\n')
                .take(CONTEXT)
        };
        let marked = printable(
            after()
                .take_while(|&(at, _)| at < (span.end - span.start) as usize)
                .map(|(_, c)| c),
        );
        let width = |text: &str| {
            text.chars()
                .filter_map(UnicodeWidthChar::width)
                .sum::<usize>()
        };
        Diagnostic {
            message: printable(message.chars().take(1000)),
            help: help.map(|help| printable(help.chars().take(1000))),
            file: self.path.clone(),
            line,
            column,
            marker: " ".repeat(width(&before)) + &"^".repeat(width(&marked).max(1)),
            source_line: before + &printable(after().map(|(_, c)| c)),
        }
    }
}

fn last_line(text: &str) -> &str {
    text.rsplit_once('\n').map_or(text, |(_, last)| last)
}

fn printable(text: impl Iterator<Item = char>) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.map(|c| match c {
        '\t' | '\n' => ' ',
        c if c.is_control() || reorders(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    })
    .collect()
}

struct Problem {
    span: Span,
    message: String,
    help: Option<String>,
}

/// Collects problems, so that every stage of a load can go on after one.
#[derive(Default)]
pub(crate) struct Report {
    problems: Vec<Problem>,
    omitted: usize,
    /// A declaration or a file was lost to an error, so a name that seems unknown may not be.
    pub incomplete: bool,
}

impl Report {
    pub(crate) fn error(&mut self, span: Span, message: impl Into<String>) {
        self.advise(span, message, None::<String>);
    }

    pub(crate) fn advise(
        &mut self,
        span: Span,
        message: impl Into<String>,
        help: Option<impl Into<String>>,
    ) {
        if self
            .problems
            .last()
            .is_some_and(|last| last.span == span && span != Span::default())
        {
            return;
        }
        if self.problems.len() == MAX_LISTED {
            self.omitted += 1;
        } else {
            self.problems.push(Problem {
                span,
                message: message.into(),
                help: help.map(Into::into),
            });
        }
    }

    /// Advice that names the candidate most like `name`, if one is close.
    pub(crate) fn suggest<'a>(
        &self,
        name: &str,
        candidates: impl Iterator<Item = &'a str>,
    ) -> Option<String> {
        // Each suggestion reads every name in the project.
        if self.problems.len() >= 50 || name.len() > 64 {
            return None;
        }
        let wanted = name.to_lowercase();
        let allowed = wanted.len().div_ceil(4);
        let near = candidates.filter(|candidate| {
            candidate.len().abs_diff(name.len()) <= allowed && *candidate != name
        });
        let (distance, best) = near
            .map(|it| (strsim::osa_distance(&wanted, &it.to_lowercase()), it))
            .min()?;
        (distance <= allowed && distance < name.len()).then(|| format!("did you mean `{best}`?"))
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.problems.is_empty()
    }

    pub(crate) fn into_error(mut self, sources: &[Source]) -> LoadError {
        self.problems.sort_by_key(|problem| problem.span);
        let diagnostics = self
            .problems
            .into_iter()
            .map(|it| sources[it.span.file as usize].diagnostic(it))
            .collect();
        LoadError {
            diagnostics,
            omitted: self.omitted,
        }
    }
}
