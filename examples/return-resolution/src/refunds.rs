//! Refund proposals: the one thing that the assistant can write.

use std::sync::Arc;

use conatus::protoscript::Project;
use conatus::sqlite::SqliteStore;
use conatus::store::{Batch, Scan, Store, StoreError, Table, decode, encode};
use conatus::tool::{BoxError, Effect, Tool, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

use crate::shop::{Order, Shop};

/// Each [`Proposal`], by its id.
const PROPOSALS: Table = Table("refund_proposals");

pub(crate) struct Refunds {
    shop: Arc<Shop>,
    rules: Project,
    store: SqliteStore,
    /// Held from reading the proposals until a change to them is stored.
    writing: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Proposal {
    synthetic: bool,
    id: String,
    #[serde(flatten)]
    request: Request,
    /// For people to read, such as `92.90`.
    amount: String,
    status: Status,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Request {
    order_id: String,
    /// What calculate_refund_amount gave.
    amount_cents: u64,
    #[schemars(length(min = 1, max = 200))]
    reason: String,
    /// The facts that the approver should know.
    #[schemars(length(min = 1, max = 2000))]
    evidence: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    PendingHumanApproval,
    Approved,
}

impl Refunds {
    pub(crate) fn new(shop: Arc<Shop>, rules: Project, store: SqliteStore) -> Self {
        Self {
            shop,
            rules,
            store,
            writing: Mutex::default(),
        }
    }

    pub(crate) fn proposal_tool(self: &Arc<Self>) -> Tool {
        let refunds = self.clone();
        let description = "Proposes a refund, which a person must approve. A repeat gives the order's one proposal.";
        Tool::new("create_refund_proposal", description, move |request| {
            refunds.clone().propose(request)
        })
        .effect(Effect::Idempotent)
    }

    pub(crate) async fn list(&self) -> Result<Vec<Proposal>, StoreError> {
        self.store
            .scan(PROPOSALS, Scan::prefix(""))
            .await?
            .iter()
            .map(|(_, row)| decode(row))
            .collect()
    }

    /// Approving twice is the same as approving once.
    pub(crate) async fn approve(&self, id: &str) -> Result<Option<Proposal>, StoreError> {
        let _writing = self.writing.lock().await;
        let Some(row) = self.store.get(PROPOSALS, id).await? else {
            return Ok(None);
        };
        self.save(
            Proposal {
                status: Status::Approved,
                ..decode(&row)?
            },
            Some(row),
        )
        .await
        .map(Some)
    }

    async fn propose(self: Arc<Self>, request: Request) -> Result<Proposal, BoxError> {
        let order = self.shop.order(&request.order_id)?;
        let due = self.refund_due(order).await?;
        if request.amount_cents != due {
            return Err(
                ToolError::invalid(format!("the rules give {due} cents for {}", order.id)).into(),
            );
        }
        let _writing = self.writing.lock().await;
        let proposals = self.list().await?;
        let id = format!("RP-{:04}", proposals.len() + 1);
        match proposals
            .into_iter()
            .find(|proposal| proposal.request.order_id == order.id)
        {
            Some(earlier) if earlier.request.amount_cents == due => Ok(earlier),
            Some(Proposal { id, amount, .. }) => {
                Err(format!("the order already has {id}, for {amount}").into())
            }
            None => {
                let request = Request {
                    order_id: order.id.clone(),
                    ..request
                };
                let amount = format!("{}.{:02}", due / 100, due % 100);
                let status = Status::PendingHumanApproval;
                Ok(self
                    .save(
                        Proposal {
                            synthetic: order.synthetic,
                            id,
                            request,
                            amount,
                            status,
                        },
                        None,
                    )
                    .await?)
            }
        }
    }

    /// Runs the rules again on the shop's own records, because the model may have given them
    /// anything.
    async fn refund_due(&self, order: &Order) -> Result<u64, BoxError> {
        let policy = self.shop.policy(&order.policy_id)?;
        let facts = json!({
            "days_since_delivery": order.days_since_delivery,
            "reason": order.reason,
            "condition": order.condition,
            "final_sale": order.final_sale,
            "window_days": policy.window_days,
            "restocking_percent": policy.restocking_percent,
            "refunds_shipping_on_damage": policy.refunds_shipping_on_damage,
        });
        let verdict = self
            .rules
            .call("evaluate_return_eligibility", facts)
            .await?;
        if verdict["status"] != "eligible" {
            return Err(ToolError::denied(format!(
                "the rules find {} {}",
                order.id, verdict["status"]
            ))
            .into());
        }
        let terms = json!({
            "merchandise_cents": order.merchandise_cents,
            "shipping_cents": order.shipping_cents,
            "restocking_percent": verdict["restocking_percent"],
            "refund_shipping": verdict["refund_shipping"],
        });
        Ok(serde_json::from_value(
            self.rules.call("calculate_refund_amount", terms).await?,
        )?)
    }

    /// Stores a proposal, unless its row is no longer what it was `before`.
    async fn save(
        &self,
        proposal: Proposal,
        before: Option<String>,
    ) -> Result<Proposal, StoreError> {
        let mut batch = Batch::default();
        batch.expect(PROPOSALS, &proposal.id, before).put(
            PROPOSALS,
            &proposal.id,
            encode(&proposal)?,
        );
        self.store.commit(batch).await?;
        Ok(proposal)
    }
}
