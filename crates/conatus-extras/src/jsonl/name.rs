//! File names for ids and keys. No two texts share one, even where case is ignored, and none leaves
//! its folder.

use conatus_core::store::Table;
use sha2::{Digest, Sha256};

/// File systems allow 255 bytes.
const MAX_STEM: usize = 200;
/// What stays of a longer one, before `~` and a digest.
const KEPT: usize = 120;

pub(super) const ROW: &str = ".row";

pub(super) fn log(conversation: &str) -> String {
    format!("{}.jsonl", stem(conversation))
}

pub(super) fn table(table: Table) -> String {
    format!("{}.rows", stem(table.0))
}

pub(super) fn row(of: Table, key: &str) -> String {
    format!("{}/{}{ROW}", table(of), stem(key))
}

fn stem(text: &str) -> String {
    // Windows takes these for devices, whatever the extension.
    let device = matches!(text, "con" | "prn" | "aux" | "nul")
        || matches!(
            text.as_bytes(),
            [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
        );
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' if !device => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    let mut stem: String = text.bytes().take(MAX_STEM + 1).map(escape).collect();
    if stem.len() > MAX_STEM {
        stem.truncate(KEPT);
        stem.push('~');
        stem.push_str(&hex::encode(Sha256::digest(text)));
    }
    stem
}

/// The text that a stem stands for, unless it was shortened.
pub(super) fn text(stem: &str) -> Option<String> {
    if stem.contains('~') {
        return None;
    }
    let mut pieces = stem.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (hex, plain) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes).ok()
}
