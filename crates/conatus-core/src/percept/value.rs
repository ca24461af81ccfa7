//! A value that keeps its Rust type in process and becomes JSON only to be stored.

use std::any::{Any, type_name};
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) trait Erased: Any + erased_serde::Serialize + Send + Sync {}

impl<T: Serialize + Send + Sync + 'static> Erased for T {}

#[derive(Clone)]
pub(crate) enum SharedValue {
    /// Nothing, or a count or an id, plus one. These are common enough to be spared an allocation.
    Inline(Option<NonZeroU64>),
    Boxed(Arc<dyn Erased>),
}

/// A value is not of the type that it was read as.
#[derive(Debug, thiserror::Error)]
#[error("the value is not a `{wanted}`: {cause}")]
pub struct ValueError {
    wanted: &'static str,
    cause: serde_json::Error,
}

impl SharedValue {
    pub(crate) const NULL: Self = Self::Inline(None);

    pub(crate) fn new(value: impl Serialize + Send + Sync + 'static) -> Self {
        let any: &dyn Any = &value;
        let number = (any.downcast_ref::<u64>().copied())
            .or_else(|| any.downcast_ref::<u32>().map(|number| u64::from(*number)))
            .or_else(|| {
                any.downcast_ref::<usize>()
                    .and_then(|number| u64::try_from(*number).ok())
            });
        match number.and_then(|number| NonZeroU64::new(number.wrapping_add(1))) {
            None => Self::Boxed(Arc::new(value)),
            inline => Self::Inline(inline),
        }
    }

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Inline(None))
    }

    /// Whether it would be written as `null`, as far as that shows without writing it.
    pub(crate) fn is_null(&self) -> bool {
        let Self::Boxed(boxed) = self else {
            return self.is_absent();
        };
        let any: &dyn Any = &**boxed;
        any.is::<()>() || any.downcast_ref().is_some_and(Value::is_null)
    }

    /// Its JSON, if it is held as that.
    pub(crate) fn text(&self) -> Option<&str> {
        let Self::Boxed(boxed) = self else {
            return None;
        };
        (&**boxed as &dyn Any)
            .downcast_ref::<Box<RawValue>>()
            .map(|json| json.get())
    }

    pub(crate) fn read<T: DeserializeOwned + Clone + 'static>(&self) -> Result<T, ValueError> {
        match self {
            Self::Inline(None) => T::deserialize(&Value::Null),
            Self::Inline(Some(number)) => T::deserialize(&Value::from(number.get() - 1)),
            Self::Boxed(boxed) => match (&**boxed as &dyn Any).downcast_ref::<T>() {
                Some(value) => Ok(value.clone()),
                None => convert(&**boxed),
            },
        }
        .map_err(|cause| ValueError {
            wanted: type_name::<T>(),
            cause,
        })
    }
}

fn convert<T: DeserializeOwned>(value: &dyn Erased) -> serde_json::Result<T> {
    if let Some(json) = (value as &dyn Any).downcast_ref::<Box<RawValue>>() {
        return serde_json::from_str(json.get());
    }
    match (value as &dyn Any).downcast_ref::<Value>() {
        Some(json) => T::deserialize(json),
        None => erased_serde::serialize(value, serde_json::value::Serializer)
            .and_then(serde_json::from_value),
    }
}

impl Default for SharedValue {
    fn default() -> Self {
        Self::NULL
    }
}

impl Serialize for SharedValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Inline(number) => number.map(|number| number.get() - 1).serialize(serializer),
            Self::Boxed(boxed) => erased_serde::serialize(&**boxed, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for SharedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::new)
    }
}

impl fmt::Debug for SharedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).unwrap_or_else(|error| format!("<{error}>")))
    }
}
