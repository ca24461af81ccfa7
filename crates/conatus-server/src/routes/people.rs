//! Who is signed in, and making and revoking people's tokens.

use axum::Json;
use axum::extract::{Path, State};
use schemars::JsonSchema;
use serde::Serialize;

use super::operation::Describe;
use crate::api::Api;
use crate::error::{ApiError, ApiResult};
use crate::people::Caller;
use crate::{Person, Role, TokenError};

impl Describe for Caller {}

/// Whose a token is, and what they may do.
#[derive(Serialize, JsonSchema)]
pub(super) struct Me {
    /// The server's own token is nobody's.
    name: Option<String>,
    role: Role,
    /// Their id in Slack, by which `approvers` can name them too.
    slack: Option<String>,
    /// Whether the `by` of a decision is taken from the request, as it is where there are no people.
    may_name: bool,
    /// The `operationId` of each route that they may use.
    operations: Vec<&'static str>,
    /// What they are shown at the top of every page, such as that the host is a demo.
    banner: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct NewToken {
    name: String,
    /// It is not stored, and cannot be shown again.
    token: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Revoked {
    /// How many tokens no longer work.
    revoked: usize,
}

pub(super) async fn me(State(api): State<Api>, caller: Caller) -> Json<Me> {
    Json(Me {
        name: caller.name().map(Into::into),
        role: caller.role(),
        slack: caller.person().and_then(Person::slack_id).map(Into::into),
        may_name: api.settings.people.is_empty(),
        operations: super::operations(caller.role()),
        banner: api.settings.banner.clone(),
    })
}

pub(super) async fn make_token(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> ApiResult<Json<NewToken>> {
    let token = match person(&api, &name)?.make_token(api.host.records()).await {
        Ok(token) => token.expose().into(),
        Err(TokenError::Store(error)) => return Err(error.into()),
        Err(error) => return Err(ApiError::internal(error)),
    };
    Ok(Json(NewToken { name, token }))
}

pub(super) async fn revoke_tokens(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> ApiResult<Json<Revoked>> {
    let person = person(&api, &name)?;
    let revoked = person.revoke_tokens(api.host.records()).await?;
    Ok(Json(Revoked { revoked }))
}

fn person<'a>(api: &'a Api, name: &str) -> ApiResult<&'a Person> {
    api.settings.people.named(name).ok_or_else(|| {
        ApiError::not_found(format_args!(
            "person named `{name:.64}` among those with whom this host started"
        ))
    })
}
