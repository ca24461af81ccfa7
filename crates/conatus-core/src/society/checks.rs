//! Checking what the society is asked for, and the errors with which it refuses.

use crate::{Error, Result};

/// A request that the society refuses, and would refuse again. An [`Error`] that holds one is
/// permanent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SocietyError {
    /// The host was built without this method of [`HostBuilder`](crate::HostBuilder).
    #[error("this host was built without `HostBuilder::{0}`")]
    Off(&'static str),
    /// The request is past a limit, or of the wrong shape.
    #[error("{0}")]
    Invalid(String),
}

pub(super) fn invalid(problem: impl Into<String>) -> Error {
    Error::from(SocietyError::Invalid(problem.into())).permanent()
}

pub(super) fn off(switch: &'static str) -> Error {
    Error::from(SocietyError::Off(switch)).permanent()
}

/// The form in which texts that ignore case are compared. It goes letter by letter, so that a
/// prefix stays a prefix.
pub(super) fn fold(text: &str) -> String {
    text.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// Checks a key, pattern, role or skill, and returns it [folded](fold).
pub(super) fn label(what: &str, text: &str) -> Result<String> {
    const LONGEST: usize = 512;
    if text.trim().is_empty() {
        return Err(invalid(format!("a {what} cannot be blank")));
    }
    let folded = Some(text)
        .filter(|text| text.len() <= LONGEST)
        .map(fold)
        .filter(|folded| folded.len() <= LONGEST);
    let folded = folded.ok_or_else(|| invalid(format!("a {what} is at most {LONGEST} bytes")))?;
    if text.contains(char::is_control) {
        return Err(invalid(format!(
            "the {what} {text:?} has a control character"
        )));
    }
    Ok(folded)
}
