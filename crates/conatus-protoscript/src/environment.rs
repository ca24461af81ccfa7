//! What a program gives the scripts that it loads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::host::Host;
use crate::limits::Limits;

#[derive(Clone)]
pub(crate) struct Environment {
    pub limits: Limits,
    /// The Rust functions that scripts may call, by name.
    pub hosts: BTreeMap<String, Host>,
    /// The libraries that scripts may name in a `reference`.
    pub libraries: BTreeSet<String>,
    /// The values of `extern` variables and fields.
    pub values: BTreeMap<String, Value>,
    /// Whether statements at file level run at load.
    pub run_statements: bool,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            hosts: BTreeMap::new(),
            libraries: BTreeSet::new(),
            values: BTreeMap::new(),
            run_statements: true,
        }
    }
}
