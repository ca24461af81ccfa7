use std::fs;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::Value;
use tower::ServiceExt;

use super::*;

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const TOKEN: &str = "test-token";

/// Gives the status and the JSON. A request with a body is a POST.
async fn send(app: &Router, token: &str, path: &str, body: Option<Value>) -> Result<(u16, Value)> {
    let request = if body.is_some() {
        Request::post(path)
    } else {
        Request::get(path)
    };
    let request = request
        .header("host", "localhost")
        .header("authorization", format!("Bearer {token}"));
    let response = app
        .clone()
        .oneshot(request.body(body.map_or(Body::empty(), |b| b.to_string().into()))?)
        .await?;
    let status = response.status().as_u16();
    Ok((
        status,
        serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await?)
            .unwrap_or_default(),
    ))
}

async fn ask(app: &Router, conversation: &str, message: &str) -> Result<String> {
    let path = format!("/agents/api/conversations/{conversation}/turns");
    let (_, result) = send(
        app,
        TOKEN,
        &path,
        Some(json!({"agent": "referrals", "message": message})),
    )
    .await?;
    Ok(result["answer"]
        .as_str()
        .unwrap_or_else(|| panic!("{result}"))
        .into())
}

#[tokio::test]
async fn every_missing_item_of_the_service_line_is_named() -> Result {
    let (host, app) = start(HERE.as_ref(), SCRIPTED, Token::new(TOKEN)?).await?;
    let answer = ask(&app, "first", "Is REF-1001 ready?").await?;
    for part in [
        "Missing: signed order, relevant imaging.",
        "Draft for office OFF-01",
        "not diagnosis, triage or",
    ] {
        assert!(answer.contains(part), "no {part:?} in {answer}");
    }
    let messages = host.records().messages("first").await?;
    let calls: Vec<_> = messages
        .iter()
        .flat_map(|message| message.tool_calls())
        .map(|call| &call.name)
        .collect();
    assert_eq!(
        calls,
        [
            "get_referral_facts",
            "get_referral_requirements",
            "assess_referral_readiness"
        ]
    );

    for (conversation, message, expected) in [
        (
            "first",
            "Which office sent REF-1001?",
            "can be reached by fax",
        ),
        ("second", "Is ref-1002 ready?", "REF-1002 is ready"),
        (
            "second",
            "And REF-1003?",
            "Missing: signed order, insurance authorization, clinical summary.",
        ),
        ("third", "Is REF-9 ready?", "there is no referral"),
    ] {
        let answer = ask(&app, conversation, message).await?;
        assert!(answer.contains(expected), "no {expected:?} in {answer}");
    }
    Ok(())
}

#[tokio::test]
async fn the_answer_follows_the_data() -> Result {
    let copy = tempfile::tempdir()?;
    for file in [
        "replies.json",
        "rules/agentkit.json",
        "rules/Project.pts",
        "data/clinic.json",
    ] {
        fs::create_dir_all(copy.path().join(file).with_file_name(""))?;
        fs::copy(Path::new(HERE).join(file), copy.path().join(file))?;
    }
    let path = copy.path().join("data/clinic.json");
    let mut clinic: Value = serde_json::from_slice(&fs::read(&path)?)?;
    for (pointer, value, expected) in [
        (
            "/referrals/0/signed_order",
            true,
            "Missing: relevant imaging.",
        ),
        (
            "/requirements/orthopedics/relevant_imaging",
            false,
            "REF-1001 is ready",
        ),
    ] {
        *clinic.pointer_mut(pointer).unwrap() = value.into();
        fs::write(&path, clinic.to_string())?;
        let (_host, app) = start(copy.path(), SCRIPTED, Token::new(TOKEN)?).await?;
        let answer = ask(&app, "first", "Is REF-1001 ready?").await?;
        assert!(answer.contains(expected), "no {expected:?} in {answer}");
    }
    Ok(())
}

#[tokio::test]
async fn records_need_the_token_and_pages_do_not() -> Result {
    let (_host, app) = start(HERE.as_ref(), SCRIPTED, Token::new(TOKEN)?).await?;
    for (path, status) in [
        ("/referrals", 401),
        ("/agents/api/conversations", 401),
        ("/", 200),
        ("/page.js", 200),
        ("/agents/", 200),
    ] {
        assert_eq!(send(&app, "wrong", path, None).await?.0, status, "{path}");
    }
    assert_eq!(
        send(&app, TOKEN, "/referrals", None).await?.1["items"][0]["id"],
        "REF-1001"
    );
    Ok(())
}
