//! Families of series whose labels are pairs of texts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Serialize;

pub(super) type Labels = Vec<(&'static str, String)>;

/// Their name gets `_total` at its end.
pub(super) struct Counters(Family<Labels, Counter>);

impl Counters {
    pub(super) fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    pub(super) fn add(&self, labels: &[(&'static str, &str)], count: u64) {
        self.0.get_or_create(&owned(labels)).inc_by(count);
    }
}

pub(super) struct Gauges(Family<Labels, Gauge>);

impl Gauges {
    pub(super) fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    pub(super) fn set(&self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        let value = value.try_into().unwrap_or(i64::MAX);
        self.0.get_or_create(&owned(labels)).set(value);
    }
}

pub(super) fn owned(labels: &[(&'static str, &str)]) -> Labels {
    let labels = labels.iter();
    labels.map(|&(label, text)| (label, text.into())).collect()
}

/// The name that a variant has in JSON.
pub(crate) fn name(variant: impl Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or("other")
        .into()
}
