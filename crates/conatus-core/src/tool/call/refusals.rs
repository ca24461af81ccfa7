//! The errors with which a limit refuses a call.

use std::time::Duration;

use super::run::ToolRun;
use crate::tool::error::readable;
use crate::tool::registry::limiters::Limiter;
use crate::tool::{Budget, ErrorCode, RateLimit, ToolError, ToolEventKind};

pub(super) fn rate_refusal(
    run: &ToolRun,
    rate: &RateLimit,
    limiter: &Limiter,
    wait: Duration,
) -> ToolError {
    run.emit(ToolEventKind::RateLimited {
        limiter: &limiter.id,
        retry_after: wait,
    });
    let limit = format!("{} calls in {}", rate.calls, readable(rate.per));
    let message = format!(
        "the limit of {limit} is reached; try again in {}",
        readable(wait)
    );
    refusal(ErrorCode::RateLimited, message, limiter).retry_after(wait)
}

pub(super) fn budget_refusal(budget: &Budget, limiter: &Limiter, wait: Duration) -> ToolError {
    let allowance = format!("{} units in {}", budget.units, readable(budget.per));
    let message = format!(
        "the budget of {allowance} is spent; it is renewed in {}",
        readable(wait)
    );
    refusal(ErrorCode::BudgetExceeded, message, limiter)
}

pub(super) fn refusal(code: ErrorCode, message: String, limiter: &Limiter) -> ToolError {
    ToolError::new(code, message).detail("limiter", limiter.id.as_str())
}
