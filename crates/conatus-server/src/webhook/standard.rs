//! The signatures of Standard Webhooks, which cover the id, the time and the body.

use std::time::Duration;

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use conatus_core::Timestamp;

use crate::TriggerError;
use crate::error::ApiResult;
use crate::signing::{Key, check_time, required};

pub(super) fn key(secret: &str, what: &str) -> Result<Key, TriggerError> {
    let written = secret.strip_prefix("whsec_").unwrap_or(secret);
    let bytes = decode(written)
        .ok_or_else(|| TriggerError(format!("{what} is not of the form `whsec_<base64>`")))?;
    Key::decoded(&bytes, written.trim_end_matches('='), what)
}

/// The id of a request that is signed and recent. While a sender changes its secret, it signs with
/// both.
pub(super) fn verify<'a>(
    key: &Key,
    headers: &'a HeaderMap,
    body: &[u8],
    now: Timestamp,
    tolerance: Duration,
) -> ApiResult<&'a str> {
    let id = required(headers, "webhook-id")?;
    let time = required(headers, "webhook-timestamp")?;
    let given = required(headers, "webhook-signature")?.split_whitespace();
    key.sign(&[id.as_bytes(), b".", time.as_bytes(), b".", body])
        .among(given.filter_map(|signature| decode(signature.strip_prefix("v1,")?)))?;
    check_time(time, now, tolerance).map(|()| id)
}

fn decode(base64: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(base64.trim_end_matches('=')).ok()
}
