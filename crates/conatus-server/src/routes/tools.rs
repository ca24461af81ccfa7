//! The catalog of tools, and reloading it through the embedder's function.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use conatus_core::Host;
use conatus_core::tool::Tool;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::api::{Api, Loaded, detached};
use crate::error::{ApiError, ApiResult};

pub(super) async fn list(State(api): State<Api>) -> Json<Value> {
    let Loaded { at, errors } = api.loaded.lock().clone();
    let status = match (api.reloading.try_lock(), &errors) {
        (Err(_), _) => "loading",
        (Ok(_), Some(_)) => "failed",
        (Ok(_), None) => "loaded",
    };
    Json(json!({
        "items": catalog(&api.host),
        "next": null,
        "status": status,
        "errors": errors.unwrap_or_default(),
        "loaded_at": at,
        "reloadable": api.server.reload.is_some(),
    }))
}

pub(super) async fn reload(State(api): State<Api>) -> ApiResult<Json<Value>> {
    let nothing = || {
        ApiError::new(
            StatusCode::CONFLICT,
            "nothing_to_reload",
            "this host has no scripts to reload",
        )
    };
    let reload = api.server.reload.clone().ok_or_else(nothing)?;
    let shared = api.clone();
    detached(async move {
        let _alone = shared.reloading.lock().await;
        let reloaded = AssertUnwindSafe(async { reload().await })
            .catch_unwind()
            .await;
        let mut last = shared.loaded.lock();
        last.errors = reloaded
            .unwrap_or_else(|_| Err(vec!["the reload panicked".into()]))
            .err();
        if let Some(errors) = &last.errors {
            let message = format!("the old tools stay, because: {}", errors.join("\n"));
            return Err(ApiError::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "reload_failed",
                message,
            ));
        }
        last.at = shared.host.records().clock().now();
        Ok(())
    })
    .await?;
    Ok(list(State(api)).await)
}

/// The shared tools and the assistants' own, each with the assistants that may call it.
fn catalog(host: &Host) -> Vec<Value> {
    let mut found: BTreeMap<String, Vec<(Value, Vec<&str>)>> = BTreeMap::new();
    let mut add = |tool: &Tool, agent| {
        // Two assistants can each have a tool of their own under one name.
        let namesakes = found.entry(tool.name().into()).or_default();
        let described = describe(tool);
        match namesakes.iter_mut().find(|(known, _)| *known == described) {
            Some((_, agents)) => agents.extend(agent),
            None => namesakes.push((described, Vec::from_iter(agent))),
        }
    };
    for tool in host.tools().list().iter() {
        add(tool, None);
    }
    for agent in host.agents() {
        if let Some(Ok(catalog)) = host
            .assistant(&agent.name)
            .map(|assistant| assistant.catalog())
        {
            for tool in catalog.tools().iter() {
                add(tool, Some(&*agent.name));
            }
        }
    }
    let stats = host.tools().tool_stats();
    let mut items = Vec::new();
    for (name, namesakes) in found {
        let stats = stats.get(&*name).cloned().unwrap_or_default();
        for (mut tool, agents) in namesakes {
            tool["agents"] = agents.into();
            tool["calls"] = stats.invoked.into();
            tool["errors"] = stats.errors.values().sum::<u64>().into();
            items.push(tool);
        }
    }
    items
}

fn describe(tool: &Tool) -> Value {
    json!({
        "name": tool.name(),
        "description": tool.description(),
        "version": tool.version_label(),
        "effect": tool.effect_level(),
        "approval": tool.approval_rule(),
        "schema": tool.input_schema(),
        "metadata": tool.metadata(),
    })
}
