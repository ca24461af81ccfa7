//! Orders and return policies, and the tools that read them. Nothing changes them.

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
pub(crate) struct Shop {
    pub(crate) orders: Vec<Order>,
    policies: Vec<Policy>,
    messages: Vec<CustomerMessage>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) synthetic: bool,
    pub(crate) id: String,
    customer_id: String,
    pub(crate) policy_id: String,
    pub(crate) days_since_delivery: u32,
    pub(crate) reason: String,
    pub(crate) condition: String,
    pub(crate) final_sale: bool,
    pub(crate) merchandise_cents: u64,
    pub(crate) shipping_cents: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Policy {
    synthetic: bool,
    id: String,
    pub(crate) window_days: u32,
    pub(crate) restocking_percent: u32,
    pub(crate) refunds_shipping_on_damage: bool,
}

#[derive(Serialize, Deserialize)]
struct CustomerMessage {
    synthetic: bool,
    order_id: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct ByOrder {
    /// Such as ORD-1001.
    order_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ByPolicy {
    policy_id: String,
}

impl Shop {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || {
            Ok(serde_json::from_str(
                fs::read_to_string(path)?.trim_start_matches('\u{feff}'),
            )?)
        };
        read().map_err(|cause: Error| Error::msg(format!("{}: {cause}", path.display())))
    }

    pub(crate) fn order(&self, id: &str) -> Answer<&Order> {
        let found = self
            .orders
            .iter()
            .find(|order| order.id.eq_ignore_ascii_case(id));
        found.ok_or_else(|| ToolError::invalid(format!("there is no order {id:?}")))
    }

    pub(crate) fn policy(&self, id: &str) -> Answer<&Policy> {
        let found = self
            .policies
            .iter()
            .find(|policy| policy.id.eq_ignore_ascii_case(id));
        found.ok_or_else(|| ToolError::invalid(format!("there is no policy {id:?}")))
    }

    pub(crate) fn tools(self: &Arc<Self>) -> [Tool; 3] {
        [
            self.tool(
                "get_order_facts",
                "An order, with why it came back.",
                |shop, ByOrder { order_id }| Ok(json!(shop.order(&order_id)?)),
            ),
            self.tool(
                "get_return_policy",
                "A policy's return window and fees.",
                |shop, ByPolicy { policy_id }| Ok(json!(shop.policy(&policy_id)?)),
            ),
            self.tool(
                "get_customer_message",
                "What the customer wrote.",
                |shop, ByOrder { order_id }| {
                    let order = shop.order(&order_id)?;
                    let found = shop
                        .messages
                        .iter()
                        .find(|message| message.order_id == order.id);
                    Ok(json!(found.ok_or_else(|| ToolError::failed(
                        "the customer has not written"
                    ))?))
                },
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
        let shop = self.clone();
        Tool::new(name, description, move |arguments| {
            std::future::ready(read(&shop, arguments))
        })
        .effect(Effect::Pure)
    }
}
