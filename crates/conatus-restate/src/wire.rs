//! What a worker asks of the records object, in postcard. Workers of two versions meet in an
//! upgrade, so a variant can be added at the end of an enum, and nothing can be changed.

use std::time::Duration;

use conatus_core::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The path of the records' handler at the ingress.
pub(crate) const EXCHANGE: [&str; 3] = ["ConatusRecords", "all", "exchange"];
pub(crate) const MAILBOX: &str = "ConatusMailbox";
pub(crate) const SERVE: &str = "serve";

/// A request is any number of these, one after the other. The answer has an [`Outcome`] for each.
#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    Read(Read),
    Commit(Commit),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Read {
    pub(crate) span: Span,
    pub(crate) limit: usize,
    pub(crate) reverse: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) changes: Vec<Change>,
    pub(crate) calls: Vec<Call>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Condition {
    /// The [`digest`] of the value under a key. The value itself could double the size of a write
    /// that moves it.
    Value(String, Option<[u8; 32]>),
    /// The highest key that has a prefix.
    Last(String, Option<String>),
}

pub(crate) fn digest(value: String) -> [u8; 32] {
    Sha256::digest(value).into()
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Put(String, String),
    /// Puts a value under a prefix and the next number.
    Enqueue(String, String),
    Remove(Span),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) mailbox: String,
    pub(crate) delay: Duration,
    pub(crate) due: Option<Timestamp>,
}

/// What a mailbox is called with, as JSON.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct WakeBody {
    pub(crate) due: Option<Timestamp>,
    /// How often it has failed.
    pub(crate) failures: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Committed,
    Conflict,
    Rows(Vec<(String, String)>),
    /// The rows for which the answer had room. The rest must be asked for again.
    SomeRows(Vec<(String, String)>),
}

/// The keys from `from` up to, but without, `to`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) from: Vec<u8>,
    pub(crate) to: Vec<u8>,
}

impl Span {
    pub(crate) fn key(key: &str) -> Self {
        Self {
            from: key.into(),
            to: [key.as_bytes(), &[0]].concat(),
        }
    }

    /// No text has the byte 255.
    pub(crate) fn prefix(prefix: &str) -> Self {
        Self {
            from: prefix.into(),
            to: [prefix.as_bytes(), &[255]].concat(),
        }
    }

    /// What is left of it for a reader that has come as far as `key`.
    pub(crate) fn beyond(self, key: &str, reverse: bool) -> Self {
        let Self { from: at, to: past } = Self::key(key);
        if reverse {
            Self {
                to: self.to.min(at),
                ..self
            }
        } else {
            Self {
                from: self.from.max(past),
                ..self
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.from >= self.to
    }
}
