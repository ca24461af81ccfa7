//! An event's payload, kept as the text of its JSON. Parsed whole, it would take up to twenty times
//! the memory.

use std::collections::BTreeMap;

use conatus_core::Percept;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::body::checked_json;
use crate::error::{ApiError, ApiResult};

/// Valid JSON on one line.
pub(crate) struct Payload(Box<RawValue>);

impl Payload {
    /// The payload in JSON that nests at most `nesting` levels.
    pub(crate) fn parse(json: &[u8], nesting: usize) -> ApiResult<Self> {
        let mut reader = serde_json::Deserializer::from_slice(checked_json(json, nesting)?);
        let mut compact = Vec::with_capacity(json.len());
        serde_transcode::transcode(&mut reader, &mut serde_json::Serializer::new(&mut compact))
            .and_then(|()| reader.end())
            .map_err(|cause| {
                ApiError::invalid(format_args!(
                    "the body is not JSON: {:.500}",
                    cause.to_string()
                ))
            })?;
        let compact = String::from_utf8(compact).map_err(ApiError::internal)?;
        RawValue::from_string(compact)
            .map(Self)
            .map_err(ApiError::internal)
    }

    pub(crate) fn of(value: &impl serde::Serialize) -> ApiResult<Self> {
        serde_json::value::to_raw_value(value)
            .map(Self)
            .map_err(ApiError::internal)
    }

    pub(crate) fn json(&self) -> &RawValue {
        &self.0
    }

    /// What a JSON Pointer finds, if it is a `T`.
    pub(crate) fn at<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        let mut found = self.json();
        for step in pointer.split('/').skip(1) {
            found = match found.get().starts_with('[') {
                true => *serde_json::from_str::<Vec<&RawValue>>(found.get())
                    .ok()?
                    .get(step.parse::<usize>().ok()?)?,
                false => fields(found).remove(&step.replace("~1", "/").replace("~0", "~"))?,
            };
        }
        serde_json::from_str(found.get()).ok()
    }

    pub(crate) fn into_percept(self, topic: String) -> Percept {
        if self.0.get() == "null" {
            Percept::signal(topic)
        } else {
            Percept::new(topic, self.0)
        }
    }
}

/// The fields of an object. Any other value has none.
pub(crate) fn fields(json: &RawValue) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(json.get()).unwrap_or_default()
}
