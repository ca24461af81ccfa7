//! Calls that wait for a person, and what becomes of them. Events and rows both hold these, so
//! their form is a promise.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Address;

/// A tool call that a person must decide on. It covers these exact arguments and what the tool
/// does. If either has changed when the call is to run, a person is asked again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// Names it to [`Records::decide`](crate::Records::decide).
    pub id: String,
    /// The agent that wants to make the call. In a delegation, that is the specialist.
    pub agent: String,
    /// That agent's conversation, if it is an assistant.
    pub conversation: Option<String>,
    /// The tool's name.
    pub tool: String,
    /// The arguments that the tool will get.
    pub arguments: Value,
    /// The tool's [fingerprint](crate::tool::Tool::fingerprint). There is none if the caller runs
    /// the tool itself, or if 0.1.0 stored the approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Whether the call was begun before a crash, and may or may not have happened. Approving runs
    /// it again.
    pub outcome_unknown: bool,
    /// Who may decide. If empty, anyone who can reach the records may.
    pub approvers: Vec<String>,
    /// When it was raised.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub requested_at: Timestamp,
    /// When it expires, unless it is decided before.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires_at: Timestamp,
    /// The instance that waits. In a delegation, that is the coordinator at the top.
    pub waiting: Address,
    /// Attempts to decide by people who may not.
    pub refusals: Vec<Refusal>,
    /// How it ended, once it has.
    pub decision: Option<Decision>,
    /// When it ended.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub decided_at: Option<Timestamp>,
}

/// A person tried to decide an approval that is not theirs to decide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Refusal {
    /// Who.
    pub by: String,
    /// When.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
}

/// The answer to an [`Approval`].
///
/// ```
/// use conatus_core::{Decision, Records, Result};
///
/// async fn deny_what_waits(records: &Records) -> Result {
///     for approval in records.pending_approvals(None, 100).await?.items {
///         records.decide(&approval.id, Decision::deny("oncall").because("Not during the sale.")).await?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// What was decided.
    pub verdict: Verdict,
    /// Who decided. Nobody did if it expired or was withdrawn.
    pub by: Option<String>,
    /// Why, in words that the model reads.
    pub reason: Option<String>,
}

/// How an approval ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The call runs.
    Approved,
    /// A person said no.
    Denied,
    /// Nobody answered in time.
    Expired,
    /// The work that asked was cancelled.
    Withdrawn,
}

impl Decision {
    /// `by` lets the call run. The caller vouches for who that is.
    pub fn approve(by: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Approved,
            by: Some(by.into()),
            reason: None,
        }
    }

    /// `by` refuses the call.
    pub fn deny(by: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Denied,
            ..Self::approve(by)
        }
    }

    /// Gives the reason.
    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    pub(crate) fn by_nobody(verdict: Verdict) -> Self {
        Self {
            verdict,
            by: None,
            reason: None,
        }
    }
}
