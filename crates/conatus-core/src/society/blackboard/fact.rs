//! What is on the blackboard, and what watchers are told about it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::society::checks::invalid;
use crate::{Address, Result};

const LARGEST: usize = 1 << 20;
/// Steps and notices wrap a value in further levels, and all must stay readable.
const DEEPEST: usize = 64;

/// One value on the blackboard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fact {
    /// Its key, as it was last posted.
    pub key: String,
    /// Its value.
    pub value: Value,
    /// New with every post.
    pub version: Version,
    /// Who posted it, unless that came from outside the agents.
    pub author: Option<Address>,
    /// When it was posted.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub posted_at: Timestamp,
    /// The claim on it, while one holds.
    pub lease: Option<Lease>,
}

impl Fact {
    /// The value as a `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        typed(&self.key, &self.value)
    }
}

/// Names one post. It is never used again, even after the fact is removed and posted anew.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Version(pub(in crate::society) String);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A claim on a fact, for a limited time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// The fact's key.
    pub key: String,
    /// Who claimed it, unless that came from outside the agents.
    pub holder: Option<Address>,
    /// When the claim lapses.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub until: Timestamp,
    /// The version that was claimed.
    pub version: Version,
    pub(super) id: String,
}

/// The payload of a notice to a watcher. Its topic is `blackboard/` followed by the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// What happened.
    pub kind: ChangeKind,
    /// The fact's key.
    pub key: String,
    /// The fact's version then. For an expiry, the version that was claimed.
    pub version: Version,
    /// Who did it, or whose lease expired.
    pub by: Option<Address>,
    /// The value that was posted, and otherwise `null`.
    pub value: Value,
}

impl Change {
    /// The posted value as a `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        typed(&self.key, &self.value)
    }
}

/// What happened to a fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It has a new value.
    Posted,
    /// It is gone.
    Removed,
    /// Its holder gave it up, so it can be claimed.
    Released,
    /// Its lease ran out, so it can be claimed.
    Expired,
}

pub(in crate::society) fn typed<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    let wanted = std::any::type_name::<T>();
    T::deserialize(value)
        .map_err(|cause| invalid(format!("the value of `{key}` is not a `{wanted}`: {cause}")))
}

/// The JSON of a value that is within the limits.
pub(in crate::society) fn bounded(value: impl Serialize) -> Result<Value> {
    let value = serde_json::to_value(value)
        .map_err(|cause| invalid(format!("the value is not JSON: {cause}")))?;
    if is_deeper(&value, DEEPEST) {
        return Err(invalid(format!(
            "a value is nested at most {DEEPEST} levels deep"
        )));
    }
    match value.to_string().len() {
        0..=LARGEST => Ok(value),
        bytes => Err(invalid(format!(
            "the value takes {bytes} bytes of JSON, and the limit is 1 MiB"
        ))),
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(fields) => {
            levels == 0 || fields.values().any(|field| is_deeper(field, levels - 1))
        }
        _ => false,
    }
}
