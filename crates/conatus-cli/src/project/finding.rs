//! One thing that is wrong or doubtful in a project, and how it is shown.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::failure::{Failure, Result};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    /// Nothing can use the project.
    Error,
    /// The environment lacks something, which stops only the commands that need it.
    Unset,
    Warning,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub(crate) level: Level,
    pub(super) file: PathBuf,
    pub(super) line: usize,
    pub(super) column: usize,
    pub(super) message: String,
    pub(super) help: Option<String>,
    #[serde(skip)]
    pub(super) excerpt: String,
}

/// Fails with all of `problems`, if there are any.
pub(super) fn fail_on(mut problems: Vec<Finding>) -> Result {
    problems.sort_by(|a, b| (&a.file, a.line, a.column).cmp(&(&b.file, b.line, b.column)));
    let told: Vec<_> = problems.iter().map(Finding::to_string).collect();
    if told.is_empty() {
        Ok(())
    } else {
        Err(Failure::Usage(told.join("\n\nerror: ")))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}: {}{}",
            self.file.display(),
            self.line,
            self.column,
            self.message,
            self.excerpt
        )?;
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}
