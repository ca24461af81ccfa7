//! The one shape of a refusal, and what each failure of the host means in HTTP.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use conatus_core::store::StoreError;
use conatus_core::{ConversationError, DecideError, DeliverError, ImportError, Refused, TurnError};
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) type ApiResult<T = Response> = Result<T, ApiError>;

/// Becomes `{error: {code, message}}`, with `Retry-After` if its status is 429 or 503.
#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    body: ErrorBody,
}

/// A request was refused, or failed.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(crate) struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
struct ErrorDetail {
    /// What went wrong, for programs, such as `not_found`.
    code: &'static str,
    /// The same for people.
    message: String,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        let message = message.to_string();
        let error = ErrorDetail { code, message };
        Self {
            status,
            body: ErrorBody { error },
        }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(crate) fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub(crate) fn not_found(what: impl Display) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "not_found",
            format_args!("there is no {what}"),
        )
    }

    pub(crate) fn overloaded(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", message)
    }

    pub(crate) fn stopping() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "stopping",
            "the host is stopping",
        )
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        tracing::error!(%message, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    /// The same error, as a 503 if a later try may succeed. Many senders of webhooks, Alertmanager
    /// among them, take every 4xx as final.
    pub(crate) fn inviting_retry(mut self) -> Self {
        if matches!(
            self.status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT
        ) {
            self.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        self
    }

    /// The message, if the request was refused for its credentials.
    pub(crate) fn why_unauthorized(&self) -> Option<&str> {
        (self.status == StatusCode::UNAUTHORIZED).then_some(&self.body.error.message)
    }

    pub(crate) fn body(&self) -> &ErrorBody {
        &self.body
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, axum::Json(self.body())).into_response();
        let (name, value) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "5"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Invalid(_) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "unusable_record", error)
            }
            StoreError::Conflict => Self::new(StatusCode::CONFLICT, "conflict", error),
            _ => {
                tracing::error!(%error, "a request failed");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_failed", error)
            }
        }
    }
}

impl From<Refused> for ApiError {
    fn from(reason: Refused) -> Self {
        match reason {
            Refused::UnknownAgent(name) => {
                Self::not_found(format_args!("assistant named {name:?}"))
            }
            Refused::Invalid(_) => Self::invalid(reason),
            Refused::Stopped => Self::stopping(),
            _ => Self::overloaded(reason),
        }
    }
}

impl From<DeliverError> for ApiError {
    fn from(error: DeliverError) -> Self {
        match error {
            DeliverError::Refused(reason) => reason.into(),
            DeliverError::Store(error) => error.into(),
        }
    }
}

impl From<DecideError> for ApiError {
    fn from(error: DecideError) -> Self {
        match error {
            DecideError::Unknown => Self::not_found("approval with this id"),
            DecideError::Closed(_) => Self::new(StatusCode::CONFLICT, "approval_closed", error),
            DecideError::NotAllowed(_) => {
                Self::new(StatusCode::FORBIDDEN, "not_an_approver", error)
            }
            DecideError::Invalid(_) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_decision", error)
            }
            DecideError::Store(error) => error.into(),
        }
    }
}

impl From<ImportError> for ApiError {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Exists(_) => Self::new(StatusCode::CONFLICT, "exists", error),
            ImportError::Store(error) => error.into(),
            _ => Self::invalid(error),
        }
    }
}

impl From<ConversationError> for ApiError {
    fn from(error: ConversationError) -> Self {
        match error {
            ConversationError::Unknown => Self::not_found("conversation with this id"),
            ConversationError::Busy => Self::new(StatusCode::CONFLICT, "conversation_busy", error),
            ConversationError::Store(error) => error.into(),
            _ => Self::invalid(error),
        }
    }
}

impl From<TurnError> for ApiError {
    fn from(error: TurnError) -> Self {
        match error {
            TurnError::Store(error) => error.into(),
            TurnError::Decide(error) => error.into(),
            TurnError::Refused(reason) => reason.into(),
            TurnError::Invalid(_) => Self::invalid(error),
            TurnError::UnknownConversation => Self::not_found("conversation with this id"),
            TurnError::KeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                error,
            ),
            TurnError::BacklogFull => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, "backlog_full", error)
            }
            _ => Self::internal(error),
        }
    }
}
