//! The shape of a subscription in `conatus.toml`. The comments on its tables are the descriptions in
//! the file's JSON Schema.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::values::Period;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Subscription {
    /// The topic pattern, such as `alerts/*`.
    pub(super) topic: Option<String>,
    /// A CEL condition on `topic` and `payload`. An event for which it is false wakes nobody.
    pub(super) when: Option<String>,
    /// A CEL expression on `topic` and `payload` that gives text or a number. One value is one
    /// conversation.
    pub(super) key: Option<String>,
    /// The fields of the turn's context, which approval rules and programs read. Each is a CEL
    /// expression on `topic` and `payload` that gives text or a number.
    pub(super) context: BTreeMap<String, String>,
    /// Gives the events of one key a single turn.
    #[serde(deserialize_with = "batch")]
    pub(super) batch: Option<Batch>,
}

impl Subscription {
    /// Whether it is more than a topic.
    pub(super) fn has_settings(&self) -> bool {
        self.when.is_some()
            || self.key.is_some()
            || !self.context.is_empty()
            || self.batch.is_some()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Batch {
    /// The turn starts once no event has come for this long: by default a tenth of `max`, or 30
    /// seconds.
    pub(super) quiet: Option<Period>,
    /// The turn starts this long after the first event at the latest: by default ten times `quiet`.
    pub(super) max: Option<Period>,
}

/// A subscription, which may be written as just its topic.
#[derive(Default)]
pub(super) struct TopicOrTable(pub(super) Subscription);

impl<'de> Deserialize<'de> for TopicOrTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for TopicOrTable {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "a topic pattern in quotes, or a table such as { topic = \"alerts/*\", when = '…' }",
        )
    }

    fn visit_str<E>(self, topic: &str) -> Result<Self, E> {
        Ok(Self(Subscription {
            topic: Some(topic.into()),
            ..Subscription::default()
        }))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        Subscription::deserialize(MapAccessDeserializer::new(table)).map(Self)
    }
}

impl JsonSchema for TopicOrTable {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TopicOrTable".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let table =
            json!({"allOf": [generator.subschema_for::<Subscription>()], "required": ["topic"]});
        json_schema!({"anyOf": [{"type": "string"}, table]})
    }
}

/// Reads a batch from a table only. The derived reader would also take a list, and ignore the end
/// of it.
fn batch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Batch>, D::Error> {
    deserializer.deserialize_any(Batch::default()).map(Some)
}

impl<'de> Visitor<'de> for Batch {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a table such as { quiet = \"30s\", max = \"5m\" }")
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        Self::deserialize(MapAccessDeserializer::new(table))
    }
}
