//! A value that keeps its Rust type in process and becomes JSON only to be stored.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

trait Erased: Any + erased_serde::Serialize + Send + Sync {}

impl<T: Serialize + Send + Sync + 'static> Erased for T {}

#[derive(Clone)]
pub(crate) struct Shared(Arc<dyn Erased>);

/// A value is not of the type that it was read as.
#[derive(Debug, thiserror::Error)]
#[error("the value is not a `{wanted}`: {cause}")]
pub struct ValueError {
    wanted: &'static str,
    cause: serde_json::Error,
}

impl Shared {
    pub(crate) fn new(value: impl Serialize + Send + Sync + 'static) -> Self {
        Self(Arc::new(value))
    }

    pub(crate) fn read<T: DeserializeOwned + Clone + 'static>(&self) -> Result<T, ValueError> {
        let any: &dyn Any = &*self.0;
        if let Some(value) = any.downcast_ref::<T>() {
            return Ok(value.clone());
        }
        match any.downcast_ref::<Value>() {
            Some(json) => T::deserialize(json),
            None => serde_json::to_value(self).and_then(serde_json::from_value),
        }
        .map_err(|cause| ValueError { wanted: type_name::<T>(), cause })
    }
}

impl Serialize for Shared {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        erased_serde::serialize(&*self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Shared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::new)
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).unwrap_or_else(|error| format!("<{error}>")))
    }
}
