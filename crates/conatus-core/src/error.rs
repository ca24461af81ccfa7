//! The error that user code hands to the host.

use std::any::Any;
use std::fmt;

/// The result of a handler, a runner or a service.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Any failure of a handler, a runner or a service. `?` makes one from every standard error.
pub struct Error(Box<ErrorDetail>);

struct ErrorDetail {
    cause: Box<dyn std::error::Error + Send + Sync>,
    permanent: bool,
}

impl Error {
    /// An error that is just a message.
    pub fn msg(message: impl fmt::Display) -> Self {
        Self(Box::new(ErrorDetail {
            cause: message.to_string().into(),
            permanent: false,
        }))
    }

    /// Says that trying again cannot help. The percept becomes a dead letter at once.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.0.permanent = true;
        self
    }

    /// See [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// The error that this was made from, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.downcast_ref()
    }

    pub(crate) fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Self::msg(format_args!("panicked: {}", text.unwrap_or("no message")))
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(cause: E) -> Self {
        Self(Box::new(ErrorDetail {
            cause: Box::new(cause),
            permanent: false,
        }))
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.0.cause
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        error.0.cause
    }
}

/// The message, followed by each cause that it does not already give.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.cause.to_string();
        for cause in std::iter::successors(self.0.cause.source(), |cause| cause.source())
            .map(ToString::to_string)
        {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
