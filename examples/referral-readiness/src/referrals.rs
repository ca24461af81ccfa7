//! The clinic's records, and the tools that read them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use conatus::tool::{Effect, Tool, ToolError};
use conatus::{Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

type Answer<T = Value> = Result<T, ToolError>;

#[derive(Deserialize)]
pub(crate) struct Clinic {
    pub(crate) referrals: Vec<Referral>,
    /// By service line.
    pub(crate) requirements: BTreeMap<String, Requirements>,
    offices: Vec<Office>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Referral {
    synthetic: bool,
    id: String,
    service_line: String,
    office_id: String,
    #[serde(flatten)]
    on_file: Papers,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Requirements {
    synthetic: bool,
    #[serde(flatten)]
    required: Papers,
}

#[derive(Serialize, Deserialize)]
struct Papers {
    signed_order: bool,
    insurance_authorization: bool,
    clinical_summary: bool,
    relevant_imaging: bool,
}

#[derive(Serialize, Deserialize)]
struct Office {
    synthetic: bool,
    id: String,
    name: String,
    contact_method: String,
    contact_on_file: bool,
}

#[derive(Deserialize, JsonSchema)]
struct ByReferral {
    /// Such as REF-1001.
    referral_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ByServiceLine {
    service_line: String,
}

impl Clinic {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || {
            Ok(serde_json::from_str(
                fs::read_to_string(path)?.trim_start_matches('\u{feff}'),
            )?)
        };
        read().map_err(|cause: Error| Error::msg(format!("{}: {cause}", path.display())))
    }

    pub(crate) fn tools(self: &Arc<Self>) -> [Tool; 3] {
        [
            self.tool(
                "get_referral_facts",
                "A referral's service line, and which papers are on file.",
                Self::facts,
            ),
            self.tool(
                "get_referral_requirements",
                "Which papers a service line requires.",
                Self::required,
            ),
            self.tool(
                "get_referring_office",
                "The office that sent a referral, and how to reach it.",
                Self::office,
            ),
        ]
    }

    fn tool<A>(
        self: &Arc<Self>,
        name: &str,
        description: &str,
        read: fn(&Self, A) -> Answer,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + 'static,
    {
        let clinic = self.clone();
        Tool::new(name, description, move |arguments| {
            std::future::ready(read(&clinic, arguments))
        })
        .effect(Effect::Pure)
    }

    fn referral(&self, id: &str) -> Answer<&Referral> {
        let found = self
            .referrals
            .iter()
            .find(|referral| referral.id.eq_ignore_ascii_case(id));
        found.ok_or_else(|| ToolError::invalid(format!("there is no referral {id:?}")))
    }

    fn facts(&self, ByReferral { referral_id }: ByReferral) -> Answer {
        Ok(json!(self.referral(&referral_id)?))
    }

    fn required(&self, ByServiceLine { service_line }: ByServiceLine) -> Answer {
        let found = self
            .requirements
            .get(&service_line)
            .map(|requirements| json!(requirements));
        found.ok_or_else(|| {
            ToolError::invalid(format!("there are no requirements for {service_line:?}"))
        })
    }

    fn office(&self, ByReferral { referral_id }: ByReferral) -> Answer {
        let id = &self.referral(&referral_id)?.office_id;
        let found = self
            .offices
            .iter()
            .find(|office| office.id == *id)
            .map(|office| json!(office));
        found.ok_or_else(|| ToolError::failed(format!("there is no office {id:?}")))
    }
}
