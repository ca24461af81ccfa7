//! Why a command did not succeed, which decides its exit status.

use std::fmt::Display;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The work failed.
    Failed(String),
    /// The arguments or the configuration are wrong.
    Usage(String),
    /// The command has said why already, or there is nobody left to tell.
    Exit(u8),
}

impl Failure {
    /// What shells report for a program that a signal has interrupted.
    pub(crate) const INTERRUPTED: Self = Self::Exit(130);

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Exit(status) => *status,
        }
    }

    pub(crate) fn message(&self) -> Option<&str> {
        match self {
            Self::Failed(message) | Self::Usage(message) => Some(message),
            Self::Exit(_) => None,
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::failed(error)
    }
}

/// Runs `work`, and drops it at a signal. Signals are caught so that turns are closed and the
/// programs of tools end with the command.
pub(crate) async fn or_stop<T>(
    signals: &mut conatus::Signals,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        result = work => result,
        _ = signals.next() => Err(Failure::INTERRUPTED),
    }
}
