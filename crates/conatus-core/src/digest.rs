//! Short names for long things. They are stored, so their form is a promise.

use sha2::{Digest, Sha256};

/// The first `bytes` of the SHA-256 of `data`, in hex.
pub(crate) fn digest(data: impl AsRef<[u8]>, bytes: usize) -> String {
    Sha256::digest(data)
        .iter()
        .take(bytes)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
