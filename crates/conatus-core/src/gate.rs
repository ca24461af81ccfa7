//! The gate: whether a tool call runs, waits for a person or a specialist, or is refused.
//!
//! It is one pure function for assistants and plain agents. Each of them keeps its own record of a
//! call, and describes that to the gate as a [`CallRecord`].

use crate::tool::{ErrorCode, Prepared, ToolError, ToolKind};
use crate::wait::{NewWait, Wait};
use crate::{Approval, Decision, Verdict};

/// What has been recorded about a call that has no result.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallRecord<'a> {
    /// Its latest wait, answered or not.
    pub(crate) wait: Option<&'a Wait>,
    /// Whether it has started since that wait began.
    pub(crate) started: bool,
    /// Whether it has ever started while it was unsafe to repeat, so that it may have taken effect.
    pub(crate) may_have_happened: bool,
}

/// What to do about a call.
pub(crate) enum Action<'a> {
    Run(Prepared),
    /// Begin this wait.
    Open(NewWait),
    /// It waits already, and has no answer.
    Await(&'a Wait),
    /// A person has said no, or nobody decided in time.
    Declined(ToolError),
    /// The approval was withdrawn, because the work was cancelled.
    Withdrawn,
    /// Today's tools do not take the call: there is no such tool, it is not allowed, or its
    /// arguments do not fit.
    Refused(ToolError),
}

/// Decides about a call under today's rules, which may not be those under which it was recorded.
///
/// `prepare` checks the call against today's tools. A refusal by it is added to the tool's
/// statistics, so it is not called while a call only waits.
pub(crate) fn decide(
    record: CallRecord<'_>,
    prepare: impl FnOnce() -> Result<Prepared, ToolError>,
) -> Action<'_> {
    if let Some(wait) = record.wait.filter(|wait| wait.is_open()) {
        return Action::Await(wait);
    }
    if let Some((_, decision)) = record.decided() {
        match decision.verdict {
            Verdict::Approved => {}
            Verdict::Withdrawn => return Action::Withdrawn,
            Verdict::Denied | Verdict::Expired => {
                let mut error = record.explain(decision);
                if let Ok(call) = prepare() {
                    error = call.refuse(error);
                }
                return Action::Declined(record.with_doubt(error));
            }
        }
    }
    let call = match prepare() {
        Ok(call) => call,
        Err(error) => return Action::Refused(record.with_doubt(error)),
    };
    // An approval is good for one start. The tool may have been unsafe then, or have become so
    // since.
    let was_cut_short =
        record.started && (record.may_have_happened || !call.effect().is_safe_to_repeat());
    let needs_approval = record.may_have_happened || call.approval().is_some();
    if was_cut_short || (needs_approval && !record.approves(&call)) {
        return Action::Open(NewWait::Approval {
            call,
            outcome_unknown: was_cut_short || record.may_have_happened,
        });
    }
    match call.tool().kind() {
        ToolKind::Run => Action::Run(call),
        ToolKind::Delegate(agent) => {
            let agent = agent.clone();
            Action::Open(NewWait::Specialist { call, agent })
        }
    }
}

impl CallRecord<'_> {
    /// Adds to an error that the call may have happened, if that is so.
    pub(crate) fn with_doubt(&self, error: ToolError) -> ToolError {
        if self.may_have_happened {
            error.uncertain()
        } else {
            error
        }
    }

    fn decided(&self) -> Option<(&Approval, &Decision)> {
        let approval = self.wait?.approval()?;
        Some((approval, approval.decision.as_ref()?))
    }

    /// Whether these very arguments were approved for this very tool, by someone who may approve
    /// them today.
    fn approves(&self, call: &Prepared) -> bool {
        let Some((approval, decision)) = self.decided() else {
            return false;
        };
        let approvers = call
            .approval()
            .map(|rule| &rule.approvers[..])
            .unwrap_or_default();
        let may_decide = approvers.is_empty()
            || decision
                .by
                .as_ref()
                .is_some_and(|by| approvers.contains(by));
        // An approval from format 1 has no fingerprint until it is next read, which is before it
        // comes here. Only in a replay can it still lack one.
        let is_same_tool = approval.tool == call.tool().name()
            && (approval.fingerprint.as_ref()).is_none_or(|was| *was == call.tool().fingerprint());
        may_decide && is_same_tool && approval.arguments == *call.arguments()
    }

    /// The error that stands for a denial or an expiry.
    fn explain(&self, decision: &Decision) -> ToolError {
        let by = decision.by.as_deref().unwrap_or("a person");
        let reason = decision
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        match (decision.verdict, self.may_have_happened) {
            (Verdict::Expired, false) => ToolError::approval_expired(),
            (Verdict::Expired, true) => ToolError::new(
                ErrorCode::ApprovalExpired,
                "the call was interrupted, and the request to run it again expired",
            ),
            (_, false) => ToolError::denied(format!("{by} did not approve the call{reason}")),
            (_, true) => ToolError::denied(format!(
                "the call was interrupted, and {by} chose not to run it again{reason}"
            )),
        }
    }
}
